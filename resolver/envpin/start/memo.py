"""Remember a start check in its environment, so that it is not run again while nothing has changed."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from envpin.images.report import CheckResult
from envpin.install.venv import Venv
from envpin.lockfile.model import Lock
from envpin.model import Cause, Finding
from envpin.project.code import source_files
from envpin.start.options import UpOptions
from envpin.start.outcome import StartReport
from envpin.util.files import write_atomic
from envpin.util.guard import inside
from envpin.util.paths import bundled

_FILE = "envpin-up.json"
_FORMAT = 1
_DRIVER = Path("/proc/driver/nvidia")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "LD_LIBRARY_PATH", "LD_PRELOAD")


def state_of(lock: Lock, root: Path, venv: Venv, options: UpOptions) -> str:
    """Return a digest of what a check's outcome hangs on: the lock, the environment, the code and the driver."""
    sources, named = source_files(root), list[str]()
    with suppress(ValueError):
        named = shlex.split(options.verify)
    files = [root / name for name in (*sources.python, *sources.cuda, *sources.native, *named)]
    files += [venv.python, *(bundled("images") / "start").glob("*.py"), *Path(__file__).parent.glob("*.py")]
    entries = [entry for site in venv.sites for entry in site.iterdir() if entry.name != "__pycache__"]
    files += [entry for entry in entries if entry.suffix == ".dist-info"]
    driver = [path.read_text(errors="replace") for path in _DRIVER.glob("version")] + [
        *map(str, _DRIVER.glob("gpus/*"))
    ]
    flags = [
        options.verify,
        options.timeout,
        options.with_project,
        options.wheels_only,
        options.max_trials,
        options.locked,
    ]
    content = [lock.hash, flags, sorted(map(_stamp, files)), sorted(map(str, entries)), driver]
    return hashlib.sha256(json.dumps([content, [*map(os.environ.get, _VARIABLES)]]).encode()).hexdigest()


def _stamp(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file() or path.suffix == ".dist-info":
            return f"{path} {path.stat().st_mtime_ns} {path.stat().st_size}"
    return ""


def recall(venv: Venv, state: str) -> StartReport | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        memo = json.loads((venv.path / _FILE).read_bytes())
        if (memo["format"], memo["state"]) == (_FORMAT, state):
            findings = (
                Finding(Cause(row["cause"]), row["severity"], row["message"], row["fix"]) for row in memo["findings"]
            )
            checks = tuple(CheckResult(**row) for row in memo["checks"])
            return StartReport(memo["verdict"], checks, tuple(findings), tuple(memo["starts"]))
    return None


def remember(venv: Venv, state: str, report: StartReport) -> None:
    memo = {"format": _FORMAT, "state": state, **report.to_json()}
    write_atomic(inside(venv.path, _FILE), json.dumps(memo), durable=False)
