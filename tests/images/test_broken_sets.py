"""The checks must fail on real sets that install without complaint. Triton 3.2 for sm_120 is in test_engine.py."""

import platform
import shutil
import subprocess
import sys

import pytest

from uv import find_uv_bin

pytestmark = [
    pytest.mark.network,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info >= (3, 12),
        reason="needs torch 2.1.2's CUDA build, which is for Linux x86_64 and Python up to 3.11",
    ),
]


def test_numpy_2_and_another_torchs_torchvision_fail_beside_torch_2_1(cli, tmp_path):
    def install(*arguments):
        subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", env, *arguments], check=True)

    def failures():
        names = ("import:torch*", "numpy-bridge", "symbols", "torchvision:cpu")
        checks = cli("smoke", "--venv", env, *(f"--only={name}" for name in names), "--json").json["checks"]
        return {check["name"]: check["detail"] for check in checks if check["status"] == "failed"}

    env = tmp_path / "env"
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, env], check=True)
    try:
        install("torch==2.1.2", "torchvision==0.16.2", "numpy>=2", "setuptools<70")
        assert failures() == {"numpy-bridge": "RuntimeError: Numpy is not available"}
        install("--no-deps", "numpy<2", "torchvision==0.18.1")
        failed = failures()
        assert failed.keys() == {"import:torchvision", "symbols", "torchvision:cpu"}
        assert "torchvision's _C.so" in failed["symbols"]
    finally:
        shutil.rmtree(env)
