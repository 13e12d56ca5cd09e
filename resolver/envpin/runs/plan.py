"""Pick the cells that are worth running, most valuable first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, product
from typing import NamedTuple, TypeVar

from packaging.requirements import Requirement

from envpin.compat.context import TORCH
from envpin.matrix.cells import Runner, Settings
from envpin.matrix.evidence import all_records
from envpin.matrix.evidence_tables import REPEATS, open_failures
from envpin.matrix.store import Matrix
from envpin.model import Build, PartialVersion
from envpin.model.cell import Cell, Pin
from envpin.model.evidence import NO_RUNNER, arch_key
from envpin.model.requirements import parse_stored
from envpin.runs import clock
from envpin.runs.answers import Answers, Question
from envpin.runs.cells import Cells, Placed, serves
from envpin.runs.coverage import Candidate, Coverage, candidates, covered_builds
from envpin.runs.history import History
from envpin.runs.learned import retries
from envpin.util.errors import InputError

Request = Sequence[Requirement]
T = TypeVar("T")
_MOST_JOBS = 256
"""GitHub refuses a larger job matrix."""


class Planned(NamedTuple):
    placed: Placed
    reason: str
    """`listed`, `answer`, `retry`, `new`, `stale` or `coverage`."""
    build: bool
    """Whether it lacks a run on a machine without a GPU."""
    runners: tuple[Runner, ...]
    """The GPU runners on which it lacks one."""

    @property
    def id(self) -> str:
        return self.placed.cell.id

    def to_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "reason": self.reason,
            "python": self.placed.cell.python,
            "packages": self.placed.stack.packages,
            "archs": [arch_key(gpu) for gpu in self.placed.gpus],
            "runners": [runner.label for runner in self.runners],
        }


class Planner:
    def __init__(self, matrix: Matrix, settings: Settings, now: str, *, pypi_only: bool = False) -> None:
        self.cells = Cells(matrix, settings)
        self._matrix, self._settings, self._now, self._pypi_only = matrix, settings, now, pypi_only
        self._records = all_records(matrix)
        self._stale_before = clock.shifted(now, -settings.stale_days)
        self._history = History(self._records, self._stale_before, settings.checks)
        self._torch_alone = Answers([parse_stored(TORCH)], None, settings.platform, matrix)
        self._seen: set[Cell] = set()
        self._impossible: set[tuple[Pin, ...]] = set()

    def plan(self, budget: int) -> list[Planned]:
        """Later tiers are not even looked at once the budget is spent."""
        listed = filter(None, (self._consider(cell, "listed") for cell in self._settings.cells))
        tiers = chain(listed, self._answers(), self._retries(), self._new_releases(), self._stale(), self._pairs())
        return list(islice(tiers, budget))

    @cached_property
    def builds(self) -> dict[str, list[Build]]:
        return covered_builds(self._matrix, self._settings, pypi_only=self._pypi_only)

    @cached_property
    def pool(self) -> list[Candidate]:
        return candidates(self.builds, self._matrix, self._settings)

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage((need.name for need in self._settings.coverage), self._records)

    def _consider(self, cell: Cell, reason: str, *, again: bool = False) -> Planned | None:
        """The cell, unless it is planned already, cannot run, or has fresh records for every machine."""
        if cell in self._seen or (self._pypi_only and any("+" in pin.version for pin in cell.pins)):
            return None
        self._seen.add(cell)
        try:
            placed = self.cells.place(cell)
        except InputError:
            return None
        build = again or self._history.needs_build(placed)
        runners = tuple(
            runner
            for runner in self._settings.runners
            if (again or self._history.needs_run(placed, runner))
            and serves(placed.stack, replace(placed.target, gpus=(runner.gpu,), driver=runner.driver), placed.matrix)
        )
        if not build and not runners:
            return None
        self._coverage.add(placed.stack.packages.items(), cell.python)
        return Planned(placed, reason, build, runners)

    def _answers(self) -> Iterator[Planned]:
        """Every request under its default Python, and then the first request under each other Python."""
        settings = self._settings
        if settings.project:
            project = self.cells.project
            python = PartialVersion.parse(project.python).first(2) if project.python else None
            for each in settings.pythons or (python,):
                yield from self._answers_to(project.requirements, each, project=True)
        for request in settings.requests:
            yield from self._answers_to(request, None)
        for request, python in product(settings.requests[:1], settings.pythons):
            yield from self._answers_to(request, python)

    def _answers_to(
        self, request: Request, python: PartialVersion | None, *, project: bool = False
    ) -> Iterator[Planned]:
        answers = Answers(request, python, self._settings.platform, self._matrix, self._torch_alone)
        indexes = dict.fromkeys((self._pypi_only, True))
        for gpu, driver, pypi_only in product(self._settings.gpus, (None, *self._settings.drivers), indexes):
            answer = answers.to(Question(gpu, driver, pypi_only))
            if answer.stack and answer.stack.builds:
                yield from filter(
                    None, [self._consider(self.cells.cell_of(request, answer, project=project), "answer")]
                )

    def _retries(self) -> Iterator[Planned]:
        """Failures that have not repeated yet, and releases that came out beyond a learned bound."""
        unconfirmed = [runs[-1] for _, runs in open_failures(self._records) if len(runs) < REPEATS]
        for cell in _cells_named([record.cell for record in unconfirmed if record.runner != NO_RUNNER]):
            yield from filter(None, [self._consider(cell, "retry", again=True)])
        for cell in retries(self._matrix, self._records):
            yield from filter(None, [self._consider(cell, "retry")])

    def _new_releases(self) -> Iterator[Planned]:
        since = clock.shifted(self._now, -self._settings.new_days)[:10]
        new = [build for builds in self.builds.values() for build in builds if build.uploaded >= since]
        for build in sorted(new, key=lambda build: build.uploaded, reverse=True):
            if not self._coverage.has((build.name, str(build.version))):
                pin = Pin.of(build)
                # The pool has the newest torch and the preferred Python first.
                found = (self._from_pool(each, "new") for each in self.pool if each.pins[-1] == pin)
                yield from islice(filter(None, found), 1)

    def _stale(self) -> Iterator[Planned]:
        """Oldest first. Failed cells come round too, since a later pass is what lifts a failure."""
        latest = {record.cell: record.when for record in self._records if record.runner != NO_RUNNER}
        old = sorted((when, cell) for cell, when in latest.items() if when < self._stale_before)
        for cell in _cells_named([cell for _, cell in old]):
            yield from filter(None, [self._consider(cell, "stale")])

    def _pairs(self) -> Iterator[Planned]:
        yield from self._coverage.best_first(self.pool, lambda candidate: self._from_pool(candidate, "coverage"))

    def _from_pool(self, candidate: Candidate, reason: str) -> Planned | None:
        """The pool is only roughly filtered, so the solver has the last word."""
        if candidate.pins in self._impossible:
            return None
        request = [parse_stored(pin.requirement) for pin in candidate.pins]
        pypi_only = not any("+" in pin.version for pin in candidate.pins)
        answers = Answers(request, PartialVersion.parse(candidate.python), self._settings.platform, self._matrix)
        for gpu in self._settings.gpus[:2]:
            answer = answers.to(Question(gpu, None, pypi_only))
            if answer.stack:
                return self._consider(self.cells.cell_of(request, answer), reason)
        self._impossible.add(candidate.pins)
        return None


def _cells_named(ids: Sequence[str]) -> Iterator[Cell]:
    for text in ids:
        with suppress(InputError):
            yield Cell.parse(text)


def ci_jobs(plan: Sequence[Planned]) -> dict[str, object]:
    """Return the `jobs` of a plan for a workflow's matrix, and the least valuable ones, `deferred` to the next plan."""
    on_gpus = [
        {"cell": row.id, "runner": runner.label, "using": runner.using} for row in plan for runner in row.runners
    ]
    wanted = {"build": [{"cell": row.id} for row in plan if row.build], "gpu": on_gpus}
    jobs = {kind: rows[:_MOST_JOBS] for kind, rows in wanted.items()}
    return {"jobs": jobs, "deferred": [row for rows in wanted.values() for row in rows[_MOST_JOBS:]]}


def shard(plan: Sequence[T], number: int, count: int) -> list[T]:
    """Dealt like cards, so that shards differ by one cell at most and each starts with valuable ones."""
    return list(plan[number - 1 :: count])
