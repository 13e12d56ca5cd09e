"""The fewest changes of version that mend an installed set, or that let it meet further requirements."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, takewhile
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.bounds import bounds_of, bounds_outside
from envpin.compat.context import TORCH, Context
from envpin.model import PYPI, Build, Finding, Stack
from envpin.model.requirements import name_of
from envpin.solve.choose import Request
from envpin.solve.options import Options
from envpin.solve.smallest_change import ChangeSearch

_MAX_SMALL_SETS = 24
_MAX_GROUPS = 5000


class Repair(NamedTuple):
    builds: tuple[Build, ...] = ()
    bounds: tuple[str, ...] = ()
    """On packages that need no particular build."""
    stack: Stack = Stack(())
    """All that the solver chose, changed or not."""

    @property
    def cost(self) -> tuple[int, int]:
        """A sort key: the number of changes, then how many of them download a framework's gigabytes."""
        heavy = sum(bool(build.cuda) + (build.name == TORCH) for build in self.builds)
        return len(self.builds) + len(self.bounds), heavy


@dataclass(frozen=True)
class RepairSearch:
    known: Mapping[str, Build]
    """The installed packages that the matrix has builds of."""
    versions: Mapping[str, Version]
    """Of every installed package."""
    context: Context
    wanted: Sequence[Requirement] = ()
    """What must hold afterwards too."""
    pypi_only: bool = False

    def fewest_changes(self, errors: Sequence[Finding]) -> Repair | None:
        """Return the smallest repair, or `None` if no change of versions helps. Raises `GaveUp` when out of steps."""
        faults = [faulted for error in errors if (faulted := self.known.keys() & set(error.packages))]
        if not faults and not self.wanted:
            return None
        hint = "Run `envpin resolve` with the packages that you need, and install its answer."
        search = ChangeSearch("a repair", hint)

        def is_enough(free: Collection[str]) -> bool:
            return self._request(free).any_stack() is not None

        repairs: list[Repair] = []
        small_sets = islice(self._sets_to_free(faults), _MAX_SMALL_SETS)
        could_be_smaller = takewhile(lambda free: all(len(free) <= found.cost[0] for found in repairs), small_sets)
        for free in search.passing(could_be_smaller, is_enough):
            repairs += filter(None, [self._with_free(free)])
        if repairs or not is_enough(self.known):
            return min(repairs, key=lambda repair: repair.cost, default=None)
        # The faults are many, or a repair must move packages that are not at fault. Frameworks are spared first.
        installed = sorted(self.known, key=lambda name: (name != TORCH, not self.known[name].cuda, name))
        return self._with_free(search.minimal(installed, is_enough))

    def _sets_to_free(self, faults: list[set[str]]) -> Iterator[set[str]]:
        """Yield the sets that touch every fault, smallest first. A package may take along what is built for it."""
        suspects, context = sorted(set().union(*faults)), self.context
        tied = [
            name
            for name, build in self.known.items()
            if name not in suspects
            and context.package(build).kind != "plain"
            and any(context.required(build, suspect) for suspect in suspects)
        ]
        yield set()  # The fault may lie with a package outside the matrix, which only needs a bound.
        for size in range(1, len(suspects) + len(tied) + 1):
            groups = map(set, islice(combinations([*suspects, *tied], size), _MAX_GROUPS))
            yield from (group for group in groups if all(group & fault for fault in faults))

    def _request(self, free: Collection[str], *limits: Requirement) -> Request:
        """Return the request for the installed packages in which only those of `free`, and the wanted, may change."""
        known, context = self.known, self.context
        free = {*free, *(name_of(wanted.name) for wanted in self.wanted)} & known.keys()
        brought = {name for owner in free for name in context.mentioned(known[owner]) if name in known}
        carried = {name for name in brought if context.package(known[name]).optional}
        held = [Requirement(build.pin) for name, build in known.items() if name not in free and name not in carried]
        loose = [Requirement(f"{name}[{known[name].extra}]" if known[name].extra else name) for name in sorted(free)]
        asked = [pin for pin in held if not context.package(known[name_of(pin.name)]).optional] + loose
        pypi_only = self.pypi_only or (TORCH in known and TORCH not in free and known[TORCH].index == PYPI)
        options = Options(pypi_only=pypi_only, prefer="newest", constraints=(*held, *limits), explain=False)
        return Request([*asked, *self.wanted], context.target, context.matrix, options)

    def _with_free(self, free: Collection[str]) -> Repair | None:
        """Return the repair that changes only `free`. Another variant of a framework beats another release."""
        frameworks = (self.known[name] for name in free if self.known[name].cuda or name == TORCH)
        same = [Requirement(f"{build.name}=={build.version.public}") for build in frameworks]
        for limits in (same, []) if same else ([],):
            if answer := self._request(free, *limits).answer():
                repair = self._difference(answer.stack)
                return repair if repair.builds or repair.bounds or self.wanted else None
        return None

    def _difference(self, stack: Stack) -> Repair:
        """Return how a stack differs from what is installed. A companion that the solver adds is no part of that."""
        builds = tuple(
            build
            for build in stack.builds
            if (old := self.known.get(build.name))
            and (old.version.public, old.variant) != (build.version.public, build.variant)
        )
        # A new build also bounds what is installed beside the stack.
        beside = [
            bound.requirement
            for build in builds
            for bound in bounds_of(build, self.context)
            if not bound.build and not stack.get(name_of(bound.requirement.name))
        ]
        bounds = dict.fromkeys(
            f"{bound.name}{bound.specifier}"
            for bound in (*bounds_outside(stack, self.context), *beside)
            if (version := self.versions.get(name_of(bound.name))) and not bound.specifier.contains(version, True)
        )
        return Repair(builds, tuple(bounds), stack)
