"""Inspect one file as its recipe says, for the keys of a build row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from envpin.binary.elf import Symbols
from envpin.binary.fatbin import in_order
from envpin.binary.symbols import uses_cxx11_abi
from envpin.harvest import gpu
from envpin.harvest.checks import import_checks
from envpin.harvest.library import LibraryFacts, read_library, torch_exports
from envpin.harvest.recipes import HarvestRecipe, TextProbe
from envpin.harvest.releases import platform_of
from envpin.index.archive import Archive
from envpin.model.tags import VARIANT

ALL_LIBRARIES = ("*.so", "*.so.*", "*.dll")

# The message of `import_array()`, which NumPy 2 reworded. Only the headers that a module was compiled with supply it.
_NUMPY_MESSAGE = r"module (was )?compiled against (?:NumPy C-)?API version"
_PTXAS_BANNER = r"Cuda compilation tools, release (\d+\.\d+)"
_CHEAP_BYTES = 16 << 20
_SHAPES = {
    "cuda": r"\d{1,2}(\.\d)?",
    "variant": VARIANT,
    "cxx_default": r"\d\d",
    "cxx_min": r"\d\d",
}


@dataclass
class Inspection:
    facts: dict[str, Any] = field(default_factory=dict)
    glibc: tuple[int, ...] = ()
    """What its symbols need, whatever its tag says."""
    torch_imports: frozenset[str] = frozenset()


def inspect(archive: Archive, recipe: HarvestRecipe) -> Inspection:
    result = Inspection()
    if checks := _checks(archive, recipe):
        result.facts["checks"] = checks
    if platform_of(archive.file) == "source":
        return result
    stated = _stated(archive, recipe.text)
    deep = recipe.deep_from is None or archive.file.version >= recipe.deep_from
    if deep and platform_of(archive.file) != "macos":
        _read_libraries(archive, recipe, result)
    named = f"{result.facts.get('libraries', '')} {stated.pop('libraries', '')}".split()
    on_windows = platform_of(archive.file) == "windows"
    result.facts["libraries"] = " ".join(sorted({name for name in named if name.endswith(".dll") == on_windows}))
    result.facts.update(stated, numpy_abi=_numpy_abi(archive, recipe), ptxas=_ptxas(archive, recipe))
    _settle_variant(result.facts)
    gpu_code = any(result.facts.get(key) for key in ("variant", "cuda", "cubin", "ptx", "gfx"))
    if not gpu_code and platform_of(archive.file) in recipe.cpu and (deep or not archive.find(recipe.kernels)):
        result.facts["variant"] = "cpu"
    if result.facts.get("variant") == "cpu":
        result.facts.pop("cubin", None)
    if not result.facts.get("ptx"):
        result.facts.pop("ptx_isa", None)
    return result


def _read_libraries(archive: Archive, recipe: HarvestRecipe, result: Inspection) -> None:
    def read(globs: Sequence[str]) -> list[LibraryFacts]:
        return [read_library(archive, member) for member in archive.find(globs)]

    kernels, linked = read(recipe.kernels), read(recipe.links)
    libraries = [*kernels, *linked, *read(recipe.loads)]
    if not libraries:
        return
    result.facts.update(gpu.kernel_facts(kernels, recipe))
    result.glibc = (min if recipe.per_cuda else max)(library.glibc for library in libraries)
    if not recipe.per_cuda:
        result.facts["cuda"] = gpu.cuda_version(libraries, recipe)
        result.facts["libraries"] = " ".join(gpu.nvidia_libraries(libraries, archive.find(ALL_LIBRARIES), recipe))
    imports = frozenset(name for library in linked for name in library.torch_imports)
    exports = frozenset(name for library in libraries for name in torch_exports(archive, library.name))
    result.torch_imports = imports - exports
    shared = Symbols(result.torch_imports, exports if recipe.exports else frozenset())
    result.facts["cxx11_abi"] = uses_cxx11_abi(shared)


def _stated(archive: Archive, probes: Sequence[TextProbe]) -> dict[str, Any]:
    """Return what the text probes find. Of several for one key the first that matches wins; libraries add up."""
    found: dict[str, Any] = {}
    for probe in probes:
        if probe.key not in found or probe.key == "libraries":
            value = _search(archive, probe)
            if value and re.fullmatch(_SHAPES.get(probe.key, "(?s).*"), value):
                found[probe.key] = f"{found.get(probe.key, '')} {value}".strip()
    if archs := re.findall(r"(sm|compute)_(\d+)(\d[af]?)", found.pop("archs", "")):
        # `compute_80` stands for machine code and PTX both.
        found["cubin"] = " ".join(in_order(f"{major}.{minor}" for _, major, minor in archs))
        found["ptx"] = " ".join(in_order(f"{major}.{minor}" for kind, major, minor in archs if kind == "compute"))
    return {key: int(value) if key.startswith("cxx") else value for key, value in found.items()}


def _search(archive: Archive, probe: TextProbe) -> str | None:
    hits = (archive.search(member, probe.pattern) for member in archive.find([probe.file]))
    groups = next(filter(None, hits), None)
    return re.sub(r"\\(\d)", lambda number: groups[int(number[1])], probe.value) if groups else None


def _settle_variant(facts: dict[str, Any]) -> None:
    if tagged := re.fullmatch(r"cu(\d+)(\d)", facts.get("variant", "")):
        facts["cuda"] = f"{tagged[1]}.{tagged[2]}"
    elif "variant" not in facts and "." in (facts.get("cuda") or ""):
        facts["variant"] = "cu" + facts["cuda"].replace(".", "")


def _numpy_abi(archive: Archive, recipe: HarvestRecipe) -> int | None:
    members = archive.find(recipe.numpy)
    cheap = (member for member, size in members.items() if size <= _CHEAP_BYTES or platform_of(archive.file) != "macos")
    hits = filter(None, (archive.search(member, _NUMPY_MESSAGE) for member in cheap))
    return min((2 if reworded else 1 for _, reworded in hits), default=None)


def _ptxas(archive: Archive, recipe: HarvestRecipe) -> str:
    hits = filter(None, (archive.search(member, _PTXAS_BANNER) for member in archive.find(recipe.ptxas)))
    return " ".join(in_order(version for _, version in hits))


def _checks(archive: Archive, recipe: HarvestRecipe) -> list[str]:
    sources = archive.texts(recipe.check_files).values()
    return [check for source in sources for check in import_checks(source, recipe.modules, recipe.check_in)]
