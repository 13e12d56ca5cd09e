"""`works` needs a ground: one period, a stated pin, a trial or a record."""

import pytest
from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.solve.check import check
from envpin.solve.resolve import resolve
from world import wheel, world, write

GPU = {"cuda": "12.1", "variant": "cu121", "cubin": "7.0 8.0 9.0"}
TORCHES = {"2.0.0": "2020-01-01", "2.0.1": "2020-02-01", "2.5.0": "2025-01-01"}
RELEASES = {
    "1": "2020-03-01",
    "2": "2020-12-01",
    "3": "2022-01-01",
    "4": "2023-01-01",
    "5": "2024-01-01",
    "6": "2025-01-01",
}


def made(tmp_path, *trials, requires=("torch",), **others):
    rows = [wheel(version, platform="any", uploaded=day, requires=list(requires)) for version, day in RELEASES.items()]
    torch = {"kind": "framework", "builds": [wheel(version, uploaded=day, **GPU) for version, day in TORCHES.items()]}
    world(tmp_path, torch=torch, lib={"builds": rows}, **others)
    head = {"framework": "torch", "when": "2026-01-01T00:00:00Z", "summary": "made up"}
    tried = [{**head, "version": version, "beside": beside, "outcome": outcome} for version, beside, outcome in trials]
    write(tmp_path, "trials/lib.toml", trial=tried)
    return Matrix([tmp_path])


def target(matrix, gpu="a100", driver="550"):
    return make_target(matrix, gpu, driver=driver, python="3.11", platform="linux")


def verdict(matrix, pins, **machine):
    return check(list(map(Requirement, pins.split())), target(matrix, **machine), matrix, exact=True).verdict


def verdicts(matrix, torch):
    return " ".join(verdict(matrix, f"torch=={torch} lib=={version}") for version in RELEASES)


def test_without_runs_only_one_period_is_a_ground(tmp_path):
    matrix = made(tmp_path)
    assert verdicts(matrix, "2.0.1") == "works works unknown unknown unknown unknown"
    assert verdicts(matrix, "2.5.0") == "unknown unknown unknown works works works"


def test_a_pin_on_one_minor_is_a_ground_and_a_loose_cap_is_not(tmp_path):
    assert verdict(made(tmp_path / "a", requires=["torch~=2.0.0"]), "torch==2.0.1 lib==6") == "works"
    assert verdict(made(tmp_path / "b", requires=["torch>=2,<3"]), "torch==2.0.1 lib==6") == "unknown"


def test_a_library_that_does_not_use_the_framework_needs_none(tmp_path):
    assert verdict(made(tmp_path, requires=()), "torch==2.0.1 lib==6") == "works"


def test_trials_give_grounds_and_bounds_for_their_minor(tmp_path):
    matrix = made(tmp_path, ("4", "2.0.1", "passed"), ("5", "2.0.1", "failed"))
    assert verdicts(matrix, "2.0.0") == "works works works works broken broken"
    assert verdict(matrix, "torch==2.5.0 lib==6") == "works"
    answer = resolve([Requirement("torch==2.0.1"), Requirement("lib")], target(matrix), matrix)
    assert answer.stack.packages["lib"] == "4"


def test_a_later_pass_ends_a_bound(tmp_path):
    matrix = made(tmp_path, ("3", "2.0.1", "failed"), ("4", "2.0.1", "failed"), ("5", "2.0.1", "passed"))
    assert verdicts(matrix, "2.0.1") == "works works broken broken works unknown"


def test_a_failure_that_never_names_the_framework_refuses_nothing(tmp_path):
    matrix = made(tmp_path, ("5", "2.5.0", "passed"), ("6", "2.5.0", "failed-otherwise"))
    assert verdict(matrix, "torch==2.5.0 lib==6") == "unknown"
    assert resolve([Requirement("torch"), Requirement("lib==6")], target(matrix), matrix).stack


def with_record(folder, pins, passed):
    digest = "0" * 16
    lock = {"hash": digest, "python": "3.11", "platform": "linux", "packages": pins}
    record = {"cell": "c", "when": "2026-01-01T00:00:00Z", "outcome": "built", "archs": "8.0", "stack": pins}
    record.update(dict.fromkeys(("run", "lock", "checks"), digest), runner="venv", passed=passed)
    write(folder, "evidence/torch-2.0.1.toml", lock=[lock], record=[record])
    return Matrix([folder])


@pytest.mark.parametrize(("gpu", "expected"), [("a100", "works"), ("h100", "unknown")])
def test_a_record_is_a_ground_for_its_own_architectures(tmp_path, gpu, expected):
    made(tmp_path)
    pins = "lib==6 torch==2.0.1"
    assert verdict(with_record(tmp_path, pins, "use:lib"), pins, gpu=gpu) == expected


@pytest.mark.parametrize(("beside", "expected"), [("", "unknown"), ("server==1", "works"), ("server==2", "unknown")])
def test_a_library_that_a_run_only_installed_is_grounded_only_beside_what_brought_it(tmp_path, beside, expected):
    made(tmp_path)
    world(tmp_path, server={"builds": [wheel(version, platform="any", requires=["lib"]) for version in "12"]})
    matrix = with_record(tmp_path, "lib==6 server==1 torch==2.0.1", "import:torch import:server")
    assert verdict(matrix, f"lib==6 torch==2.0.1 {beside}") == expected


def test_ranges_of_a_third_package_must_meet(tmp_path):
    other = [wheel(version, platform="any", requires=[f"hub>={version}"]) for version in ("1", "2")]
    matrix = made(tmp_path, requires=["torch", "hub<2"], other={"builds": other})
    assert verdict(matrix, "torch==2.5.0 lib==6 other==2") == "broken"
    assert resolve([Requirement("lib==6"), Requirement("other")], target(matrix), matrix).stack.packages["other"] == "1"


def test_a_second_framework_that_only_a_library_brings_gets_no_gpu_extra(tmp_path):
    arrays = [wheel("1", platform="any", requires=['plugin; extra == "cuda"'])]
    others = {"arrays": {"kind": "framework", "gpu_extras": "cuda", "builds": arrays}}
    matrix = made(tmp_path, requires=["arrays"], plugin={"builds": [wheel("1", **GPU)]}, **others)
    assert "plugin" in resolve([Requirement("lib")], target(matrix), matrix).stack.packages
    assert "plugin" not in resolve([Requirement("torch"), Requirement("lib")], target(matrix), matrix).stack.packages


def test_a_package_that_falls_back_gets_a_warning_unless_its_kernels_are_missing(tmp_path):
    trees = {"falls_back": "the CPU", "builds": [wheel("1", cuda="13.0", cubin="8.0")]}
    matrix = made(tmp_path, trees=trees)
    old_driver = check([Requirement("trees==1")], target(matrix), matrix)
    assert old_driver.verdict == "unknown"
    assert any(found.message.endswith("falls back to the CPU") for found in old_driver.findings)
    assert verdict(matrix, "trees==1", driver="580") == "works"
    assert verdict(matrix, "trees==1", gpu="t4", driver="580") == "broken"
    assert verdict(matrix, "trees==1", gpu="mi300x", driver=None) == "works"


@pytest.mark.parametrize("name", ["some-cu13", "some-cu130", "some-cuda13x", "some-cu13-libs", "some-cuda-13"])
def test_a_cuda_in_an_unlisted_name_is_judged_against_the_driver(tmp_path, name):
    matrix = made(tmp_path)
    assert verdict(matrix, f"{name}==1") == "broken"
    assert verdict(matrix, f"{name}==1", driver="580") == "unknown"
