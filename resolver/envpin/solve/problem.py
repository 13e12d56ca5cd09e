"""One request on one target: the best stack among its candidates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import takewhile, tee

from packaging.requirements import Requirement

from envpin.compat import abi, rules
from envpin.compat.context import describe
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Cause, Finding, Stack, Target
from envpin.model.finding import errors_in
from envpin.solve.candidates import Candidates
from envpin.solve.options import Options
from envpin.solve.order import display_order
from envpin.solve.search import Search

_SHUNNED: tuple[Callable[[Finding], bool], ...] = (
    lambda finding: finding.avoided or (finding.is_unknown and not finding.missing and len(finding.packages) > 1),
    lambda finding: finding.avoided and not finding.is_unknown,
    lambda finding: False,
)
"""The warnings that rule a build out, on each try: doubts are accepted first, and known limits last."""


class Problem(Candidates):
    def __init__(self, requirements: Sequence[Requirement], target: Target, matrix: Matrix, options: Options) -> None:
        super().__init__(requirements, target, matrix, options)
        self.held_by_python: set[str] = set()
        """The packages of which the search passed over a build for its Pythons."""
        self.concessions = 0
        """How many kinds of warning the last search had to accept."""
        self._shuns = _SHUNNED[0]
        self.rejections: dict[frozenset[str], Finding] = {}
        """The first finding that ruled out each combination of packages."""
        self._domains: dict[str, Iterator[Build]] = {}
        self._clashes: dict[tuple[Build, Build], Finding | None] = {}
        self._met_avoidable = False

    def _objection(self, findings: Sequence[Finding]) -> Finding | None:
        if errors := errors_in(findings):
            return errors[0]
        avoidable = next(filter(self._shuns, findings), None)
        self._met_avoidable |= avoidable is not None
        return avoidable

    def fault(self, build: Build) -> Finding | None:
        """Why a build cannot be chosen, whatever stands beside it."""
        if found := self.exclusion(build) or self._objection(self.judge.check_build(build)):
            return found
        for other in self._bystanders:
            if errors := errors_in(
                (*rules.check_pair(build, other, self.context), *abi.check_pair(other, build, self.context))
            ):
                return errors[0]
        if self.context.package(build).kind == "framework":
            return next((doubt for doubt in self.doubts(build) if not doubt.avoided), None)
        return None

    def clash(self, first: Build, second: Build) -> Finding | None:
        """Why two builds cannot be chosen together."""
        if (first, second) not in self._clashes:
            judge = self.judge
            found = judge.stated_error(first, second) or judge.stated_error(second, first)
            found = found or self._objection(judge.check_pair(first, second) + judge.check_pair(second, first))
            found = found or self._split(first, second) or self._split(second, first)
            self._clashes[first, second] = found
            if found:
                self.rejections.setdefault(frozenset((first.name, second.name)), found)
        return self._clashes[first, second]

    def _split(self, build: Build, leader: Build) -> Finding | None:
        """One command installs packages that are released together only if they come from one index."""
        if self.context.package(build).follows != leader.name:
            return None
        if build.index == leader.index and (build.index == PYPI or build.variant == leader.variant):
            return None
        if not build.version.local and self.context.package(build).cpu_is_enough and build.variant == "cpu":
            return None
        message = f"{describe(build)} and {describe(leader)} come from different indexes"
        return Finding(Cause.EXCLUDED, "error", message, "Use one variant for both.", "", (build.name, leader.name))

    def domain(self, name: str) -> Iterator[Build]:
        """The builds that may be chosen, best first. Each is judged once, and only when the search gets that far."""
        if name not in self._domains:
            self._domains[name] = tee(self._judged(name), 1)[0]
        return copy(self._domains[name])

    def _judged(self, name: str) -> Iterator[Build]:
        doubtful = []
        for builds in self.releases(name):
            for build in builds:
                if self.judge.hardware_error(build):
                    continue
                if fault := self.fault(build):
                    if fault.cause is Cause.PYTHON_UNSUPPORTED:
                        self.held_by_python.add(name)
                    continue
                if self.doubts(build):
                    doubtful.append(build)
                else:
                    yield build
        yield from doubtful

    def solve(self) -> Stack | None:
        if errors_in(self.judge.machine()):
            return None
        for concessions, shuns in enumerate(_SHUNNED):
            self.concessions = concessions
            for remembered in (self._domains, self._clashes, self.rejections):
                remembered.clear()
            self._shuns, self._met_avoidable = shuns, False
            if (chosen := self._search(frozenset(), self.domain)) is not None:
                return self._stack(chosen)
            if not self._met_avoidable:
                break
        return None

    def solve_at_newest(self) -> Stack | None:
        """The stack in which no requested package is held back by another package, by Python or by a doubt."""
        if errors_in(self.judge.machine()):
            return None
        firsts = {name: next(self.domain(name), None) for name in self.requested}
        if self.held_by_python.intersection(self.requested):
            return None

        def newest(name: str) -> Iterator[Build]:
            first = firsts.get(name)
            return takewhile(lambda it: not first or it.version.public == first.version.public, self.domain(name))

        chosen = self._search(frozenset(), newest)
        return None if chosen is None else self._stack(chosen)

    def _stack(self, chosen: dict[str, Build]) -> Stack:
        builds = list({build.name: build for build in chosen.values()}.values())
        return Stack(display_order(builds, self.judge.requested, self.context), self.judge.requested)

    def _search(self, banned: frozenset[Build], domain: Callable[[str], Iterator[Build]]) -> dict[str, Build] | None:
        """Search by pairs. When the whole is rejected, step away from each build involved and keep the best."""
        later = {other for at, name in enumerate(self.order) for other in self._reachable[name] & set(self.order[:at])}
        chosen = Search(
            self.order,
            lambda name: (build for build in domain(name) if build not in banned),
            lambda first, second: first is second or (first.name != second.name and not self.clash(first, second)),
            self.requested,
            self.wants,
            later,
        ).run()
        objection = chosen and self._objection(self.judge.check_stack(self._stack(chosen)))
        if not chosen or not objection:
            return chosen
        self.rejections.setdefault(frozenset(objection.packages), objection)
        involved = [build for build in reversed(chosen.values()) if build.name in objection.packages]
        for build in involved:
            found = self._search(banned | {build}, domain)
            # Moving the least important package is best only if that leaves the more important ones where they were.
            earlier = list(chosen)[: list(chosen.values()).index(build)]
            if found and (build is involved[-1] or all(found.get(name) is chosen[name] for name in earlier)):
                return found
        return None
