"""Every nvcc and C++ compiler in reach, and the ones that a build would use."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from envpin.host.probe import list_dir, partial_version, path_list, run_probe
from envpin.model import PartialVersion

_COMPILER_NAME = re.compile(r"(?:[\w-]+-conda-linux-gnu-)?(?:g\+\+|clang\+\+)(?:-\d+)?|cl\.exe")
_BANNERS = (
    ("nvcc", re.compile(r"Cuda compilation tools, release (\d+\.\d+)")),
    ("clang", re.compile(r"clang version (\d+\.\d+\.\d+)")),
    ("msvc", re.compile(r"Microsoft.*C/C\+\+.*?(\d\d)\.(\d\d)\.\d+")),
    ("gcc", re.compile(r"\) (\d+\.\d+\.\d+)")),
)


class Tool(NamedTuple):
    kind: str
    """`nvcc`, `gcc`, `clang` or `msvc`."""
    version: PartialVersion
    path: str
    chosen: bool
    """Whether torch's extension builder would take this one."""


def parse_banner(text: str) -> tuple[str, PartialVersion] | None:
    for kind, pattern in _BANNERS:
        if (match := pattern.search(text)) and (version := partial_version("".join(match.groups()))):
            return kind, version
    return None


def find_tools(root: Path, prefix: Path | None, *, every: bool) -> tuple[Tool, ...]:
    """The chosen nvcc and compiler, and with `every` the others too. `prefix` is the Python environment's directory."""
    search = [prefix / "bin", *path_list("PATH")] if prefix else path_list("PATH")
    chosen = [path for path in (_chosen_nvcc(root, search), _chosen_compiler(search)) if path]
    others = [*_all_nvcc(root, prefix, search), *_all_compilers(search)] if every else []
    distinct: dict[str, str] = {}
    for path in (*chosen, *others):
        distinct.setdefault(os.path.realpath(path), path)
    with ThreadPoolExecutor(8) as pool:
        banners = list(pool.map(lambda path: parse_banner(run_probe([path, "--version"]).text), distinct.values()))
    found = zip(distinct.values(), banners, strict=True)
    return tuple(Tool(*banner, path, path in chosen) for path, banner in found if banner)


def _which(name: str, directories: Iterable[Path]) -> str | None:
    return shutil.which(name, path=os.pathsep.join(map(str, directories)))


def cuda_home() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")


def _chosen_nvcc(root: Path, search: list[Path]) -> str | None:
    """Return the nvcc that torch takes: that of CUDA_HOME, even if it has none; else on the PATH; else the usual."""
    if home := cuda_home():
        return _which("nvcc", [Path(home, "bin")])
    return _which("nvcc", [*search, root / "usr/local/cuda/bin"])


def _chosen_compiler(search: list[Path]) -> str | None:
    try:
        words = shlex.split(os.environ.get("CXX", ""), posix=os.name != "nt")
    except ValueError:
        words = []
    named = [word for word in words if not word.startswith("-")][-1:]  # CXX="ccache g++ -m64"
    names = named or (["cl"] if os.name == "nt" else ["c++", "g++", "clang++"])
    return next(filter(None, (_which(name, search) for name in names)), None)


def _all_nvcc(root: Path, prefix: Path | None, search: list[Path]) -> list[str]:
    directories = [*search, *list_dir(root / "usr/local", "cuda*/bin"), *list_dir(root / "opt", "cuda*/bin")]
    directories += [Path(value, "bin") for name, value in os.environ.items() if name.startswith("CUDA_PATH_V")]
    if prefix:
        directories += list_dir(prefix, "lib/python*/site-packages/nvidia/*/bin")
    return [path for directory in directories if (path := _which("nvcc", [directory]))]


def _all_compilers(search: list[Path]) -> list[str]:
    """Return the C++ compilers in `search`, except on WSL's Windows drives, which are slow to list."""
    local = (directory for directory in search if not re.match(r"/mnt/[a-z]/", str(directory)))
    return [
        str(path)
        for directory in local
        for path in list_dir(directory, "cl.exe" if os.name == "nt" else "*++*")
        if _COMPILER_NAME.fullmatch(path.name)
    ]
