"""`--relax`: move the fewest pins by the least."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations, islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.lock.request import LockRequest
from envpin.lock.uv_resolver import UvRequest, UvResolver, UvResult
from envpin.lockfile.model import Change
from envpin.project.requirement import with_specifier
from envpin.solve.order import members
from envpin.uv.errors import UvFailure

_MOST_SUBSETS = 120
_KEPT_FIRST = ("framework", "extension", "compiler", "library", "plain")


def relax(wish: LockRequest) -> tuple[LockRequest, list[Change]] | None:
    """None if no pin is to blame. The date of `--as-of` moves only if nothing of its time runs on the target."""
    names = _movable(wish)
    if _freed(wish, names).is_possible():
        return _move(wish, names)
    timeless = wish.with_options(as_of=None)
    if wish.options.as_of is None or not _freed(timeless, names).is_possible():
        return None
    moved, changes = _move(timeless, names)
    day = _first_day(moved, wish.options.as_of)
    reason = "no GPU packages of that time run on the target; the later date holds for them and what they need"
    return moved.with_options(as_of=day), [*changes, Change("--as-of", str(wish.options.as_of), str(day), reason)]


def _movable(wish: LockRequest) -> list[str]:
    """Those most worth keeping first."""
    names = {one.name for one in (*wish.covered(), *wish.constraints) if one.specifier} & wish.matrix.names
    ranked = _ranked(names, wish)
    return [*ranked, "python"] if wish.python and not wish.target.python else ranked


def _ranked(names: Collection[str], wish: LockRequest) -> list[str]:
    return sorted(names, key=lambda name: (_KEPT_FIRST.index(members(name, wish.matrix)[0].kind), name))


def _freed(wish: LockRequest, names: Collection[str]) -> LockRequest:
    for name in names:
        wish = wish.with_range(name, "")
    return wish


def _fewest(wish: LockRequest, names: Sequence[str]) -> list[str]:
    """Keep each pin that can be kept; then look for a smaller set, since keeping one may have cost two."""
    hopeless = [name for name in names if not _freed(wish, set(names) - {name}).is_possible()]
    others = [name for name in names if name not in hopeless]
    if _freed(wish, hopeless).is_possible():
        return hopeless
    moving = list(others)
    for name in others:
        if _freed(wish, {*hopeless, *moving} - {name}).is_possible():
            moving.remove(name)
    smaller = (subset for size in range(1, len(moving)) for subset in combinations(others[::-1], size))
    best = next(
        (one for one in islice(smaller, _MOST_SUBSETS) if _freed(wish, (*hopeless, *one)).is_possible()), moving
    )
    return [name for name in names if name in hopeless or name in best]


def _move(wish: LockRequest, names: Sequence[str]) -> tuple[LockRequest, list[Change]]:
    moving = _fewest(wish, names)
    moved = _freed(wish, moving)
    for name in moving:
        pinned = (moved.with_range(name, f"=={version}") for version in _nearest_first(wish, name))
        moved = next((attempt for attempt in pinned if attempt.is_possible()), moved)
    before = {name: str(wish.range_of(name)) for name in moving}
    reasons = {name: _reason(moved.with_range(name, before[name]), name) for name in moving}
    return moved, [Change(name, before[name], str(moved.range_of(name)), reasons[name]) for name in moving]


def _reason(wish: LockRequest, name: str) -> str:
    """Why a pin could not stay, told with as few of the others as will show it."""
    groups = [{name}, *({name, other} for other in _ranked({one.name for one in wish.covered()}, wish))]
    parts = (replace(wish, requirements=[one for one in wish.requirements if one.name in group]) for group in groups)
    findings = next((part for part in parts if not part.is_possible()), wish).resolve().findings
    own = (finding for finding in findings if name in finding.packages)
    return next(own, findings[0]).message if findings else "it does not fit the other changes"


def _nearest_first(wish: LockRequest, name: str) -> list[Version]:
    """By the number of releases between each and the range that was asked for; upwards on a tie."""
    if name == "python":
        releases = sorted(Version(str(python)) for python in wish.options.pythons or wish.matrix.pythons)
    else:
        builds = (build for package in members(name, wish.matrix) for build in package.builds if not build.yanked)
        releases = sorted({Version(build.version.public) for build in builds if not build.version.is_prerelease})
    clauses = [str(clause).partition("+")[0] for clause in wish.range_of(name)]
    asked = SpecifierSet(",".join(clauses))
    inside = [place for place, release in enumerate(releases) if release in asked]
    inside = inside or [bisect_left(releases, Version(clause.version.removesuffix(".*"))) for clause in asked]
    order = sorted(range(len(releases)), key=lambda place: (min(abs(place - at) for at in inside), -place))
    return [releases[place] for place in order]


def _first_day(wish: LockRequest, after: date) -> date:
    stack = wish.resolve().stack
    packages = [wish.matrix.package_of(build) for build in (stack.builds if stack else ())]
    uploads = {date.fromisoformat(build.uploaded) for package in packages for build in package.builds if build.uploaded}
    days = [*sorted(day for day in uploads if day > after), date.today()]
    place = bisect_left(days, True, key=lambda day: wish.with_options(as_of=day).is_possible())
    return days[min(place, len(days) - 1)]


class UvRelaxer:
    def __init__(
        self, uv_resolver: UvResolver, job: UvRequest, ranges: dict[str, SpecifierSet], bounds: Sequence[Requirement]
    ):
        """`ranges` holds the project's range for each package that may move. `bounds` hold even for those that do."""
        self.uv_resolver, self.job, self.ranges, self.bounds = uv_resolver, job, ranges, bounds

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
        for name in self._likeliest_to_stay(reasons, failure):
            attempt = self._compile(dict.fromkeys(reasons.keys() - {name}, "")) if len(reasons) > 1 else reasons[name]
            if isinstance(attempt, UvFailure):
                reasons[name] = attempt
            else:
                result = attempt
                del reasons[name]
        result = self._nearest(reasons, result)
        return [
            Change(name, str(self.ranges[name]), f"=={result[name].version}", reason.first_reason)
            for name, reason in reasons.items()
            if name in result
        ]

    def _likeliest_to_stay(self, names: Collection[str], failure: UvFailure) -> list[str]:
        """Where either could move, the dependency does and its dependent stays."""
        return sorted(names, key=lambda name: (bool(failure.demands(name)), name))

    def _compile(self, ranges: dict[str, str], **changes: object) -> UvResult | UvFailure:
        job = self.job
        changed = replace(
            job,
            requirements=[with_specifier(one, "") if one.name in ranges else one for one in job.requirements],
            constraints=[
                *(one for one in job.constraints if one.name not in ranges),
                *self.bounds,
                *(Requirement(name + text) for name, text in ranges.items()),
            ],
        )
        return self.uv_resolver.compile(replace(changed, **changes))  # type: ignore[arg-type]

    def _nearest(self, names: Collection[str], found: UvResult) -> UvResult:
        """The lowest release above each old range, or else the highest below it. The others are held by preference."""
        ranges = dict.fromkeys(names, "")
        for name in (name for name in names if name in found):
            edge = max(Version(clause.version.removesuffix(".*")) for clause in self.ranges[name]).public
            others = {one.name: one.version for one in found.values() if one.name != name and one.version}
            binary = [*self.job.only_binary, name] if found[name].kind == "wheel" else self.job.only_binary
            for operator in (">=", "<=") if Version(found[name].version) >= Version(edge) else ("<=",):
                lowest = operator == ">="
                tried = {**ranges, name: operator + edge}
                attempt = self._compile(tried, lowest=lowest, preferences=others, only_binary=binary)
                if not isinstance(attempt, UvFailure):
                    found = attempt
                    break
            ranges[name] = f"=={found[name].version}" if name in found else ""
        return found
