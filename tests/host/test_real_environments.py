"""Break a real environment, see that it fails, run doctor's repair, and see that it works."""

import os
import subprocess
import sys

import pytest

from uv import find_uv_bin

pytestmark = pytest.mark.network

A100 = ("--gpu", "a100", "--driver", "550")


class Real:
    def __init__(self, path, *packages):
        self.path, self.python = path, path / "bin/python"
        subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, path], check=True)
        self.install(*packages)

    def install(self, *arguments):
        subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", self.python, *arguments], check=True)

    def shell(self, command):
        path = os.pathsep.join([os.path.dirname(find_uv_bin()), os.environ["PATH"]])
        settings = {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.run(command, shell=True, capture_output=True, text=True, env=settings)

    def breaks_and_is_mended(self, cli, tmp_path, code, cause):
        failed = self.shell(f'{self.python} -c "{code}"')
        assert failed.returncode
        answer = cli("doctor", "--venv", self.path, "--json", *A100).json
        assert (answer["verdict"], answer["findings"][0]["cause"]) == ("broken", cause)
        mended = self.shell(f'{answer["repair"]} && {self.python} -c "{code}"')
        assert mended.returncode == 0, mended.stderr
        (tmp_path / "log").write_text(failed.stderr)
        return cli("diagnose", tmp_path / "log", "--json").json["cause"]


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    if sys.version_info >= (3, 13):
        pytest.skip("torch 2.2.2 has no wheel for this Python")
    return Real(tmp_path_factory.mktemp("real") / "venv", "torch==2.2.2", "numpy<2")


def test_numpy_2_under_an_old_torch(torch, cli, tmp_path):
    torch.install("numpy==2.0.2")
    cause = torch.breaks_and_is_mended(cli, tmp_path, "import torch; torch.ones(1).numpy()", "numpy-abi")
    assert cause == "numpy-abi"
    assert cli("doctor", "--venv", torch.path, "--json", *A100).json["verdict"] == "works"


def test_a_torchvision_for_another_torch(torch, cli, tmp_path):
    torch.install("--no-deps", "torchvision==0.19.1", "pillow")
    binary = next(torch.path.glob("lib/*/site-packages/torchvision/_C.so"))
    assert "of the symbols that it needs" in cli("doctor", "--venv", torch.path, "--binary", binary, *A100).out
    cause = torch.breaks_and_is_mended(cli, tmp_path, "import torchvision", "torch-abi-mismatch")
    assert cause == "package-version-conflict", "it fails on a missing Python name, before it loads the binary"
    assert cli("doctor", "--venv", torch.path, "--binary", binary, *A100).code == 0


def test_nccl_for_another_cuda_over_torchs(torch, cli, tmp_path):
    torch.install("--no-deps", "nvidia-nccl-cu11==2.14.3")
    cause = torch.breaks_and_is_mended(cli, tmp_path, "import torch", "cuda-library-mismatch")
    assert cause == "cuda-library-mismatch"


def test_an_older_nvjitlink_on_the_library_path(torch, cli, tmp_path, monkeypatch):
    torch.install("--target", tmp_path / "system", "nvidia-nvjitlink-cu12==12.0.140")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "system/nvidia/nvjitlink/lib"))
    cause = torch.breaks_and_is_mended(cli, tmp_path, "import torch", "cuda-library-mismatch")
    assert cause == "cuda-library-mismatch"


def test_onnxruntime_over_its_gpu_package(cli, tmp_path):
    real = Real(tmp_path / "venv", "onnxruntime-gpu==1.22.0")
    real.install("onnxruntime==1.22.0")
    code = "import onnxruntime; assert 'CUDAExecutionProvider' in onnxruntime.get_available_providers()"
    real.breaks_and_is_mended(cli, tmp_path, code, "package-version-conflict")
