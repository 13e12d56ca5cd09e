"""Locking the files of other tools, with the index that they name for torch."""

import json

import pytest

from envpin.lockfile.store import read_lock
from lock.conftest import PYTHON

FILES = {
    "Pipfile": """\
[[source]]
name = "pypi"
url = "https://pypi.org/simple"
[[source]]
name = "gpu"
url = "INDEX"
[packages]
torch = {version = "==2.1.2", index = "gpu"}
numpy = "*"
""",
    "pyproject.toml": """\
[project]
name = "demo"
[tool.pixi.workspace]
platforms = ["linux-64"]
[tool.pixi.dependencies]
pytorch = "2.1.2.*"
pytorch-cuda = "11.8.*"
numpy = "*"
""",
    "train.py": '# /// script\n# dependencies = ["torch==2.1.2+cu118", "numpy"]\n# ///\n',
    "train.ipynb": json.dumps(
        {"cells": [{"cell_type": "code", "source": "%pip install torch==2.1.2 -i INDEX\n!pip install numpy"}]}
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_locks_and_the_lock_keeps_its_compiler(world, name):
    world.write({name: FILES[name].replace("INDEX", f"{world.index.url}/whl/cu118")})
    flags = ("--gpu", "a100", "--driver", "550", "--python", PYTHON, "--clang", "17")
    result = world.cli("lock", world.root / name, *flags)
    assert result.code == 0, result.err
    versions = {package.name: package.version for package in read_lock(world.out).packages}
    assert (versions["torch"], versions["numpy"]) == ("2.1.2+cu118", "1.26.4")
    assert world.cli("check", "-r", world.out / "requirements.txt", "--json").json["target"]["clang"] == "17"
