"""Keep parsed TOML in the user's cache, since parsing it is most of a cold start."""

from __future__ import annotations

import marshal
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

from envpin.util.errors import OutsideError
from envpin.util.files import write_atomic
from envpin.util.paths import cache_dir

T = TypeVar("T")


@cache
def _code_stamp() -> tuple[int, ...]:
    """Changes with the code that makes the cached values."""
    return tuple(sorted(path.stat().st_mtime_ns for path in Path(__file__).parent.glob("*.py")))


def _content_stamp(path: Path) -> tuple[int, int]:
    size = checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return size, checksum


def _status_stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def compiled(paths: Sequence[Path], key: str, make: Callable[[], T], *, quick: bool = False) -> T:
    """`make()`, remembered until the content of one of `paths` changes. A cache that fails only costs time.

    `quick` trusts the files' status without reading them, which suits large files that are replaced whole.
    """
    try:
        stamp = (key, _code_stamp(), [(_status_stamp if quick else _content_stamp)(path) for path in paths])
    except OSError:
        return make()
    slot = zlib.crc32(repr((key, [str(path.absolute()) for path in paths], __file__)).encode())
    entry = cache_dir() / "matrix" / f"{slot:08x}.{sys.implementation.cache_tag}"
    with suppress(OSError, ValueError, EOFError, TypeError):
        data = memoryview(entry.read_bytes())
        if zlib.crc32(data[4:]).to_bytes(4, "big") == data[:4]:
            stored_stamp, stored = marshal.loads(data[4:])
            if stored_stamp == stamp:
                return cast(T, stored)
    value = make()
    with suppress(OutsideError, ValueError):
        body = marshal.dumps((stamp, value))  # type: ignore[arg-type]
        write_atomic(entry, zlib.crc32(body).to_bytes(4, "big") + body, durable=False)
    return value
