"""What the files on disk show about packages that were installed over each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from envpin.compat.context import TORCH, Context
from envpin.compat.overlaps import check_names, library_of, once_installed
from envpin.host.environment import Installed
from envpin.model import Cause, Finding
from envpin.model.requirements import name_of


class Overlap(NamedTuple):
    """A finding, and the packages to uninstall for it."""

    finding: Finding
    keep: tuple[Installed, ...] = ()
    """To be installed again, since removing the others takes its files too."""
    remove: tuple[Installed, ...] = ()


def find_overlaps(packages: Mapping[str, Installed], context: Context) -> Iterator[Overlap]:
    """Yield the judge's overlaps, settled where the files allow, and the clashes among NVIDIA's wheels."""
    for finding in check_names(packages, context.matrix):
        best, *others = present = [packages[name] for name in finding.packages]
        if not context.matrix.named_in("nvidia_libraries", best.name):
            yield Overlap(once_installed(finding, _overwriter(best, others), context), (best,), tuple(others))
        elif not all(package.recorded_binaries for package in present):
            yield Overlap(finding)
    yield from _cuda_majors(packages)


def _overwriter(package: Installed, others: list[Installed]) -> str | None:
    """Return the name of the package whose binary lies where `package` recorded one of its own."""
    return next((other.name for other in others if any(map(other.is_intact, _contested(package, other)))), None)


def _contested(first: Installed, second: Installed) -> list[str]:
    """Return the paths at which two packages recorded different binaries."""
    ours, theirs = first.recorded_binaries, second.recorded_binaries
    return [path for path in ours if path in theirs and ours[path] != theirs[path]]


def _cuda_majors(packages: Mapping[str, Installed]) -> Iterator[Overlap]:
    """Yield a finding for NVIDIA's wheels of two CUDA majors: an error if their libraries share file names."""
    by_library = defaultdict(list)
    for name, package in packages.items():
        if name.startswith("nvidia-"):
            by_library[library_of(name)].append(package)
    doubled = [copies for copies in by_library.values() if len(copies) > 1]
    if not doubled:
        return
    wanted = {name_of(text) for text in packages[TORCH].requires} if TORCH in packages else set()
    for copies in doubled:
        copies.sort(key=lambda package: (package.name in wanted, package.version, package.name), reverse=True)
    clashing = [copies for copies in doubled if any(_contested(copies[0], other) for other in copies[1:])]
    listed = "; ".join(" and ".join(package.name for package in copies) for copies in clashing or doubled)
    if clashing:
        keep = tuple(copies[0] for copies in clashing)
        message = f"wheels for two CUDA majors have overwritten each other's libraries: {listed}"
        fix = f"Uninstall both of each pair, then install {', '.join(package.name for package in keep)} again."
        finding = Finding(Cause.CUDA_LIBRARY_MISMATCH, "error", message, fix, "their RECORD files")
        yield Overlap(finding, keep, tuple(package for copies in clashing for package in copies[1:]))
    else:
        message = f"wheels for two CUDA majors are installed, with no library file in common: {listed}"
        fix = "Unless two frameworks need them, make a fresh environment with one."
        yield Overlap(Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, fix))
