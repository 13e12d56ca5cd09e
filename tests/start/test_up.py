"""The whole loop, against a loopback index."""

import json
import shutil
import subprocess
import sys
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

import envpin
from envpin.host import interpreters
from envpin.model import PartialVersion
from envpin.start.check import StartCheck
from envpin.util.paths import bundled, cache_dir
from envpin.uv.process import Uv, UvOutput
from lock.conftest import PYTHON
from lock.fake_index import sdist, wheel

TORCH = {"requirements.txt": "torch==2.1.2\n", "train.py": "import torch\n"}
LIB = {"requirements.txt": "lib\n", "main.py": "import lib\n"}


def test_a_sound_project_starts_and_the_second_run_does_nothing(project, monkeypatch):
    first = project.up(TORCH)
    assert (first.code, first.verdict, first.json["repairs"], first.json["starts"]) == (0, "starts", [], ["train.py"])
    assert first.json["stack"]["packages"]["torch"] == "2.1.2"
    assert first.json["files"] == [str(project.out / name) for name in ("pylock.toml", "requirements.txt")]
    assert first.err.startswith("This runs the code of the project")
    project.index.asked.clear()
    with monkeypatch.context() as patch:
        patch.setattr("envpin.util.process.subprocess.Popen", None)
        second = project.up()
    assert (second.verdict, second.json["stack"], project.index.asked) == ("starts", first.json["stack"], [])


@pytest.mark.parametrize("change", ["code", "environment", "command"])
def test_a_change_is_checked_afresh(project, change):
    project.release("lib", "1.0")
    assert project.up(LIB).verdict == "starts"
    if change == "code":
        assert project.up({"main.py": "import absent\n"}).verdict == "fails"
    elif change == "command":
        assert project.up(None, "--verify", "false").verdict == "fails"
    else:
        shutil.rmtree(next(project.venv.glob("lib/*/site-packages/lib")))
        assert (project.up().verdict, project.python("import lib; print(1)")) == ("starts", "1")


def test_pins_that_cannot_run_on_the_card_are_moved_and_stay_moved(project):
    result = project.up({**TORCH, "requirements.txt": "torch==1.7.0\n"})
    assert (result.verdict, result.versions["torch"], result.json["lines"]) == ("starts", "2.1.2", ["torch==2.1.2"])
    assert project.lock().versions == result.versions
    assert project.lock(None, "--locked").code == 0


def test_no_lock_is_a_failure_with_its_reason(project):
    result = project.up(TORCH, "--gpu", "b200")
    assert (result.code, result.verdict, result.json["stack"], project.venv.exists()) == (1, "fails", None, False)
    assert result.errors


def test_a_removed_name_is_pinned_and_everyone_gets_the_repair(shapes, tmp_path):
    before = {path: path.read_bytes() for path in shapes.root.iterdir()}
    result = shapes.up()
    [repair] = result.json["repairs"]
    assert (result.verdict, result.versions["shapes"], result.json["lines"]) == ("starts", "1.1", repair["bounds"])
    assert (repair["check"], repair["error"][:40]) == ("main.py", "ImportError: cannot import name 'circle'")
    assert {path: path.read_bytes() for path in shapes.root.iterdir() if path.is_file()} == before
    stored = shapes.files()
    assert str(tmp_path).encode() not in stored["pylock.toml"]
    assert "a repair took shapes" in shapes.lock().messages
    assert shapes.files() == stored
    assert shapes.lock(None, "--upgrade").versions["shapes"] == "1.1"
    for out in (tmp_path / "image", shapes.root):
        assert shapes.cli("dockerfile", shapes.root, *shapes.target, "--base", "local", "--out", out).code == 0
    assert "shapes==1.1" in (tmp_path / "image/requirements.txt").read_text()
    shutil.rmtree(shapes.venv)
    assert shapes.sync().code == 0
    assert shapes.python("from shapes import circle; print(1)") == "1"


def test_a_repair_lapses_when_the_project_contradicts_it_or_on_upgrade(shapes):
    shapes.up()
    assert shapes.lock("shapes==2.0\n").lock.repairs == ()
    result = shapes.up()
    assert (result.versions["shapes"], result.json["repairs"][0]["replaces"]) == ("1.1", {"shapes": "==2.0"})
    assert shapes.lock().versions["shapes"] == "1.1"
    result = shapes.up({"main.py": "from shapes import square\n"}, "--upgrade")
    assert (result.verdict, result.versions["shapes"], result.json["repairs"]) == ("starts", "2.0", [])


def test_an_import_that_a_dependency_does_not_declare_is_added(project):
    project.release("lib", "1.0", "import yaml")
    project.release("pyyaml", "6.0", module="yaml")
    result = project.up(LIB)
    assert (result.verdict, result.json["lines"], result.json["trials"]) == ("starts", ["pyyaml"], 1)
    assert "Installing" not in project.sync().err


def test_a_system_library_that_a_later_wheel_holds_is_repaired_with_that_wheel(project, tmp_path):
    shutil.copytree(bundled("matrix") / "signatures", tmp_path / "overlay/signatures")
    project.release("soundfile", "0.10.3", "raise OSError('sndfile library not found')")
    project.release("soundfile", "0.13.0", "")
    files = {"requirements.txt": "soundfile==0.10.3\n", "main.py": "import soundfile\n"}
    result = project.up(files, "--matrix", tmp_path / "overlay")
    assert (result.verdict, result.json["lines"], result.json["trials"]) == ("starts", ["soundfile>=0.13"], 1)


def test_an_unknown_module_is_added_only_if_something_names_it(project):
    project.release("helper", "1.0")
    project.release("lib", "1.0", "import helper")
    result = project.up(LIB)
    assert (result.verdict, result.errors[0]["cause"]) == ("fails", "package-missing")
    assert not any("helper" in path for path in project.index.asked)
    project.release("other", "1.0", "import helper", requires=["helper; extra == 'all'"])
    assert project.up({"requirements.txt": "other\n", "main.py": "import other\n"}).json["lines"] == ["helper"]


@pytest.mark.parametrize("inside_one_import", [False, True])
def test_two_faults_in_a_row(shapes, inside_one_import):
    shapes.release("pyyaml", "6.0", module="yaml")
    shapes.release("lib", "1.0", "import yaml\n" + "from shapes import circle\n" * inside_one_import)
    result = shapes.up({"requirements.txt": "shapes\nlib\n", "main.py": "import lib\nfrom shapes import circle\n"})
    assert (result.verdict, result.versions["shapes"]) == ("starts", "1.1")
    errors = [repair["error"].partition(":")[0] for repair in result.json["repairs"]]
    assert errors == ["ModuleNotFoundError", "ImportError"]


def test_a_repair_that_gets_further_is_kept_though_the_project_then_fails(shapes):
    files = {
        "main.py": "from shapes import circle\nimport own.bug",
        "own/bug.py": "undefined",
        "ok.py": "import shapes",
    }
    result = shapes.up(files)
    assert (result.code, result.verdict, result.versions["shapes"]) == (1, "fails", "1.1")
    assert ([error["cause"] for error in result.errors], result.json["starts"]) == (["user-code"], ["ok.py"])


@pytest.mark.parametrize(
    ("code", "words"),
    [("1 / 0", "ZeroDivision"), ("import time\ntime.sleep(99)", "did not end"), ("import os\nos.abort()", "SIGABRT")],
)
def test_a_fault_of_the_project_is_not_searched_for(shapes, code, words):
    result = shapes.up({"main.py": "import shapes\n", "pkg/__init__.py": code}, "--timeout", "3")
    assert (result.code, result.json["trials"], result.versions["shapes"]) == (1, 0, "2.0")
    assert words in result.errors[0]["message"]
    assert result.json["starts"] == ["main.py"]


def test_an_import_that_parses_arguments_hides_no_fault_behind_it(shapes):
    parses = "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()\n"
    result = shapes.up({"main.py": "import pkg\n", "pkg/__init__.py": f"{parses}from shapes import circle\n"})
    assert (result.verdict, result.versions["shapes"]) == ("starts", "1.1")


def test_a_repair_that_breaks_what_started_is_not_kept(shapes):
    shapes.release("shapes", "3.0", "def square(): pass\ndef cube(): pass\n", "2024-01-01")
    result = shapes.up({"other.py": "from shapes import cube\n"})
    assert (result.verdict, result.json["repairs"], result.json["starts"]) == ("fails", [], ["other.py"])
    assert (result.json["trials"] > 0, shapes.installed()) == (True, {"shapes-3.0"})
    again = shapes.up()
    assert (again.json["trials"], again.errors) == (0, result.errors)


@pytest.fixture
def monthly(project):
    """Two libraries with a release each month of 2022. In some months, `lib` fails in words that name no cure."""

    def monthly(commit, months, fault="raise ValueError('odd')"):
        for month in range(1, 13):
            project.release("lib", f"{month}.0", fault if month in months else "", f"2022-{month:02}-05")
            project.release("other", f"{month}.0", "", f"2022-{month:02}-20")
        project.index.add(wheel("setuptools", "66.1.0"))
        project.write({"requirements.txt": "lib\nother\n", "main.py": "import other, lib\n"})
        project.commit(project.root, commit)
        return project

    return monthly


@pytest.mark.parametrize("fault", ["raise ValueError('odd')", "import os\nos.abort()"])
def test_bisecting_by_date_names_the_release_and_moves_nothing_else(monthly, fault):
    result = monthly("2023-03-01", range(9, 13), fault).up()
    assert (result.verdict, result.json["lines"], result.versions["other"]) == ("starts", ["lib<=8.0"], "12.0")


def test_the_search_also_goes_forward(monthly):
    result = monthly("2022-06-01", range(1, 9)).up()
    assert (result.verdict, result.json["lines"], result.versions["other"]) == ("starts", ["lib>=9.0"], "5.0")


def test_the_period_moves_if_no_one_release_is_to_blame(project):
    for version, day in (("1.0", "2022-01-01"), ("2.0", "2022-12-01")):
        for name in ("left", "right"):
            project.release(name, version, f"OLD = {version == '1.0'}", day)
    project.release("lib", "1.0", "import left, right\nassert left.OLD and right.OLD", requires=["left", "right"])
    project.write(LIB)
    project.commit(project.root, "2023-01-01")
    result = project.up()
    [repair] = result.json["repairs"]
    assert (result.verdict, result.json["stack"]["as_of"]) == ("starts", repair["as_of"])
    assert project.lock(None, "--upgrade").versions == result.versions


def test_the_search_stops_at_its_budget_and_keeps_to_a_stated_day(monthly):
    project = monthly("2023-01-01", range(1, 13))
    result = project.up(None, "--max-trials", "1")
    assert (result.verdict, result.json["trials"], result.json["repairs"]) == ("fails", 1, [])
    assert "gave-up" in [finding["cause"] for finding in result.json["findings"]]
    assert {"lib-12.0", "other-12.0"} <= project.installed()
    assert project.up(None, "--as-of", "2022-12-31").json["trials"] == 0


def test_the_users_own_proof_is_repaired_too(shapes):
    main = "import shapes, sys\nif sys.argv[1:]:\n    from shapes import circle\n"
    assert shapes.up({"main.py": main}).versions["shapes"] == "2.0"
    result = shapes.up(None, "--verify", "python main.py draw")
    assert (result.verdict, result.json["repairs"][0]["check"]) == ("starts", "verify:python main.py draw")


def test_a_source_package_that_does_not_build_gives_way_to_a_wheel(project):
    error = "x.c:1: fatal error: x.h: No such file"
    project.index.add(sdist("lib", "1.0", script=f"raise SystemExit({error!r})", static=True))
    project.write(LIB)
    project.commit(project.root, "2022-06-01")
    result = project.up()
    assert (result.code, result.errors[0]["message"]) == (1, f"lib does not build: {error}")
    project.index.add(wheel("lib", "2.0"), uploaded="2024-01-01")
    shutil.rmtree(cache_dir() / "listings-3")
    result = project.up()
    assert (result.verdict, result.json["lines"]) == ("starts", ["lib>=2.0"])


def test_a_name_that_python_dropped_brings_an_older_python(project):
    if not next(interpreters.installed("3.9"), None):
        pytest.skip("needs Python 3.9")
    project.release("lib", "1.0", "from collections import Iterable")
    result = project.up({**LIB, ".python-version": PYTHON}, target=project.target[:4])
    assert (result.verdict, result.lock.python, result.json["repairs"][0]["python"]) == ("starts", "3.9", "3.9")
    assert project.lock(None, "--upgrade", python=None).lock.python == "3.9"


def test_locked_changes_no_lock(shapes):
    assert (shapes.up(None, "--locked").code, shapes.out.exists()) == (1, False)
    shapes.lock()
    stored = shapes.files()
    assert (shapes.up(None, "--locked").verdict, shapes.files()) == ("fails", stored)


def test_an_interrupt_leaves_the_last_good_lock_installed_and_the_next_run_goes_on(shapes, monkeypatch):
    run = StartCheck.run

    def interrupted(self, environment, only=()):
        if only:
            assert shapes.installed() == {"shapes-1.1"}
            raise KeyboardInterrupt
        return run(self, environment)

    with monkeypatch.context() as patch:
        patch.setattr(StartCheck, "run", interrupted)
        assert shapes.cli("up", shapes.root, "--venv", shapes.venv, *shapes.target).code == 130
    assert shapes.installed() == {"shapes-2.0"}
    assert b"shapes==2.0" in shapes.files()["requirements.txt"]
    assert shapes.up().verdict == "starts"


@pytest.mark.parametrize("fault", ["network", "disk"])
def test_a_failed_download_changes_neither_the_lock_nor_the_environment(project, monkeypatch, tmp_path, fault):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    for version in ("1.0", "2.0"):
        project.release("lib", version)
    project.up({**LIB, "requirements.txt": "lib==1.0\n"})
    stored, run = project.files(), Uv.run

    def failing(self, arguments, *others, **keywords):
        if arguments[:2] == ["pip", "install"]:
            if fault == "disk":
                return UvOutput(False, "error: No space left on device (os error 28)")
            project.index.faults["/"] = (503, "text/plain", b"")
        return run(self, arguments, *others, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Uv, "run", failing)
        assert project.up({"requirements.txt": "lib==2.0\n"}).code == 3
    assert (project.files(), project.installed()) == (stored, {"lib-1.0", "setuptools-80.0.0"})
    project.index.faults.clear()
    assert (project.up().verdict, project.installed()) == ("starts", {"lib-2.0"})


def test_a_network_lost_during_a_trial_leaves_the_last_good_lock_installed(shapes, monkeypatch):
    run = StartCheck.run

    def cut_off(self, environment, only=()):
        if only:
            shapes.index.faults["/"] = (503, "text/plain", b"")
        return run(self, environment, only)

    monkeypatch.setattr(StartCheck, "run", cut_off)
    shapes.release("shapes", "1.2", "import yaml\ndef circle(): pass", "2022-06-01")
    result = shapes.up()
    assert (result.code, result.versions["shapes"], shapes.installed()) == (3, "2.0", {"shapes-2.0"})


def test_an_environment_of_the_users_own_is_taken_over_only_by_a_flag(shapes):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shapes.venv], check=True)
    own = next(shapes.venv.glob("lib/*/site-packages")) / "own-1.0.dist-info"
    own.mkdir()
    (own / "METADATA").write_text("Metadata-Version: 2.1\nName: own\nVersion: 1.0\n")
    (own / "RECORD").write_text("own-1.0.dist-info/METADATA,,\nown-1.0.dist-info/RECORD,,\n")
    result = shapes.up()
    assert (result.code, shapes.installed(), shapes.out.exists()) == (2, {"own-1.0"}, False)
    assert "--replace-venv" in result.json["error"]["hint"]
    assert (shapes.up(None, "--replace-venv").verdict, shapes.installed()) == ("starts", {"shapes-1.1"})


def test_envpins_own_environment_is_never_taken_over(shapes, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(shapes.venv))
    assert "envpin itself" in shapes.up(None, "--replace-venv").json["error"]["message"]


def test_a_python_that_is_not_here_gives_way_to_one_that_is(project, monkeypatch):
    installed = interpreters.installed
    monkeypatch.setattr(interpreters, "installed", lambda minor: installed(minor) if minor == PYTHON else iter(()))
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "only-managed")
    project.release("lib", "1.0")
    result = project.up({**LIB, ".python-version": "3.8"}, target=project.target[:4])
    assert (result.verdict, result.lock.python) == ("starts", PYTHON)


@pytest.mark.parametrize("line", ['adds = ["x @ file:///x.whl"]', 'as-of = "soon"', 'python = "3;x"', "adds = 3"])
def test_a_strangers_repair_holds_only_names_and_ranges(shapes, line):
    shapes.lock()
    path = shapes.out / "pylock.toml"
    path.write_text(path.read_text() + f"\n[[tool.envpin.repairs]]\n{line}\n")
    result = shapes.cli("up", shapes.root, *shapes.target)
    assert (result.code, "pylock.toml" in result.err) == (2, True)


@pytest.mark.parametrize("flags", [("--timeout", "0"), ("--max-trials", "-1"), ("--python", "/no/such/python")])
def test_bad_flags_are_refused(shapes, flags):
    assert (shapes.up(None, *flags).code, shapes.out.exists()) == (2, False)


def test_the_run_can_be_recorded(project, tmp_path):
    file = tmp_path / "run.json"
    result = project.up(TORCH, "--record", file)
    checks = {check["name"]: check["status"] for check in json.loads(file.read_text())["checks"]}
    assert (result.json["files"][-1], checks["file:start"], checks["import:torch"]) == (str(file), "passed", "passed")
    assert project.cli("matrix", "record", file, "--into", tmp_path / "overlay", "--json").json["refused"] == []


def test_the_api_gives_what_the_command_prints(shapes):
    startup = envpin.up(shapes.root, gpu="a100", driver="550", python=sys.executable, venv=shapes.venv)
    assert (startup.verdict, startup.starts, startup.lock.get("shapes").version) == ("starts", ("main.py",), "1.1")
    answer, printed = json.loads(json.dumps(startup.to_json())), shapes.up().json
    assert all(answer[key] == printed[key] for key in ("verdict", "repairs", "stack", "files", "checks"))


def test_what_a_person_reads(shapes, snapshot, tmp_path):
    shapes.write({"broken.py": "import own.bug\n", "own/bug.py": "undefined\n"})
    result = shapes.cli("up", "project", *shapes.target)
    text = f"{result.out}\n--- standard error\n{result.err}".replace(str(tmp_path), "TMP")
    assert text.replace("{}.{}.{}".format(*sys.version_info), "3.X").replace(PYTHON, "3.X") == snapshot


def test_a_script_that_insists_on_a_version_gets_it(project):
    for version in ("1.0", "1.1", "2.0"):
        project.release("lib", version, f"__version__ = {version!r}")
    result = project.up({**LIB, "main.py": "import lib\nassert lib.__version__ == '1.1'\n"})
    assert (result.verdict, result.json["lines"]) == ("starts", ["lib==1.1"])


def test_a_later_error_behind_the_same_one_is_no_progress(project):
    project.release("lib", "1.0", "raise RuntimeError('never')", "2021-01-01")
    project.release("lib", "2.0", "raise RuntimeError('never')", "2022-01-01")
    project.release("other", "1.0", "", "2021-01-01")
    project.release("other", "2.0", "name = 1", f"{date.today() - timedelta(30)}")
    result = project.up({"requirements.txt": "lib\nother\n", "main.py": "import lib\nfrom other import name\n"})
    assert (result.verdict, result.json["repairs"], result.versions["other"]) == ("fails", [], "2.0")


def test_a_python_too_old_for_the_check_is_passed_over(project, monkeypatch):
    monkeypatch.setattr("envpin.start.first_lock.OLDEST_PYTHON", PartialVersion.parse(PYTHON))
    project.release("lib", "1.0")
    result = project.up({**LIB, ".python-version": "3.8"}, target=project.target[:4])
    assert (result.verdict, "The start check needs Python" in result.err) == ("starts", True)
    assert not PartialVersion.parse(result.lock.python).below(PartialVersion.parse(PYTHON))


def test_a_name_that_only_releases_for_an_older_python_have_brings_that_python(project, monkeypatch):
    """The real case is torchvision's functional_tensor, which went before the first wheel for Python 3.12."""
    if not next(interpreters.installed("3.9"), None):
        pytest.skip("needs Python 3.9")
    project.index.add(wheel("lib", "1.0", tag="cp39-none-any", files={"lib/__init__.py": "old = 1"}))
    project.release("lib", "2.0")
    way = SimpleNamespace(pins=(), elsewhere=("3.9", "lib<2"))
    monkeypatch.setattr("envpin.start.offers.diagnose", lambda *_, **__: way)
    files = {**LIB, "main.py": "from lib import old\n", ".python-version": PYTHON}
    (repair,) = project.up(files, target=project.target[:4]).json["repairs"]
    assert (repair["python"], repair["bounds"]) == ("3.9", ["lib<2"])
