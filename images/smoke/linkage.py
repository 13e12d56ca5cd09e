"""Unresolved libraries and symbols, found without a driver and without running the code that needs them."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

from smoke.check import NotRun, require
from smoke.elf import Library
from smoke.installed import Distribution, distributions
from smoke.subjects import subjects

_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid)\.so")
_ESSENTIAL = re.compile(
    r"lib(cu(dart|blas(Lt)?|dnn|fft|rand|solver|sparse)|nvrtc|nvJitLink|nccl|(torch|c10)(_\w+)?)\.so"
)
# A module that only binds one of these, as CuPy's do, loads on request. If the package's import needs it, that fails.
_OPTIONAL_BINDING = re.compile(r"(nccl|cudnn)\.(cpython|abi3)")
_TORCH_LIBRARY = re.compile(r"lib(torch(_\w+)?|c10(_\w+)?)\.so")
_TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_|THP")


def _loads(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


def _torch_exports() -> set[str]:
    torch = distributions().get("torch")
    libraries = [path for path in torch.libraries if _TORCH_LIBRARY.fullmatch(path.name)] if torch else []
    return {name for path in libraries for name in Library(path).symbols(defined=True)}


def _missing_libraries(distribution: Distribution, shipped: set[str]) -> list[tuple[str, str]]:
    """(file, library). Files named alike but for their digits are alternatives, of which one has to load."""
    alternatives: dict[str, list[list[tuple[str, str]]]] = {}
    for path in distribution.libraries:
        needed = [name for name in Library(path).needed() if name not in shipped and not _DRIVER.match(name)]
        missing = [(path.name, name) for name in needed if not _loads(name)]
        alternatives.setdefault(re.sub(r"\d+", "", path.name), []).append(missing)
    return [pair for group in alternatives.values() for pair in min(group, key=len)]


def _missing_symbols(path: Path, siblings: list[Path], exports: set[str]) -> set[str]:
    library = Library(path)
    if not any(_TORCH_LIBRARY.fullmatch(name) for name in library.needed()):
        return set()
    missing = {name for name in library.symbols(defined=False) if _TORCH_SYMBOL.match(name)} - exports
    for sibling in siblings if missing else ():
        missing -= Library(sibling).symbols(defined=True)
    return missing


def libraries() -> str:
    shipped = {path.name for distribution in distributions().values() for path in distribution.libraries}
    binary = [distribution for distribution in subjects() if distribution.libraries]
    if not binary:
        raise NotRun("no GPU package has an ELF library")
    faults, optional = [], set()
    for distribution in binary:
        for file, name in _missing_libraries(distribution, shipped):
            essential = _ESSENTIAL.match(name) and not _OPTIONAL_BINDING.match(file)
            if essential or (distribution.source and distribution.compiled_here):
                faults.append(f"{distribution.name}'s {file} needs {name}")
            else:
                optional.add(name)
    require(not faults, "not installed: " + "; ".join(faults))
    absent = f"; absent, for optional parts: {' '.join(sorted(optional))}" if optional else ""
    return f"{len(binary)} packages find their CUDA and torch libraries{absent}"


def symbols() -> str:
    exports = _torch_exports()
    if not exports:
        raise NotRun("torch has no ELF libraries here")
    faults, count = [], 0
    for distribution in subjects():
        paths = distribution.libraries if distribution.name != "torch" else []
        count += len(paths)
        for path in paths:
            missing = _missing_symbols(path, paths, exports)
            if missing:
                faults.append(f"{distribution.name}'s {path.name} needs {len(missing)}, such as {min(missing)}")
    require(not faults, f"torch {distributions()['torch'].version} lacks symbols: " + "; ".join(faults))
    if not count:
        raise NotRun("no compiled package beside torch")
    return f"torch exports every torch symbol that {count} libraries need"
