"""Why a check failed, and whether that is the fault of the set."""

from __future__ import annotations

import re
from typing import NamedTuple

from envpin.diagnose.classify import name_cause
from envpin.images.faults import outside_fault
from envpin.images.report import CheckResult
from envpin.matrix.store import Matrix
from envpin.model import Cause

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
    if named and (named.outside or named.cause in _OF_THE_MACHINE):
        return Blame(named.cause, counts=False)
    if machine_fault(log, matrix):
        return Blame(UNNAMED, counts=False)
    # A process that exits without a word could not write one, which is how a full disk looks from inside.
    if outside_fault(log) or (not check.output.strip() and _BARE_EXIT.fullmatch(check.detail)):
        return Blame(UNNAMED, counts=False)
    if named and named.cause in _KNOWN - _OF_THE_CODE:
        return Blame(named.cause, counts=not check.inconclusive)
    cause = _BY_CHECK.get(check.kind, Cause.EVIDENCE)
    excused = check.inconclusive or check.kind == "file" or cause.value in _OF_THE_MACHINE
    return Blame(cause.value, counts=not excused)
