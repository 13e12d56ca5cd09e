"""The smallest-change search that explanations, `--relax` and doctor's repair share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import TypeVar

from envpin.solve.search import GaveUp

MAX_TRIALS = 5000
"""The step budget of one smallest-change search. A step is one trial of a changed request."""
_MAX_SHORTCUTS = 120
"""How many smaller subsets are tried once a minimal one is known."""

Item = TypeVar("Item")


class ChangeSearch:
    """Trials under one budget. Every method raises `GaveUp` when it is spent, so a failed trial is always a real one.

    `is_enough` must be monotonic: if it holds for some items, it holds for any more.
    """

    def __init__(self, goal: str, hint: str) -> None:
        self._goal, self._hint, self._trials = goal, hint, 0

    def _spend(self) -> None:
        self._trials += 1
        if self._trials > MAX_TRIALS:
            raise GaveUp(f"the search for {self._goal} gave up after {MAX_TRIALS} steps", self._hint)

    def passing(self, candidates: Iterable[Item], test: Callable[[Item], object]) -> Iterator[Item]:
        """Yield the candidates that pass a test. Give them nearest first."""
        for candidate in candidates:
            self._spend()
            if test(candidate):
                yield candidate

    def minimal(self, items: Sequence[Item], is_enough: Callable[[list[Item]], bool]) -> list[Item]:
        """Return a subset from which no item can be spared, sparing the earliest first. The whole must be enough."""
        needed: list[Item] = []
        rest, stride = list(items), 1
        while rest:
            self._spend()
            if is_enough(needed + rest[stride:]):
                rest, stride = rest[stride:], stride + 1
            elif stride > 1 and len(rest) > 1:
                stride = 1
            else:
                needed.append(rest.pop(0))
        return needed

    def smallest(self, items: Sequence[Item], is_enough: Callable[[list[Item]], bool]) -> list[Item]:
        """Return a minimal subset, or a smaller one if there is one: sparing one item may have cost two others."""
        minimal = self.minimal(items, is_enough)
        if len(minimal) < 2:
            return minimal
        essential = list(
            self.passing(minimal, lambda item: not is_enough([other for other in items if other is not item]))
        )
        others = [item for item in reversed(items) if item not in essential]
        extras = (extra for size in range(1, len(minimal) - len(essential)) for extra in combinations(others, size))
        subsets = ([item for item in items if item in essential or item in extra] for extra in extras)
        return next(self.passing(islice(subsets, _MAX_SHORTCUTS), is_enough), minimal)
