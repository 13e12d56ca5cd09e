"""Inspect one file as its recipe says, for the keys of a build row: kernels, CUDA, libraries and ABIs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from envpin.binary.elf import Symbols, uses_cxx11_abi
from envpin.binary.fatbin import Census, in_order
from envpin.harvest.checks import import_checks
from envpin.harvest.library import LibraryFacts, read_library, torch_exports
from envpin.harvest.recipes import HarvestRecipe, TextProbe
from envpin.harvest.releases import platform_of
from envpin.index.archive import Archive, matcher
from envpin.model.tags import VARIANT

_ALL_LIBRARIES = ("*.so", "*.so.*", "*.dll")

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
_NVIDIA = re.compile(
    r"(lib)?(cudart|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cutensor|cupti|nccl|npp|nvrtc|nvjpeg|nvjitlink"
    r"|nvtoolsext|nvshmem|nvinfer)",
    re.IGNORECASE,
)
_DRIVER = {"libcuda.so.1", "nvcuda.dll"}
_AUDITWHEEL_HASH = re.compile(r"[-.][0-9a-f]{8}(?=\.so)")
_RUNTIME = re.compile(r"libcu(?:dart|blas)\.so\.(\d+)(\.\d+)?|cu(?:dart|blas)64_(9|1\d)(\d)?\.dll")
_CUDNN = re.compile(r"libcudnn\.so\.(\d+)|cudnn64_(\d+)\.dll")


@dataclass
class Inspection:
    facts: dict[str, Any] = field(default_factory=dict)
    glibc: tuple[int, ...] = ()
    """What its symbols need, whatever its tag says."""
    torch_imports: frozenset[str] = frozenset()


def inspect(archive: Archive, recipe: HarvestRecipe) -> Inspection:
    result, platform = Inspection(), platform_of(archive.file)
    sources = archive.texts(recipe.check_files).values()
    if checks := [check for source in sources for check in import_checks(source, recipe.modules, recipe.check_in)]:
        result.facts["checks"] = checks
    if platform == "source":
        return result
    stated = _stated(archive, recipe.text)
    deep = recipe.deep_from is None or archive.file.version >= recipe.deep_from
    deep = deep and platform in (recipe.deep_on or [platform])
    if deep and platform != "macos":
        _read_libraries(archive, recipe, result)
    named = f"{result.facts.get('libraries', '')} {stated.pop('libraries', '')}".split()
    on_windows = platform == "windows"
    result.facts["libraries"] = " ".join(sorted({name for name in named if name.endswith(".dll") == on_windows}))
    result.facts.update(stated, numpy_abi=_numpy_abi(archive, recipe), ptxas=_ptxas(archive, recipe))
    _settle_variant(result.facts)
    gpu_code = any(result.facts.get(key) for key in ("variant", "cuda", "cubin", "ptx", "gfx"))
    if not gpu_code and platform in recipe.cpu and (deep or not archive.find(recipe.kernels)):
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
    result.facts.update(_kernel_facts(kernels, recipe))
    result.glibc = (min if recipe.per_cuda else max)(library.glibc for library in libraries)
    if not recipe.per_cuda:
        result.facts["cuda"] = _cuda_version(libraries, recipe)
        result.facts["libraries"] = " ".join(_nvidia_libraries(libraries, archive.find(_ALL_LIBRARIES), recipe))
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


def _kernel_facts(libraries: Sequence[LibraryFacts], recipe: HarvestRecipe) -> dict[str, Any]:
    with_code = [library.census for library in libraries if library.census.containers]
    facts: dict[str, Any] = {}
    if gfx := sorted({target for library in libraries for target in library.gfx}):
        facts["gfx"] = " ".join(gfx)
    if not with_code:
        # Through the driver's own API a library can load kernels that it keeps in some other form.
        names = {name for library in libraries for name in (*library.needed, *library.opened)}
        return {**facts, "cubin": ""} if libraries and not names & _DRIVER else facts
    total = Census()
    for census in with_code:
        total.add(census)
    cubin, ptx = total.served()
    if recipe.separate or recipe.per_cuda:
        # Any library's cubins count: one for each CUDA is chosen by torch's, which has kernels only for GPUs that this
        # CUDA knows. PTX would speak for every later GPU, so it counts only if all have it.
        served = [census.served() for census in with_code]
        cubin = in_order(arch for archs, _ in served for arch in archs)
        ptx = in_order(set(ptx).intersection(*(archs for _, archs in served)))
    if recipe.unchecked:
        held = {code for mix in total.containers for code in mix.split() if not code.startswith("ptx:")}
        facts["some_cubin"] = " ".join(in_order(held.difference(cubin)))
    if ptx and not recipe.per_cuda:
        facts["ptx_isa"] = "{}.{}".format(*max(total.ptx_isa[arch] for arch in ptx))
    return {**facts, "cubin": " ".join(cubin), "ptx": " ".join(ptx)}


def _cuda_version(libraries: Sequence[LibraryFacts], recipe: HarvestRecipe) -> str | None:
    """Return the toolkit that emits the newest PTX ISA found, or else what the runtime library's name tells."""
    runtimes = sorted({version for name in _loaded(libraries, recipe) if (version := _runtime_version(name))}, key=len)
    isas = [isa for library in libraries for isa in library.census.ptx_isa.values()]
    toolkits = set(recipe.toolkits.get("{}.{}".format(*max(isas)), ())) if isas else set()
    majors = {version.partition(".")[0] for version in (*toolkits, *runtimes)}
    if len(majors) == 1:
        # clang emits an older ISA than its toolkit's.
        exact = len(toolkits) == 1 and not recipe.clang
        return toolkits.pop() if exact else runtimes[-1] if runtimes else majors.pop()
    return runtimes[-1] if len({version.partition(".")[0] for version in runtimes}) == 1 else None


def _nvidia_libraries(libraries: Sequence[LibraryFacts], members: Collection[str], recipe: HarvestRecipe) -> list[str]:
    bundled = {_plain(member.rpartition("/")[2]) for member in members}
    if not any(re.match(r"(lib)?cudnn_", name) for name in bundled):
        # From version 8 cuDNN's main library only loads its parts, so a wheel with that alone still needs cuDNN.
        shims = {match[0] for name in bundled if (match := _CUDNN.match(name)) and int(match[1] or match[2]) >= 8}
        bundled = {name for name in bundled if not name.startswith(tuple(shims))}
    names = (match[0] if (match := _CUDNN.match(name)) else name for name in _loaded(libraries, recipe))
    return sorted({name for name in names if not any(own.startswith(name) for own in bundled)})


def _loaded(libraries: Sequence[LibraryFacts], recipe: HarvestRecipe) -> Iterator[str]:
    opened = matcher(recipe.opens)
    for library in libraries:
        yield from filter(_NVIDIA.match, map(_plain, [*library.needed, *filter(opened, library.opened)]))


def _plain(name: str) -> str:
    return _AUDITWHEEL_HASH.sub("", name)


def _runtime_version(name: str) -> str | None:
    """Return the CUDA in a library's name. Until CUDA 10 the runtime's has the minor version; cuBLAS 10's has not."""
    if not (match := _RUNTIME.match(name)):
        return None
    major, minor = match[1] or match[3], (match[2] or match[4] or "").lstrip(".")
    return f"{major}.{minor}" if minor and int(major) <= 10 and "cudart" in name else major
