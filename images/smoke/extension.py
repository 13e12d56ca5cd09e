"""Build a CUDA extension the way a project's setup.py does, load it, and run it."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from smoke import nvcc
from smoke.check import Arch, Failed, NotRun, compare, release, require
from smoke.elf import Code, Library
from smoke.installed import present
from smoke.kernels import torch_code
from smoke.torch_ops import capability, place, sample

_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="smoke", ext_modules=[CUDAExtension("smoke_op", ["extension.cu"])], cmdclass={"build_ext": BuildExtension})
"""


def builder_imports() -> str:
    importlib.import_module("torch.utils.cpp_extension")
    return "torch.utils.cpp_extension"


def _toolkit() -> str:
    """A machine's stray nvcc is no part of the set under test, so one of another major is no failure."""
    import torch

    if sys.platform != "linux" or not nvcc.path():
        raise NotRun("no nvcc" if sys.platform == "linux" else "built on Linux only")
    if not torch.version.cuda or not present("setuptools"):
        raise NotRun("needs a CUDA build of torch, and setuptools")
    version = nvcc.version()
    if not version or release(version)[0] != release(torch.version.cuda)[0]:
        raise NotRun(f"{nvcc.path()} is not of torch's CUDA {torch.version.cuda}; set CUDA_HOME to a toolkit that is")
    return version


def _asked_for(gpu: Arch) -> Arch:
    """As in torch's builder, a GPU that is newer than torch gets torch's newest code, if it can run that."""
    newest = max((code.arch for code in torch_code() if not code.ptx), default=gpu)
    return newest if Code(False, newest).runs_on(gpu) else gpu


def _build(gpu: Arch) -> Path:
    """Compiled once a run for each architecture."""
    arch = _asked_for(gpu)
    directory = Path(f"extension-{arch.sm}").resolve()
    if not list(directory.glob("smoke_op*.so")):
        directory.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("extension.cu"), directory)
        (directory / "setup.py").write_text(_SETUP)
        done = subprocess.run(
            [sys.executable, "setup.py", "build_ext", "--inplace"],
            cwd=directory,
            env={**os.environ, "TORCH_CUDA_ARCH_LIST": str(arch), "LIBRARY_PATH": nvcc.library_path()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode:
            print(done.stdout)
            errors = re.findall(r"^.*(?:error|fatal|Error|cannot find)\b.*$", done.stdout, re.MULTILINE)
            raise Failed(f"the build for {arch.sm} failed: " + " ".join(errors[:2] or [done.stdout[-300:]]))
    return next(directory.glob("smoke_op*.so"))


def _run(library: Path, device: str) -> None:
    import torch

    torch.ops.load_library(str(library))
    values = sample(1000)
    compare("x * x + 1", torch.ops.smoke.square_plus_one(place(values, device)), values * values + 1)


def compile_for(arch: Arch) -> str:
    toolkit = _toolkit()
    library = _build(arch)
    usable = [code for code in Library(library).gpu_code() if code.runs_on(arch) and not code.ptx]
    require(usable, f"the extension holds no code for {arch.sm}")
    _run(library, "cpu")
    return f"built with nvcc {toolkit}, loaded, and run on the CPU"


def launch(devices: tuple[str, ...]) -> str:
    """A process can load the operator once, so the devices are those of one architecture."""
    toolkit = _toolkit()
    arch = capability(devices[0])
    if arch is None:
        raise NotRun("no GPU")
    library = _build(arch)
    for device in devices:
        _run(library, device)
    return f"built with nvcc {toolkit}, and run on {', '.join(devices)}"
