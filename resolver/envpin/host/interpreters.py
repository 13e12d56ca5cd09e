"""Find a Python where people keep them, which is often not on PATH."""

from __future__ import annotations

import glob
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envpin.host.probe import read_head
from envpin.util.process import run

# Each holds one installation in every subdirectory.
_COLLECTIONS = (
    "$PYENV_ROOT/versions",
    "~/.pyenv/versions",
    "~/.pyenv/pyenv-win/versions",
    "$UV_PYTHON_INSTALL_DIR",
    "~/.local/share/uv/python",
    "~/.asdf/installs/python",
    "~/.local/share/mise/installs/python",
    "~/.rye/py",
    "~/.conda/envs",
    "$MAMBA_ROOT_PREFIX/envs",
    "~/.local/share/mamba/envs",
    "~/*conda*/envs",
    "~/*forge*/envs",
    "~/micromamba/envs",
    "/opt/conda/envs",
    "/opt/python",
    "/opt/homebrew/opt",
    "/Library/Frameworks/Python.framework/Versions",
    "$RUNNER_TOOL_CACHE/Python/*",
    "$LOCALAPPDATA/Programs/Python",
)
_INSTALLATIONS = ("$CONDA_PREFIX", "~/*conda*", "~/*forge*", "/opt/conda", "/usr/local", "/usr")
_SCRIPT = (
    "import os, sys, sysconfig as c; print(sys.implementation.name, c.get_config_var('Py_GIL_DISABLED') or 0, "
    "'%d.%d.%d' % sys.version_info[:3], int(os.path.exists(os.path.join(c.get_path('include'), 'Python.h'))))"
)


class Interpreter(NamedTuple):
    path: Path
    version: str
    has_headers: bool

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]


def inspect(path: Path) -> Interpreter | None:
    """Return the interpreter at a path, if it runs and is an ordinary CPython."""
    try:
        answer = run([path, "-I", "-c", _SCRIPT], timeout=20)
        name, free_threaded, version, headers = answer.stdout.split()
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return Interpreter(path, version, headers == "1") if (name, free_threaded) == ("cpython", "0") else None


def installed(minor: str) -> Iterator[Interpreter]:
    """The interpreters of a version such as `3.10`, most at hand first."""
    for path in dict.fromkeys(_candidates(minor)):
        if (found := inspect(path)) and found.minor == minor:
            yield found


def _candidates(minor: str) -> Iterator[Path]:
    if minor == "{}.{}".format(*sys.version_info):
        yield Path(getattr(sys, "_base_executable", sys.executable))
    # A version manager's shim works only in some directories; its installations follow.
    folders = [folder for folder in os.get_exec_path() if os.path.basename(folder) != "shims"]
    yield from (path for folder in folders if os.path.isfile(path := Path(folder, f"python{minor}").absolute()))
    for prefix in _prefixes():
        if os.path.isfile(path := prefix / "bin" / f"python{minor}"):
            yield path
        elif os.path.isfile(prefix / f"python{minor.replace('.', '')}.dll"):
            yield prefix / "python.exe"


def _prefixes() -> Iterator[Path]:
    for pattern in (*(f"{collection}/*" for collection in _COLLECTIONS), *_INSTALLATIONS):
        matches = glob.glob(os.path.expandvars(os.path.expanduser(pattern)))
        yield from map(Path, sorted(matches, key=lambda name: (len(name), name), reverse=True))
    yield from map(Path, filter(None, read_head(Path(os.path.expanduser("~/.conda/environments.txt"))).splitlines()))
