"""Run git, also in a stranger's repository."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from envpin.util.errors import OutsideError
from envpin.util.process import run

# An unpacked archive can bring its own .git/config, and these keys would let that name a program to run.
_SETTINGS = ("core.fsmonitor=", "log.showSignature=false", "safe.bareRepository=explicit")
_STALL = {"GIT_HTTP_LOW_SPEED_LIMIT": "100", "GIT_HTTP_LOW_SPEED_TIME": "120"}
"""Bytes a second, and seconds, after which git gives up. A server that packs a large repository is long silent."""
# A commit hook sets these for the repository that is being committed to.
_DROPPED = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def git(
    folder: Path, *arguments: str, timeout: float | None = None, offline: bool = False
) -> subprocess.CompletedProcess[str]:
    """Run git in `folder`. File names in its output survive whatever their bytes.

    `offline` keeps a partial clone from fetching what it lacks, from wherever and by whatever its config names.
    """
    own = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    variables = {"GIT_TERMINAL_PROMPT": "0", **_STALL, **own, "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    variables |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"} if offline else {}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        return run(["git", *settings, "-C", folder, *arguments], timeout, env=variables, errors="surrogateescape")
    except FileNotFoundError:
        raise OutsideError("git is not installed, and this project needs it", "Install git and run again.") from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(arguments, 1, "", "timed out")


def repository_of(path: Path) -> Path | None:
    """Return the top of the work tree that holds `path`."""
    real = Path(os.path.realpath(path))
    return next((folder for folder in (real, *real.parents) if os.path.exists(folder / ".git")), None)
