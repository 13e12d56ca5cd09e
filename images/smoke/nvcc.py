"""The CUDA compiler that this environment would use."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from smoke.check import require


def path() -> str | None:
    """The one that torch would pick."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return shutil.which("nvcc", path=os.path.join(home, "bin"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def version() -> str | None:
    """Such as `12.2`. None if there is no nvcc, or it does not answer."""
    found = path()
    try:
        said = subprocess.check_output([found, "--version"], text=True, errors="replace", timeout=60) if found else ""
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.search(r"release (\d+\.\d+)", said)
    return match[1] if match else None


def flashinfer_toolchain() -> str:
    """FlashInfer compiles its kernels at first use. Without the tools, vllm dies at start-up or goes without them."""
    tools = {"nvcc": version(), "c++": shutil.which(os.environ.get("CXX", "c++")), "ninja": shutil.which("ninja")}
    missing = [name for name, found in tools.items() if not found]
    require(not missing, f"FlashInfer needs {', '.join(missing)} at run time; install that, or flashinfer-jit-cache")
    return f"nvcc {tools['nvcc']}, {tools['c++']} and ninja"
