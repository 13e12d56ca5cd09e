"""The releases of a library that have some quality, and the requirement that picks the nearest of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.model import PartialVersion
from envpin.names.table import ReadRelease


def place_of(version: Version, releases: Sequence[ReadRelease]) -> int:
    """Return the place of the release that stands for a version: the last of its series, or else the newest."""
    return min(bisect_left([release.version for release in releases], Version(version.public)), len(releases) - 1)


def series_after(earlier: Version, later: Version) -> str:
    """Return the shortest start of `later` that is above `earlier`: 0.26 for 0.25.2 and 0.26.5."""
    starts = (".".join(map(str, later.release[:count])) for count in range(1, len(later.release) + 1))
    return next((start for start in starts if Version(start) > earlier), str(later))


class Move(NamedTuple):
    """A run of releases to go to."""

    requirement: Requirement
    is_upgrade: bool
    edge: str
    """The first release of the run for an upgrade, and else the first series after it."""
    days: int | None
    """How far it lies from the installed release, if that is known."""


class History(NamedTuple):
    library: str
    releases: Sequence[ReadRelease]
    suits: int
    """A bit for each release, with the oldest lowest."""

    def holds_at(self, at: int) -> bool:
        return bool(self.suits >> at & 1)

    @property
    def everywhere(self) -> int:
        return (1 << len(self.releases)) - 1

    def inverted(self) -> History:
        return self._replace(suits=self.everywhere & ~self.suits)

    def faulty_place(self, installed: Version | None) -> int | None:
        """Return the place of a release that does not suit and that the installed one may be like."""
        if installed is None:
            lacking = self.inverted().suits
            return lacking.bit_length() - 1 if lacking else None
        at = place_of(installed, self.releases)
        if not self.holds_at(at):
            return at
        is_earlier_in_series = at and Version(installed.public) < self.releases[at].version
        return at - 1 if is_earlier_in_series and not self.holds_at(at - 1) else None

    def move(
        self, installed: Version | None, python: PartialVersion | None = None, only: Literal["up", "down", ""] = ""
    ) -> Move | None:
        """Return the move to the nearest releases that suit and that run on `python`."""
        start, releases = self.faulty_place(installed), self.releases
        usable = [at for at, release in enumerate(releases) if self.holds_at(at) and release.serves(python)]
        if start is None:
            return None
        above = [at for at in usable if at > start and only != "down"][:1]
        below = [at for at in usable if at < start and only != "up"][-1:]
        if not above + below:
            return None
        goal = min(above + below, key=lambda at: abs(at - start) if installed else 0)
        first = last = goal
        while first and self.holds_at(first - 1):
            first -= 1
        while last + 1 < len(releases) and self.holds_at(last + 1):
            # A new major is likely to break the caller in another place.
            if goal > start and releases[last + 1].version.major > releases[goal].version.major:
                break
            last += 1
        cap = series_after(releases[last].version, releases[last + 1].version) if last + 1 < len(releases) else ""
        floor = str(releases[first].version) if goal > start or (first and not installed) else ""
        span = ",".join(filter(None, [floor and f">={floor}", cap and f"<{cap}"]))
        days = _days_between(releases[start], releases[goal]) if installed else None
        return Move(Requirement(self.library + span), goal > start, floor if goal > start else cap, days)


def _days_between(first: ReadRelease, second: ReadRelease) -> int | None:
    if not (first.uploaded and second.uploaded):
        return None
    return abs(date.fromisoformat(first.uploaded) - date.fromisoformat(second.uploaded)).days
