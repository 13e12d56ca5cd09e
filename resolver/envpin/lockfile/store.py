"""A lock's files: pylock.toml holds everything, and the others are made from it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envpin.lockfile import pylock, requirements_txt
from envpin.lockfile.model import DEFAULT_DIRECTORY, Lock
from envpin.project.model import MAX_LOCK_BYTES
from envpin.project.read import GENERATED, is_generated
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import read_text, temporary_beside, write_new
from envpin.util.guard import inside

PYLOCK = "pylock.toml"
REQUIREMENTS = "requirements.txt"
BUILD_CONSTRAINTS = "build-constraints.txt"
_NAMES = (REQUIREMENTS, requirements_txt.UNHASHED, BUILD_CONSTRAINTS, PYLOCK)


def find_lock(path: Path) -> Path:
    """Return the directory of the lock that `path` is, holds, or keeps in its usual place."""
    for folder in (path.parent if path.name == PYLOCK else path / DEFAULT_DIRECTORY, path):
        if (folder / PYLOCK).is_file():
            return folder
    raise InputError(f"{path} holds no {PYLOCK}", "Run `envpin lock` first, and give the directory that it wrote.")


def holds_lock(directory: Path) -> bool:
    return (directory / PYLOCK).is_file() and (directory / PYLOCK).stat().st_size > 0


def read_lock(directory: Path) -> Lock:
    path = (directory if holds_lock(directory) else find_lock(directory)) / PYLOCK
    return pylock.parse(read_text(path, MAX_LOCK_BYTES), str(path))


def render(lock: Lock) -> dict[str, str]:
    """Return the text of each of a lock's files, by name."""
    files = {PYLOCK: pylock.render(lock), REQUIREMENTS: requirements_txt.hashed_file(lock)}
    if unhashed := requirements_txt.unhashed_file(lock):
        files[requirements_txt.UNHASHED] = unhashed
    if lock.build_constraints:
        header = f"{GENERATED} Bounds for isolated source builds: pass it as --build-constraint."
        files[BUILD_CONSTRAINTS] = "\n".join([header, *lock.build_constraints, ""])
    return files


def check_writable(directory: Path) -> None:
    """Refuse to replace a link, or a file that envpin did not write."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is not a directory", "Give --out a directory.")
    for path in (inside(directory, name) for name in _NAMES):
        if path.exists() and not (path.is_file() and (is_generated(path) or not path.stat().st_size)):
            hint = f"Choose another directory with --out; the default is {DEFAULT_DIRECTORY} in the project."
            raise InputError(f"{path} was not written by envpin, so it will not be replaced", hint)


def write_lock(lock: Lock, directory: Path) -> tuple[Path, ...]:
    """Write every file aside first, so that a failure or an interrupt leaves the old lock whole."""
    check_writable(directory)
    files = render(lock)
    changed = {name: text.encode() for name, text in files.items() if _content(directory / name) != text.encode()}
    staged = {name: temporary_beside(directory / name) for name in changed}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _signals_held():
            try:
                for name, content in changed.items():
                    write_new(staged[name], content)
                for name in _NAMES:
                    if name in staged:
                        staged[name].replace(directory / name)
                    elif name not in files:
                        (directory / name).unlink(missing_ok=True)
            finally:
                for path in staged.values():
                    path.unlink(missing_ok=True)
    except OSError as error:
        hint = "Free some disk space, or choose a directory that you can write to."
        raise OutsideError(f"cannot write the lock to {directory}: {error.strerror}", hint) from None
    return tuple(directory / name for name in files)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


@contextmanager
def _signals_held() -> Iterator[None]:
    """Deliver Ctrl-C and termination only after the block."""
    caught: list[int] = []
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    handlers = {number: signal.signal(number, lambda got, _: caught.append(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in caught[:1]:
            signal.raise_signal(got)
