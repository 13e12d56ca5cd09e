"""Keep a limit that the judge already warns of, or a machine's own toolkit, from condemning a whole set."""

from __future__ import annotations

from dataclasses import replace

from envpin.compat.judge import Judge
from envpin.images.report import CheckResult
from envpin.matrix.store import Matrix
from envpin.model import Arch, Gpu, PartialVersion, Target
from envpin.model.evidence import IMAGE_RUNNERS
from envpin.model.requirements import name_of
from envpin.model.spans import parse_version
from envpin.runs.result import RunResult

_USE_THE_MACHINES_NVCC = ("extension", "extension-compile")
_ALSO_USED_BY = {"triton": ("torch-compile",)}


def without_known_limits(result: RunResult, matrix: Matrix) -> RunResult:
    """Return the result with each expected failure as `not-run`, such as that of an optional package on an old GPU."""
    checks = (
        check._replace(status="not-run") if _expected(check, result, matrix) else check for check in result.checks
    )
    return replace(result, checks=tuple(checks))


def _expected(check: CheckResult, result: RunResult, matrix: Matrix) -> bool:
    archs = [check.arch] if check.arch else [device.arch for device in result.devices if check.needs_gpu]
    if check.status != "failed" or not archs:
        return False
    if check.kind in _USE_THE_MACHINES_NVCC and result.runner not in IMAGE_RUNNERS:
        return True
    asked = {pin.name for pin in result.cell.pins} if result.cell else set()
    used = [
        name for name in result.packages.keys() - asked if check.name.startswith((name, *_ALSO_USED_BY.get(name, ())))
    ]
    if check.needs_gpu and any(_lacks_gpu_extra(name, result, matrix) for name in used):
        return True
    return any(all(_limited(name, arch, check, result, matrix) for arch in archs) for name in used)


def _lacks_gpu_extra(name: str, result: RunResult, matrix: Matrix) -> bool:
    """Tell whether a package such as jax came without the extra that brings its GPU support."""
    package = matrix.package(name)
    builds = package.builds_of(parse_version(result.packages[name]), result.platform) if package else ()
    extras = [
        {name_of(text) for text in build.requires if build.extra in text.partition(";")[2].replace("_", "-")}
        for build in builds
        if build.extra
    ]
    return bool(extras) and not any(needed <= result.packages.keys() for needed in extras)


def _limited(name: str, arch: str, check: CheckResult, result: RunResult, matrix: Matrix) -> bool:
    """Tell whether the judge warns of this package on the run's own machine. A driver matters only on a GPU."""
    package = matrix.package(name)
    if not package or not package.optional:
        return False
    driver = PartialVersion.parse(result.driver) if result.driver and check.needs_gpu else None
    gpus = (Gpu(arch, sm=Arch.parse(arch)),)
    judge = Judge(
        Target(gpus, driver=driver, python=PartialVersion.parse(result.python), platform=result.platform), matrix
    )
    builds = package.builds_of(parse_version(result.packages[name]), result.platform)
    findings = (
        finding
        for build in builds
        if build.serves(PartialVersion.parse(result.python))
        for finding in judge.check_build(build)
    )
    return any(finding.severity == "warning" and not finding.missing for finding in findings)
