import pytest

from envpin.images.report import CheckResult, SmokeReport
from envpin.model import Level

A100 = [{"name": "A100", "arch": "8.0"}]
KERNELS = [CheckResult(f"kernels:{arch}", False, "passed", "", arch) for arch in ("8.0", "9.0")]


def report(*checks, hardware=(), partial=False):
    rows = [check._asdict() for check in (CheckResult("import:torch", False, "passed", ""), *KERNELS, *checks)]
    return SmokeReport.from_json({"checks": rows, "archs": [], "hardware": list(hardware), "partial": partial})


def test_without_a_gpu_it_is_never_more_than_built():
    assert (
        report(CheckResult("matmul", True, "not-run", ""), CheckResult("matmul:cpu", False, "passed", "")).level("8.0")
        is Level.BUILT
    )


def test_a_gpu_proves_only_its_own_architecture():
    ran = report(CheckResult("matmul", True, "passed", ""), hardware=A100)
    assert (ran.level("8.0"), ran.level("9.0"), ran.level("12.0")) == (Level.RAN, Level.BUILT, None)


def test_a_failure_counts_where_it_happened():
    on_gpu = report(CheckResult("matmul", True, "failed", ""), hardware=A100)
    assert (on_gpu.level("8.0"), on_gpu.level("9.0")) == (None, Level.BUILT)
    for_one = report(CheckResult("triton-compile:sm_90", False, "failed", "", "9.0"))
    assert (for_one.level("8.0"), for_one.level("9.0")) == (Level.BUILT, None)
    assert report(CheckResult("numpy-bridge", False, "failed", "")).level("8.0") is None


@pytest.mark.parametrize(
    "check", [CheckResult("file:mine", True, "passed", ""), CheckResult("matmul", True, "not-run", "")]
)
def test_a_gpu_that_ran_none_of_the_kernels_proves_no_more(check):
    assert report(check, hardware=A100).level("8.0") is Level.BUILT


def test_a_selection_of_checks_proves_nothing():
    assert report(partial=True).level("8.0") is None


def test_a_package_that_was_never_imported_is_not_proven():
    assert report(CheckResult("import:xformers", False, "not-run", "")).level("8.0") is None
