"""A run that compiled with a toolkit speaks for that toolkit, and a cell can ask for one."""

import re
from dataclasses import replace

import pytest

from envpin.images.toolkit import Needs
from envpin.matrix.cells import load_settings
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.cell import Cell
from envpin.runs import runners
from envpin.runs.cells import CellResolver
from envpin.util.errors import OutsideError
from runs.made import check, result

JITTOR = {"jittor": "1.3.9.14", "numpy": "1.26.4"}


def jittor(nvcc, status="passed", **more):
    compiled = check("jittor-compile:sm_80", status, "error: expected a type", arch="8.0")
    facts = {
        "cell": f"jittor-1.3.9.14_py3.11_nvcc{nvcc}",
        "nvcc": nvcc,
        "packages": JITTOR,
        "stack": [f"{name}=={version}" for name, version in JITTOR.items()],
        "checks": [check("import:jittor"), compiled],
    }
    return {**result(archs=["8.0"]), **facts, **more}


def judged(loop, nvcc):
    answer = loop.check("--nvcc", nvcc, "--gcc", "11", packages=JITTOR)
    return answer["verdict"], answer["evidence"]


def place(cell):
    matrix = Matrix.load()
    return CellResolver(matrix, load_settings(matrix, ["a100", "rtx5090"])).resolve(Cell.parse(cell))


def test_a_pass_proves_nothing_about_another_toolkit(loop):
    loop.record(jittor("12.2"))
    assert judged(loop, "12.2") == ("works", "built")
    assert judged(loop, "12.4")[1] != "built"


def test_resolve_names_the_proven_toolkit_or_claims_no_proof(loop):
    def answer(*flags):
        found = loop.cli("resolve", "--json", "--gpu", "a100", "--python", "3.11", "jittor==1.3.9.14", *flags)
        return found.json["stack"]["evidence"], re.search(r"with nvcc ([\d.]+)", found.out)[1]

    assert answer() == ("declared", "12.9")
    loop.record(jittor("12.2"))
    assert answer() == ("built", "12.2")
    assert answer("--driver", "470")[0] == "declared"


def test_an_image_gets_the_proven_toolkit(loop):
    loop.record(jittor("12.2"))  # Without a record it gets 12.1, which has Jittor's cuDNN too.
    resolved = place("jittor-1.3.9.14_py3.11")
    toolkit = Needs(resolved.stack, {}, resolved.target, resolved.matrix).toolkit(to_build=False, to_run=False)
    assert str(toolkit.source.version) == "12.2"


def test_a_failure_to_compile_bars_that_toolkit_until_it_passes(loop):
    loop.record(jittor("12.2", "failed"), jittor("12.2", "failed"), jittor("12.4"))
    assert (judged(loop, "12.2")[0], judged(loop, "12.4")[0]) == ("broken", "works")
    loop.record(jittor("12.2"))
    assert judged(loop, "12.2")[0] == "works"


def test_a_failure_that_the_toolkit_had_no_part_in_speaks_for_all(loop):
    crash = [check("import:jittor", "failed", "killed by signal 11")]
    loop.record(jittor("12.2", checks=crash), jittor("12.2", checks=crash))
    assert judged(loop, "12.4")[0] == "broken"


def test_a_result_from_another_toolkit_than_the_cells_is_refused(loop):
    outcome = loop.record({**jittor("12.2"), "nvcc": "12.4"})
    assert ("nvcc 12.4" in outcome.out + outcome.err, loop.records) == (True, [])


def test_a_toolkit_that_the_judge_rejects_is_tried_all_the_same(loop):
    resolved = place("jittor-1.3.8.5_py3.11_nvcc12.2")
    assert [str(gpu.sm) for gpu in resolved.gpus] == ["8.0"]
    target = replace(resolved.target, nvcc=PartialVersion.parse("12.2"))
    toolkit = Needs(resolved.stack, {}, target, resolved.matrix).toolkit(to_build=False, to_run=True, insist=True)
    assert (str(toolkit.source.version), toolkit.at_run_time) == ("12.2", True)


def test_the_venv_runner_needs_the_cells_toolkit(loop, monkeypatch):
    resolved = place("jittor-1.3.9.14_py3.11_nvcc12.2")
    monkeypatch.setattr(
        runners, "detect_target", lambda _: replace(resolved.target, nvcc=PartialVersion.parse("12.4.131"))
    )
    with pytest.raises(OutsideError, match=r"needs nvcc 12\.2"):
        runners.VenvRunner(resolved.matrix, "", 1).target(resolved)
