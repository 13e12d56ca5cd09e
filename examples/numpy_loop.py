"""Watch the nightly loop learn a real fault: torch 2.1.2 cannot use NumPy 2.

    nox -s loop                    in Docker
    nox -s loop -- --runner venv   without it

It works on a copy of the matrix from which that fact is removed, and needs a package index, about 12 GB and no GPU.
Its arguments go to `envpin matrix run`. It exits 1 if any step does not turn out as it should.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from envpin.util.paths import bundled

CELL = "torch-2.1.2_py3.11"
OF_ITS_DAY = "torch-2.1.2_numpy-1.24.4_py3.11"


def envpin(*arguments, expect=0):
    print(f"\n$ envpin {shlex.join(arguments)}", flush=True)
    done = subprocess.run([sys.executable, "-m", "envpin", *arguments], stdout=subprocess.PIPE, text=True)
    if "--json" not in arguments:
        print(done.stdout, end="")
    require(done.returncode == expect, f"it exited {done.returncode}, not {expect}")
    return done.stdout


def require(condition, otherwise):
    if not condition:
        sys.exit(f"The loop did not close: {otherwise}")


def resolved_numpy(python):
    """`--prefer newest` keeps the passing record from deciding the answer by itself."""
    flags = ("--gpu", "a100", "--python", python, "--pypi-only", "--prefer", "newest", "--json")
    version = json.loads(envpin("resolve", "torch==2.1.2", *flags))["stack"]["packages"]["numpy"]
    print(f"numpy {version}")
    return Version(version)


def copy_without_the_bound(copy):
    shutil.copytree(bundled("matrix"), copy, ignore=shutil.ignore_patterns("evidence", "learned"))
    for path in copy.glob("*/torch.toml"):
        path.write_text(re.sub(r"(?m)^numpy_abi = 1\n", "", path.read_text("utf-8")), "utf-8")


def main():
    matrix = Path("matrix").absolute()
    copy_without_the_bound(matrix)
    os.environ.update(ENVPIN_BASE_MATRIX=str(matrix), ENVPIN_MATRIX="")
    flags = ("--gpu", "a100", "--disk", "15", *sys.argv[1:])

    require(resolved_numpy("3.11").major >= 2, "the copy still knows the bound")
    envpin("matrix", "run", CELL, *flags, expect=1)
    envpin("matrix", "run", OF_ITS_DAY, *flags)
    envpin("matrix", "record")
    said = envpin("matrix", "bisect", CELL)
    require("the first bad version is numpy 2.0.0," in said, "bisect named something else")
    print(f"\n{(matrix / 'learned' / 'torch.toml').read_text('utf-8')}", end="")
    for python in ("3.11", "3.10"):
        require(resolved_numpy(python).major == 1, "resolve still answers with NumPy 2")
    envpin("check", "--gpu", "t4", "--platform", "linux", "torch==2.1.2", "numpy==2.0.2", expect=1)
    print("\nThe loop closed: the failure became a bound, and it spares versions and a Python that were never run.")


if __name__ == "__main__":
    start = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="envpin-loop-") as folder:
        os.chdir(folder)
        try:
            main()
        finally:
            os.chdir(start)
