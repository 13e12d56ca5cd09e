"""What a wheel's libraries say about GPUs: kernels, CUDA version and the NVIDIA libraries that they load."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from envpin.binary.fatbin import Census, in_order
from envpin.harvest.library import LibraryFacts
from envpin.harvest.recipes import HarvestRecipe
from envpin.index.archive import matcher

_NVIDIA = re.compile(
    r"(lib)?(cudart|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cutensor|cupti|nccl|npp|nvrtc|nvjpeg|nvjitlink"
    r"|nvtoolsext|nvshmem|nvinfer)",
    re.IGNORECASE,
)
_DRIVER = {"libcuda.so.1", "nvcuda.dll"}
_AUDITWHEEL_HASH = re.compile(r"[-.][0-9a-f]{8}(?=\.so)")
_RUNTIME = re.compile(r"libcu(?:dart|blas)\.so\.(\d+)(\.\d+)?|cu(?:dart|blas)64_(9|1\d)(\d)?\.dll")
_CUDNN = re.compile(r"libcudnn\.so\.(\d+)|cudnn64_(\d+)\.dll")


def kernel_facts(libraries: Sequence[LibraryFacts], recipe: HarvestRecipe) -> dict[str, Any]:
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
    if ptx and not recipe.per_cuda:
        facts["ptx_isa"] = "{}.{}".format(*max(total.ptx_isa[arch] for arch in ptx))
    return {**facts, "cubin": " ".join(cubin), "ptx": " ".join(ptx)}


def cuda_version(libraries: Sequence[LibraryFacts], recipe: HarvestRecipe) -> str | None:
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


def nvidia_libraries(libraries: Sequence[LibraryFacts], members: Collection[str], recipe: HarvestRecipe) -> list[str]:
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
