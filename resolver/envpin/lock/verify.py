"""Put what uv chose before the judge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from envpin.compat.context import unknown
from envpin.compat.records import evidence_level
from envpin.lock.request import LOCAL_EXTENSION
from envpin.lockfile.model import LockedPackage
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Cause, Finding, Stack, Target, Verdict
from envpin.solve.check import check
from envpin.solve.matching import TORCH_IN_TAG

_STATED_BY_THE_LOCK = ("driver", "nvcc", "gcc", "msvc", "glibc")


def verify(
    packages: Iterable[LockedPackage], target: Target, matrix: Matrix, chosen: Stack | None = None, *, own_cuda: bool
) -> Verdict:
    """`own_cuda` says that CUDA code which the matrix does not know gets compiled. `chosen` tells the GPU extras."""
    packages = list(packages)
    extras = {build.name: f"[{build.extra}]" for build in (chosen.builds if chosen else ()) if build.extra}
    pins = [
        Requirement(f"{one.name}{extras.get(one.name, '')}=={one.version}" if one.files else f"{one.name} @ file:tree")
        for one in packages
        if not one.is_project and (one.version or not one.files)
    ]
    stand_in = matrix.package(LOCAL_EXTENSION) if own_cuda and any(one.name == "torch" for one in packages) else None
    extra: Sequence[Build] = stand_in.builds[:1] if stand_in else ()
    verdict = check(pins, replace(target, cuda=None), matrix, exact=True, complete=True, extra_builds=extra)
    findings = [
        finding
        for finding in verdict.findings
        if finding.missing not in _STATED_BY_THE_LOCK
        and (finding.cause, finding.severity) != (Cause.NOT_JUDGED, "note")
    ]
    for package in packages:
        build = verdict.stack.get(package.name) if verdict.stack and (package.index or package.direct) else None
        if build and build.index == PYPI and build.confirmed and _is_gpu_code(build, matrix):
            message = f"{build} does not come from PyPI, and only PyPI's build of it was judged"
            findings.append(unknown(message, "Run `envpin smoke` in the environment.", build))
    findings += _made_for_another_torch(packages)
    # A release of an ordinary package that the matrix has not read says nothing about the strength of the evidence.
    judged = verdict.stack or Stack(())
    stack = replace(judged, builds=tuple(one for one in judged.builds if one.confirmed or _is_gpu_code(one, matrix)))
    evidence = evidence_level(stack, target, matrix) if stack.builds else None
    return replace(verdict, findings=tuple(findings), stack=stack, evidence=evidence)


def _is_gpu_code(build: Build, matrix: Matrix) -> bool:
    return matrix.package_of(build).kind != "plain"


def torch_bounds(packages: Iterable[LockedPackage]) -> list[Requirement]:
    """What versions such as `2.1.0+pt113cu117` say of the torch that they were built for."""
    return [bound for package in packages if (bound := _torch_bound(package))]


def _torch_bound(package: LockedPackage) -> Requirement | None:
    match = TORCH_IN_TAG.search(package.version.partition("+")[2])
    return Requirement(f"torch=={match[1] or match[3]}.{match[2] or match[4]}.*") if match else None


def _made_for_another_torch(packages: Sequence[LockedPackage]) -> Iterator[Finding]:
    """The judge reads such tags only for the packages in the matrix."""
    for torch in (package for package in packages if package.name == "torch"):
        for package in packages:
            if (bound := _torch_bound(package)) and torch.version not in bound.specifier:
                message = f"{package.name} {package.version} is built for {bound}, not for torch {torch.version}"
                fix = "Use the wheel that is made for this torch."
                yield Finding(Cause.TORCH_ABI_MISMATCH, "error", message, fix, packages=(package.name, "torch"))
