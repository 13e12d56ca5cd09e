"""Sections, needed libraries and dynamic symbols of a 64-bit little-endian ELF file, and what the symbols say of torch.

    with path.open("rb") as stream:
        library = Elf(stream)
        library.needed(), library.symbols().imports, fatbin.census(library).served()

Anything wrong with the file raises `CorruptError`.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from envpin.binary.reader import MAX_TABLE_BYTES, Reader, Span, c_string
from envpin.util.errors import CorruptError

MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<6s34xQ10xHHH")
_SECTION = struct.Struct("<II16xQQII16x")
_SYMBOL = struct.Struct("<IBxH16x")
_DYNAMIC = struct.Struct("<qQ")
_VERSION_NEED = struct.Struct("<2xH4xII")
_VERSION_AUX = struct.Struct("<8xII")
_SHT_DYNAMIC, _SHT_NOBITS, _SHT_DYNSYM, _SHT_VERNEED = 6, 8, 11, 0x6FFFFFFE
_DT_NEEDED = 1
_LOCAL, _WEAK = 0, 2
_MAX_NAMES = 4096
_GLIBC = re.compile(r"GLIBC_(\d{1,3})\.(\d{1,3})")
# Itanium mangling: an optional vtable, typeinfo, thunk, guard or local prefix, then a name in one of torch's
# namespaces, or a global function that takes one of its types. Its stable ABI is plain C.
_TORCH = re.compile(
    r"_Z(?:T[VITSHW]|Thn?\d+_|GV)?Z?N[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)\d"
    r"|_ZN[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)[a-zL]"
    r"|_Z\d+TH|_ZN8pybind116detail11type_casterIN(?:2at|3c10)"
    r"|aoti_torch_|torch_[a-z]|TH[A-Z]?[A-Z][a-z]|THP"
)
_TORCH_LIBRARY = re.compile(r"(lib)?(torch(_cpu|_cuda\w*|_python|_hip|_xpu)?|c10\w*)\.(so|dll)")


class Symbols(NamedTuple):
    imports: frozenset[str]
    """Undefined and not weak: the loader must find each one."""
    exports: frozenset[str]


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int
    info: int


class Elf:
    def __init__(self, stream: IO[bytes]) -> None:
        self.reader = Reader(stream)
        ident, offset, entry_size, count, self._names = self.reader.unpack(_HEADER, 0)
        if ident != MAGIC + b"\x02\x01":
            raise CorruptError("not a 64-bit little-endian ELF file")
        if not count or entry_size != _SECTION.size:
            raise CorruptError("the ELF file has no section table")
        self._sections = [_Section(*row) for row in self.reader.table(_SECTION, offset, count)]

    def sections(self, *names: str) -> list[Span]:
        table = self._contents(self._names)
        wanted = tuple(name.encode() + b"\0" for name in names)
        found = (s for s in self._sections if s.kind != _SHT_NOBITS and table.startswith(wanted, s.name))
        return [Span(section.offset, section.size) for section in found]

    def needed(self) -> list[str]:
        """Return the libraries that the loader must find."""
        entries, strings = self._table(_SHT_DYNAMIC, _DYNAMIC.size)
        names = []
        for tag, value in _DYNAMIC.iter_unpack(entries[: _MAX_NAMES * _DYNAMIC.size]):
            if tag == 0:
                break
            if tag == _DT_NEEDED:
                names.append(c_string(strings, value, _MAX_NAMES))
        return names

    def symbols(self, wanted: Callable[[str], bool] = bool) -> Symbols:
        """Return the dynamic symbols that a filter takes, which keeps the memory small even for a giant library."""
        entries, strings = self._table(_SHT_DYNSYM, _SYMBOL.size)
        imports, exports, budget = set(), set(), MAX_TABLE_BYTES
        for offset, info, section in _SYMBOL.iter_unpack(entries):
            if not offset or info >> 4 == _LOCAL:
                continue
            name = c_string(strings, offset, 1 << 20)
            keep = wanted(name)
            # Names may overlap in their table, so even those passed over count for something.
            budget -= len(name) + 64 if keep else len(name) // 16
            if budget < 0:
                raise CorruptError("the symbol table is too large")
            if not keep:
                continue
            if section:
                exports.add(name)
            elif info >> 4 != _WEAK:
                imports.add(name)
        return Symbols(frozenset(imports), frozenset(exports))

    def glibc(self) -> tuple[int, int] | None:
        """Return the newest glibc whose symbols it asks for."""
        found = filter(None, map(_GLIBC.match, self._versions_needed()))
        return max(((int(match[1]), int(match[2])) for match in found), default=None)

    def _versions_needed(self) -> Iterator[str]:
        entries, strings = self._table(_SHT_VERNEED, 1)
        position, budget = 0, _MAX_NAMES
        try:
            while entries and budget > 0:
                count, first, following = _VERSION_NEED.unpack_from(entries, position)
                at = position + first
                for _ in range(min(count, budget)):
                    name, step = _VERSION_AUX.unpack_from(entries, at)
                    yield c_string(strings, name, _MAX_NAMES)
                    at += step
                if not following:
                    return
                position, budget = position + following, budget - count - 1
        except struct.error:
            raise CorruptError("the table of symbol versions ends early") from None

    def _contents(self, index: int) -> bytes:
        if index >= len(self._sections):
            raise CorruptError("a section refers to one that does not exist")
        return self.reader.read(self._sections[index].offset, self._sections[index].size)

    def _table(self, kind: int, entry_size: int) -> tuple[bytes, bytes]:
        """Return the whole entries of the first section of a kind, and its strings."""
        for section in self._sections:
            if section.kind == kind:
                entries = self.reader.read(section.offset, section.size - section.size % entry_size)
                return entries, self._contents(section.link)
        return b"", b""


def is_torch_symbol(name: str) -> bool:
    return _TORCH.match(name) is not None


def is_torch_library(name: str) -> bool:
    return _TORCH_LIBRARY.fullmatch(name) is not None


def uses_cxx11_abi(symbols: Symbols) -> bool | None:
    """Tell whether the std::string passed to torch is C++11's. None if none is, as under torch's stable ABI."""
    shared = [name for name in symbols.imports | symbols.exports if is_torch_symbol(name)]
    if any("__cxx11" in name or "B5cxx11" in name for name in shared):
        return True
    return False if any("RKSs" in name for name in shared) else None
