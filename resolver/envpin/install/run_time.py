"""Give the packages that compile at first use an nvcc to find, from NVIDIA's wheels in the environment."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from envpin.host.toolchain import find_tools
from envpin.install.venv import Venv
from envpin.lockfile.model import Lock
from envpin.matrix.store import Matrix
from envpin.util.files import write_atomic
from envpin.util.guard import inside

_HOME, _HOOK = "envpin-cuda", "envpin-cuda.pth"
# Python runs this at each start. A CUDA_HOME that the user has set stays.
_SET_HOME = f"import os, sys; os.environ.setdefault('CUDA_HOME', os.path.join(sys.prefix, '{_HOME}'))\n"


def supply_nvcc(lock: Lock, venv: Venv, matrix: Matrix) -> Iterator[str]:
    """Set up or remove the environment's own toolkit, and yield what the user should know."""
    names = [package.name for package in lock.packages if matrix.package_named(package.name).runs_nvcc]
    names = names if lock.arch_list else []
    nvcc = next((path for site in venv.sites for path in site.glob("nvidia/cu[0-9]*/bin/nvcc")), None)
    home = inside(venv.path, _HOME)
    shutil.rmtree(home, ignore_errors=True)
    for site in venv.sites:
        inside(venv.path, site / _HOOK).unlink(missing_ok=True)
    if not names:
        return
    who, kinds = f"{', '.join(names)}: kernels are compiled at first use", set[str]()
    if nvcc:
        _link_toolkit(nvcc.parent.parent, home)
        write_atomic(inside(venv.path, nvcc.parents[3] / _HOOK), _SET_HOME, durable=False)
        kinds.add("nvcc")
        yield f"{who}, with the environment's own nvcc unless CUDA_HOME is set"
    kinds.update(tool.kind for tool in find_tools(Path("/"), venv.path, every=False))
    if "nvcc" not in kinds:
        yield f"warning: {who}, and nvcc was not found. Install the CUDA {lock.cuda} toolkit and set CUDA_HOME."
    if not kinds - {"nvcc"}:
        yield f"warning: {who}, and no C++ compiler was found. On Debian or Ubuntu, install g++."


def _link_toolkit(wheels: Path, home: Path) -> None:
    """Lay the wheels' files out as a toolkit: build scripts look in lib64, and for names without a version."""
    (home / "lib64/stubs").mkdir(parents=True)
    # The wheels have no stub of the driver. This linker script makes `-lcuda` take the driver itself.
    (home / "lib64/stubs/libcuda.so").write_text("INPUT(libcuda.so.1)\n")
    links = {home / folder.name: folder for folder in wheels.iterdir()}
    for library in sorted((wheels / "lib").glob("lib*")):
        links[home / "lib64" / library.name] = library
        if ".so." in library.name:
            links.setdefault(home / "lib64" / f"{library.name.partition('.so.')[0]}.so", library)
    for link, target in links.items():
        link.symlink_to(os.path.relpath(target, link.parent))
