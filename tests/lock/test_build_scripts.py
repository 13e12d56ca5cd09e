"""`lock` reads a source package, or names its build script before that runs."""

import importlib
import os
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from envpin.cli import locking
from lock.conftest import PYTHON
from lock.fake_index import sdist, source_tree, wheel

PLACES = ["path", "find-links", "url", "git", "named-git", "extra-index", "behind-a-wheel", "default-index"]


@pytest.fixture
def events(tmp_path, monkeypatch):
    """A file that gets what envpin says and each run of a script, in their order."""
    path = tmp_path / "events"
    path.touch()
    importlib.import_module("envpin.cli.commands.sync")  # Imported later, it would keep the replacement for good.
    monkeypatch.setattr(locking, "progress", lambda text: path.write_text(f"{path.read_text()}{text}\n"))
    return path


def offer(world, events, place, readable):
    """Availability a new package whose script leaves a mark, and return its name and the lines that ask for it."""
    name = f"x{uuid.uuid4().hex[:8]}"
    script = f"open({str(events)!r}, 'a').write('RAN\\n')\n"
    if "git" in place:
        script += f"def setup(**_): pass\nsetup(name={name!r}, version='1.0', install_requires=['filelock'])" * readable
        world.write(source_tree(name, "1.0", ["filelock"], script=script), repository := world.root.parent / name)
        world.commit(repository)
        return name, f"{name} @ " * (place == "named-git") + f"git+{repository.as_uri()}\n"
    file = sdist(name, "1.0", ["filelock"], script=script, more={} if readable else {"x.egg-info/requires.txt": ""})
    world.write(dict([file]), world.root / "vendor")
    url = world.index.add(file, "simple" if place == "default-index" else "extra")
    world.write(dict([wheel("outer", "1.0", [f"{name} @ {url}"])]))
    return name, {
        "path": f"./vendor/{file[0]}",
        "find-links": f"-f ./vendor\n{name}",
        "url": f"{name} @ {url}",
        "extra-index": f"--extra-index-url {world.index.url}/extra\n{name}",
        "behind-a-wheel": "./outer-1.0-py3-none-any.whl",
        "default-index": name,
    }[place]


@pytest.mark.parametrize("place", PLACES)
def test_a_script_is_named_before_it_runs(world, events, place):
    name, lines = offer(world, events, place, readable=False)
    assert "filelock" in world.lock(lines).versions
    said, ran, _ = events.read_text().partition("RAN")
    assert ran and "Running the build script of " in said and name in said.splitlines()[-1]


def test_each_of_several_is_named(world, events):
    names, lines = zip(
        *(offer(world, events, place, readable=False) for place in ("default-index", "path")), strict=True
    )
    assert set(names) < world.lock("\n".join(lines)).versions.keys()
    told = [line == "RAN" for line in events.read_text().splitlines() if line.startswith(("RAN", "Running"))]
    assert told == [False, True, False, True]


@pytest.mark.parametrize("place", PLACES[:6])
def test_what_the_project_points_at_is_read_if_it_can_be(world, events, place):
    name, lines = offer(world, events, place, readable=True)
    assert world.lock(lines).versions.keys() == {name, "filelock"}
    assert "RAN" not in events.read_text()
    assert world.sync().code == 0
    assert world.python(f"import filelock, {name}; print({name}.__version__)") == "1.0"


@pytest.mark.parametrize("place", PLACES)
def test_no_build_runs_nothing(world, events, place):
    name, lines = offer(world, events, place, readable=False)
    refused = world.lock(lines, "--no-build")
    assert (refused.code, "RAN" in events.read_text(), world.out.exists()) == (1, False, False)
    assert "--no-build" in refused.messages and name in refused.messages


def test_no_build_reads_the_default_indexs_archives_too(world, events):
    name, lines = offer(world, events, "default-index", readable=True)
    assert world.lock(lines, "--no-build").versions.keys() == {name, "filelock"}
    assert "RAN" not in events.read_text()


def test_without_a_cache_scripts_are_still_announced(world, events, monkeypatch):
    monkeypatch.setenv("UV_NO_CACHE", "1")
    assert "filelock" in world.lock(offer(world, events, "path", readable=False)[1]).versions
    assert "Running the build script" in events.read_text().partition("RAN")[0]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_ends_uv_and_its_script_and_leaves_no_file(world, tmp_path, how):
    started, temporary = tmp_path / "started", tmp_path / "tmp"
    temporary.mkdir()
    script = f"import os, time\nopen({str(started)!r}, 'w').write(f'{{os.getpid()}} {{os.getppid()}}')\ntime.sleep(100)"
    world.index.add(sdist(f"slow{how.value}", "1.0", script=script))
    world.write({"requirements.txt": f"-i {world.index.url.replace('//', '//me:hunter2@')}/simple\nslow{how.value}"})
    command = [sys.executable, "-m", "envpin", "lock", world.root, "--gpu", "a100", "--python", PYTHON]
    variables = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=variables, preexec_fn=lambda: signal.signal(how, signal.SIG_DFL)) as process:
        while process.poll() is None and not (started.exists() and started.read_text()):
            time.sleep(0.05)
        children = [psutil.Process(int(pid)) for pid in started.read_text().split()]
        process.send_signal(how)
    alive = psutil.wait_procs(children, timeout=2)[1]
    assert (process.returncode, [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]) == (130, [])
    assert not [path for path in temporary.iterdir() if path.is_dir() or b"hunter2" in path.read_bytes()]
