"""The one guard for every write and delete whose path a project can influence.

A `root` is a path that the user chose, and may be a link. Whatever lies below it may have come with a repository.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from envpin.util.errors import InputError

_ELSEWHERE = "name another place on the command line"


def inside(root: Path, relative: str | Path) -> Path:
    """Return `root / relative`. Raise InputError if that leaves `root`, enters `.git`, or has a link below `root`."""
    whole, top = (Path(os.path.abspath(path)) for path in (root / relative, root))
    if "\0" in str(whole) or not whole.is_relative_to(top) or ".git" in map(str.lower, whole.parts[len(top.parts) :]):
        message = f"{str(relative)!r} is outside the files of {top}, so nothing is written there"
        raise InputError(message, f"Use a path inside it, or {_ELSEWHERE}.")
    path = root
    for part in whole.relative_to(top).parts:
        path /= part
        if _is_link(path):
            raise _refusal(path)
    return path


def tree_inside(root: Path, relative: str | Path, harmless: Callable[[Path], bool] = lambda _: False) -> Path:
    """As `inside`, for a directory that is written throughout: any link in it is refused, unless it is `harmless`."""
    top = inside(root, relative)
    folders = [top] if top.is_dir() else []
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink() or (os.name == "nt" and _is_link(Path(entry))):
                    if not harmless(Path(entry)):
                        raise _refusal(Path(entry))
                elif entry.is_dir():
                    folders.append(Path(entry))
    return top


def _is_link(path: Path) -> bool:
    """Tell whether `path` is a symbolic link or one of Windows' junctions."""
    try:
        os.readlink(path)
    except (OSError, ValueError):
        return False
    return True


def _refusal(link: Path) -> InputError:
    message = f"{link} is a link to {os.readlink(link)}, and envpin does not write or delete through links"
    return InputError(message, f"Nothing was changed. Remove the link, or {_ELSEWHERE}.")
