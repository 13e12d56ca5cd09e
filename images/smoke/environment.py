"""Checks of the installation itself."""

from __future__ import annotations

import importlib
import importlib.util
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from smoke.check import NotRun, compare, require
from smoke.installed import distributions, present
from smoke.subjects import modules_of, needs_torch

WANTS_DRIVER = re.compile(r"libcuda\.so|libnvidia-ml\.so|no NVIDIA driver|0 active drivers|No CUDA GPUs")


def _load(module: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        # A library for torch.ops.load_library is no module. Python says so only once it has loaded and linked it.
        if f"export function (PyInit_{module.rpartition('.')[2]})" not in str(error):
            raise


def imports(name: str, has_gpu: bool) -> str:
    distribution = distributions()[name]
    modules = modules_of(distribution)
    try:
        if needs_torch(distribution) and present("torch"):
            importlib.import_module("torch")
        for module in modules:
            _load(module)
    except Exception as error:
        if not has_gpu and WANTS_DRIVER.search(str(error)):
            raise NotRun(f"imports only beside a driver: {error}") from error
        raise
    return f"{distribution.version}: {', '.join(modules)}"


def _pip_check_command() -> list[str]:
    """An environment made by uv has no pip, but its Python usually carries pip's wheel."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "check"]
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for wheel in [*bundled.glob("pip-*.whl"), *Path("/usr/share/python-wheels").glob("pip-*.whl")]:
        return [sys.executable, str(wheel / "pip"), "check"]
    if shutil.which("uv"):
        return ["uv", "pip", "check", "--no-cache", "--python", sys.executable]
    raise NotRun("neither pip nor uv is here")


def pip_check() -> str:
    done = subprocess.run(_pip_check_command(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = done.stdout.strip().splitlines()
    # Some wheels that work, NVIDIA's among them, carry a wrong tag inside.
    mistagged = [line for line in lines if re.search("not supported on this platform|for a different platform", line)]
    unmet = [line for line in lines if re.search(r" requires | has requirement ", line)]
    require(done.returncode == 0 or (mistagged and not unmet), " ".join(unmet or lines[-3:]))
    return f"the requirements of {len(distributions())} packages are met"


def numpy_bridge() -> str:
    import numpy
    import torch

    compare("tensor to array", (torch.arange(4.0) * 2).numpy(), [0, 2, 4, 6])
    compare("array to tensor", torch.from_numpy(numpy.arange(4.0)) + 1, [1, 2, 3, 4])
    return f"torch {torch.__version__} with NumPy {numpy.__version__}"
