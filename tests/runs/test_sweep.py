"""`matrix bounds`, with real installs of made-up releases."""

import sys

import pytest

from envpin.matrix.store import Matrix
from lock.conftest import small_matrix, world  # noqa: F401
from lock.fake_index import wheel
from world import write

GOOD = "class MeanSquaredError:\n    def __call__(self, *_):\n        return 5\n"
TORCH = "tensor = zeros = lambda *_: 0\n"
NEEDS_NEWER = "import torch\ntorch.accelerator\n"


@pytest.fixture
def sweep(world, tmp_path, monkeypatch):  # noqa: F811
    overlay, rows = tmp_path / "overlay", []
    write(overlay, "cells.toml", gpus=["A100"], bounds={"torch>=3": "torchmetrics"})
    write(overlay, "builds/torch.toml", build=[{"version": "3.0.0", "platform": "linux", "uploaded": "2024-01-01"}])
    write(overlay, "matrix.toml", pythons="{}.{}".format(*sys.version_info))
    monkeypatch.setenv("ENVPIN_MATRIX", str(overlay))
    world.index.add(wheel("torch", "3.0.0", files={"torch/__init__.py": TORCH}), uploaded="2024-01-01")

    def release(version, code):
        file = wheel("torchmetrics", version, ["torch"], files={"torchmetrics/__init__.py": code})
        world.index.add(file, uploaded="2024-02-01")
        rows.append({"version": version, "platform": "any", "uploaded": "2024-02-01", "requires": ["torch"]})
        write(overlay, "builds/torchmetrics.toml", build=rows)

    def run():
        done = world.cli("matrix", "bounds", "--json")
        assert done.code == 0, done.err
        return {trial["version"]: trial["outcome"] for trial in done.json["trials"]}

    def newest():
        answer = world.cli("resolve", "--gpu", "cpu", "--as-of", "now", "--json", "torch==3.0.0", "torchmetrics")
        return answer.json["stack"]["packages"]["torchmetrics"]

    run.release, run.newest, run.overlay = release, newest, overlay
    return run


def test_it_bisects_a_failure_and_keeps_the_bound_current(sweep, cli):
    for number in range(1, 9):
        sweep.release(f"{number}.0", GOOD if number < 6 else NEEDS_NEWER)
    assert sweep.newest() == "8.0"
    tried = sweep()
    assert (tried["5.0"], tried["6.0"], tried["8.0"]) == ("passed", "failed", "failed")
    assert len(tried) <= 5
    assert sweep.newest() == "5.0"
    assert sweep() == {}
    sweep.release("9.0", GOOD)
    assert sweep() == {"9.0": "passed"}
    assert sweep.newest() == "9.0"
    (bound,) = Matrix.load().package("torchmetrics").rules
    assert bound.versions == ">=6.0,<=8.0"
    assert "has no attribute 'accelerator'" in bound.message
    assert "/tmp" not in (sweep.overlay / "trials/torchmetrics.toml").read_text()


def test_a_release_that_is_broken_in_itself_does_not_end_the_search(sweep):
    for number, code in enumerate([GOOD, *["import lost"] * 3, GOOD, NEEDS_NEWER, NEEDS_NEWER], 1):
        sweep.release(f"{number}.0", code)
    assert sweep()["3.0"] == "failed-otherwise"
    assert sweep.newest() == "5.0"


def test_a_wrong_result_fails_the_use(sweep):
    sweep.release("1.0", GOOD)
    sweep.release("2.0", GOOD.replace("5", "4"))
    assert sweep() == {"2.0": "failed-otherwise", "1.0": "passed"}


def test_an_unlisted_framework_is_bad_input(sweep, cli):
    done = cli("matrix", "bounds", "jax")
    assert done.code == 2
    assert "torch==3.0.0" in done.err
