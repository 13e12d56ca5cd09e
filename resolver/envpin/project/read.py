"""Find a project's dependency files and read them into one `Project`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envpin.index.settings import read_uv_indexes
from envpin.project.code import source_files, unlisted_imports
from envpin.project.lockfiles import is_lockfile, read_lockfile
from envpin.project.model import Dependency, Project
from envpin.project.package import PACKAGE_FILES, package_files, read_package
from envpin.project.pyproject import load
from envpin.project.requirement import exact_version
from envpin.project.requirements_file import read_requirements
from envpin.util.errors import InputError
from envpin.util.files import read_text, to_text

GENERATED = "# Written by envpin lock."
_REQUIREMENTS = ("requirements.txt", "requirements.in", "requirement.txt")
_IN_FOLDER = ("requirements.txt", "base.txt", "runtime.txt", "main.txt", "common.txt", "prod.txt", "base.in")
_CONDA = tuple(f"{stem}.{suffix}" for stem in ("environment", "env", "conda") for suffix in ("yml", "yaml"))
_OTHERS = re.compile(r".*requirement.*\.(txt|in)|.*environment.*\.ya?ml|pipfile")


def read_project(
    path: Path, extras: Collection[str] = (), groups: Collection[str] = (), *, code: bool = True
) -> Project:
    """Read a project's directory, or one of its dependency files. `code` also looks through its source files."""
    path = Path(os.path.abspath(path))
    if not path.exists():
        raise InputError(f"{path} does not exist", "Give a project's directory or one of its dependency files.")
    extras, groups = ({str(canonicalize_name(name)) for name in names} for names in (extras, groups))
    root = path if path.is_dir() else path.parent
    project = Project(root=root, chosen_extras=extras, chosen_groups=groups)
    if path.is_dir():
        _read_directory(project, root, extras, groups)
    else:
        read_file(project, path, extras, groups)
    _read_own_package(project, root, extras, groups)
    _check_choices(project, extras, groups)
    repair_python_range(project)
    if code and (path.is_dir() or root not in (Path.home(), Path(tempfile.gettempdir()), Path(root.anchor))):
        _read_code(project, root)
        _read_python_version(project, root)
    project.dependencies = _once_each(project.dependencies)
    return project


def read_file(project: Project, path: Path, extras: Collection[str] = (), groups: Collection[str] = ()) -> None:
    name = path.name.lower()
    kind = next((known for known in PACKAGE_FILES if Path(known).suffix == Path(name).suffix), None)
    if is_lockfile(path):
        read_lockfile(project, path)
    elif kind:
        siblings = package_files(path.parent) if name == kind else {}
        read_package(project, {**siblings, kind: path}, extras, groups)
    elif name.endswith((".yml", ".yaml")):
        _read_conda(project, path, packages=True)
    else:
        read_requirements(project, path)


def _read_conda(project: Project, path: Path, *, packages: bool) -> None:
    from envpin.project.conda import read_conda

    read_conda(project, path, packages=packages)


def is_generated(path: Path) -> bool:
    with path.open("rb") as stream:
        return to_text(stream.read(200)).startswith(GENERATED)


def _listing(folder: Path) -> dict[str, Path]:
    """A folder's files by their names in lower case."""
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()} if folder.is_dir() else {}


def _read_directory(project: Project, root: Path, extras: set[str], groups: set[str]) -> None:
    """Package metadata, and beside it one list: a requirements file, or else conda's."""
    files, nested = _listing(root), _listing(root / "requirements")
    read_package(project, {name: files[name] for name in PACKAGE_FILES if name in files}, extras, groups)
    others = [path for name, path in files.items() if _OTHERS.fullmatch(name) and not is_generated(path)]
    lists = [files[name] for name in _REQUIREMENTS if files.get(name) in others]
    conda = next((files[name] for name in _CONDA if name in files), None)
    if not lists and not project.dependencies:
        lists = [nested[name] for name in _IN_FOLDER if name in nested]
        if not lists and not conda and len(others) == 1 and others[0].suffix:
            read_file(project, others[0])
    if lists:
        read_requirements(project, lists[0])
    if conda:
        _read_conda(project, conda, packages=not lists)
        if lists:
            project.left_out.append(f"{conda.name}: all but its Python and CUDA, since {lists[0].name} was read")
    for name in ("uv.lock", "poetry.lock"):
        if name in files:
            _read_preferences(project, files[name])
    unread = [project.label(path) for path in (*others, *nested.values()) if path not in project.files]
    if not project.files:
        hint = f"Name one: {', '.join(unread)}." if unread else "List what the project needs in a requirements.txt."
        raise InputError(f"{root} has no requirements.txt, pyproject.toml, setup.py or environment.yml", hint)
    if unread:
        project.left_out.append(f"{', '.join(unread)}: give one as the path to lock it instead")


def _read_preferences(project: Project, path: Path) -> None:
    locked = Project(root=project.root)
    try:
        read_lockfile(locked, path)
    except InputError as error:
        project.left_out.append(error.message)
        return
    project.files.append(path)
    project.preferences.update({one.name: pin for one in locked.requirements if (pin := exact_version(one))})


def _read_own_package(project: Project, root: Path, extras: set[str], groups: set[str]) -> None:
    """`-e .` stands for the project's own package, which is not a dependency."""
    own = [link for link in project.links if link.kind == "directory" and Path(link.location) == root]
    project.links = [link for link in project.links if link not in own]
    files = package_files(root)
    if own and files:
        read_package(project, files, extras | {extra for link in own for extra in link.extras}, groups)
        project.installable = True
    elif own:
        project.left_out.append(f"{own[0].origin}: the project itself, which has no setup.py or pyproject.toml")
    if (root / "uv.toml").is_file():
        project.files.append(root / "uv.toml")
        project.indexes += read_uv_indexes(load(project, root / "uv.toml"), root)


def _check_choices(project: Project, extras: set[str], groups: set[str]) -> None:
    for word, chosen, offered in (("extra", extras, project.extras), ("group", groups, project.groups)):
        if missing := sorted(chosen - offered):
            hint = f"It has: {', '.join(sorted(offered))}." if offered else f"Leave out --{word}."
            raise InputError(f"the project has no {word} named {missing[0]!r}", hint)
        if unused := sorted(offered - chosen):
            project.left_out.append(f"the {word}s {', '.join(unused)}: add one with --{word}")


def repair_python_range(project: Project) -> None:
    """Old projects write `>=3.6.*`, which is no longer valid."""
    try:
        SpecifierSet(project.requires_python)
    except InvalidSpecifier:
        repaired = re.sub(r"([<>]=?\s*[\d.]*\d)\.?\*", r"\1", project.requires_python)
        valid = re.fullmatch(r"(\s*(?:[<>]=?|[=!]=)\s*\d+(\.\d+)*(\.\*)?\s*(,|$))+", repaired)
        if not valid:
            project.left_out.append(f"the Python range {project.requires_python!r}, which is not valid")
        project.requires_python = repaired if valid else ""


def _read_code(project: Project, root: Path) -> None:
    python, cuda = source_files(root)
    project.cuda_sources = [project.label(path) for path in cuda]
    project.installable &= bool(cuda) or any(path != root / "setup.py" for path in python)
    listed = {dependency.name for dependency in project.dependencies} | {link.name for link in project.links}
    for name, path in sorted(unlisted_imports(python, listed | {project.name, *project.excludes}).items()):
        project.dependencies.append(Dependency(Requirement(name), project.label(path)))
        project.noticed.append(f"{project.label(path)} imports {name}, which the project does not list; it was added")
    if cuda:
        more = f" and {len(cuda) - 1} more" if len(cuda) > 1 else ""
        project.noticed.append(f"the project has CUDA code to compile: {project.cuda_sources[0]}{more}")


def _read_python_version(project: Project, root: Path) -> None:
    path = root / ".python-version"
    if not project.python and path.is_file() and (match := re.search(r"(?m)^[a-z@-]*(3\.\d+)", read_text(path))):
        project.python = match[1]
        project.files.append(path)


def _once_each(dependencies: list[Dependency]) -> list[Dependency]:
    """Without repeats, and without the conda packages that the pip section installs over."""
    from_pip = {dependency.name for dependency in dependencies if not dependency.conda}
    unique: dict[tuple[str, str, tuple[str, ...]], Dependency] = {}
    for one in dependencies:
        if not (one.conda and one.name in from_pip and _pinned_by_pip(one.name, dependencies)):
            unique.setdefault((str(one.requirement), one.index, one.hashes), one)
    return list(unique.values())


def _pinned_by_pip(name: str, dependencies: list[Dependency]) -> bool:
    return any(one.name == name and not one.conda and exact_version(one.requirement) for one in dependencies)
