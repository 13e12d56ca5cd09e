"""A working directory that does not outlive its process, even if that is killed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from envpin.util.paths import cache_dir


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a locked directory in the cache, since a temporary directory is often too small for torch."""
    home = cache_dir().absolute() / "cells" / "work"
    home.mkdir(parents=True, exist_ok=True)
    for other in [path for path in home.iterdir() if path.is_dir()]:
        with suppress(Timeout), _owning(other):
            pass
    with _owning(home / os.urandom(6).hex()) as directory:
        directory.mkdir()
        yield directory


@contextmanager
def _owning(directory: Path) -> Iterator[Path]:
    lock = directory.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        lock.unlink()
