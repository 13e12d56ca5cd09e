"""Install a broken pair from a loopback index, diagnose its real traceback, run the command, and try again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from uv import find_uv_bin

pytestmark = pytest.mark.skipif(os.name == "nt", reason="runs the command in a POSIX shell")

OLD = "def cached(): ...\nclass Client:\n    def __init__(self, proxies=None): ...\n"
NEW = "def fresh(): ...\nclass Client:\n    def __init__(self, proxy=None): ...\n"


@pytest.fixture
def publish(index):
    def add(name, version, source, requires=()):
        info = f"{name}-{version}.dist-info"
        wheel = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        members = {f"{name}/__init__.py": source, f"{info}/WHEEL": wheel, f"{info}/RECORD": ""}
        index.add(f"{name}-{version}-py3-none-any.whl", members, requires)

    for minor in range(12):
        add("depot", f"1.{minor}", OLD if minor < 7 else NEW)
    return add


@pytest.fixture
def mend(publish, explain, tmp_path, monkeypatch):
    """Return the answer for `code` under `installed`, once its command has made the code run."""
    venv = tmp_path / "venv"
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(find_uv_bin()).parent), os.environ["PATH"]]))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))

    def run(*command):
        return subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)

    def go(installed, code, *flags):
        (tmp_path / "main.py").write_text(code)
        run("uv", "venv", "--python", sys.executable, venv)
        done = run("uv", "pip", "install", "--python", venv, *installed.split())
        assert done.returncode == 0, done.stderr
        broken = run(venv / "bin/python", "main.py")
        assert broken.returncode
        answer = explain(broken.stderr, "--venv", venv, *flags)
        assert answer["command"], answer
        for step in (
            ("sh", "-c", answer["command"]),
            (venv / "bin/python", "main.py"),
            ("uv", "pip", "check", "-p", venv),
        ):
            done = run(*step)
            assert done.returncode == 0, done.stderr
        return answer

    return go


@pytest.mark.parametrize("source", ["table", "index"])
@pytest.mark.parametrize(
    ("installed", "code", "pin"),
    [
        ("depot==1.10", "from depot import cached", "depot<1.7"),
        ("depot==1.2", "import depot; depot.fresh()", "depot>=1.7"),
        ("depot==1.11", "import depot; depot.Client(proxies=1)", "depot<1.7"),
    ],
)
def test_the_printed_command_mends_the_import(source, installed, code, pin, mend, harvest, overlay):
    flags = ["--online"] if source == "index" else ["--matrix", overlay]
    assert source == "index" or harvest("--names", "depot").code == 0
    answer = mend(installed, code, *flags)
    assert (answer["cause"], answer["pins"]) == ("package-version-conflict", [pin])


def test_the_caller_moves_where_the_library_would_take_another_package_along(mend, publish, harvest, overlay):
    for minor in range(4):
        publish("painter", f"0.{minor}", f"from depot import {'cached' if minor < 2 else 'fresh'}", ["depot"])
    publish("writer", "1.0", "", ["depot>=1"])
    publish("writer", "2.0", "", ["depot>=1.8"])
    assert harvest("--names", "depot", "painter", "writer").code == 0
    answer = mend("painter==0.0 writer==2.0", "import painter", "--matrix", overlay)
    assert answer["pins"] == ["painter>=0.2"]
    assert "Another way out is depot<1.7" in answer["said"]


def test_a_package_that_refuses_the_pin_moves_with_it(mend, publish, harvest, overlay):
    publish("writer", "1.0", "", ["depot>=1"])
    publish("writer", "2.0", "", ["depot>=1.8"])
    assert harvest("--names", "depot", "writer").code == 0
    assert mend("writer==2.0", "from depot import cached", "--matrix", overlay)["pins"] == ["depot<1.7", "writer<2"]


LOG = "ImportError: cannot import name 'cached' from 'depot' (/env/lib/python3.11/site-packages/depot/__init__.py)"


def test_the_index_is_asked_only_with_the_flag_and_each_release_only_once(publish, index, explain):
    assert (explain(LOG)["pins"], index.requests) == ([], [])
    assert explain(LOG, "--online")["pins"] == ["depot<1.7"]
    assert 0 < len(index.downloads()) < 8
    index.requests.clear()
    assert (explain(LOG, "--online")["pins"], index.downloads()) == (["depot<1.7"], set())


def test_an_index_out_of_reach_gives_the_offline_answer(index, explain):
    index.faults["depot"] = [503] * 9
    answer = explain(f"{LOG}\nAttributeError: module 'scipy.linalg' has no attribute 'tril'", "--online")
    assert answer["pins"] == ["scipy<1.13"]
    assert "the index could not be read" in answer["said"]
