"""Pick the Python, and weigh proven stacks against newer ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envpin.compat.context import TORCH
from envpin.compat.driver import min_driver
from envpin.compat.judge import Judge
from envpin.compat.records import evidence_level, passing_sets
from envpin.matrix.store import Matrix
from envpin.model import Alternative, Build, Level, PartialVersion, Stack, Target
from envpin.model.finding import errors_in
from envpin.model.requirements import parse_stored
from envpin.solve.options import Options
from envpin.solve.prebuilt import with_fewest_compiles
from envpin.solve.problem import STRICT, Problem
from envpin.solve.search import GaveUp

MAX_PROVEN_SETS = 200
"""How many recorded sets one request judges before it gives them up."""


class Answer(NamedTuple):
    stack: Stack
    target: Target
    evidence: Level
    min_driver: PartialVersion | None
    first_tier: int = STRICT
    """No earlier tier has a stack, on this target or on a more limited one."""
    from_wheels: frozenset[str] = frozenset()
    """The packages that were kept from being compiled."""
    with_compiler: Stack | None = None
    """The best stack if they are compiled."""

    def as_alternative(self, change: str) -> Alternative:
        return Alternative(change, self.stack, self.target.python, self.min_driver, self.evidence)


@dataclass(frozen=True)
class Request:
    """Requirements for a target whose Python may still be open."""

    requirements: Sequence[Requirement]
    target: Target
    matrix: Matrix
    options: Options
    first_tier: int = STRICT

    def on(self, **changes: object) -> Request:
        """Return the same request on a changed target."""
        return replace(self, target=replace(self.target, **changes))  # type: ignore[arg-type]

    def problem(self) -> Problem:
        return Problem(self.requirements, self.target, self.matrix, self.options)

    @property
    def pythons(self) -> Sequence[PartialVersion]:
        return (self.target.python,) if self.target.python else self.options.pythons or self.matrix.pythons

    def answer(self) -> Answer | None:
        """Return the best stack as the options rank them, and with prebuilt wheels where those cost little."""
        best = self.best()
        return best and with_fewest_compiles(self, best)

    def tier_of(self, answer: Answer) -> int:
        return self.on(python=answer.target.python).problem().tier_of(answer.stack)

    def best(self) -> Answer | None:
        """Return the best stack as the options rank them, whatever it compiles."""
        if errors_in(Judge(self.target, self.matrix).machine()):
            return None
        must_be_proven = self.options.min_evidence >= Level.BUILT
        by_period = self.options.period.as_of and not self.options.has_record
        if (self.options.prefer == "newest" or by_period) and not must_be_proven:
            return self.newest()
        return self.proven() or (None if must_be_proven else self.newest())

    def any_stack(self, like: Stack | None = None) -> Stack | None:
        """Return some stack that has no error under some Python, whatever its evidence. `like` is tried first."""
        pythons = self.pythons
        if len(pythons) > 1:
            # One search with Python left open refutes most impossible requests, and else shows which Python to try.
            like = self.problem().any_stack(like)
            pythons = _best_served(pythons, like.builds) if like else ()
        return next(filter(None, (self.on(python=python).problem().any_stack(like) for python in pythons)), None)

    def newest(self) -> Answer | None:
        """Return the newest stack without errors, under the first Python that allows it."""
        first, *others = self.pythons
        problem = self.on(python=first).problem()
        if not others:
            found = problem.solve(self.first_tier)
            return found and self._answer(found.stack, first)._replace(first_tier=found.tier)
        if self.first_tier == STRICT and (stack := problem.solve_at_newest()):
            return self._answer(stack, first)
        # With Python left open, the search finds how good the stack can be under any of them.
        ideal = self.problem().solve(self.first_tier)
        if ideal is None:
            return None
        asked = [build for build in ideal.stack.builds if build.name in ideal.stack.requested]
        leads = [
            build for build in ideal.stack.builds if build in asked or problem.context.package(build).kind != "plain"
        ]
        fallback = None
        for python in _best_served(self.pythons, leads):
            found = self.on(python=python).problem().solve(ideal.tier)
            if found and found.tier <= ideal.tier and all(same_release(build, found.stack) for build in asked):
                return self._answer(found.stack, python)._replace(first_tier=ideal.tier)
            fallback = fallback or (self._answer(found.stack, python) if found else None)
            if fallback and not all(build.serves(python) for build in leads):
                break
        return fallback

    def _answer(self, stack: Stack, python: PartialVersion) -> Answer:
        target = replace(self.target, python=python)
        return Answer(stack, target, evidence_level(stack, target, self.matrix), min_driver(stack, target, self.matrix))

    def proven(self) -> Answer | None:
        """Return the newest recorded set that fits."""
        wanted = max(self.options.min_evidence, Level.BUILT)
        recorded = self._recorded(wanted)
        for python, pins in islice(recorded, MAX_PROVEN_SETS):
            held = replace(self.options, constraints=(*self.options.constraints, *pins))
            found = replace(self.on(python=python), options=held).problem().solve()
            if found and (answer := self._answer(found.stack, python)).evidence >= wanted:
                return answer
        if self.options.min_evidence >= Level.BUILT and next(recorded, None):
            message = f"the search gave up after {MAX_PROVEN_SETS} recorded sets, with no answer either way"
            raise GaveUp(message, "Narrow the request, or lower --min-evidence.")
        return None

    def _recorded(self, level: Level) -> Iterator[tuple[PartialVersion, list[Requirement]]]:
        problem = self.problem()

        def accept(name: str, version: str) -> bool:
            if not problem.specifiers.get(name, SpecifierSet()).contains(version, prereleases=True):
                return False
            return problem.may_choose(name, version)

        names = [name for name in problem.order if name in problem.requested]
        if TORCH not in names and any(problem.always_brings(name, TORCH) for name in names):
            names.append(TORCH)
        for recorded in passing_sets(names, self.target, self.matrix, accept) if names else ():
            python = next((python for python in self.pythons if python.agrees(recorded.python)), None)
            if python and recorded.level >= level:
                yield python, [parse_stored(f"{name}=={version}") for name, version in recorded.packages.items()]


class Trials:
    """Tells whether requests that differ little have answers. Each search starts from the last stack found."""

    def __init__(self) -> None:
        self._last: Stack | None = None

    def is_possible(self, request: Request) -> bool:
        if request.options.min_evidence >= Level.BUILT:
            return request.answer() is not None
        stack = request.any_stack(self._last)
        self._last = stack or self._last
        return stack is not None


def with_platform(target: Target) -> Target:
    """Return the target with the platform that it states, or that its GPU comes with, or else Linux."""
    platforms = (target.platform, *(gpu.platform for gpu in target.gpus))
    return replace(target, platform=next(filter(None, platforms), "linux"))


def _best_served(pythons: Sequence[PartialVersion], builds: Sequence[Build]) -> list[PartialVersion]:
    return sorted(pythons, key=lambda python: sum(not build.serves(python) for build in builds))


def same_release(build: Build, stack: Stack) -> bool:
    chosen = stack.get(build.name)
    return chosen is not None and chosen.version.public == build.version.public
