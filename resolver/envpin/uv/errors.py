"""Read uv's account of why it found no solution."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envpin.model import Cause, Finding

ROOT = "the-project"
"""The name that uv's messages give to the requirements."""
_CLAUSE = r"(?:[<>=!~]=?=?[\w.*+!]*[\w*])"
_RANGE = rf"{_CLAUSE}(?:, ?{_CLAUSE})*"
_LONGEST = 30


@dataclass(frozen=True)
class UvFailure:
    text: str
    unbuilt: tuple[str, str] | None = None
    """The name and version of a source package whose metadata could not be built."""


def _name(name: str) -> str:
    return rf"(?<![\w.-]){re.escape(name)}(?:\[[^\]]*\])?(?:\{{[^}}]*\}})?(?![\w-])"


def mentioned(failure: UvFailure, names: Iterable[str]) -> list[str]:
    proof = failure.text.partition("\nhint:")[0]
    return [name for name in names if re.search(_name(name), proof)]


def demands(failure: UvFailure, name: str) -> list[tuple[str, SpecifierSet]]:
    """Each package that the proof says depends on a range of `name`, with that range."""
    found = []
    pattern = rf"(\S+) depends? on (?:\S+ and )??{_name(name)}({_RANGE})"
    for dependent, text in re.findall(pattern, failure.text):
        if not dependent.startswith(ROOT):
            with suppress(InvalidSpecifier):
                found.append((dependent, SpecifierSet(text)))
    return found


def depends(failure: UvFailure, dependent: str, name: str) -> bool:
    return bool(re.search(rf"{_name(dependent)}\S* depends? on (?:\S+ and )?{_name(name)}", failure.text))


def absent(failure: UvFailure) -> list[str]:
    """The packages, or the pinned releases, that no index has."""
    patterns = (
        r"there (?:is|are) no versions? of ([\w.-]+)",
        r"([\w.-]+)(?:\{[^}]*\})? was not found in the (?:package registry|provided package locations)",
    )
    return [name for pattern in patterns for name in re.findall(pattern, failure.text)]


def without_wheels(failure: UvFailure) -> list[str]:
    """Return the packages whose releases the index has, but not for this platform or Python."""
    named = rf"(?<![\w.=<>!~-])([A-Za-z][\w.-]*)(?:\[[^\]]*\])?(?:\{{[^}}]*\}})?(?:{_RANGE})?"
    return re.findall(rf"{named} ha(?:s|ve) no (?:wheels with a matching|usable wheels)", failure.text)


def too_late(failure: UvFailure) -> list[str]:
    return re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", failure.text)


def pythons_wanted(failure: UvFailure) -> list[SpecifierSet]:
    """Ranges of Python, one of which would lift an obstacle."""
    ranges = [
        SpecifierSet(text)
        for text in re.findall(rf"(?:depends? on|satisfy|requires?) Python ?({_RANGE})", failure.text)
    ]
    for tags in re.findall(r"with the following Python (?:ABI|implementation) tags?: (.*)", failure.text):
        ranges += [SpecifierSet(f"==3.{minor}.*") for minor in re.findall(r"`cp3(\d+)m?`", tags)]
    return ranges


def summary(failure: UvFailure) -> str:
    lines = [line.strip() for line in failure.text.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("No solution found")]
    if len(lines) > _LONGEST:
        lines = [*lines[:6], "...", *lines[-_LONGEST + 6 :]]
    return "\n  ".join(lines).removeprefix("cause: ").replace(ROOT, "the project")


def first_reason(failure: UvFailure) -> str:
    reason = " ".join(summary(failure).split()).partition(", we can conclude")[0].removeprefix("Because ")
    return textwrap.shorten(reason, 240, placeholder=" ...")


def as_finding(failure: UvFailure, relaxed: bool) -> Finding:
    if failure.text.startswith("Failed to") and "No solution" not in failure.text.partition("\n")[0]:
        other = "leave out --no-build" if "--no-build" in failure.text else "install what the output says is missing"
        fix = f"Pin a release that has a wheel for this Python, or {other}."
        return Finding(Cause.SOURCE_BUILD, "error", summary(failure), fix)
    fix = "Change one of these requirements" + ("." if relaxed else ", or pass --relax to move the fewest pins.")
    cause = Cause.PYTHON_UNSUPPORTED if pythons_wanted(failure) else Cause.PACKAGE_VERSION_CONFLICT
    return Finding(cause, "error", summary(failure), fix)
