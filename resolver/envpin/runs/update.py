"""Install a newer matrix for this user, whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from contextlib import suppress
from hashlib import sha256 as sha256_of
from pathlib import Path

from filelock import FileLock

from envpin.matrix.lint import lint
from envpin.matrix.store import Matrix
from envpin.runs.sources import read_source
from envpin.util.errors import InputError
from envpin.util.files import write_atomic
from envpin.util.guard import inside
from envpin.util.paths import bundled, data_dir

_COPY_PREFIX = "matrix-"
_RECEIPT = ".envpin-update.json"
"""In each copy: the SHA-256 of every file that was put there. Nothing else is ever deleted."""
_RECEIPT_FORMAT = 1


def update(source: str, sha256: str = "", *, allow_older: bool = False) -> Matrix:
    files = read_source(source, sha256)
    home = data_dir()
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".update.lock"):
        copy = Path(tempfile.mkdtemp(prefix=_COPY_PREFIX, dir=home))
        try:
            hashes = {str(relative): sha256_of(data).hexdigest() for relative, data in files.items()}
            write_atomic(copy / _RECEIPT, json.dumps({"format": _RECEIPT_FORMAT, "files": hashes}))
            for relative, data in files.items():
                write_atomic(copy / relative, data)
            copy.chmod(0o755)
            _require_fit(Matrix([copy]), source, allow_older)
        except BaseException:
            shutil.rmtree(copy, ignore_errors=True)
            raise
        _swap_in(copy, home / "matrix")
    return Matrix([home / "matrix"])


def reset() -> None:
    """Go back to the bundled matrix."""
    link = data_dir() / "matrix"
    if link.is_symlink():
        link.unlink()
    elif (link / "matrix.toml").is_file():
        link.rename(link.with_name(f"{_COPY_PREFIX}{os.urandom(4).hex()}-before"))
    for copy in data_dir().glob(f"{_COPY_PREFIX}*"):
        _remove_copy(copy)


def _remove_copy(copy: Path) -> None:
    """Delete the files that a receipt lists and nobody has changed. Overlays and records may lie among them."""
    with suppress(OSError, ValueError, KeyError, TypeError, InputError):
        receipt = inside(copy.parent, f"{copy.name}/{_RECEIPT}")
        files = {inside(copy, name): digest for name, digest in json.loads(receipt.read_bytes())["files"].items()}
        for path, digest in files.items():
            if path.is_file() and sha256_of(path.read_bytes()).hexdigest() == digest:
                path.unlink()
        receipt.unlink()
        for folder in sorted({copy, *(path.parent for path in files)}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def _require_fit(offered: Matrix, source: str, allow_older: bool) -> None:
    try:
        faults = lint(offered) or ([] if offered.package("torch") else ["it knows nothing of torch"])
    except InputError as error:
        faults = [f"{error.message}. {error.hint}"]
    if faults:
        shown = "\n".join(f"  {fault}".replace(f"{offered.layers[0]}{os.sep}", "") for fault in faults[:5])
        raise InputError(f"the matrix in {source} has faults:\n{shown}", "Nothing was changed.")
    own = Matrix([bundled("matrix")]).harvested
    if offered.harvested < own:
        hint = "To use it all the same, name its directory in ENVPIN_BASE_MATRIX."
        raise InputError(f"the matrix in {source} is of {offered.harvested}, and the bundled one of {own}", hint)
    if not allow_older and offered.harvested < (current := _installed_date()):
        hint = "Give --allow-older to go back."
        raise InputError(f"the matrix in {source} is of {offered.harvested}, and the installed one of {current}", hint)


def _installed_date() -> str:
    """Return the installed matrix's date. A damaged one has none, so that an update can replace it."""
    try:
        return Matrix([data_dir() / "matrix"]).harvested
    except InputError:
        return ""


def _swap_in(copy: Path, link: Path) -> None:
    """Point `link` at `copy` in one rename. The previous copy stays, for the commands that are reading it."""
    previous = link.resolve()
    pending = link.with_name(".matrix.new")
    pending.unlink(missing_ok=True)
    try:
        pending.symlink_to(copy.name, target_is_directory=True)
    except OSError:
        pending = copy  # Windows may refuse links. Between the two renames, readers get the bundled matrix.
    if link.is_dir() and (pending == copy or not link.is_symlink()):
        link.rename(link.with_name(f"{copy.name}-before"))
    pending.replace(link)
    for old in link.parent.glob(f"{_COPY_PREFIX}*"):
        if old.resolve() not in (previous, link.resolve()):
            _remove_copy(old)
