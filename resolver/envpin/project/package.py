"""The metadata of one Python package, from whichever of its files holds it."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from envpin.project import pyproject
from envpin.project.build_needs import build_needs, requirements_among, setup_requires
from envpin.project.model import Dependency, Project
from envpin.project.pixi import read_manifest
from envpin.project.poetry import read_poetry
from envpin.project.setup_cfg import read_setup_cfg
from envpin.project.setup_py import read_setup_py
from envpin.util.tables import Table

PACKAGE_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_NOT_A_PACKAGE = (("uv", "package"), ("poetry", "package-mode"))


def read_package(
    project: Project, files: dict[str, Path], extras: Collection[str] = (), groups: Collection[str] = ()
) -> None:
    """Add to `project` what `files` say, which maps each of `PACKAGE_FILES` that exists to its path."""
    part = _read(project, files, set(extras), groups)
    while more := _own_extras(part) - set(extras):
        extras = {*extras, *more}
        part = _read(project, files, set(extras), groups)
    part.dependencies = [dependency for dependency in part.dependencies if dependency.name != part.name]
    project.absorb(part)


def _own_extras(part: Project) -> set[str]:
    """Return the extras that the package asks of itself, as `all = ["name[train,test]"]` does."""
    return {extra for own in part.requirements if own.name == part.name for extra in own.extras}


def _read(project: Project, files: dict[str, Path], extras: set[str], groups: Collection[str]) -> Project:
    part = project.part()
    part.files += files.values()
    if not files:
        return part
    folder = next(iter(files.values())).parent
    document = pyproject.load(part, files["pyproject.toml"]) if "pyproject.toml" in files else Table({}, "")
    settled = pyproject.read_metadata(part, document, folder, extras)
    settled |= read_poetry(part, document, folder, extras, groups)
    if not settled and "setup.cfg" in files:
        settled = read_setup_cfg(part, files["setup.cfg"], extras)
    if not settled and "setup.py" in files:
        settled = read_setup_py(part, files["setup.py"], extras)
    if not settled and "dependencies" in document.table("project").texts("dynamic") and "setup.py" not in files:
        part.complete = False
        part.left_out.append(f"{document.file}: dependencies that its build backend computes")
    pyproject.read_groups(part, document, folder, groups)
    pyproject.read_uv_settings(part, document, folder, {*extras, *groups})
    read_manifest(part, document.table("tool", "pixi"), folder, {*extras, *groups})
    script, cmake = (
        part.text(path) if path.is_file() else "" for path in (files.get("setup.py", folder), folder / "CMakeLists.txt")
    )
    if needs := build_needs(script, cmake, {dependency.name for dependency in part.build_requires}):
        part.build_needs = needs
        part.build_requires += [Dependency(tool) for tool in requirements_among(setup_requires(script))]
    is_package = all(document.table("tool", tool).data.get(key, True) for tool, key in _NOT_A_PACKAGE)
    part.installable = is_package and ("setup.py" in files or "build-system" in document)
    return part


def package_files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in PACKAGE_FILES if (folder / name).is_file()}
