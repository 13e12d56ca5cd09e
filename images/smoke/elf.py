"""Read a 64-bit ELF library without loading it: what it needs, and which GPUs it has code for."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import Iterator, NamedTuple

from smoke.check import Arch

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_PTX, _CUBIN = 1, 2
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_DT_NEEDED = 1
_GLOBAL = 1
# As in envpin's cuda.toml, to which a test holds them: Jetsons share no code with other GPUs, and Thor has two numbers.
_OWN_CODE = {Arch(5, 3), Arch(6, 2), Arch(7, 2), Arch(8, 7), Arch(10, 1)}
_RENAMED = {Arch(10, 1), Arch(11, 0)}


class Code(NamedTuple):
    """One kind of GPU code in a library."""

    ptx: bool
    arch: Arch
    suffix: str = ""

    def runs_on(self, gpu: Arch) -> bool:
        if self.ptx and not self.suffix:
            return gpu >= self.arch
        if gpu == self.arch or {gpu, self.arch} == _RENAMED:
            return True
        apart = self.suffix == "a" or gpu in _OWN_CODE or self.arch in _OWN_CODE
        return not apart and gpu.major == self.arch.major and gpu.minor > self.arch.minor

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.arch.number}{self.suffix}"


class Library:
    """A file that is not such a library reads as one with nothing in it."""

    def __init__(self, path: Path) -> None:
        self._sections: dict[str, tuple[int, int]] = {}
        with path.open("rb") as stream:
            if stream.read(6) != b"\x7fELF\x02\x01":
                return
            self._data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        (table,) = struct.unpack_from("<Q", self._data, 40)
        size, count, names = struct.unpack_from("<HHH", self._data, 58)
        if table + size * count > len(self._data):
            raise ValueError(f"{path} is cut short; reinstall its package")
        headers = [struct.unpack_from("<I20xQQ", self._data, table + size * row) for row in range(count)]
        for name, offset, length in headers:
            self._sections[self._string(headers[names][1] + name)] = (offset, length)

    def _string(self, offset: int) -> str:
        return self._data[offset : self._data.find(b"\0", offset)].decode(errors="replace")

    def _rows(self, section: str, layout: str) -> Iterator[tuple[int, ...]]:
        if section in self._sections:
            offset, length = self._sections[section]
            yield from struct.iter_unpack(
                layout, self._data[offset : offset + length - length % struct.calcsize(layout)]
            )

    def _name(self, offset: int) -> str:
        return self._string(self._sections[".dynstr"][0] + offset)

    def needed(self) -> list[str]:
        return [self._name(value) for tag, value in self._rows(".dynamic", "<qQ") if tag == _DT_NEEDED]

    def symbols(self, *, defined: bool) -> set[str]:
        """What it exports, or what it cannot load without."""
        rows = self._rows(".dynsym", "<IBxH16x")
        if defined:
            return {self._name(name) for name, _, section in rows if section}
        return {self._name(name) for name, info, section in rows if not section and info >> 4 == _GLOBAL}

    def gpu_code(self) -> set[Code]:
        found: set[Code] = set()
        start, length = self._sections.get(".nv_fatbin", (0, 0))
        position = self._data.find(_FATBIN_MAGIC, start, start + length) if length else -1
        while position >= 0:
            header, size = struct.unpack_from("<HQ", self._data, position + 6)
            end = min(position + max(header, 16) + size, start + length)
            found.update(self._entries(position + header, end))
            position = self._data.find(_FATBIN_MAGIC, end, start + length)
        return found

    def _entries(self, position: int, end: int) -> Iterator[Code]:
        while position + 48 <= end:
            kind, header, size, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", self._data, position)
            if header < 48:
                return
            if kind in (_PTX, _CUBIN):
                suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
                yield Code(kind == _PTX, Arch(*divmod(number, 10)), suffix)
            position += header + size
