import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from envpin.images.context import write_context
from envpin.images.recipe import ImageOptions, image_target, plan_image
from envpin.lockfile.model import File, Lock, LockedPackage
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.project.model import Project
from envpin.project.read import read_project
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from envpin.util.errors import OutsideError
from envpin.util.paths import bundled

# The smoke kernels are a program of their own, not part of the envpin package.
sys.path.append(str(bundled("images")))


@pytest.fixture(scope="session")
def matrix():
    return Matrix.load()


@pytest.fixture(scope="session")
def engine():
    from envpin.images.engine import Engine

    if not os.environ.get("DOCKER_HOST"):
        pytest.skip("DOCKER_HOST is not set")
    try:
        return Engine()
    except OutsideError as error:
        pytest.skip(error.message)


@pytest.fixture(scope="session")
def template():
    """The names that a script in images/templates defines."""
    return lambda name: runpy.run_path(str(bundled("images") / "templates" / name))


@pytest.fixture
def write(tmp_path):
    """Write `{path: text}` below a directory, which is returned."""

    def write_files(files, folder="project"):
        root = Path(tmp_path, folder)
        root.mkdir(exist_ok=True)
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return root

    return write_files


@pytest.fixture
def render(matrix, tmp_path):
    """Write a build context without an index: the solver picks the stack, and the hashes are made up."""

    def write_files(*pins, root=None, out=None, gpu="a100", extra=(), target=None, project=None, **options):
        project = project or (read_project(root) if root else Project())
        names = [*pins, *(["local-extension"] if project.cuda_sources else [])]
        machine = image_target(make_target(matrix, gpu, python="3.11", **(target or {})), matrix)
        resolution = resolve([Requirement(name) for name in names], machine, matrix, Options(pypi_only=True))
        builds = [build for build in resolution.stack.builds if build.name != "local-extension"]
        packages = [locked(b.name, str(b.version), "source" if b.platform == "source" else "wheel") for b in builds]
        lock = Lock((*packages, *extra), {"gpu": [gpu], "python": "3.11", "platform": "linux"})
        out = out or tmp_path / "out"
        recipe = plan_image(project, lock, resolution, out, matrix, ImageOptions(**options))
        write_context(project, recipe, out, out, matrix)
        return SimpleNamespace(out=out, recipe=recipe, text=(out / "Dockerfile").read_text())

    def locked(name, version, kind):
        files = (File(f"{name}.whl", "", "0" * 64),)
        return LockedPackage(name, version, kind, files, needs_torch=kind == "source", compiles_cuda=kind == "source")

    return write_files
