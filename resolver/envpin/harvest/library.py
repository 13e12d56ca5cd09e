"""Everything that harvest wants from one shared library, taken in a single download."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from envpin.binary import elf, fatbin, pe
from envpin.binary.reader import Reader, Span
from envpin.index.archive import Archive

_STRINGS = re.compile(rb"lib(?:cu|nv|nccl|npp)[A-Za-z_-]{0,24}\.so\.\d[\d.]{0,12}(?=\0)")
_AMD_TARGET = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]{3,4})\b")
_WINDOW = 4 << 20


class LibraryFacts(NamedTuple):
    name: str
    census: fatbin.Census
    glibc: tuple[int, ...]
    needed: Sequence[str] = ()
    opened: Sequence[str] = ()
    """NVIDIA libraries that its strings name, which it may load by itself."""
    gfx: Sequence[str] = ()
    torch_imports: Sequence[str] = ()


def read_library(archive: Archive, member: str) -> LibraryFacts:
    found = archive.remember(["library", member], lambda: _extract(archive, member)[0])
    census = fatbin.Census(Counter(found.pop("containers", {})), found.pop("ptx_isa", {}))
    return LibraryFacts(member, census, found.pop("glibc", None) or (), **found)


def torch_exports(archive: Archive, member: str) -> list[str]:
    return archive.remember(["exports", member], lambda: _extract(archive, member)[1])


def _extract(archive: Archive, member: str) -> tuple[dict[str, Any], list[str]]:
    with archive.extracted(member) as stream:
        summary, exports = _summarise(stream)
    archive.remember(["library", member], lambda: summary)
    archive.remember(["exports", member], lambda: exports)
    return summary, exports


def _summarise(stream: IO[bytes]) -> tuple[dict[str, Any], list[str]]:
    head = stream.read(6)
    if head.startswith(pe.MAGIC):
        return _common(pe.Pe(stream)), []
    if head != elf.MAGIC + b"\x02\x01":
        return {}, []  # a linker script, a stored link, or code for another kind of processor
    library = elf.Elf(stream)
    summary, symbols = _common(library), library.symbols(elf.is_torch_symbol)
    summary.update(
        opened=sorted({match[0].decode() for match in _scan(library.reader, library.sections(".rodata"), _STRINGS)}),
        gfx=sorted({m[1].decode() for m in _scan(library.reader, library.sections(".hip_fatbin"), _AMD_TARGET)}),
        glibc=library.glibc(),
        torch_imports=sorted(symbols.imports),
    )
    return summary, sorted(symbols.exports)


def _common(library: elf.Elf | pe.Pe) -> dict[str, Any]:
    census = fatbin.census(library)
    return {"needed": library.needed(), "containers": dict(census.containers), "ptx_isa": dict(census.ptx_isa)}


def _scan(reader: Reader, spans: list[Span], pattern: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
    for offset, size in spans:
        for start in range(offset, offset + size, _WINDOW):
            yield from pattern.finditer(reader.read(start, min(_WINDOW + 64, offset + size - start)))
