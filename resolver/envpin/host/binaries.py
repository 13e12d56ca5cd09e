"""Read installed binaries with the readers of envpin.binary, and judge what the matrix cannot know about them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from envpin.binary import elf, fatbin, pe
from envpin.compat.context import TORCH, unknown
from envpin.compat.judge import Judge
from envpin.compat.stand_ins import local_extension
from envpin.host.environment import Installed
from envpin.host.probe import list_dir
from envpin.model import Arch, Cause, Finding, PartialVersion
from envpin.util.cache import cached_from_files
from envpin.util.errors import CorruptError

_CUDART = re.compile(r"libcudart[\w-]*\.so\.(\d+)|cudart64_(\d\d)")
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(3\d+)")
_SHOWN_SYMBOLS = 3


class Binary(NamedTuple):
    path: Path
    needed: tuple[str, ...] = ()
    cubin: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()
    ptx_isa: PartialVersion | None = None
    torch_imports: frozenset[str] | None = frozenset()
    """`None` for a Windows library, whose symbols are not read."""
    fault: str = ""

    @property
    def uses_torch(self) -> bool:
        return bool(self.torch_imports) or any(map(elf.is_torch_library, self.needed))

    @property
    def cuda(self) -> PartialVersion | None:
        majors = (match[1] or match[2] for name in self.needed if (match := _CUDART.match(name)))
        return next(map(PartialVersion.parse, majors), None)

    def to_json(self) -> dict[str, object]:
        return {"path": str(self.path), "cubin": list(map(str, self.cubin)), "ptx": list(map(str, self.ptx))}


def read_binaries(paths: Sequence[Path], python: PartialVersion | None) -> list[Binary]:
    """Return the binaries with GPU code, a link to torch or a fault, except modules built for another Python."""
    own = str(python.first(2)).replace(".", "") if python else None
    paths = [path for path in paths if not (own and (tag := _PYTHON_TAG.search(path.name)) and tag[1] != own)]
    summaries = cached_from_files(paths, "binaries", lambda: list(map(_summary, paths)), quick=True) if paths else []
    binaries = (_binary(path, summary) for path, summary in zip(paths, summaries, strict=True))
    return [binary for binary in binaries if binary.cubin or binary.ptx or binary.uses_torch or binary.fault]


def _summary(path: Path) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    try:
        with path.open("rb") as stream:
            head = stream.read(6)
            if head != elf.MAGIC + b"\x02\x01" and not head.startswith(pe.MAGIC):
                return {}
            library = pe.Pe(stream) if head.startswith(pe.MAGIC) else elf.Elf(stream)
            census, needed = fatbin.census(library), library.needed()
            symbols = library.symbols().imports if isinstance(library, elf.Elf) else None
    except (CorruptError, OSError) as error:
        return {"fault": str(error)}
    imports = None if symbols is None else sorted(filter(elf.is_torch_symbol, symbols))
    isa = max(census.ptx_isa.values(), default=None)
    return {"needed": needed, "served": census.served(), "isa": isa, "imports": imports}


def _binary(path: Path, summary: dict[str, Any]) -> Binary:
    if "needed" not in summary:
        return Binary(path, fault=summary.get("fault", ""))
    cubin, ptx = (tuple(map(Arch.parse, archs)) for archs in summary["served"])
    isa = PartialVersion.parse("{}.{}".format(*summary["isa"])) if summary["isa"] else None
    imports = None if summary["imports"] is None else frozenset(summary["imports"])
    return Binary(path, tuple(summary["needed"]), cubin, ptx, isa, imports)


def exported(path: Path) -> frozenset[str]:
    try:
        with path.open("rb") as stream:
            return elf.Elf(stream).symbols().exports
    except (CorruptError, OSError):
        return frozenset()


def _torch_exports(paths: Sequence[Path]) -> frozenset[str]:
    return frozenset(symbol for path in paths for symbol in exported(path) if elf.is_torch_symbol(symbol))


class InstalledTorch:
    def __init__(self, package: Installed) -> None:
        self.package = package
        directory = (package.tree or package.site) / TORCH / "lib"
        self.libraries = {path.name: path for path in list_dir(directory) if elf.is_torch_library(path.name)}

    @cached_property
    def exports(self) -> frozenset[str]:
        paths = list(self.libraries.values())
        return cached_from_files(paths, "exports", partial(_torch_exports, paths), quick=True)


def kernel_findings(binary: Binary, owner: str, judge: Judge) -> Iterator[Finding]:
    """Yield the judge's findings on a binary's kernels, as if it were a build of its own."""
    if binary.fault:
        yield unknown(f"cannot read {binary.path}: {binary.fault}", f"Reinstall {owner}.")
    if not (binary.cubin or binary.ptx):
        return
    platform = judge.context.target.wheel_platform or "any"
    kernels = {"cubin": binary.cubin, "ptx": binary.ptx, "ptx_isa": binary.ptx_isa, "cuda": binary.cuda}
    build = local_extension(judge.context.matrix, f"{binary.path.name} of {owner}", platform=platform, **kernels)
    archs = ";".join(dict.fromkeys(str(sm) for _, sm in judge.context.target.nvidia))
    for finding in judge.check_build(build):
        rebuild = f'Rebuild {owner} with TORCH_CUDA_ARCH_LIST="{archs}", or install a wheel of it with those kernels.'
        fix = rebuild if finding.cause in (Cause.ARCH_NOT_IN_BUILD, Cause.PTX_TOO_NEW) else finding.fix
        yield finding._replace(fix=fix, source=str(binary.path), packages=(owner,))


def link_findings(binaries: Sequence[Binary], owner: str, torch: InstalledTorch | None) -> Iterator[Finding]:
    """Yield an error for each binary of a package that needs a library or symbol which the installed torch lacks."""
    for binary in (binary for binary in binaries if binary.uses_torch):
        subject, source = f"{binary.path.name} of {owner}", str(binary.path)
        if torch is None:
            message = f"{subject} needs torch, which is not installed"
            yield Finding(Cause.PACKAGE_MISSING, "error", message, "Install torch.", source, (owner,))
        elif binary.torch_imports is None or not torch.exports:
            yield unknown(f"whether {subject} links against this torch is not known", "Try to import it.")
        elif lack := _lack(binary, binaries, torch):
            message = f"{subject} was built against another torch: torch {torch.package.version} lacks {lack}"
            fix = f"Rebuild {owner} against this torch, or install its wheel for it."
            yield Finding(Cause.TORCH_ABI_MISMATCH, "error", message, fix, source, (owner, TORCH))


def _lack(binary: Binary, siblings: Sequence[Binary], torch: InstalledTorch) -> str:
    provided = {*torch.libraries, *(sibling.path.name for sibling in siblings)}
    if libraries := [name for name in binary.needed if elf.is_torch_library(name) and name not in provided]:
        return ", ".join(libraries)
    missing = (binary.torch_imports or frozenset()) - torch.exports
    if missing:
        missing -= _torch_exports([sibling.path for sibling in siblings])
    shown = ", ".join(sorted(missing, key=lambda name: (len(name), name))[:_SHOWN_SYMBOLS])
    return f"{len(missing)} of the symbols that it needs ({shown})" if missing else ""
