"""The Python API gives what the commands print."""

import json
import pkgutil
from pathlib import Path

import pytest

import envpin
from envpin.api import TargetFlags
from envpin.model import VERSION_FIELDS
from host.fakes import Venv
from lock.conftest import PYTHON, small_matrix, world  # noqa: F401

A100 = {"gpu": "a100", "driver": "550"}
FLAGS = ("--gpu", "a100", "--driver", "550", "--json")
LOG = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"


def printed(answer):
    return json.loads(json.dumps({"schema": 1, **answer.to_json()}))


def test_no_public_name_can_be_hidden_by_importing_a_subpackage():
    assert not {module.name for module in pkgutil.iter_modules(envpin.__path__)} & set(envpin.__all__)
    assert all(getattr(envpin, name).__name__ == name for name in envpin.__all__)


def test_the_keywords_are_the_fields_of_a_target():
    assert set(TargetFlags.__annotations__) == {"gpu", "platform", *VERSION_FIELDS}


@pytest.mark.parametrize("function", ["resolve", "check", "doctor"])
def test_a_misspelt_keyword_is_refused(function, tmp_path):
    first = Venv(tmp_path).path if function == "doctor" else "torch"
    with pytest.raises(envpin.InputError, match="drivr"):
        getattr(envpin, function)(first, gpu="a100", drivr="550")


def test_lock_project(world):  # noqa: F811
    world.write({"requirements.txt": "torch==2.1.2\nnumpy\n"})
    lines = []
    result = envpin.lock_project(str(world.root), python=PYTHON, progress=lines.append, **A100)
    assert (result.lock.get("numpy").version, result.directory) == ("1.26.4", world.out)
    assert lines == [f"Resolving for Python {PYTHON} with torch 2.1.2"]
    assert printed(result) == world.lock(None, "--upgrade").json
    assert envpin.lock_project(world.root, locked=True).lock == result.lock
    with pytest.raises(envpin.InputError, match="drivr"):
        envpin.lock_project(world.root, gpu="a100", drivr="550")


def test_keywords_beat_a_target_which_beats_the_projects_settings(world):  # noqa: F811
    settings = f'[tool.envpin]\ngpu = "t4"\ndriver = "470"\nglibc = "2.28"\npython = "{PYTHON}"\n'
    world.write({"requirements.txt": "torch\n", "pyproject.toml": settings})
    target = envpin.check("torch", gpu="h100", driver="535").target
    locked = envpin.lock_project(world.root, target=target, driver="550").lock.target
    assert (locked["gpu"], locked["driver"], locked["glibc"]) == (["H100"], "550", "2.28")


def test_no_lock_is_a_result_and_not_an_error(world):  # noqa: F811
    world.write({"requirements.txt": "torch==1.7.0\n"})
    result = envpin.lock_project(world.root, gpu="h100")
    assert (result.lock, result.files, str(result.resolution.findings[0].cause)) == (None, (), "arch-not-in-build")


def test_diagnose_log(cli, tmp_path):
    (path := tmp_path / "log").write_text(LOG)
    expected = cli("diagnose", path, "--package", "torch==1.7.0", *FLAGS).json
    assert expected["cause"] == "arch-not-in-build"
    with path.open("rb") as stream:
        for given in ({"text": LOG}, {"file": path}, {"file": str(path)}, {"file": stream}):
            assert printed(envpin.diagnose_log(package="torch==1.7.0", **given, **A100)) == expected
    with pytest.raises(envpin.InputError):
        envpin.diagnose_log()


def test_doctor(cli, tmp_path):
    venv = Venv(tmp_path / "venv")
    venv.add_torch()
    venv.add("numpy", "2.0.0")
    checkup = envpin.doctor(str(venv.path), save=(saved := str(tmp_path / "node.toml")), **A100)
    assert checkup.repair.endswith("numpy==1.26.4")
    assert printed(checkup) == cli("doctor", "--venv", venv.path, *FLAGS).json
    assert envpin.resolve(target=saved).target.driver == envpin.resolve(target=Path(saved)).target.driver
    assert str(envpin.resolve(target=saved).target.driver) == "550"


def test_a_conflict_is_not_laid_on_the_python_that_only_the_newest_release_needs():
    answer = envpin.resolve(["torch==2.1.2", "numpy>=2"], gpu="a100")
    assert {finding.cause.value for finding in answer.findings} == {"numpy-abi"}


def test_a_package_named_for_a_cuda_that_the_driver_lacks_is_refused_by_every_command(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch\ncudf-cu13\n")
    machine = {"gpu": "h100", "driver": "535", "platform": "linux"}
    answers = [
        envpin.resolve(["torch", "cudf-cu13"], **machine),
        envpin.check(["torch==2.5.1", "cudf-cu13"], **machine),
        envpin.lock_project(tmp_path, **machine).resolution,
    ]
    for first, *_ in (answer.findings for answer in answers):
        assert (first.severity, "driver 580" in first.message, "cudf-cu12" in first.fix) == ("error", True, True)
