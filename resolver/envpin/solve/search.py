"""Choose one build per package with resolvelib, so that the judge accepts every pair."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from envpin.model import Build
from envpin.util.errors import EnvpinError

MAX_ROUNDS = 100_000


class Choice(NamedTuple):
    name: str
    build: Build | None
    """`None` leaves the package out."""


class Beside(NamedTuple):
    """The requirement that `name` fits beside an earlier choice."""

    name: str
    choice: Choice | None


class Search(AbstractProvider[Beside, Choice, str]):
    """Finds the first fitting choices by `order`, and within a package by the order of its `domain`.

    Every choice puts a requirement on every later package. resolvelib then never repins or jumps over a choice, so its
    answer is the best one and its failure is a proof. Remembering each dead end keeps it from trying that again under
    every release of a package that has no part in it.
    """

    def __init__(
        self,
        order: Sequence[str],
        domain: Callable[[str], Iterable[Build]],
        fits: Callable[[Build, Build], bool],
        required: Collection[str],
        wants: Callable[[Build, str], bool] = lambda build, name: False,
        wanted_later: Collection[str] = (),
    ) -> None:
        self._order, self._domain, self._fits, self._wants = order, domain, fits, wants
        self._required, self._wanted_later = required, wanted_later
        self._position = {name: position for position, name in enumerate(order)}
        self._dead_ends: dict[Choice | None, list[frozenset[Choice]]] = {}
        """Sets of choices that no answer holds, each filed under its last one."""

    def run(self) -> dict[str, Build] | None:
        resolver: Resolver[Beside, Choice, str] = Resolver(self, BaseReporter())
        try:
            result = resolver.resolve([Beside(name, None) for name in self._order], max_rounds=MAX_ROUNDS)
        except ResolutionImpossible:
            return None
        except ResolutionTooDeep:
            message = f"gave up after {MAX_ROUNDS} steps, with no answer either way"
            raise EnvpinError(message, "Narrow the request: pin torch, or give --python.") from None
        return {name: build for name in self._order if (build := result.mapping[name].build)}

    def identify(self, requirement_or_candidate: Beside | Choice) -> str:
        return requirement_or_candidate.name

    def get_preference(self, identifier: str, *_: Any, **__: Any) -> int:
        return self._position[identifier]

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Beside]],
        incompatibilities: Mapping[str, Iterator[Choice]],
    ) -> Callable[[], Iterator[Choice]]:
        earlier = [requirement.choice for requirement in requirements[identifier] if requirement.choice]
        return partial(self._matches, identifier, earlier, set(incompatibilities[identifier]))

    def _matches(self, name: str, earlier: Sequence[Choice], tried: Collection[Choice]) -> Iterator[Choice]:
        """The choices that fit. If all are ruled out, remember which of the earlier ones are to blame."""
        made, blamed, offered = frozenset(earlier), set[Choice](), []
        if self._is_dead_end(made):
            return
        for choice in self._offers(name, earlier):
            if (culprits := self._culprits(choice, earlier, made, blamed)) is not None:
                blamed |= culprits
                continue
            offered.append(choice)
            if choice not in tried:
                yield choice
                if self._is_dead_end(made):
                    return
        for choice in offered:
            if (culprits := self._learned(choice, made)) is None:
                return
            blamed |= culprits
        last = max(blamed, key=lambda choice: self._position[choice.name], default=None)
        self._dead_ends.setdefault(last, []).append(frozenset(blamed) - {last})

    def _is_dead_end(self, made: frozenset[Choice]) -> bool:
        return any(self._learned(choice, made) is not None for choice in (None, *made))

    def _learned(self, choice: Choice | None, made: frozenset[Choice]) -> frozenset[Choice] | None:
        return next((others for others in self._dead_ends.get(choice, ()) if others <= made), None)

    def _culprits(
        self, choice: Choice, earlier: Sequence[Choice], made: frozenset[Choice], blamed: Collection[Choice]
    ) -> frozenset[Choice] | None:
        """Earlier choices that rule this one out, if any do. Those already blamed come first, to keep the set small."""
        for other in sorted(earlier, key=lambda other: (other not in blamed, -self._position[other.name])):
            if not self._agree(other, choice):
                return frozenset((other,))
        return self._learned(choice, made)

    def _offers(self, name: str, earlier: Sequence[Choice]) -> Iterator[Choice]:
        needed = name in self._required or any(other.build and self._wants(other.build, name) for other in earlier)
        if name not in self._required:
            yield Choice(name, None)
        if needed or name in self._wanted_later or len(earlier) < self._position[name]:
            yield from (Choice(name, build) for build in self._domain(name))

    def _agree(self, first: Choice, second: Choice) -> bool:
        if first.build and second.build:
            return self._fits(first.build, second.build)
        if first.build:
            return not self._wants(first.build, second.name)
        return not (second.build and self._wants(second.build, first.name))

    def is_satisfied_by(self, requirement: Beside, candidate: Choice) -> bool:
        return requirement.choice is None or self._agree(requirement.choice, candidate)

    def get_dependencies(self, candidate: Choice) -> list[Beside]:
        return [Beside(name, candidate) for name in self._order[self._position[candidate.name] + 1 :]]
