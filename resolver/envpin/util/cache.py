"""The disk cache. It holds plain data (what `marshal` takes), and a cache that fails only costs time."""

from __future__ import annotations

import marshal
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from envpin.util.errors import OutsideError
from envpin.util.files import write_atomic
from envpin.util.paths import cache_dir

T = TypeVar("T")
_MARSHAL_VERSION = 4  # Every supported Python reads it.


def cached(
    area: str, key: object, make: Callable[[], T], *, max_age: float = float("inf"), keep: Callable[[T], object] = bool
) -> T:
    """Return `make()`, or what it returned for this key within `max_age` seconds. `keep` says which values to store.

    Only the key's hash is stored, so the key may hold a credential.
    """
    import hashlib  # Here, since the commands that start fastest need none.

    digest = hashlib.sha256(ascii(key).encode()).hexdigest()
    entry = cache_dir() / area / digest[:2] / digest[2:34]
    with suppress(OSError, ValueError, EOFError, TypeError, zlib.error):
        if time.time() - entry.stat().st_mtime < max_age:
            return cast(T, marshal.loads(zlib.decompress(entry.read_bytes())))
    if keep(value := make()):
        _store(entry, value, lambda body: zlib.compress(body, 1))
    return value


def cached_from_files(paths: Sequence[Path], key: str, make: Callable[[], T], *, quick: bool = False) -> T:
    """Return `make()`, or what it returned since one of `paths`, or the package that defines it, last changed.

    `quick` trusts the files' status without reading them, which suits large files that are replaced whole.
    """
    package = os.path.dirname(cast(Any, getattr(make, "func", make)).__code__.co_filename)
    try:
        stamp = (key, _code_stamp(package), [(_status_stamp if quick else _content_stamp)(path) for path in paths])
    except OSError:
        return make()
    slot = zlib.crc32(ascii((key, [str(path.absolute()) for path in paths], package)).encode())
    entry = cache_dir() / "parsed" / f"{slot:08x}"
    with suppress(OSError, ValueError, EOFError, TypeError):
        data = memoryview(entry.read_bytes())
        if _checksum(data[4:]) == data[:4]:
            stored_stamp, stored = marshal.loads(data[4:])
            if stored_stamp == stamp:
                return cast(T, stored)
    value = make()
    _store(entry, (stamp, value), lambda body: _checksum(body) + body)  # Inflating would slow every start.
    return value


def _store(entry: Path, value: Any, pack: Callable[[bytes], bytes]) -> None:
    with suppress(OutsideError, ValueError):
        write_atomic(entry, pack(marshal.dumps(value, _MARSHAL_VERSION)), durable=False)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4, "big")


@cache
def _code_stamp(package: str) -> tuple[int, ...]:
    return tuple(sorted(path.stat().st_mtime_ns for path in Path(package).glob("*.py")))


def _content_stamp(path: Path) -> tuple[int, int]:
    size = checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return size, checksum


def _status_stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
