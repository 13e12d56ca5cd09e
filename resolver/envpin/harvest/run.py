"""A harvest from start to end: list, read what is new, and save each package as it is finished."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from envpin.harvest.archive import UNREADABLE
from envpin.harvest.links import Linker
from envpin.harvest.listing import Release, list_releases
from envpin.harvest.recipes import Recipe
from envpin.harvest.rows import Row, read_release
from envpin.harvest.store import Store
from envpin.index.remote import Client, FetchError


@dataclass
class Outcome:
    """What became of one package. The counts are of releases on a platform."""

    name: str
    on_index: bool = True
    listed: bool = True
    read: int = 0
    kept: int = 0
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Job:
    recipe: Recipe
    store: Store
    outcome: Outcome
    releases: list[Release] = field(default_factory=list)
    pending: dict[Release, Future[list[Row]]] = field(default_factory=dict)


@dataclass
class Harvest:
    client: Client
    index: str
    """As rows name it."""
    directory: Path
    today: str
    linker: Linker | None
    jobs: int = 8
    refresh: bool = False
    prune: bool = False

    def run(self, recipes: Sequence[Recipe], progress: Callable[[int, int], None]) -> Iterator[Outcome]:
        """`progress` is told how many more releases are done, and how many more are to do."""
        jobs = [
            _Job(recipe, Store(self.directory, recipe.name, self.index), Outcome(recipe.name)) for recipe in recipes
        ]
        pool = ThreadPoolExecutor(self.jobs)
        try:
            for job in list(pool.map(self._list, jobs)):
                for release in filter(lambda release: self._is_stale(job, release), job.releases):
                    progress(0, 1)
                    job.pending[release] = pool.submit(read_release, self.client, release, job.recipe, self.linker)
                    job.pending[release].add_done_callback(lambda _: progress(1, 0))
            yield from map(self._finish, jobs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _list(self, job: _Job) -> _Job:
        try:
            job.releases = list_releases(self.client, job.recipe)
        except FetchError as error:
            job.outcome.listed, job.outcome.on_index = False, error.status != 404
            if job.outcome.on_index:
                job.outcome.failures.append(f"cannot list its files: {error}")
        return job

    def _is_stale(self, job: _Job, release: Release) -> bool:
        store, rows = job.store, job.store.rows(release)
        if self.refresh or not rows or store.stamp("recipe") != job.recipe.fingerprint:
            return True
        if self.linker and store.stamp("linked") and store.stamp("linked") != self.linker.versions():
            return True
        return not store.has_files_of(release)

    def _finish(self, job: _Job) -> Outcome:
        outcome, store = job.outcome, job.store
        if not outcome.listed:
            return outcome
        outcome.kept = len(job.releases) - len(job.pending)
        outdated = False
        for release, future in job.pending.items():
            try:
                store.put(release, future.result())
                outcome.read += 1
            except UNREADABLE as error:
                outcome.failures.append(f"{release.version} for {release.platform}: {error}")
                outdated = outdated or bool(store.rows(release))
        if not outdated:
            self._stamp(job)
        self._note_unlisted(job)
        store.save(self.today)
        return outcome

    def _stamp(self, job: _Job) -> None:
        """Record how the rows were made. Rows made without links keep a stamp that no linking run accepts."""
        job.store.set_stamp("recipe", job.recipe.fingerprint)
        if self.linker:
            linked = any("links" in row for release in job.releases for row in job.store.rows(release))
            job.store.set_stamp("linked", self.linker.versions() if linked else "")
        elif job.recipe.links and job.pending:
            job.store.set_stamp("linked", "none")

    def _note_unlisted(self, job: _Job) -> None:
        gone = sorted({version for _, version, _ in job.store.unlisted(job.releases)})
        if not job.releases:
            job.outcome.notes.append("the index has no final release for CPython 3 on a covered platform")
        elif self.prune:
            job.store.prune(job.releases)
        if gone:
            fate = "dropped" if self.prune and job.releases else "kept (--prune drops them)"
            job.outcome.notes.append(f"no longer listed, and {fate}: {' '.join(map(str, gone))}")
