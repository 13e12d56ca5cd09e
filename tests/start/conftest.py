import pytest

from envpin.lockfile.store import holds_lock, read_lock
from lock.conftest import PYTHON, small_matrix, world  # noqa: F401
from lock.fake_index import wheel

TARGET = ("--gpu", "a100", "--driver", "550", "--python", PYTHON)


@pytest.fixture
def project(world, tmp_path_factory, monkeypatch):  # noqa: F811
    """The small world, with `release` to publish a library and `up` to run the command."""
    overlay = tmp_path_factory.mktemp("overlay")  # No period is too early for the tests' Python.
    (overlay / "periods.toml").write_text(f'format = 1\n[pythons]\n"{PYTHON}" = "2015-01-01"\n')
    monkeypatch.setenv("ENVPIN_MATRIX", str(overlay))

    def release(name, version, code="", uploaded="2020-01-01", module=None, requires=()):
        files = {f"{module or name.replace('-', '_')}/__init__.py": code}
        world.index.add(wheel(name, version, requires, files=files), uploaded=uploaded)

    def up(files=None, *flags, target=TARGET):
        world.write(files or {})
        result = world.cli("up", world.root, "--venv", world.venv, "--json", *target, *flags)
        lock = read_lock(world.out) if holds_lock(world.out) else None
        result.lock, result.verdict = lock, result.json.get("verdict")
        result.versions = {package.name: package.version for package in lock.packages} if lock else {}
        result.errors = [found for found in result.json.get("findings", ()) if found["severity"] == "error"]
        return result

    world.release, world.up, world.target = release, up, TARGET
    world.installed = lambda: {path.stem for path in world.venv.glob("lib/*/site-packages/*.dist-info")}
    return world


@pytest.fixture
def shapes(project):
    """A library whose `circle` went in 2.0, and a script that imports it."""
    for version, day in (("1.0", "2021-01-01"), ("1.1", "2022-01-01")):
        project.release("shapes", version, "def circle(): pass\ndef square(): pass\n", day)
    project.release("shapes", "2.0", "def square(): pass\n", "2023-01-01")
    project.write({"requirements.txt": "shapes\n", "main.py": "from shapes import circle\n"})
    return project
