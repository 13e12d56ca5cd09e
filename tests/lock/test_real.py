"""Against the real package index, with real torch. These download several GB."""

import os
import shutil
import subprocess

import pytest

from envpin.host.toolchain import parse_banner
from envpin.lockfile.store import read_lock

pytestmark = pytest.mark.network

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="doubler",
    install_requires=["torch"],
    py_modules=[],
    ext_modules=[CUDAExtension("doubler", ["doubler.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
"""
KERNEL = """
#include <ATen/cuda/CUDAContext.h>
#include <pybind11/pybind11.h>

__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("run", [](uintptr_t values) { twice<<<1, 32>>>(reinterpret_cast<float*>(values)); });
  module.def("archs", [] { int archs[] = {__CUDA_ARCH_LIST__}; return archs[0]; });
  module.def("has_gpu", [] { return at::cuda::is_available(); });
}
"""


def lock_and_sync(cli, project, *flags):
    assert cli("lock", project, "--gpu", "a100", "--pypi-only", *flags).code == 0
    result = cli("sync", project, "--venv", project / ".venv")
    assert result.code == 0, result.err
    return lambda code: subprocess.run([project / ".venv/bin/python", "-c", code], check=True, cwd=project.parent)


def test_the_set_that_plain_uv_breaks_three_ways(cli, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.1.2\nnumpy\ntransformers\nsetuptools\n")
    lock_and_sync(cli, tmp_path, "--driver", "535", "--python", "3.11")(
        "import torch, torch.utils.cpp_extension, transformers as t\n"
        "assert torch.zeros(1).numpy().tolist() == [0]\n"
        "model = t.BertModel(t.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1))\n"
        "assert model(torch.ones(1, 2, dtype=torch.long))[0].shape == (1, 2, 8)"
    )


def test_an_old_source_package_builds(cli, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.1.2\nopenai-whisper==20231117\n")
    lock_and_sync(cli, tmp_path, "--python", "3.11")("import whisper; assert 'tiny' in whisper.available_models()")
    assert read_lock(tmp_path).get("openai-whisper").kind == "source"


@pytest.mark.skipif(not (os.environ.get("CUDA_HOME") or shutil.which("nvcc")), reason="needs nvcc")
def test_a_cuda_extension_builds_and_loads(cli, tmp_path):
    nvcc = os.path.join(os.environ["CUDA_HOME"], "bin/nvcc") if os.environ.get("CUDA_HOME") else "nvcc"
    _, version = parse_banner(subprocess.run([nvcc, "--version"], check=True, capture_output=True, text=True).stdout)
    (tmp_path / "setup.py").write_text(SETUP)
    (tmp_path / "doubler.cu").write_text(KERNEL)
    run = lock_and_sync(cli, tmp_path, "--nvcc", version, "--python", "3.11")
    run("import torch, doubler; assert (doubler.archs(), doubler.has_gpu()) == (800, torch.cuda.is_available())")
