"""Tell why a check failed, and whether that is the fault of the set, of the machine, or of a limit that is known."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from envpin.compat.judge import Judge
from envpin.diagnose.diagnosis import name_cause
from envpin.diagnose.signatures import OUTSIDE_FAULTS
from envpin.images.faults import outside_fault
from envpin.images.report import CheckResult
from envpin.matrix.store import Matrix
from envpin.model import Arch, Cause, Gpu, PartialVersion, Target
from envpin.model.evidence import IMAGE_RUNNERS
from envpin.model.requirements import name_of
from envpin.model.spans import parse_version
from envpin.runs.result import RunResult

UNNAMED = Cause.EVIDENCE.value
"""The cause of a failure that no signature explains."""
OF_THE_HARDWARE = frozenset(
    ("arch-not-in-build", "driver-too-old", "driver-too-new", "ptx-too-new", "gpu-too-old-for-package", UNNAMED)
)
"""A failure with one of these, seen beside a GPU, may not happen beside another."""
_OF_THE_MACHINE = frozenset(
    (
        *("out-of-memory", "driver-not-loaded", "hardware-fault", "system-library-missing"),
        *("toolchain-missing", "host-compiler-unsupported", "nvcc-arch-unsupported", "nvcc-torch-mismatch"),
    )
)
_BARE_EXIT = re.compile(r"the process exited with code \d+\.?")
_KNOWN = frozenset(cause.value for cause in Cause)
_OF_THE_CODE = frozenset(("device-placement", "index-out-of-range", "shape-or-dtype", "user-code"))
# What a check's failure means when its log matches no signature.
_BY_CHECK = {
    "kernels": Cause.ARCH_NOT_IN_BUILD,
    "symbols": Cause.TORCH_ABI_MISMATCH,
    "triton-toolchain": Cause.TOOLCHAIN_MISSING,
    "flashinfer-toolchain": Cause.TOOLCHAIN_MISSING,
    "pip-check": Cause.PACKAGE_VERSION_CONFLICT,
    "libraries": Cause.CUDA_LIBRARY_MISMATCH,
}
_USE_THE_MACHINES_NVCC = ("extension", "extension-compile")
_ALSO_USED_BY = {"triton": ("torch-compile",)}


class Blame(NamedTuple):
    cause: str
    counts: bool
    """False for trouble with the network, the disk, the daemon or the machine, which is retried and never recorded."""


def machine_fault(log: str, matrix: Matrix) -> str:
    """Return what is wrong with the machine, if `machine-faults.toml` knows the log's words."""
    documents = [*matrix.documents("machine-faults.toml"), *matrix.bundled_documents("machine-faults.toml")]
    rows = (row for document in documents for row in document.get("fault", ()))
    return next((row["what"] for row in rows if any(phrase in log for phrase in row["phrases"])), "")


def blame(check: CheckResult, matrix: Matrix) -> Blame:
    log = f"{check.output}\n{check.detail}"
    named = name_cause(log, matrix)
    if named and named in OUTSIDE_FAULTS | _OF_THE_MACHINE:
        return Blame(named, counts=False)
    if machine_fault(log, matrix):
        return Blame(UNNAMED, counts=False)
    # A process that exits without a word could not write one, which is how a full disk looks from inside.
    if outside_fault(log) or (not check.output.strip() and _BARE_EXIT.fullmatch(check.detail)):
        return Blame(UNNAMED, counts=False)
    if named and named in _KNOWN - _OF_THE_CODE:
        return Blame(named, counts=not check.inconclusive)
    cause = _BY_CHECK.get(check.kind, Cause.EVIDENCE)
    excused = check.inconclusive or check.kind == "file" or cause.value in _OF_THE_MACHINE
    return Blame(cause.value, counts=not excused)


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
