"""Cells, and which of them are worth running."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest

from envpin.model.cell import Cell, Pin
from envpin.runs import clock
from envpin.runs.plan import Combination, Coverage
from envpin.runs.runners import image_tag
from envpin.util.errors import InputError
from runs.made import A100, SET, check, result

SMALL = """
gpus = ["A100", "T4"]
drivers = ["470"]
pythons = ["3.11"]
requests = [["torch<2.6", "numpy==2.1.3", "setuptools==75.1.0"]]
coverage = ["torch>=2.4,<2.6", "torchvision>=0.19,<0.21"]
"""
ANSWER = "torch-2.5.1_numpy-2.1.3_setuptools-75.1.0_py3.11"


def plan(loop, *flags):
    return loop.cli("matrix", "plan", "--json", "--pypi-only", *flags).json


def reasons(loop, *flags):
    return {cell["id"]: cell["reason"] for cell in plan(loop, *flags)["cells"]}


@pytest.mark.parametrize(
    "cell",
    [
        Cell((Pin("torch", "2.1.2"),), "3.11"),
        Cell((Pin("torch", "2.7.1+cu118"), Pin("flash-attn", "2.7.4.post1")), "3.9", "linux-aarch64"),
        Cell((Pin("jax", "0.6.2", "cuda12"), Pin("cupy-cuda12x", "13.0.0rc1"), Pin("open-3d", "1.0")), "3.12"),
        Cell((Pin("torch", "2.4.0+rocm6.1"), Pin("jax", "0.4", "cuda12-local")), "3.10", project=True),
        Cell((Pin("jittor", "1.3.9.10"),), "3.11", "linux-aarch64", nvcc="12.2"),
    ],
    ids=str,
)
def test_an_id_holds_its_whole_cell_and_is_an_image_tag(cell):
    assert Cell.parse(cell.id) == Cell.parse(f" {cell.id.upper()}\r\n") == cell
    assert image_tag(cell) == f"envpin-cell:{cell.id}"


@pytest.mark.parametrize(
    "text", ["", "torch", "torch-2.1.2", "py3.11", "torch==2.1_py3.11", "a-1_py3.11;x", "../a-1_py3.9"]
)
def test_what_is_not_an_id_is_refused(text):
    with pytest.raises(InputError, match="not a cell"):
        Cell.parse(text)


def test_answers_come_first_and_one_image_serves_every_gpu(loop):
    loop.cells(SMALL.replace(', "numpy==2.1.3", "setuptools==75.1.0"', ""))
    cells = plan(loop, "--budget", "6")["cells"]
    answers = [cell for cell in cells if cell["reason"] == "answer"]
    assert cells[: len(answers)] == answers != cells
    assert len({cell["id"] for cell in cells}) == 6
    for flags in ((), ("--driver", "470")):
        stack = loop.resolve("torch<2.6", "--as-of", "now", *flags, gpu="t4")
        same_python = (cell for cell in answers if cell["python"] == stack["python"])
        (cell,) = (cell for cell in same_python if cell["packages"].items() >= stack["packages"].items())
        assert cell["archs"] == ["8.0", "7.5"]


def test_shards_split_the_plan_evenly(loop):
    loop.cells(SMALL)
    whole = list(reasons(loop, "--budget", "5"))
    shards = [list(reasons(loop, "--budget", "5", "--shard", f"{number}/3")) for number in (1, 2, 3)]
    assert sorted(cell for shard in shards for cell in shard) == sorted(whole)
    assert [len(shard) for shard in shards] == [2, 2, 1]


@pytest.mark.parametrize(
    "flag", ["--shard=0/2", "--shard=3/2", "--shard=x", "--budget=0", "--budget=1h", "--gpu=a1000000"]
)
def test_bad_flags_are_bad_input(loop, flag):
    assert loop.cli("matrix", "plan", flag).code == 2


@pytest.mark.parametrize(
    "text", ['gpus = "A100"', "gpu = []", "gpus = []", 'pythons = ["x"]', "runner = [{label = 1}]"]
)
def test_a_bad_cells_file_is_named(loop, text):
    loop.cells(text)
    outcome = loop.cli("matrix", "plan")
    assert (outcome.code, "cells.toml" in outcome.err) == (2, True)


def test_a_fresh_record_spares_a_cell_and_a_stale_one_brings_it_back(loop):
    loop.cells(SMALL)
    assert reasons(loop)[ANSWER] == "answer"
    old = {**SET, "torch": "2.3.1", "triton": "2.3.1"}
    loop.record(result(when=clock.now()), result(old))
    planned = reasons(loop)
    assert ANSWER not in planned
    assert planned["torch-2.3.1_py3.11"] == "stale"


def test_a_single_failure_is_planned_again(loop):
    loop.cells(SMALL)
    loop.record(result({**SET, "torch": "2.3.1", "triton": "2.3.1"}, fail={"pip-check": "x"}, when=clock.now()))
    assert reasons(loop)["torch-2.3.1_py3.11"] == "retry"


def test_an_answer_that_steps_around_a_failure_gets_a_cell_of_its_own(loop):
    loop.cells(SMALL.replace(', "numpy==2.1.3", "setuptools==75.1.0"', "").replace('["470"]', "[]"))
    first = plan(loop)["cells"][0]
    loop.fail_twice(first["packages"], python=first["python"], fail={"pip-check": "x"}, when=clock.now())
    loop.record(result(first["packages"], python=first["python"], fail={"pip-check": "y"}, when=clock.now()))
    stepped = loop.resolve("torch<2.6", "--as-of", "now", "--prefer", "newest")
    assert plan(loop)["cells"][0]["packages"] == stepped["packages"] != first["packages"]


def test_a_recent_release_is_planned_as_new(loop):
    loop.cells(SMALL + "new_days = 36500")
    assert reasons(loop)["torch-2.5.1_torchvision-0.20.1_py3.11"] == "new"


def test_gpu_jobs_go_to_the_runners_that_fit_and_lack_a_run(loop):
    fleet = {"new": ("A100", "550"), "old": ("A100", "470"), "blackwell": ("RTX 5090", "580")}
    rows = (f'[[runner]]\nlabel = "{label}"\ngpu = "{gpu}"\ndriver = "{at}"' for label, (gpu, at) in fleet.items())
    loop.cells(SMALL + "\n".join(rows))

    def jobs():
        found = plan(loop)["jobs"]
        return [job.get("runner", "hosted") for job in found["build"] + found["gpu"] if job["cell"] == ANSWER]

    assert jobs() == ["hosted", "new"]
    loop.record(result(when=clock.now()))
    assert jobs() == ["new"]
    loop.record(result(when=clock.now(), gpus=[A100], driver="550.54.15"))
    assert jobs() == []


def test_coverage_reaches_every_pair_in_far_fewer_runs_than_there_are_cells():
    span = "123456"
    pool = [Combination((Pin("a", a), Pin("b", b)), python) for a in span for b in span for python in span]
    chosen = list(Coverage(["a", "b"], []).best_first(pool, lambda candidate: candidate))

    def pairs(candidates):
        return {pair for candidate in candidates for pair in combinations(candidate.factors, 2)}

    assert pairs(chosen) == pairs(pool)
    assert len(chosen) <= len(pool) / 4


def test_nox_offers_the_plan_and_any_named_cell(loop):
    loop.cells(SMALL)
    noxfile = Path(__file__).parents[2] / "noxfile.py"

    def listed(*flags):
        command = [sys.executable, "-m", "nox", "-f", noxfile, "--list", "--json", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert f'"cell({ANSWER})"' in listed("-t", "nightly")
    assert '"cell(torch-1.13.1_py3.10)"' in listed("-s", "cell(torch-1.13.1_py3.10)")


def test_a_listed_cell_comes_first_until_a_run_has_its_toolkit_and_its_checks(loop):
    listed = "torch-2.5.1_numpy-2.1.3_setuptools-75.1.0_py3.11_nvcc12.4"
    loop.cells(f'{SMALL}cells = ["{listed}"]\nchecks = ["mine.py"]')
    assert "there is no check" in loop.cli("matrix", "lint").out
    compiled, mine = check("extension-compile:sm_80", arch="8.0"), check("file:mine:cpu")
    for facts, extra in (({}, [mine]), ({"cell": listed, "nvcc": "12.4"}, [compiled])):
        run = result(when=clock.now(), **facts)
        loop.record({**run, "checks": run["checks"] + extra})
        assert reasons(loop, "--budget", "1") == {listed: "listed"}
    loop.record({**run, "checks": [*run["checks"], compiled, mine]})
    assert listed not in reasons(loop, "--budget", "1")
