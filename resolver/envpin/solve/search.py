"""Choose one build per package so that every pair fits: backtracking that learns from each dead end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from packaging.version import Version

from envpin.model import Build, Cause, Finding
from envpin.model.spans import parse_version, within
from envpin.util.errors import EnvpinError

MAX_STEPS = 100_000
"""How many times one search may look for a package's next build."""
_FIRST_RESTART = 8
"""How many dead ends pass before the packages are first reordered."""

_Span = Callable[[Build, str], str]


class GaveUp(EnvpinError):
    """A search ran out of steps, so nothing is known either way."""

    def as_warning(self) -> Finding:
        return Finding(Cause.GAVE_UP, "warning", self.message, self.hint)


class _Pick:
    """One build of a package, or `None` to leave the package out."""

    __slots__ = ("bit", "build", "fits", "name")

    def __init__(self, name: str, build: Build | None, rank: int) -> None:
        self.name, self.build, self.bit = name, build, 1 << rank
        self.fits: set[_Pick] = set()


class _Domain:
    """A package's picks, best first and made on demand. A set of them is an integer with one bit for each."""

    def __init__(self, name: str, builds: Iterable[Build | None]) -> None:
        self._name, self._builds = name, enumerate(builds)
        self.picks: list[_Pick] = []
        self._releases: dict[str, tuple[int, dict[tuple[str, Version, str], int]]] = {}
        """For each other package: how many picks are grouped, and those with one release and one range for it."""
        self._members: set[str] = set()
        self._outside: dict[tuple[object, ...], int] = {}
        self._nogoods: dict[_Pick | None, dict[tuple[_Pick, ...], int]] = {}
        """The picks that each combination of other picks rules out, filed under the combination's last member."""

    def best_outside(self, closed: int) -> _Pick | None:
        rank = (~closed & (closed + 1)).bit_length() - 1
        if rank == len(self.picks) and (made := next(self._builds, None)):
            self.picks.append(_Pick(self._name, made[1], rank))
        return self.picks[rank] if rank < len(self.picks) else None

    def outside_spans(self, other: Build, span: _Span) -> int:
        """Return the picks, of those made so far, that are outside `other`'s range for them or have one without it."""
        count, groups = self._releases.get(other.name, (0, {}))
        for pick in self.picks[count:]:
            if build := pick.build:
                key = build.name, parse_version(build.version.public), span(build, other.name)
                self._members.add(build.name)
                groups[key] = groups.get(key, 0) | pick.bit
        self._releases[other.name] = len(self.picks), groups
        # The variants of a release mostly state the same ranges, and so share one answer.
        spans = {name: span(other, name) for name in self._members if name != other.name}
        asked = other.name, other.version.public, len(self.picks), *spans.values()
        if asked not in self._outside:
            self._outside[asked] = sum(
                bits
                for (name, release, own), bits in groups.items()
                if name in spans and not (within(other.version, own) and within(release, spans[name]))
            )
        return self._outside[asked]

    def rule_out(self, bits: int, others: tuple[_Pick, ...]) -> None:
        filed = self._nogoods.setdefault(others[-1] if others else None, {})
        filed[others] = filed.get(others, 0) | bits

    def ruled_out(self, trail: Sequence[_Pick]) -> Iterator[tuple[tuple[_Pick, ...], int]]:
        """Yield each combination within `trail` that rules out some picks, and those picks."""
        made = set(trail)
        for last in (None, *trail):
            for others, bits in self._nogoods.get(last, {}).items():
                if made.issuperset(others):
                    yield others, bits


class BuildSearch:
    """A complete search: its failure is a proof, and `best` is first by `order` and then by each `domain`'s order.

    A package outside `required` is left out unless a chosen build `wants` it. The picks to blame for a dead end are
    remembered as a nogood, and the packages that are blamed most often are decided first. A conflict among a few
    packages is therefore proved once, and not under every release of the others.

    `span` gives a range outside which no release of a package `fits` a build, so that many are ruled out at once.
    """

    def __init__(
        self,
        order: Sequence[str],
        domain: Callable[[str], Iterable[Build]],
        fits: Callable[[Build, Build], bool],
        required: Collection[str],
        wants: Callable[[Build, str], bool] = lambda build, name: False,
        span: _Span = lambda build, name: "",
    ) -> None:
        self._fits, self._wants, self._span = fits, wants, span
        self._domains = {
            name: _Domain(name, chain(() if name in required else (None,), domain(name))) for name in order
        }
        self._blame_counts: Counter[str] = Counter()
        self._steps = 0

    def any(self) -> dict[str, Build] | None:
        """Return some set that fits, which is quicker to find than the best."""
        return _builds(self._complete([]))

    def best(self) -> dict[str, Build] | None:
        """Return the best set: each package in turn gets the first pick with which the rest can be completed."""
        settled: list[_Pick] = []
        witness = self._complete(settled)
        for name in self._domains:
            while witness and (pick := self._first_fit(name, settled)):
                if pick in witness:
                    settled.append(pick)
                    break
                witness = self._complete([*settled, pick]) or witness
        return None if witness is None else _builds(settled)

    def forbid(self, chosen: dict[str, Build]) -> None:
        """Rule out one or more builds of an earlier answer as a combination."""
        self._learn([pick for name in chosen for pick in self._domains[name].picks if pick.build is chosen[name]])

    def _complete(self, fixed: list[_Pick]) -> list[_Pick] | None:
        """Return `fixed` with a pick for every other package. On failure, a nogood within `fixed` has been learned."""
        trail, agenda = list(fixed), self._agenda(fixed)
        dead_ends, restart_at = 0, _FIRST_RESTART
        while len(trail) < len(self._domains):
            name = agenda[len(trail) - len(fixed)]
            if pick := self._first_fit(name, trail):
                trail.append(pick)
                continue
            blamed = self._blamed(name, trail)
            self._learn(blamed)
            self._blame_counts.update((name, name, *(pick.name for pick in blamed)))
            if not blamed or blamed[-1] in fixed:
                return None
            del trail[trail.index(blamed[-1]) :]
            dead_ends += 1
            if dead_ends == restart_at:
                trail, agenda, restart_at = list(fixed), self._agenda(fixed), 2 * restart_at
        return trail

    def _agenda(self, fixed: Sequence[_Pick]) -> list[str]:
        decided = {pick.name for pick in fixed}
        undecided = (name for name in self._domains if name not in decided)
        return sorted(undecided, key=lambda name: -self._blame_counts[name])

    def _first_fit(self, name: str, trail: Sequence[_Pick]) -> _Pick | None:
        """Return the package's best pick that fits `trail` and completes no nogood."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            message = f"the search gave up after {MAX_STEPS} steps, with no answer either way"
            raise GaveUp(message, "Narrow the request: pin torch, or give --python.")
        domain, closed, suspects, screened = self._domains[name], 0, list(trail), set()
        for _, bits in domain.ruled_out(trail):
            closed |= bits
        while pick := domain.best_outside(closed):
            for other in suspects:
                if other not in pick.fits and not self._agree(other, pick):
                    break
            else:
                return pick
            bits = pick.bit
            if other.build and other not in screened:
                screened.add(other)
                bits |= domain.outside_spans(other.build, self._span)
            domain.rule_out(bits, (other,))
            closed |= bits
            if other is not suspects[0]:  # What ruled out one release is likely to rule out the next.
                suspects.remove(other)
                suspects.insert(0, other)
        return None

    def _agree(self, first: _Pick, second: _Pick) -> bool:
        if first.build and second.build:
            agree = self._fits(first.build, second.build)
        elif first.build:
            agree = not self._wants(first.build, second.name)
        else:
            agree = not (second.build and self._wants(second.build, first.name))
        if agree:
            first.fits.add(second)
            second.fits.add(first)
        return agree

    def _blamed(self, name: str, trail: Sequence[_Pick]) -> list[_Pick]:
        """Return picks of `trail`, in its order, that rule out a whole package. None of them can be spared."""
        domain = self._domains[name]
        reasons, everything = list(domain.ruled_out(trail)), (1 << len(domain.picks)) - 1
        involved = {pick for others, _ in reasons for pick in others}
        blamed = [pick for pick in trail if pick in involved]
        for pick in blamed[::-1]:
            rest, closed = [reason for reason in reasons if pick not in reason[0]], 0
            for _, bits in rest:
                closed |= bits
            if closed == everything:
                reasons = rest
                blamed.remove(pick)
        return blamed

    def _learn(self, nogood: Sequence[_Pick]) -> None:
        for pick in nogood:
            self._domains[pick.name].rule_out(pick.bit, tuple(other for other in nogood if other is not pick))


def _builds(picks: Sequence[_Pick] | None) -> dict[str, Build] | None:
    return None if picks is None else {pick.name: pick.build for pick in picks if pick.build}
