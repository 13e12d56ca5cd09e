"""The packages whose source lies in the project, and so in /app."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from envpin.lockfile.model import Lock
from envpin.project.model import Project
from envpin.util.errors import InputError
from envpin.util.files import read_text

_NATIVE = (".cu", ".c", ".cc", ".cpp", ".cxx", ".pyx")
_NOT_SOURCE = {"build", "dist", "node_modules", "site-packages", "docs", "tests"}


class LocalPackage(NamedTuple):
    path: str
    """Relative to the project."""
    version: str = ""
    native: bool = False
    cuda: bool = False
    isolated: bool = True


def _has_native_code(folder: Path) -> bool:
    pending = [folder]  # Before Python 3.12, `os.walk` recurses, and a deep tree overflows the stack.
    while pending:
        parent, folders, names = next(os.walk(pending.pop()), ("", [], []))
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            continue
        if any(name.lower().endswith(_NATIVE) for name in names):
            return True
        children = (Path(parent, name) for name in folders if name not in _NOT_SOURCE and not name.startswith("."))
        pending += (child for child in children if not os.path.islink(child))
    return False


def _script(folder: Path) -> str:
    return read_text(folder / "setup.py") if (folder / "setup.py").is_file() else ""


def _builder_of(source: str, root: Path) -> str | None:
    """The nearest directory above a `.cu` file whose build script compiles extensions."""
    for parent in PurePosixPath(source).parents:
        folder = root / parent
        by_cmake = (folder / "CMakeLists.txt").is_file() and (folder / "pyproject.toml").is_file()
        if by_cmake or any(word in _script(folder) for word in ("ext_modules", "Extension")):
            return str(parent)
    return None


def compiled_at_run_time(project: Project) -> list[str]:
    """The `.cu` files that no build script covers. Such files are loaded with `cpp_extension.load`, or the like."""
    root = project.root
    return [source for source in project.cuda_sources if root and _builder_of(source, root) is None]


def local_packages(project: Project, lock: Lock, lock_dir: Path) -> list[LocalPackage]:
    """Return the packages whose source lies in the project, in the order of installing: the project itself last."""
    if project.root is None:
        return []
    root = project.root.resolve()
    with_cuda = {path for source in project.cuda_sources if (path := _builder_of(source, root))}
    versions = dict.fromkeys(with_cuda, "")
    with_torch = with_cuda | ({"."} if project.builds_with_torch else set())
    for package in (package for package in lock.packages if package.kind == "directory"):
        folder = (lock_dir / package.location).resolve()
        if not folder.is_relative_to(root):
            hint = "Move it into the project, or depend on it by its git URL."
            raise InputError(f"{package.name} is in {folder}, outside the project, so an image cannot hold it", hint)
        path = folder.relative_to(root).as_posix()
        versions[path] = package.version
        with_torch |= {path} if package.needs_torch else set()
    if project.installable:
        versions.setdefault(".", project.version)
    return [
        LocalPackage(
            path,
            version,
            native=path in with_cuda or (_has_native_code(root / path) and _compiles(root / path)),
            cuda=path in with_cuda,
            isolated=path not in with_torch or not (lock.get("torch") or lock.torch_builds),
        )
        for path, version in sorted(versions.items(), key=lambda item: (item[0] == ".", item[0]))
    ]


def _compiles(folder: Path) -> bool:
    """Whether its build can involve a compiler, or its native files only lie there."""
    settings = read_text(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else ""
    signs = ("ext_modules", "ext-modules", "Extension", "cythonize", "scikit_build", "mesonpy")
    return any(sign in _script(folder) + settings for sign in signs)
