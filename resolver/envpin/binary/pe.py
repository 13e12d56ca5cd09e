"""Sections and needed libraries of a 64-bit Windows DLL. Anything wrong with the file raises `CorruptError`."""

from __future__ import annotations

import struct
from typing import IO

from envpin.binary.reader import Reader, Span, c_string
from envpin.util.errors import CorruptError

MAGIC = b"MZ"

_DOS = struct.Struct("<2s58xI")
_HEADER = struct.Struct("<4s2xH12xH2xH")
_SECTION = struct.Struct("<8sIIII16x")
_WORD = struct.Struct("<I")
_PE32_PLUS = 0x20B
_OPTIONAL_HEADER = 24
_MAX_IMPORTS = 1024
# For imports, then delayed imports: where the directory's address is, the size of an entry, and where its name is.
_IMPORT_TABLES = ((120, 20, 12), (216, 32, 4))


class Pe:
    def __init__(self, stream: IO[bytes]) -> None:
        self.reader = Reader(stream)
        magic, start = self.reader.unpack(_DOS, 0)
        signature, count, optional_size, kind = self.reader.unpack(_HEADER, start)
        if (magic, signature, kind) != (MAGIC, b"PE\0\0", _PE32_PLUS):
            raise CorruptError("not a 64-bit PE file")
        self._optional = start + _OPTIONAL_HEADER
        self._sections = self.reader.table(_SECTION, self._optional + optional_size, min(count, 96))

    def sections(self, *names: str) -> list[Span]:
        """Return the sections of a name, of which PE keeps only the first eight characters."""
        wanted = {name.encode()[:8].ljust(8, b"\0") for name in names}
        return [Span(offset, min(used, size)) for name, used, _, size, offset in self._sections if name in wanted]

    def needed(self) -> list[str]:
        names = []
        for directory, entry_size, name_at in _IMPORT_TABLES:
            (table,) = self.reader.unpack(_WORD, self._optional + directory)
            for number in range(_MAX_IMPORTS if table else 0):
                (name,) = self.reader.unpack(_WORD, self._offset(table + number * entry_size + name_at))
                if not name:
                    break
                names.append(c_string(self.reader.read_up_to(self._offset(name), 260), 0))
        return names

    def _offset(self, address: int) -> int:
        for _, _, start, size, offset in self._sections:
            if start <= address < start + size:
                return int(offset + address - start)
        raise CorruptError("an address lies in no section")
