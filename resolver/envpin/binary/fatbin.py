"""Which GPU architectures a library has code for, from the headers of its CUDA fat binaries.

nvcc makes one container for each source file, with one entry for each architecture. Only headers are read.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from envpin.binary.elf import Elf
from envpin.binary.pe import Pe
from envpin.binary.reader import Reader, Span
from envpin.util.errors import CorruptError

MIN_SHARE = 0.25
"""Below this share of the best-served architecture's containers, an architecture has only a handful."""

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_KINDS = {1: "ptx", 2: "cubin"}
_SPECIFIC, _FAMILY = 0x100000, 0x200000
_PADDING = 1 << 14
_MAX_ENTRIES = 500_000


class Entry(NamedTuple):
    kind: str
    """`cubin` or `ptx`."""
    arch: str
    """As in the matrix: `8.0`, `9.0a`, `10.0f`."""
    version: tuple[int, int]
    """Of PTX, its ISA."""


@dataclass
class Census:
    containers: Counter[str] = field(default_factory=Counter)
    """How many containers hold each mix of code, written as `8.0 9.0 ptx:9.0`."""
    ptx_isa: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The newest ISA of each architecture's PTX."""

    def add(self, other: Census) -> None:
        self.containers.update(other.containers)
        for arch, isa in other.ptx_isa.items():
            self.ptx_isa[arch] = max(isa, self.ptx_isa.get(arch, isa))

    def served(self) -> tuple[list[str], list[str]]:
        """Return the architectures with cubins, and those with PTX, for the library's general kernels.

        Those are in the mix that is both common and wide; kernels for one generation, however many, do not make a GPU
        usable. Where each file was compiled for one generation, all count but those with only a handful.
        """
        main = max(self.containers, key=lambda mix: (self.containers[mix] * _breadth(mix) ** 2, mix), default="")
        counts: Counter[str] = Counter()
        for mix, number in self.containers.items():
            counts.update(dict.fromkeys(mix.split(), number))
        floor = MIN_SHARE * max(counts.values(), default=0)
        kept = main.split() if _breadth(main) > 1 else [code for code, number in counts.items() if number >= floor]
        cubin = (code for code in kept if not code.startswith("ptx:"))
        return in_order(cubin), in_order(code[4:] for code in kept if code.startswith("ptx:"))


def _breadth(mix: str) -> int:
    return len({code.removeprefix("ptx:").partition(".")[0] for code in mix.split()})


def in_order(archs: Iterable[str]) -> list[str]:
    return sorted(set(archs), key=lambda arch: (int(arch.partition(".")[0]), arch))


def census(library: Elf | Pe) -> Census:
    """Count a library's containers by the code that they hold."""
    result = Census()
    for entries in _containers(library):
        codes = {f"ptx:{entry.arch}" if entry.kind == "ptx" else entry.arch for entry in entries}
        if codes:
            result.containers[" ".join(sorted(codes))] += 1
        for entry in entries:
            if entry.kind == "ptx":
                result.ptx_isa[entry.arch] = max(entry.version, result.ptx_isa.get(entry.arch, entry.version))
    return result


def _containers(library: Elf | Pe) -> Iterator[list[Entry]]:
    budget = _MAX_ENTRIES
    for section in library.sections(".nv_fatbin")[:16]:
        for body in _bodies(library.reader, section):
            entries = []
            budget -= 1
            for entry in _entries(library.reader, body):
                budget -= 1
                if budget < 0:
                    raise CorruptError("the fat binary has too many entries")
                if entry.kind:
                    entries.append(entry)
            yield entries


def _bodies(reader: Reader, section: Span) -> Iterator[Span]:
    position, end = section.offset, section.offset + section.size
    while position + _CONTAINER.size <= end:
        magic, _, header_size, size = reader.unpack(_CONTAINER, position)
        if magic != _MAGIC:
            # Linkers pad between containers.
            found = reader.read(position, min(_PADDING, end - position)).find(_MAGIC)
            position += found if found > 0 else _PADDING - len(_MAGIC)
            continue
        if header_size < _CONTAINER.size or position + header_size + size > end:
            raise CorruptError("a fat binary runs past its section")
        yield Span(position + header_size, size)
        position += header_size + size


def _entries(reader: Reader, body: Span) -> Iterator[Entry]:
    position, end = body.offset, body.offset + body.size
    while position + _ENTRY.size <= end:
        kind, header_size, size, minor, major, arch, flags = reader.unpack(_ENTRY, position)
        position += header_size + size
        if header_size < _ENTRY.size or position > end or (kind in _KINDS and not 10 <= arch < 1000):
            raise CorruptError("an entry of a fat binary is damaged")
        suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
        yield Entry(_KINDS.get(kind, ""), f"{arch // 10}.{arch % 10}{suffix}", (major, minor))
