"""The CUDA compiler that this environment would use."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess

from smoke.check import require


def path() -> str | None:
    """The one that torch would pick."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return shutil.which("nvcc", path=os.path.join(home, "bin"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def _ask(*arguments: str) -> str:
    """What nvcc prints. Nothing if there is no nvcc, or it does not answer."""
    found = path()
    if not found:
        return ""
    try:
        return subprocess.check_output(
            [found, *arguments], stderr=subprocess.STDOUT, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def version() -> str | None:
    """Such as `12.2`."""
    match = re.search(r"release (\d+\.\d+)", _ask("--version"))
    return match[1] if match else None


def library_path() -> str:
    """A LIBRARY_PATH with nvcc's own libraries. torch looks beside nvcc, which may be a wrapper or conda's."""
    line = re.search(r"^#\$ LIBRARIES=(.*)", _ask("--dryrun", "-c", "any.cu"), re.MULTILINE)
    folders = [word[2:] for word in shlex.split(line[1] if line else "") if word.startswith("-L")]
    real = [folder for folder in folders if os.path.basename(folder) != "stubs"]
    return os.pathsep.join(filter(None, (os.environ.get("LIBRARY_PATH"), *real)))


def flashinfer_toolchain() -> str:
    """FlashInfer compiles its kernels at first use. Without the tools, vllm dies at start-up or goes without them."""
    tools = {"nvcc": version(), "c++": shutil.which(os.environ.get("CXX", "c++")), "ninja": shutil.which("ninja")}
    missing = [name for name, found in tools.items() if not found]
    require(not missing, f"FlashInfer needs {', '.join(missing)} at run time; install that, or flashinfer-jit-cache")
    return f"nvcc {tools['nvcc']}, {tools['c++']} and ninja"
