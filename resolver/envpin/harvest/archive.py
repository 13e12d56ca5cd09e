"""Members of a wheel or an sdist on an index. What was learnt from one is kept on disk, which makes a run resumable."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import translate
from functools import cached_property
from typing import IO, Any, TypeVar, cast

from isal import isal_zlib

from envpin.harvest.listing import File
from envpin.index.remote import Client, FetchError, RemoteFile
from envpin.util.errors import CorruptError
from envpin.util.files import write_atomic
from envpin.util.paths import cache_dir

T = TypeVar("T")

UNREADABLE: tuple[type[Exception], ...] = (
    FetchError,
    CorruptError,
    EOFError,
    tarfile.TarError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
)
"""What a bad server or a bad file can raise."""

_CACHE = "harvest-v1"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_PIECE = 1 << 20
_MAX_TEXT = 8 << 20
_MAX_MEMBER = 8 << 30
_OVERLAP = 4096
_CHEAP_SDIST = 40 << 20


def matcher(globs: Sequence[str]) -> Callable[[str], object]:
    """A glob also finds a member under `NAME.data/platlib/`, which is installed beside the others."""
    patterns = "|".join(map(translate, globs)) or "(?!)"
    return re.compile(rf"(?:[^/]+\.data/(?:pure|plat)lib/)?(?:{patterns})").match


class Archive:
    """Nothing is fetched until a question misses the cache."""

    def __init__(self, client: Client, file: File) -> None:
        self.file = file
        self._client = client
        self._remote: RemoteFile | None = None

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        if self._remote:
            self._remote.close()

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        """`answer()`, which must survive JSON, computed once for these bytes."""
        identity = self.file.sha256 or (self.file.url.partition("?")[0], self._open().size, self.file.uploaded)
        key = hashlib.sha256(json.dumps([identity, question]).encode()).hexdigest()
        path = cache_dir() / _CACHE / key[:2] / f"{key[2:34]}.json.gz"
        with suppress(OSError, EOFError, ValueError, zlib.error):
            return cast(T, json.loads(gzip.decompress(path.read_bytes())))
        value = answer()
        write_atomic(path, gzip.compress(json.dumps(value).encode(), 1), durable=False)
        return value

    def find(self, globs: Sequence[str]) -> dict[str, int]:
        """The members that match, with their compressed sizes."""

        def look() -> dict[str, int]:
            wanted = matcher(globs)
            return {info.filename: info.compress_size for info in self._zip.infolist() if wanted(info.filename)}

        return self.remember(["find", globs], look) if globs else {}

    def texts(self, globs: Sequence[str]) -> dict[str, str]:
        """Small members by name. An sdist's names lose their top directory."""
        read = self._sdist_texts if self.file.platform == "source" else self._wheel_texts
        return self.remember(["texts", globs], lambda: read(globs)) if globs else {}

    def search(self, member: str, pattern: str) -> list[str] | None:
        """The first match in a member, then its groups. The rest of the member is never fetched."""

        def look() -> list[str] | None:
            compiled, tail = re.compile(pattern.encode()), b""
            match = None
            for piece in self._pieces(member):
                window = tail + piece
                match = compiled.search(window)
                # A match that touches the end may go on in the next piece.
                if match and match.end() < len(window) - _OVERLAP // 2:
                    break
                tail = window[-_OVERLAP:]
            return [(text or b"").decode("latin-1") for text in (match[0], *match.groups())] if match else None

        return self.remember(["search", member, pattern], look)

    @contextmanager
    def extracted(self, member: str) -> Iterator[IO[bytes]]:
        """A member in a temporary file, since the tables of a library are at both of its ends."""
        with tempfile.TemporaryFile() as copy:
            copy.writelines(self._pieces(member))
            copy.seek(0)
            yield copy

    def _open(self) -> RemoteFile:
        self._remote = self._remote or RemoteFile(self._client, self.file.url, self.file.size)
        return self._remote

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self._open())
        except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError, struct.error):
            raise CorruptError("it is truncated, or not a zip archive") from None

    def _pieces(self, member: str) -> Iterator[bytes]:
        info = self._zip.getinfo(member)
        if info.file_size > _MAX_MEMBER or info.flag_bits & 1 or info.header_offset < 0:
            raise CorruptError(f"{member} is encrypted, misplaced or absurdly large")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CorruptError(f"{member} is compressed in a way that wheels do not use")
        size = checksum = 0
        for piece in self._inflate(info):
            size, checksum = size + len(piece), isal_zlib.crc32(piece, checksum)
            if size > info.file_size:
                break
            yield piece
        if (size, checksum) != (info.file_size, info.CRC):
            raise CorruptError(f"{member} does not match its checksum")

    def _inflate(self, info: zipfile.ZipInfo) -> Iterator[bytes]:
        """What `ZipFile.open` does, with a faster inflater and without fetching past the member."""
        remote = self._open()
        remote.seek(info.header_offset)
        header = remote.read(_LOCAL_HEADER.size)
        if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
            raise CorruptError(f"{info.filename} is not where the zip directory says")
        start = info.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
        if info.compress_type == zipfile.ZIP_STORED:
            yield from remote.chunks(start, info.compress_size)
            return
        inflater = isal_zlib.decompressobj(-zlib.MAX_WBITS)
        for chunk in remote.chunks(start, info.compress_size):
            for offset in range(0, len(chunk), _PIECE // 4):
                pending = chunk[offset : offset + _PIECE // 4]
                while pending and not inflater.eof:
                    yield inflater.decompress(pending, _PIECE)
                    pending = inflater.unconsumed_tail
        yield inflater.flush()

    def _text(self, member: str) -> str:
        if self._zip.getinfo(member).file_size > _MAX_TEXT:
            raise CorruptError(f"{member} is too large for a text file")
        return b"".join(self._pieces(member)).decode(errors="replace")

    def _wheel_texts(self, globs: Sequence[str]) -> dict[str, str]:
        return {name: self._text(name) for name in filter(matcher(globs), self._zip.namelist())}

    def _sdist_texts(self, globs: Sequence[str]) -> dict[str, str]:
        wanted, texts = matcher(globs), {}
        if self.file.name.endswith(".zip"):
            names = {name.partition("/")[2]: name for name in self._zip.namelist()}
            return {short: self._text(name) for short, name in names.items() if wanted(short)}
        remote = self._open()
        if remote.size > _CHEAP_SDIST:
            return {}
        with tempfile.TemporaryFile() as copy:
            digest = hashlib.sha256()
            for chunk in remote.chunks(0, remote.size):
                digest.update(chunk)
                copy.write(chunk)
            if self.file.sha256 not in ("", digest.hexdigest()):
                raise CorruptError("it does not have the hash that the index states")
            copy.seek(0)
            with tarfile.open(fileobj=copy, mode="r|gz", bufsize=1 << 16) as tar:
                for entry in tar:
                    name = entry.name.removeprefix("./").partition("/")[2]
                    if entry.isfile() and entry.size <= _MAX_TEXT and wanted(name):
                        texts[name] = cast(Any, tar.extractfile(entry)).read().decode(errors="replace")
        return texts
