"""A lock keeps to its project's period."""

import os
import subprocess
from datetime import date, timedelta

import pytest

from lock.conftest import PYTHON
from lock.fake_index import wheel
from uv import find_uv_bin

RECENTLY = str(date.today() - timedelta(3))
NATIVE = "cp{0}-cp{0}-manylinux_2_17_x86_64".format(PYTHON.replace(".", ""))


@pytest.fixture
def world(world):
    """`app` runs on `hub`, and `other` has nothing to do with either. Each has a release in June of several years."""
    for year in (2021, 2023, 2024, 2025):
        for name, needs in (("app", ["hub", "certifi"]), ("hub", []), ("other", []), ("certifi", [])):
            world.index.add(wheel(name, f"{year}", needs), uploaded=f"{year}-06-01")
    return world


def lock(world, *arguments, **target):
    return world.lock(*arguments, **{"python": None, **target})


def of(result, *names):
    return [result.versions[name] for name in names]


def committed(world, requirements, day):
    world.write({"requirements.txt": requirements, "train.py": day})
    world.commit(world.root, day)


def test_a_dormant_project_gets_the_releases_and_the_python_of_its_last_commit(world):
    committed(world, "torch\napp\n", "2024-01-15")
    result = lock(world)
    assert of(result, "torch", "app", "hub", "certifi") == ["2.1.2", "2023", "2023", "2025"]
    assert (result.json["stack"]["as_of"], result.lock.python) == ("2024-01-15", "3.11")
    (line,) = [line for line in result.messages.splitlines() if "2024-01-15" in line]
    assert "last commit" in line and "security fixes" in line


def test_as_of_now_turns_the_period_off_also_for_an_existing_lock(world):
    committed(world, "torch\napp\n", "2024-01-15")
    lock(world)
    result = lock(world, None, "--as-of", "NOW")
    assert (of(result, "torch", "hub"), result.json["stack"]["as_of"]) == (["2.5.1", "2025"], None)
    assert world.cli("lock", world.root, "--locked").code == 0


def test_a_commit_to_the_readme_or_by_a_bot_does_not_date_a_project(world):
    committed(world, "app\n", "2024-01-15")
    world.write({"README.md": "A new badge"})
    world.commit(world.root, RECENTLY)
    world.write({"train.py": "reformatted"})
    by_bot = ["git", "-c", "user.name=tidy[bot]", "-c", "user.email=bot@example.invalid", "commit", "-qam", "x"]
    subprocess.run(by_bot, cwd=world.root, env=os.environ, check=True)
    assert lock(world).json["stack"]["as_of"] == "2024-01-15"


def test_an_active_project_gets_todays_releases(world):
    committed(world, "torch\napp\nother==2025\n", RECENTLY)
    result = lock(world)
    assert (of(result, "torch", "hub"), result.json["stack"]["as_of"]) == (["2.5.1", "2025"], None)
    assert "security fixes" not in result.messages


def test_in_an_active_project_an_old_pin_has_its_companions_and_the_rest_is_fresh(world):
    committed(world, "torch\napp==2023\nother\n", RECENTLY)
    result = lock(world)
    assert of(result, "hub", "certifi", "other", "torch") == ["2023", "2025", "2025", "2.5.1"]
    assert "what goes with app 2023" in result.messages


def test_what_builds_on_an_old_framework_is_its_companion(world):
    for year in (2023, 2025):
        world.index.add(wheel("models", f"{year}", ["torch", "hub"]), uploaded=f"{year}-06-01")
    committed(world, "torch==2.1.2\nmodels\nother\n", RECENTLY)
    assert of(lock(world), "models", "hub", "other") == ["2023", "2023", "2025"]


def test_of_two_pins_that_share_a_dependency_the_newer_has_the_say(world):
    for year in (2024, 2025):
        world.index.add(wheel("tool", f"{year}", ["hub"]), uploaded=f"{year}-06-01")
    committed(world, "app==2021\ntool==2024\n", RECENTLY)
    assert lock(world).versions["hub"] == "2024"


def test_without_history_the_pins_date_a_project(world):
    assert of(lock(world, "app==2023\nother\n"), "hub", "other") == ["2023", "2023"]


def test_without_history_a_cap_or_a_pin_that_is_still_the_newest_does_not(world):
    world.index.add(wheel("finished", "1.0"), uploaded="2021-01-01")
    assert lock(world, "finished==1.0\nhub<2025\nother\n").versions["other"] == "2025"


def test_the_projects_own_lock_dates_it(world):
    pyproject = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["app", "other"]\n'
    own = (
        'version = 1\n[[package]]\nname = "app"\nversion = "2023"\nsource = { registry = "https://pypi.org/simple" }\n'
    )
    world.write({"pyproject.toml": pyproject, "uv.lock": own})
    assert of(lock(world), "app", "other") == ["2023", "2023"]


def test_the_gpu_packages_move_only_as_far_as_the_card_needs_and_take_only_what_must_follow(world):
    world.index.add(wheel("filelock", "3.13.0"), uploaded="2023-10-28")
    committed(world, "torchvision\napp\n", "2021-07-01")
    result = lock(world, gpu="h100")
    assert of(result, "torch", "torchvision", "numpy", "hub") == ["2.1.2", "0.16.2", "1.19.2", "2021"]
    assert (result.json["stack"]["as_of"], result.versions["filelock"]) == ("2021-07-01", "3.13.0")


def test_a_package_that_has_to_be_later_moves_to_its_first_release_that_fits(world):
    world.index.add(wheel("eager", "1.0", ["hub>=2023"]), uploaded="2021-01-01")
    committed(world, "eager\nother\n", "2021-07-01")
    assert of(lock(world), "hub", "other") == ["2023", "2021"]


def test_a_companion_moves_to_its_first_wheel_for_the_python(world):
    world.index.add(wheel("native", "1", tag="cp36-cp36m-manylinux_2_17_x86_64"), uploaded="2021-01-01")
    for version, day in (("2", "2024-01-01"), ("3", "2025-01-01")):
        world.index.add(wheel("native", version, tag=NATIVE), uploaded=day)
    for version, day in (("1", "2021-01-01"), ("2", "2022-01-01")):
        world.index.add(wheel("old", version, ["native"]), uploaded=day)
    committed(world, "old==1\n", RECENTLY)
    assert world.lock().versions["native"] == "2"


def test_a_period_just_after_an_upheaval_takes_the_release_before_it(world):
    committed(world, "numpy\n", "2024-09-01")
    assert lock(world).versions["numpy"] == "1.26.4"
    assert lock(world, "numpy>=2\n", "--upgrade").versions["numpy"] == "2.0.0"


def test_an_existing_lock_keeps_its_pins_and_one_package_can_be_upgraded_past_the_period(world):
    committed(world, "app\nother\n", "2024-01-15")
    lock(world, None, "--as-of", "2024-12-01")
    assert of(lock(world), "hub", "other") == ["2024", "2024"]
    assert of(lock(world, None, "--upgrade-package", "other"), "hub", "other") == ["2024", "2025"]
    assert of(lock(world, None, "--upgrade"), "hub", "other") == ["2023", "2023"]


def test_an_index_without_upload_times_is_said_to_have_none(world):
    for version in ("1", "2"):
        world.index.add(wheel("undated", version), uploaded=None)
    committed(world, "undated\n", "2024-01-15")
    result = lock(world)
    assert (result.versions, result.json["stack"]["as_of"]) == ({"undated": "2"}, None)
    assert "no upload times" in result.messages


def test_a_true_conflict_is_told_without_dates(world):
    world.index.add(wheel("strict", "1", ["hub==2021"]), uploaded="2021-06-01")
    committed(world, "strict\nhub==2023\n", "2024-01-15")
    result = lock(world)
    assert result.code == 1 and "hub==2021" in result.messages and "exclude-newer" not in result.messages


@pytest.mark.parametrize(("version", "day"), [("0.0.0a0", RECENTLY), ("1.0", "2019-01-01")])
def test_a_conflict_is_told_and_not_dodged_with_a_placeholder_or_an_ancient_release(world, version, day):
    world.index.add(wheel("server", version), uploaded=day)
    world.index.add(wheel("server", "9.0", ["hub==2024"]), uploaded=RECENTLY)
    result = lock(world, "server\nhub>=2025\n")
    assert result.code == 1 and "hub==2024" in result.messages and "envpin added server>=9.0" in result.messages
    assert "server>=9.0 (a bound that envpin added)" in result.messages
    assert lock(world, f"server=={version}\nhub>=2025\n").code == 0


def test_an_old_release_that_its_dependent_asks_for_is_no_retreat(world):
    world.index.add(wheel("finished", "1.0", ["hub==2021"]), uploaded="2021-07-01")
    assert lock(world, "finished\nhub\n").versions["hub"] == "2021"


def test_resolve_and_its_command_keep_to_the_pins_period(world, tmp_path):
    arguments = ["--gpu", "a100", "--pypi-only", "--python", "3.11", "--json"]
    answer = world.cli("resolve", "torch==2.2.2", "app", *arguments).json
    assert answer["stack"]["as_of"] is not None
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", PYTHON, world.venv], check=True)
    variables = {**os.environ, "VIRTUAL_ENV": str(world.venv), "UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]}
    variables["PATH"] = os.pathsep.join([os.path.dirname(find_uv_bin()), variables["PATH"]])
    subprocess.run(answer["install"]["uv"], shell=True, env=variables, check=True)
    assert world.python("import hub, certifi; print(hub.__version__, certifi.__version__)") == "2024 2025"
    assert world.cli("resolve", "torch==2.2.2", "--as-of", "now", *arguments).json["stack"]["as_of"] is None


def test_a_backport_does_not_reach_into_the_time_of_the_next_series(world):
    for name, version, day in (("base", "2", "09-01"), ("base", "1.1", "09-02"), ("other", "2024.5", "10-01")):
        world.index.add(wheel(name, version), uploaded=f"2024-{day}")
    assert lock(world, "base==1.1\nother\n").versions["other"] == "2024"
