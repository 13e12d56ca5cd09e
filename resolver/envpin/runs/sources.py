"""The files of a matrix, out of a directory, an archive or a URL."""

from __future__ import annotations

import hashlib
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from envpin.index.faults import FetchError, TooLargeError
from envpin.index.http import Client
from envpin.index.settings import read_settings
from envpin.index.urls import path_of
from envpin.util.errors import InputError, OutsideError

MAX_BYTES = 300_000_000
_MAX_FILES = 20_000
_WHAT = "Name a directory, or a .zip, .tar.gz or .whl file, that holds matrix.toml."


def read_source(source: str, sha256: str = "") -> dict[PurePosixPath, bytes]:
    """Return the TOML files under the directory that holds `matrix.toml` and `cuda.toml`, by their paths below it."""
    remote = source.lower().startswith(("http://", "https://"))
    path = Path(source) if remote else (source.startswith("file:") and path_of(source)) or Path(source).expanduser()
    if not remote and path.is_dir():
        if sha256:
            raise InputError("a directory has no SHA-256", "Leave out --sha256.")
        return _below_root(_gathered(_in_directory(path), source), source)
    data = _download(source) if remote else _read(path)
    if sha256 and (found := hashlib.sha256(data).hexdigest()) != sha256.strip().lower():
        raise InputError(f"{source} has SHA-256 {found}, not {sha256}", "Check the address and the hash.")
    try:
        return _below_root(_gathered(_in_archive(data), source), source)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError):
        raise InputError(f"{source} is not an archive, or is cut short", _WHAT) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return _limited(stream, MAX_BYTES, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", _WHAT) from None


def _limited(stream: IO[bytes], limit: int, source: object) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{source} holds over {MAX_BYTES // 1_000_000} MB", _WHAT)
    return data


def _download(url: str) -> bytes:
    try:
        with Client(read_settings()).download(url, MAX_BYTES) as reply:
            return reply.body.read()
    except TooLargeError:
        raise InputError(f"{url} is over {MAX_BYTES // 1_000_000} MB", _WHAT) from None
    except FetchError as error:
        raise OutsideError(f"cannot fetch {url}: {error}", error.hint) from None


def _in_directory(directory: Path) -> Iterator[tuple[str, IO[bytes]]]:
    root = directory / "matrix" if (directory / "matrix" / "matrix.toml").is_file() else directory
    for path in (*root.glob("*.toml"), *root.glob("*/*.toml")):
        if path.is_file():
            with path.open("rb") as stream:
                yield path.relative_to(root).as_posix(), stream


def _in_archive(data: bytes) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the plain TOML files: links and devices are passed over."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            yield from ((name, zipped.open(name)) for name in zipped.namelist() if name.endswith(".toml"))
        return
    with tarfile.open(fileobj=io.BytesIO(data)) as tarred:
        for member in tarred:
            if member.isfile() and member.name.endswith(".toml") and (stream := tarred.extractfile(member)):
                yield member.name, stream
        # tarfile takes a cut for the end. Reading on makes the decompressor verify its checksum.
        rest = tarred.fileobj.read(1 << 24) if tarred.fileobj else b""
        if not rest or rest.strip(b"\0"):
            raise EOFError


def _gathered(members: Iterator[tuple[str, IO[bytes]]], source: str) -> dict[PurePosixPath, bytes]:
    files: dict[PurePosixPath, bytes] = {}
    room = MAX_BYTES
    for name, stream in members:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or "\\" in name or ":" in name or len(files) >= _MAX_FILES:
            raise InputError(f"{source} holds too many files, or a path that leads outside it: {name!r}", _WHAT)
        if not path.name.startswith("."):
            files[path] = _limited(stream, room, source)
            room -= len(files[path])
    return files


def _below_root(files: dict[PurePosixPath, bytes], source: str) -> dict[PurePosixPath, bytes]:
    roots = [path.parent for path in files if path.name == "matrix.toml" and path.with_name("cuda.toml") in files]
    if not roots:
        raise InputError(f"{source} holds no whole matrix", f"{_WHAT} An overlay is named with --matrix instead.")
    root = min(roots, key=lambda path: len(path.parts))
    return {path.relative_to(root): data for path, data in files.items() if path.is_relative_to(root)}
