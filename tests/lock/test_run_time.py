"""What compiles at first use gets an nvcc from `sync`."""

import os
import subprocess

import pytest

from lock.fake_index import wheel
from world import write

SHOW = "import os; print(os.environ.get('CUDA_HOME'))"


@pytest.fixture
def compiling(world, tmp_path, monkeypatch):
    overlay = tmp_path / "overlay"
    write(overlay, "rules/quick.toml", kind="library", jit="cubin", runs_nvcc=True)
    write(overlay, "builds/quick.toml", build=[{"version": "1.0", "platform": "any"}])
    monkeypatch.setenv("ENVPIN_MATRIX", str(overlay))
    world.index.add(wheel("quick", "1.0"))
    files = dict.fromkeys(("bin/nvcc", "include/cuda.h", "lib/libcudart.so.13"), "x")
    world.index.add(wheel("nvidia-cuda-nvcc", "13.0", files={f"nvidia/cu13/{name}": "x" for name in files}))
    return world


def test_the_wheels_become_a_toolkit_and_go_again(compiling):
    compiling.lock("quick\nnvidia-cuda-nvcc")
    assert "with the environment's own nvcc" in compiling.sync().err
    home = compiling.python(SHOW)
    assert all(os.path.isfile(f"{home}/{name}") for name in ("bin/nvcc", "include/cuda.h", "lib64/libcudart.so"))
    own = subprocess.check_output([compiling.venv / "bin/python", "-c", SHOW], env={"CUDA_HOME": "mine"}, text=True)
    assert own.strip() == "mine"
    compiling.lock("nvidia-cuda-nvcc")
    compiling.sync()
    assert compiling.python(SHOW) == "None"
    assert not os.path.exists(home)


def test_without_any_nvcc_sync_says_so(compiling, monkeypatch):
    monkeypatch.setattr("envpin.install.run_time.find_tools", lambda *_, **__: [])
    compiling.lock("torch\nquick")
    done = compiling.sync()
    assert done.code == 0
    assert "nvcc was not found. Install the CUDA 12.4 toolkit" in done.err
    assert "no C++ compiler" in done.err
