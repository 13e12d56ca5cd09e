"""The flags of `up` that are not those of `lock`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from envpin.util.errors import InputError

MAX_TRIALS = 20


@dataclass(frozen=True)
class UpOptions:
    venv: Path
    verify: str = ""
    timeout: float | None = None
    max_trials: int = MAX_TRIALS
    """How many other locks may be installed in search of repairs."""
    record: Path | None = None
    interpreter: Path | None = None
    replace_venv: bool = False
    with_project: bool = True
    wheels_only: bool = False
    locked: bool = False

    def __post_init__(self) -> None:
        checked_timeout(self.timeout)
        if self.max_trials < 0:
            raise InputError(f"--max-trials {self.max_trials} is below 0", "Give 0 to try no repair.")


def checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (math.isfinite(seconds) and seconds > 0):
        raise InputError(f"--timeout {seconds:g} is not a time", "Give a number of seconds above 0.")
    return seconds
