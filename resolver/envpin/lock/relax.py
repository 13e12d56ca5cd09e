"""`--relax`: move the fewest pins by the least."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.lock.request import LockRequest, with_ranges
from envpin.lock.uv_resolver import UvRequest, UvResolver, UvResult
from envpin.lockfile.model import Change
from envpin.model.period import Period
from envpin.solve.order import members
from envpin.solve.period import first_possible_day
from envpin.solve.smallest_change import ChangeSearch
from envpin.uv.errors import UvFailure

_KEPT_FIRST = ("framework", "extension", "compiler", "library", "plain")


def relax(request: LockRequest) -> tuple[LockRequest, list[Change]] | None:
    """Return a possible request and how its pins moved, or `None` if no pin is to blame.

    The date of `--as-of` moves only if nothing of its time runs on the target.
    """
    names = _movable(request)
    if _freed(request, names).is_possible():
        return _move(request, names)
    timeless = request.with_options(as_of=None)
    if request.options.as_of is None or not _freed(timeless, names).is_possible():
        return None
    moved, changes = _move(timeless, names)
    day = _first_day(moved, request.options.as_of)
    reason = "no GPU packages of that time run on the target; the later date holds for them and what they need"
    return moved.with_options(as_of=day), [*changes, Change("--as-of", str(request.options.as_of), str(day), reason)]


def _search() -> ChangeSearch:
    return ChangeSearch("the fewest pins to move", "Loosen some pins yourself, and lock again.")


def _movable(request: LockRequest) -> list[str]:
    """Return the names whose pins may move, those most worth keeping first."""
    ranged = {wanted.name for wanted in (*request.covered(), *request.constraints) if wanted.specifier}
    ranked = _ranked(ranged & request.matrix.names, request)
    return [*ranked, "python"] if request.python and not request.target.python else ranked


def _ranked(names: Collection[str], request: LockRequest) -> list[str]:
    return sorted(names, key=lambda name: (_KEPT_FIRST.index(members(name, request.matrix)[0].kind), name))


def _freed(request: LockRequest, names: Collection[str]) -> LockRequest:
    for name in names:
        request = request.with_range(name, "")
    return request


def _move(request: LockRequest, names: Sequence[str]) -> tuple[LockRequest, list[Change]]:
    """Free the fewest of the pins, then pin each again at the nearest release that fits."""
    search = _search()
    moving = search.smallest(names, lambda freed: _freed(request, freed).is_possible())
    moved = _freed(request, moving)
    if (strict := moved.with_options(avoid_gpu_faults=True)).is_possible():
        moved = strict
    for name in moving:
        pinned = (moved.with_range(name, f"=={version}") for version in _nearest_first(request, name))
        moved = next(search.passing(pinned, LockRequest.is_possible), moved)
    before = {name: str(request.range_of(name)) for name in moving}
    lenient = moved.with_options(avoid_gpu_faults=False, period=Period())
    reasons = {name: _reason(lenient.with_range(name, before[name]), name) for name in moving}
    return moved, [Change(name, before[name], str(moved.range_of(name)), reasons[name]) for name in moving]


def _reason(request: LockRequest, name: str) -> str:
    """Return why a pin could not stay, told with as few of the others as will show it."""
    groups = [{name, other} for other in (name, *_ranked({wanted.name for wanted in request.covered()}, request))]
    subsets = ([wanted for wanted in request.requirements if wanted.name in group] for group in groups)
    parts = (replace(request, requirements=subset) for subset in subsets)
    findings = next((part for part in parts if not part.is_possible()), request).resolve().findings
    own = (finding for finding in findings if name in finding.packages)
    return next(own, findings[0]).message if findings else "it does not fit the other changes"


def _nearest_first(request: LockRequest, name: str) -> list[Version]:
    """Return a package's releases by their distance from the range that was asked for, the newer of two first."""
    if name == "python":
        releases = sorted(Version(str(python)) for python in request.options.pythons or request.matrix.pythons)
    else:
        builds = (build for package in members(name, request.matrix) for build in package.builds if not build.yanked)
        releases = sorted({Version(build.version.public) for build in builds if not build.version.is_prerelease})
    clauses = [str(clause).partition("+")[0] for clause in request.range_of(name)]
    asked = SpecifierSet(",".join(clauses))
    inside = [place for place, release in enumerate(releases) if release in asked]
    inside = inside or [bisect_left(releases, Version(clause.version.removesuffix(".*"))) for clause in asked]
    order = sorted(range(len(releases)), key=lambda place: (min(abs(place - at) for at in inside), -place))
    return [releases[place] for place in order]


def _first_day(request: LockRequest, after: date) -> date:
    """Return the first later `--as-of` date with which the request is possible."""
    stack = request.resolve().stack
    packages = [request.matrix.package_of(build) for build in (stack.builds if stack else ())]
    uploads = {build.uploaded for package in packages for build in package.builds if build.uploaded > str(after)}
    day = first_possible_day(uploads, lambda day: request.with_options(as_of=date.fromisoformat(day)).is_possible())
    return min(date.fromisoformat(day), date.today())


@dataclass(frozen=True)
class UvRelaxer:
    """`--relax` for the pins of packages that uv chooses."""

    uv: UvResolver
    request: UvRequest
    ranges: dict[str, SpecifierSet]
    """The project's range for each package that may move."""
    bounds: Sequence[Requirement]
    """What holds even for the packages that move."""

    def without_pins(self, names: Collection[str]) -> UvRelaxer:
        """Return a relaxer that is not held to the solver's choice of some packages."""
        constraints = [limit for limit in self.request.constraints if limit.name not in names]
        return replace(self, request=replace(self.request, constraints=constraints))

    def changes(self, failure: UvFailure) -> list[Change] | UvFailure:
        """Free the pins that each conflict names, put back all that can go back, then move the rest the least."""
        reasons: dict[str, UvFailure] = {}
        result: UvResult | UvFailure = failure
        while isinstance(result, UvFailure):
            named = [name for name in result.mentioned(self.ranges) if name not in reasons]
            if not named:
                return result
            reasons.update(dict.fromkeys(named, result))
            result = self._compile(dict.fromkeys(reasons, ""))
        solution, freed = result, set(reasons)

        def is_enough(names: list[str]) -> bool:
            nonlocal solution, freed
            if not names:
                return False
            attempt = self._compile(dict.fromkeys(names, ""))
            if isinstance(attempt, UvFailure):
                reasons.update(dict.fromkeys(freed.difference(names), attempt))
                return False
            solution, freed = attempt, set(names)
            return True

        # Where either could move, the dependency does and its dependent stays.
        _search().minimal(sorted(reasons, key=lambda name: (bool(failure.demands(name)), name)), is_enough)
        moving = [name for name in reasons if name in freed]
        result = self._nearest(moving, solution)
        return [
            Change(name, str(self.ranges[name]), f"=={result[name].version}", reasons[name].first_reason)
            for name in moving
            if name in result
        ]

    def _compile(self, ranges: dict[str, str], **changes: Any) -> UvResult | UvFailure:
        requirements = with_ranges(self.request.requirements, dict.fromkeys(ranges, ""))
        kept = [limit for limit in self.request.constraints if limit.name not in ranges]
        constraints = [*kept, *self.bounds, *(Requirement(name + text) for name, text in ranges.items())]
        return self.uv.compile(replace(self.request, requirements=requirements, constraints=constraints, **changes))

    def _nearest(self, names: Collection[str], found: UvResult) -> UvResult:
        """Move each package to the release that fits and is fewest releases from its old range, the newer of two."""
        ranges = dict.fromkeys(names, "")
        for name in (name for name in names if name in found):
            edge = max(Version(clause.version.removesuffix(".*")) for clause in self.ranges[name]).public
            others = {other: package.version for other, package in found.items() if other != name and package.version}
            binary = [*self.request.only_binary, name] if found[name].kind == "wheel" else self.request.only_binary
            attempts = (
                self._compile(
                    {**ranges, name: sign + edge}, lowest=sign == ">=", preferences=others, only_binary=binary
                )
                for sign in (">=", "<=")
            )
            fitting = [attempt for attempt in attempts if not isinstance(attempt, UvFailure) and name in attempt]
            releases = sorted({release.version for release in self.uv.listing.history(name)})
            distances = [_distance(releases, Version(edge), Version(attempt[name].version)) for attempt in fitting]
            found = fitting[distances.index(min(distances))] if fitting else found
            ranges[name] = f"=={found[name].version}" if name in found else ""
        return found


def _distance(releases: Sequence[Version], first: Version, second: Version) -> int:
    low, high = sorted((first, second))
    return sum(low < release < high and not release.is_prerelease for release in releases)
