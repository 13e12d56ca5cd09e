"""Look at a resolved set as a graph: which packages go with an old release, and which have fallen far behind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.matrix.periods import PeriodFacts, period_facts
from envpin.matrix.store import Matrix
from envpin.model.period import Period, days_after
from envpin.period.history import History, Release, admitted, superseded, time_of


class Resolved(NamedTuple):
    version: Version
    uploaded: str


@dataclass(frozen=True)
class ResolvedSet:
    packages: Mapping[str, Resolved]
    """Those that an index gave, with a day."""
    listed: Collection[str]
    """The names that the project asks for."""
    capped: Collection[str]
    """Those of them that it pins or caps."""
    python: str
    period: Period
    today: str
    matrix: Matrix
    history: History
    read_graph: Callable[[], Mapping[str, Collection[str]]]
    """Returns each package's dependencies. It is slow, and most sets have no need of it."""

    @cached_property
    def _facts(self) -> PeriodFacts:
        return period_facts(self.matrix)

    @cached_property
    def _graph(self) -> Mapping[str, Collection[str]]:
        return self.read_graph()

    @property
    def _day(self) -> str:
        return min(self.period.day, self.today)

    def _kind(self, name: str) -> str:
        return self.matrix.package_named(name).kind

    def _time(self, name: str) -> str:
        releases = self.history(name) if self._kind(name) == "framework" else ()  # The others' would be downloads.
        return time_of(Release(*self.packages[name]), releases, self._facts.settle_days)

    @cached_property
    def anchors(self) -> list[str]:
        """The listed packages that a pin, or a conflict, holds at an old release. The GPU's own limits do not count."""
        long_ago = days_after(self._day, -self._facts.old_days)
        return [
            name
            for name in sorted(self.packages.keys() & self.listed)
            if self._time(name) < long_ago and name not in self._facts.stable
            if name in self.capped or (self._kind(name) == "plain" and name not in self.period.earlier)
            if superseded(self.history(name), self.packages[name].version, self.python * (name not in self.capped))
            < long_ago
        ]

    def has_companions(self, name: str) -> bool:
        return self._kind(name) != "plain" or bool(self._graph.get(name))

    def is_years_old(self, name: str) -> bool:
        long_ago = days_after(min(self.period.last_day(name), self.today), -self._facts.retreat_days)
        return name in self.packages and self.packages[name].uploaded < long_ago

    def companions(self) -> dict[str, str]:
        """Return the packages to take from the time of an anchor, with that time. Of two pins, the newer has the say.

        An anchor's companions are what it depends on, and for a GPU library also what builds on it.
        """
        if not self.anchors:
            return {}
        frameworks = [name for name in self.packages if self._kind(name) == "framework"]
        pins = [name for name in self.packages if name in self.capped or name in self.anchors]
        days: dict[str, str] = {}
        anchored: set[str] = set()
        for name in dict.fromkeys([*pins, *frameworks]):
            dependents = self._dependents(name, frameworks) if name in pins else []
            # A framework's libraries also go with each other, so the newest pin among them dates them all.
            family = [name, *(other for other in dependents if other in pins and name in frameworks)]
            day, reached = max(map(self._time, family)), self._reach([name, *set(dependents).difference(pins)])
            days.update({other: max(day, days.get(other, "")) for other in reached})
            anchored.update(reached if name in self.anchors else ())
        long_ago = days_after(self._day, -self._facts.old_days)
        dated = sorted(anchored.difference(self.capped, self._facts.stable))
        return {name: self._facts.settled(name, days[name]) for name in dated if days[name] < long_ago}

    def _dependents(self, name: str, frameworks: Collection[str]) -> list[str]:
        """Return what builds on a framework or on one of its libraries, whether its metadata says so or not."""
        if self._kind(name) == "plain" and self.matrix.package_named(name).bounded.isdisjoint(frameworks):
            return []
        targets = {name} | ({*frameworks} & {*self._graph.get(name, ())} if self._kind(name) != "plain" else set())
        return [
            other
            for other in self.packages
            if self._kind(other) == "plain"
            if not targets.isdisjoint({*self._graph.get(other, ()), *self.matrix.package_named(other).bounded})
            or any(target in other for target in targets.intersection(frameworks))
        ]

    def _reach(self, roots: list[str]) -> list[str]:
        """Return the roots and all that they depend on, up to the GPU packages, which the solver chooses."""
        found = list(roots)
        for name in found:
            found += [
                other for other in self._graph.get(name, ()) if other not in found and self._kind(other) == "plain"
            ]
        return found

    def retreats(self) -> Iterator[Requirement]:
        """Yield a lower bound for each package that is a placeholder, or years older than what depends on it."""
        behind = {name: floor for name in sorted(self.packages) if (floor := self._floor(name))}
        for name, floor in behind.items():
            reach = days_after(self.packages[name].uploaded, self._facts.retreat_days)
            # A package of its own time asks for it, or, being pinned, cannot do with a newer one.
            graph = self._graph
            related = (other for other in self.packages if name in graph.get(other, ()) or other in self.anchors)
            is_excused = any(other not in behind and self.packages[other].uploaded < reach for other in related)
            if _is_placeholder(self.packages[name].version) or not is_excused:
                yield Requirement(f"{name}>={floor}")

    def _floor(self, name: str) -> Version | None:
        version, uploaded = self.packages[name]
        last_day = min(self.period.last_day(name), self.today)
        since = "" if _is_placeholder(version) else days_after(last_day, -self._facts.retreat_days)
        is_watched = not since or name in self.listed or name in self.matrix.names
        if name in self.capped or self._kind(name) != "plain" or not is_watched or (since and uploaded >= since):
            return None
        releases = admitted(self.history(name), SpecifierSet())
        later = [
            release
            for release in releases
            if release.version > version and not _is_placeholder(release.version)
            if not since or self.python in release.wheels
        ]
        gap = days_after(uploaded, self._facts.retreat_days) if since else ""
        if not any(gap <= release.uploaded <= last_day for release in later):
            return None
        recent = (release.version for release in later if release.uploaded >= since)
        return min(recent, default=max(release.version for release in later))


def _is_placeholder(version: Version) -> bool:
    """Tell a release such as 0.0.0 or 0.0.0a0, which only holds a name."""
    return not any(version.release)
