"""Install a newer matrix for this user, whole or not at all, out of a directory, an archive or a URL."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from envpin.index.faults import FetchError, TooLargeError
from envpin.index.http import Client
from envpin.index.settings import read_settings
from envpin.index.urls import path_of
from envpin.matrix.lint import lint
from envpin.matrix.store import Matrix
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside
from envpin.util.paths import bundled, data_dir

_COPY_PREFIX = "matrix-"
_RECEIPT = ".envpin-update.json"
"""In each copy: the SHA-256 of every file that was put there. Nothing else is ever deleted."""
_RECEIPT_FORMAT = 1
_MAX_BYTES = 300_000_000
_MAX_FILES = 20_000
_SOURCE_HINT = "Name a directory, or a .zip, .tar.gz or .whl file, that holds matrix.toml."


def update(source: str, sha256: str = "", *, allow_older: bool = False) -> Matrix:
    files = _read_source(source, sha256)
    home = data_dir()
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".update.lock"):
        copy = Path(tempfile.mkdtemp(prefix=_COPY_PREFIX, dir=home))
        try:
            hashes = {str(relative): hashlib.sha256(data).hexdigest() for relative, data in files.items()}
            write_atomic(copy / _RECEIPT, json.dumps({"format": _RECEIPT_FORMAT, "files": hashes}))
            for relative, data in files.items():
                write_atomic(copy / relative, data)
            copy.chmod(0o755)
            _require_fit(Matrix([copy]), source, allow_older)
        except BaseException:
            shutil.rmtree(copy, ignore_errors=True)
            raise
        _swap_in(copy, home / "matrix")
    return Matrix([home / "matrix"])


def reset() -> Matrix:
    """Go back to the bundled matrix, and return it."""
    link = data_dir() / "matrix"
    if link.is_symlink():
        link.unlink()
    elif (link / "matrix.toml").is_file():
        link.rename(link.with_name(f"{_COPY_PREFIX}{os.urandom(4).hex()}-before"))
    for copy in data_dir().glob(f"{_COPY_PREFIX}*"):
        _remove_copy(copy)
    return Matrix([bundled("matrix")])


def _remove_copy(copy: Path) -> None:
    """Delete the files that a receipt lists and nobody has changed. Overlays and records may lie among them."""
    with suppress(OSError, ValueError, KeyError, TypeError, InputError):
        receipt = inside(copy.parent, f"{copy.name}/{_RECEIPT}")
        files = {inside(copy, name): digest for name, digest in json.loads(receipt.read_bytes())["files"].items()}
        for path, digest in files.items():
            if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                path.unlink()
        receipt.unlink()
        for folder in sorted({copy, *(path.parent for path in files)}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def _require_fit(offered: Matrix, source: str, allow_older: bool) -> None:
    try:
        faults = lint(offered) or ([] if offered.package("torch") else ["it knows nothing of torch"])
    except InputError as error:
        faults = [f"{error.message}. {error.hint}"]
    if faults:
        shown = "\n".join(f"  {fault}".replace(f"{offered.layers[0]}{os.sep}", "") for fault in faults[:5])
        raise InputError(f"the matrix in {source} has faults:\n{shown}", "Nothing was changed.")
    own = Matrix([bundled("matrix")]).harvested
    if offered.harvested < own:
        hint = "To use it all the same, name its directory in ENVPIN_BASE_MATRIX."
        raise InputError(f"the matrix in {source} is of {offered.harvested}, and the bundled one of {own}", hint)
    if not allow_older and offered.harvested < (current := _installed_date()):
        hint = "Give --allow-older to go back."
        raise InputError(f"the matrix in {source} is of {offered.harvested}, and the installed one of {current}", hint)


def _installed_date() -> str:
    """Return the installed matrix's date. A damaged one has none, so that an update can replace it."""
    try:
        return Matrix([data_dir() / "matrix"]).harvested
    except InputError:
        return ""


def _swap_in(copy: Path, link: Path) -> None:
    """Point `link` at `copy` in one rename. The previous copy stays, for the commands that are reading it."""
    previous = link.resolve()
    pending = link.with_name(".matrix.new")
    pending.unlink(missing_ok=True)
    try:
        pending.symlink_to(copy.name, target_is_directory=True)
    except OSError:
        pending = copy  # Windows may refuse links. Between the two renames, readers get the bundled matrix.
    if link.is_dir() and (pending == copy or not link.is_symlink()):
        link.rename(link.with_name(f"{copy.name}-before"))
    pending.replace(link)
    for old in link.parent.glob(f"{_COPY_PREFIX}*"):
        if old.resolve() not in (previous, link.resolve()):
            _remove_copy(old)


def _read_source(source: str, sha256: str) -> dict[PurePosixPath, bytes]:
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
        raise InputError(f"{source} is not an archive, or is cut short", _SOURCE_HINT) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return _limited(stream, _MAX_BYTES, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", _SOURCE_HINT) from None


def _limited(stream: IO[bytes], limit: int, source: object) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{source} holds over {_MAX_BYTES // 1_000_000} MB", _SOURCE_HINT)
    return data


def _download(url: str) -> bytes:
    try:
        with Client(read_settings()).download(url, _MAX_BYTES) as reply:
            return reply.body.read()
    except TooLargeError:
        raise InputError(f"{url} is over {_MAX_BYTES // 1_000_000} MB", _SOURCE_HINT) from None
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
    room = _MAX_BYTES
    for name, stream in members:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or "\\" in name or ":" in name or len(files) >= _MAX_FILES:
            raise InputError(f"{source} holds too many files, or a path that leads outside it: {name!r}", _SOURCE_HINT)
        if not path.name.startswith("."):
            files[path] = _limited(stream, room, source)
            room -= len(files[path])
    return files


def _below_root(files: dict[PurePosixPath, bytes], source: str) -> dict[PurePosixPath, bytes]:
    roots = [path.parent for path in files if path.name == "matrix.toml" and path.with_name("cuda.toml") in files]
    if not roots:
        hint = f"{_SOURCE_HINT} An overlay is named with --matrix instead."
        raise InputError(f"{source} holds no whole matrix", hint)
    root = min(roots, key=lambda path: len(path.parts))
    return {path.relative_to(root): data for path, data in files.items() if path.is_relative_to(root)}
