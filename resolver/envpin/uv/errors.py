"""Read uv's account of a failure. uv has no other form of it, so tests/uv holds these patterns to its real messages."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envpin.model import Cause, Finding

ROOT = "the-project"
"""The name that uv's messages give to the requirements."""
_CLAUSE = r"(?:[<>=!~]=?=?[\w.*+!]*[\w*])"
_RANGE = rf"{_CLAUSE}(?:, ?{_CLAUSE})*"
_SUFFIXES = r"(?:\[[^\]]*\])?(?:\{[^}]*\})?"
"""The extras and the marker that may follow a package's name."""
_PREMISE = (
    r"depends? on|you require|no versions? of|was not found in|ha(?:s|ve) no (?:wheels|usable|source)|satisfy Python|"
    r"(?:was|were) yanked|(?:is|are) available|we know from|cannot be used,|ha(?:s|ve) (?:an )?in(?:valid|consistent)|"
    r"requires? Python|ha(?:s|ve) no publish time|(?:was|were) published after"
)
_MOST_LINES = 30


class Demand(NamedTuple):
    dependent: str
    specifier: SpecifierSet


class SourcePackage(NamedTuple):
    """A package whose build failed. uv gives its version or its URL, and for a link without a name, nothing."""

    name: str = ""
    version: str = ""
    url: str = ""


def _name(name: str) -> str:
    return rf"(?<![\w.-]){re.escape(name)}{_SUFFIXES}(?![\w-])"


def failed_build(text: str) -> SourcePackage:
    match = re.search(r"Failed to (?:download and )?build `([\w.-]+)(?:==([^`]+)| @ ([^`]+))`", text)
    return SourcePackage(*match.groups("")) if match else SourcePackage()


def is_conflict(text: str) -> bool:
    return text.startswith("No solution found")


def dependencies_in(text: str) -> dict[str, list[str]]:
    """Return each package's dependencies, from the output of `--annotation-style line`."""
    graph: dict[str, list[str]] = {}
    for name, dependents in re.findall(r"(?m)^([\w.-]+).*?\s# via (.*)", text):
        for dependent in dependents.split(", "):
            graph.setdefault(dependent, []).append(name)
    return graph


def lacks_upload_dates(text: str) -> bool:
    return "is missing an upload date" in text


@dataclass(frozen=True)
class UvFailure:
    """Why uv gave no result: a proof of a conflict, or a build that failed."""

    text: str
    unbuilt: SourcePackage | None = None
    """The release whose metadata could not be built."""
    forbidden: bool = False
    """Whether `--no-build` forbade that build. The text is then envpin's own."""

    @property
    def _proof(self) -> str:
        return self.text.partition("\nhint:")[0]

    @property
    def is_build(self) -> bool:
        return self.forbidden or bool(re.match(r"Failed to (?:download and )?build", self.text))

    @property
    def is_recognised(self) -> bool:
        """Tell whether this is a failed build, or a proof whose every step has a premise in words that we know."""
        steps = re.findall(r"(?is)\bbecause (.*?,) we can conclude", self._proof)
        return self.is_build or (
            is_conflict(self.text) and bool(steps) and all(re.search(_PREMISE, step) for step in steps)
        )

    def mentioned(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if re.search(_name(name), self._proof)]

    def demands(self, name: str) -> list[Demand]:
        """Return each package that the proof says depends on a range of `name`, with that range."""
        demands = []
        for dependent, text in re.findall(rf"(\S+) depends? on (?:\S+ and )??{_name(name)}({_RANGE})", self.text):
            if not dependent.startswith(ROOT):
                with suppress(InvalidSpecifier):
                    demands.append(Demand(dependent, SpecifierSet(text)))
        return demands

    def depends(self, dependent: str, name: str) -> bool:
        return bool(re.search(rf"{_name(dependent)}\S* depends? on (?:\S+ and )?{_name(name)}", self.text))

    @property
    def absent(self) -> list[str]:
        """The packages, or the pinned releases, that no index has."""
        nowhere = rf"([\w.-]+){_SUFFIXES} was not found in the (?:package registry|provided package locations)"
        return re.findall(r"there (?:is|are) no versions? of ([\w.-]+)", self.text) + re.findall(nowhere, self.text)

    @property
    def without_wheels(self) -> list[str]:
        """The packages whose releases the index has, but not for this platform or Python."""
        named = rf"(?<![\w.=<>!~-])([A-Za-z][\w.-]*){_SUFFIXES}(?:{_RANGE})?"
        return re.findall(rf"{named} ha(?:s|ve) no (?:wheels with a matching|usable wheels)", self.text)

    @property
    def too_late(self) -> list[str]:
        """The packages whose fitting releases came after the date."""
        return re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", self.text)

    @property
    def pythons(self) -> list[SpecifierSet]:
        """The ranges of Python, each of which would lift an obstacle."""
        ranges = re.findall(rf"(?:depends? on|satisfy|requires?) Python ?({_RANGE})", self.text)
        for tags in re.findall(r"with the following Python (?:ABI|implementation) tags?: (.*)", self.text):
            ranges += [f"==3.{minor}.*" for minor in re.findall(r"`cp3(\d+)m?`", tags)]
        return list(map(SpecifierSet, ranges))

    @property
    def summary(self) -> str:
        lines = [line.strip() for line in self.text.splitlines() if line.strip() and not is_conflict(line.strip())]
        if len(lines) > _MOST_LINES:
            lines = [*lines[:6], "...", *lines[-_MOST_LINES + 6 :]]
        return "\n  ".join(lines).removeprefix("cause: ").replace(ROOT, "the project")

    @property
    def first_reason(self) -> str:
        first = re.split(",? we can conclude| and only the following versions", " ".join(self.summary.split()))[0]
        reason = first.removeprefix("Because ")
        return textwrap.shorten(reason, 240, placeholder=" ...")

    def findings(self, *, relaxed: bool, added: Iterable[Requirement] = ()) -> list[Finding]:
        """Return the failure as findings. uv tells envpin's `added` bounds as if somebody else had set them."""
        if self.is_build:
            other = "leave out --no-build" if self.forbidden else "install what the output says is missing"
            fix = f"Pin a release that has a wheel for this Python, or {other}."
            return [Finding(Cause.SOURCE_BUILD, "error", self.summary, fix)]
        fix = "Change one of these requirements" + ("." if relaxed else ", or pass --relax to move the fewest pins.")
        cause = Cause.PYTHON_UNSUPPORTED if self.pythons else Cause.PACKAGE_VERSION_CONFLICT
        summary = self.summary
        for bound in added:
            summary = _attributed(summary, bound)
        findings = [Finding(cause, "error", summary, fix)]
        if not self.is_recognised:
            message = "envpin does not recognise this message of uv's, so it may have missed a set that fits"
            findings.append(Finding(Cause.NOT_JUDGED, "warning", message, "Report it, with the output of --verbose."))
        return findings


def _attributed(text: str, bound: Requirement) -> str:
    """Return a proof in which each demand that is exactly `bound` is said to be envpin's."""

    def reword(match: re.Match[str]) -> str:
        with suppress(InvalidSpecifier):
            if SpecifierSet(match["range"]) == bound.specifier:
                return f"{match[0]} (a bound that envpin added)"
        return match[0]

    demand = rf"depends? on (?:\S+ and )?{_name(bound.name)}(?P<range>{_RANGE})"
    return re.sub(demand, reword, text)
