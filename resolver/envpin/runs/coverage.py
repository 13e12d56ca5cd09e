"""Choose, among very many combinations, those that try the most pairs that no run has tried."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, TypeVar

from packaging.requirements import Requirement

from envpin.compat.context import TORCH, Context
from envpin.matrix.cells import CellSettings
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Target
from envpin.model.cell import Pin
from envpin.model.evidence import Record, split_key
from envpin.model.requirements import name_of
from envpin.model.spans import within

T = TypeVar("T")
Factor = tuple[str, str]
"""A package and its version, or `python` and its version."""


class Combination(NamedTuple):
    pins: tuple[Pin, ...]
    python: str

    @property
    def factors(self) -> list[Factor]:
        return [*(pin[:2] for pin in self.pins), ("python", self.python)]


def covered_builds(matrix: Matrix, settings: CellSettings, *, pypi_only: bool) -> dict[str, list[Build]]:
    """Return the wheels that `coverage` in cells.toml names, newest first."""
    found = {}
    for need in settings.coverage:
        package = matrix.package(need.name)
        found[name_of(need.name)] = [
            build
            for build in (package.builds if package else ())
            if build.platform in (settings.platform, "any")
            and (build.confirmed and not build.yanked and not build.version.is_prerelease)
            and (build.variant.startswith("cu") or not build.variant)
            and (build.index == PYPI or not pypi_only)
            and within(build.version, str(need.specifier))
        ]
    return found


def possible_combinations(builds: dict[str, list[Build]], matrix: Matrix, settings: CellSettings) -> list[Combination]:
    """Return each build under each Python. One that is built on torch comes with each torch that it admits."""
    context = Context(Target(platform=settings.platform), matrix)
    pins = {build: Pin.of(build) for same in builds.values() for build in same}
    pythons = {build: [python.text for python in settings.pythons if build.serves(python)] for build in pins}
    beside_torch = {name_of(need.name) for request in settings.requests for need in request if _has_torch(request)}
    found = []
    for build, pin in pins.items():
        needs = context.required(build, TORCH)
        if build.name == TORCH or not (needs or build.name in beside_torch):
            found += [Combination((pin,), python) for python in pythons[build]]
            continue
        for torch in builds.get(TORCH, ()):
            if _pairs_with(build, torch) and all(need.specifier.contains(torch.version) for need in needs):
                both = (pins[torch], pin)
                found += [Combination(both, python) for python in pythons[build] if python in pythons[torch]]
    return found


def _has_torch(request: Iterable[Requirement]) -> bool:
    return any(name_of(need.name) == TORCH for need in request)


def _pairs_with(build: Build, torch: Build) -> bool:
    return build.platform == "any" or build.version.local == torch.version.local


class Coverage:
    """The single versions, and the pairs of them, that have been tried."""

    def __init__(self, names: Iterable[str], records: Iterable[Record]) -> None:
        self._names = frozenset(names)
        self._tried: set[tuple[Factor, ...]] = set()
        for python, stack in {(record.python, record.stack) for record in records}:
            self.add(map(split_key, stack), python)

    def add(self, versions: Iterable[Factor], python: str) -> None:
        factors = [*(factor for factor in versions if factor[0] in self._names), ("python", python)]
        self._tried.update((factor,) for factor in factors)
        self._tried.update(permutations(factors, 2))

    def has(self, factor: Factor) -> bool:
        return (factor,) in self._tried

    def gain(self, combination: Combination) -> int:
        factors = combination.factors
        return sum(part not in self._tried for size in (1, 2) for part in combinations(factors, size))

    def best_first(self, pool: Sequence[Combination], accept: Callable[[Combination], T | None]) -> Iterator[T]:
        """Yield what `accept` makes of the pool, as a greedy set cover.

        Gains only fall, so only the top is scored again.
        """
        heap = [(-self.gain(combination), number) for number, combination in enumerate(pool)]
        heapq.heapify(heap)
        while heap:
            score, number = heapq.heappop(heap)
            gain = self.gain(pool[number])
            if gain and gain < -score:
                heapq.heappush(heap, (-gain, number))
            elif gain and (chosen := accept(pool[number])) is not None:
                self.add(pool[number].factors, pool[number].python)
                yield chosen
