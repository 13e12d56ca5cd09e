"""The copy of a project that a build context holds when it is not the project's own directory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from envpin.images.dockerfile import SUPPORT
from envpin.images.selection import refusing_deep
from envpin.project.read import read_project
from envpin.util.errors import InputError, OutsideError
from envpin.util.git import repository_of
from envpin.util.guard import inside

SNAPSHOT = f"{SUPPORT}/project"
_MOST_COPIED = 2_000_000_000


def copy_project(root: Path, out: Path, files: Sequence[str]) -> None:
    """Make the copy in `out` hold these files of `root`, and no others. Links are copied as links."""
    snapshot = inside(out, SNAPSHOT)
    names = [name for name in files if name not in ("Dockerfile", ".dockerignore")]
    if sum((root / name).lstat().st_size for name in names) > _MOST_COPIED:
        hint = "List its data in .dockerignore, or leave out --out so that the project itself is the build context."
        raise InputError(f"{root} holds over {_MOST_COPIED // 10**9} GB, too much to copy beside the Dockerfile", hint)
    try:
        if snapshot.exists():
            with refusing_deep(snapshot, "Delete it, or choose another --out."):
                shutil.rmtree(snapshot)
        snapshot.mkdir(parents=True)
        for name in names:
            source, copy = root / name, snapshot / name
            (copy if source.is_dir() and not source.is_symlink() else copy.parent).mkdir(parents=True, exist_ok=True)
            if source.is_file() or source.is_symlink():
                shutil.copy2(source, copy, follow_symlinks=False)
    except OSError as error:
        message = f"cannot copy the project to {snapshot}: {error}"
        raise OutsideError(message, "Check the disk and permissions.") from None


def is_copy_of(root: Path, out: Path) -> bool:
    """Tell whether the context in `out` may be refreshed from `root`, the directory that it names.

    A context that came with a repository can name any directory of this machine. So both must lie in one repository,
    or `root` must be a project with a file whose size and time of change the copy has kept.
    """
    if repository_of(root) == repository_of(out) and repository_of(out) not in (None, Path.home()):
        return True
    try:
        read_project(root, code=False)
    except InputError:
        if not any(root.glob("*[rR]equirement*")):
            return False
    with refusing_deep(root, "Delete them."):
        return not set(_stamps(out / SNAPSHOT)).isdisjoint(_stamps(root, out))


def _stamps(root: Path, skipped: Path | None = None) -> Iterator[tuple[int, int]]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != SUPPORT and Path(folder, name) != skipped]
        yield from ((status.st_size, status.st_mtime_ns) for status in (Path(folder, name).lstat() for name in names))
