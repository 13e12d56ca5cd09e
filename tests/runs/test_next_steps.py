"""The command lines that the nightly commands print are run as they stand."""

import re
import shlex
from types import SimpleNamespace

import pytest

from envpin.matrix.evidence import all_records
from envpin.matrix.store import Matrix
from envpin.model.evidence import RUNNERS
from envpin.runs import clock, runners
from runs.made import result

CELL = "torch-2.5.1_py3.11"


def follow(loop, text):
    """Run the last command line in some output."""
    *_, found = re.finditer(r"`envpin ([^`]+)`|: envpin (.+)", text)
    return loop.cli(*shlex.split(found[1] or found[2]))


@pytest.fixture
def bare(loop, monkeypatch):
    """An installed envpin with no overlay, whose runner needs no engine."""
    monkeypatch.delenv("ENVPIN_MATRIX")
    base = Matrix.load().layers[0]
    monkeypatch.setattr("envpin.runs.record.bundled", lambda name: base)
    monkeypatch.setitem(runners.RUNNER_TYPES, "docker", lambda *_: SimpleNamespace(name="docker"))
    return loop


def test_each_runner_name_has_its_class():
    assert tuple(runners.RUNNER_TYPES) == RUNNERS


@pytest.mark.parametrize(("flags", "written"), [((), "envpin-matrix"), (("--matrix", "our matrix"), "our matrix")])
@pytest.mark.parametrize("folder", ["it's here", "-results"])
def test_the_results_of_a_run_are_recorded_and_listed(bare, tmp_path, flags, written, folder):
    (tmp_path / "our matrix").mkdir()
    bare.results = tmp_path / folder
    (path,) = bare.write(result(when=clock.now()))
    path.rename(path.with_name(f"{CELL}@earlier.json"))
    ran = bare.cli("matrix", "run", CELL, f"--results={folder}", *flags)
    recorded = follow(bare, ran.out)
    assert (recorded.code, [record.cell for record in all_records(Matrix([tmp_path / written]))]) == (0, [CELL])
    assert flags or CELL in follow(bare, recorded.out).out


def test_the_plan_of_a_new_project_knows_the_overlays_that_init_did(bare, tmp_path):
    for name, text in {
        "my project/requirements.txt": "torch==2.5.1",
        "lab gpus/gpus.toml": 'format = 1\ngpu = [{ sm = "8.0", models = "Acme Z9" }]',
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    made = bare.cli("matrix", "init", "my project", "--gpu", "acme z9", "--matrix", "lab gpus")
    planned = follow(bare, made.out)
    assert (planned.code, "torch-2.5.1" in planned.out) == (0, True)


@pytest.mark.parametrize("arguments", [(), ("torch-2.0.1_py3.11",)])
def test_bisect_points_at_the_records_of_its_own_matrix(bare, arguments):
    bare.cli("matrix", "record", *bare.write(result(fail={"numpy-bridge": "made up"})), "--into", "our matrix")
    refused = bare.cli("matrix", "bisect", *arguments, "--matrix", "our matrix")
    assert CELL in follow(bare, refused.err).out


def test_a_faulty_file_names_the_command_that_lints_its_overlay(bare, tmp_path):
    (tmp_path / "our matrix/rules").mkdir(parents=True)
    (tmp_path / "our matrix/rules/torch.toml").write_text("format = 1\nkynd = 1\nfolows = 2")
    linted = follow(bare, bare.cli("resolve", "--gpu", "a100", "--matrix", "our matrix").err)
    assert (linted.code, "kynd" in linted.out, "folows" in linted.out) == (1, True, True)
