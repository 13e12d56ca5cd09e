"""What a check is, and the few helpers that all of them use."""

from __future__ import annotations

import os
import re
import traceback
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple
from unittest import SkipTest

NotRun = SkipTest
"""Raised by a check that cannot apply here. It is unittest's, so that a user's check needs no import from us."""


class Failed(Exception):
    """A failure whose message says it all."""


class Inconclusive(Failed):
    """A failure that says nothing against the packages."""


class Arch(NamedTuple):
    major: int
    minor: int

    @staticmethod
    def parse(text: str) -> Arch:
        match = re.fullmatch(r"(\d{1,2})\.(\d)|sm_?(\d{1,2})(\d)", text.strip().lower())
        if not match:
            raise ValueError(f"{text!r} is not an architecture such as 8.6 or sm_86")
        return Arch(int(match[1] or match[3]), int(match[2] or match[4]))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    @property
    def sm(self) -> str:
        return f"sm_{self.number}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[..., str]
    """Returns what it saw, or raises."""
    arguments: tuple[Any, ...] = ()
    needs_gpu: bool = False
    arch: Arch | None = None
    """Set if the outcome speaks of one architecture only."""
    uses_torch: bool = True


def require(condition: object, message: str) -> None:
    """Unlike `assert`, this still checks under `python -O`."""
    if not condition:
        raise Failed(message)


def flatten(values: Any) -> list[float]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, (list, tuple)):
        return [number for value in values for number in flatten(value)]
    return [float(values)]


def compare(what: str, got: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Fail unless every number is within `tolerance` of the reference, relative to the reference's largest."""
    ours, theirs = flatten(got), flatten(expected)
    require(len(ours) == len(theirs) > 0, f"{what}: got {len(ours)} numbers where the reference has {len(theirs)}")
    limit = tolerance * max(map(abs, theirs))
    for position, number in enumerate(ours):
        reference = theirs[position]
        # Written so that a NaN fails.
        require(abs(number - reference) <= limit, f"{what}: element {position} is {number:g}, not {reference:g}")


def release(version: str) -> tuple[int, ...]:
    """The major and minor of a version."""
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def on_each(kernel: Callable[[str], str], devices: tuple[str, ...]) -> str:
    """Run `kernel` on every device. It has passed only if it ran on all of them."""
    seen, skipped = [], []
    for device in devices:
        try:
            seen.append(f"{device}: {kernel(device)}")
        except NotRun as reason:
            skipped.append(f"{device}: {reason}")
        except Inconclusive as error:
            raise Inconclusive(f"{device}: {error}") from None
        except Exception as error:
            raise Failed(f"{device}: {describe(error)}") from error
    if skipped:
        raise NotRun("; ".join(skipped + seen))
    return "; ".join(seen)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"


def is_own_mistake(error: BaseException) -> bool:
    """Tell whether a check itself named a module, an attribute or an argument that this release does not have."""
    error = error.__cause__ if isinstance(error, Failed) and error.__cause__ else error
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "importlib" not in frame.filename]
    if not frames or os.path.dirname(frames[-1].filename) != os.path.dirname(__file__):
        return False
    if isinstance(error, ModuleNotFoundError):
        return "." in (error.name or "") or not frames[-1].filename.endswith("environment.py")
    if isinstance(error, ImportError):
        return "cannot import name" in str(error)
    return isinstance(error, (AttributeError, TypeError, NameError, LookupError))


def index_of(device: str) -> int:
    return int(device.partition(":")[2])
