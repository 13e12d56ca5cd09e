"""Bounded reads from a seekable file whose contents cannot be trusted."""

from __future__ import annotations

import os
import struct
from typing import IO, Any, NamedTuple

from envpin.util.errors import CorruptError

MAX_TABLE_BYTES = 128 << 20


class Span(NamedTuple):
    offset: int
    size: int


class Reader:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = stream.seek(0, os.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or not 0 <= size <= MAX_TABLE_BYTES or offset + size > self.size:
            raise CorruptError(f"{size} bytes at {offset} lie outside the file, or are too many")
        self._stream.seek(offset)
        data = self._stream.read(size)
        if len(data) != size:
            raise CorruptError("the file ends early")
        return data

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read(offset, max(0, min(size, self.size - offset)))

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))

    def table(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[Any, ...]]:
        return list(layout.iter_unpack(self.read(offset, layout.size * count)))


def c_string(table: bytes, offset: int, limit: int = 1 << 16) -> str:
    end = table.find(b"\0", offset, offset + limit) if offset < len(table) else -1
    if end < 0:
        raise CorruptError("a name lies outside its string table")
    return table[offset:end].decode("latin-1")
