"""Read a name's history from the index, opening as few releases as a search by halves needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from packaging.version import Version

from envpin.index.archive import Archive
from envpin.index.faults import FetchError
from envpin.index.http import Client
from envpin.index.listing import IndexFile, read_page
from envpin.index.settings import read_settings
from envpin.model import PartialVersion
from envpin.names.history import History, place_of
from envpin.names.module import ITSELF
from envpin.names.release import ReleaseModules, describe, file_of_each_release
from envpin.util.errors import CorruptError

MAX_BYTES = 16_000_000
"""No further release is opened once this much has been received."""
_SMALL_ARCHIVE = 3_000_000
_TIMEOUT = 5

Question = Callable[[ReleaseModules], bool]


class OnlineLibraries:
    """The user's default index. Every method raises FetchError if it is out of reach."""

    def __init__(self, pythons: Sequence[PartialVersion]) -> None:
        settings = read_settings()
        settings.timeout = min(settings.timeout, _TIMEOUT)
        self._index, self._pythons = settings.default_index, pythons
        self.client = Client(settings, [self._index], attempts=2, max_wait=1)
        self._pages: dict[str, Sequence[IndexFile]] = {}

    def files(self, library: str) -> Sequence[IndexFile]:
        if library not in self._pages:
            page = read_page(self.client, self._index, library)
            if page.fault:
                raise FetchError(page.fault)
            self._pages[library] = page.files
        return self._pages[library]

    def of_names(self, library: str, module: str, names: Sequence[str], installed: Version | None) -> History | None:
        def has_all(release: ReleaseModules) -> bool:
            return all(release.has(module, name) for name in names)

        return self._search(library, ["has", module, *names], has_all, installed)

    def of_member(self, library: str, owner: str, name: str, installed: Version | None) -> History | None:
        """Return the history of a class's attribute or a function's keyword. Only a small package is searched."""
        files = self._readable(library)
        if not files or (files[-1].size or 0) > _SMALL_ARCHIVE:
            return None
        defined, home = owner.removesuffix("()").partition(".")[0], [""]

        def has_member(release: ReleaseModules) -> bool:
            if not release.has(home[0], defined):
                home[0] = release.defining(defined)
            return any(name in part.members.get(owner, ()) for part in release.parts(home[0]))

        return self._search(library, ["member", owner, name], has_member, installed)

    def without_use(self, library: str, module: str, used: str, installed: Version | None) -> History | None:
        """Return the releases in which a module of the caller does not refer to a dotted name."""

        def uses(release: ReleaseModules) -> bool:
            return any(f"{name}.".startswith(f"{used}.") for part in release.parts(module) for name in part.uses)

        def does_without(release: ReleaseModules) -> bool:
            return release.has(module.partition(".")[0], ITSELF) and not uses(release)

        return self._search(library, ["lacks", module, used], does_without, installed)

    def _readable(self, library: str) -> list[IndexFile]:
        files = file_of_each_release(self.files(library), library).values()
        return [file for file in files if file.wheel or (file.size or 0) <= _SMALL_ARCHIVE]

    def _search(self, library: str, key: list[str], question: Question, installed: Version | None) -> History | None:
        """Return the run of releases nearest to the installed one for which `question` holds."""
        if not (files := self._readable(library)):
            return None
        releases = [describe(file, self.files(library), self._pythons) for file in files]

        @cache
        def holds(at: int) -> bool:
            if self.client.received > MAX_BYTES:
                raise FetchError(f"the search took more than {MAX_BYTES // 1_000_000} MB")
            try:
                with Archive(self.client, files[at]) as archive:
                    return archive.remember(["name-1", *key], lambda: question(ReleaseModules(archive)))
            except CorruptError:
                return False

        newest = len(files) - 1
        start = place_of(installed, releases) if installed else newest
        if holds(start) and installed:
            return History(library, releases, (1 << len(files)) - 1)
        if holds(newest):
            first = 0 if not installed and holds(0) else _edge(newest, start if installed else 0, holds)
            return History(library, releases, (1 << len(files)) - (1 << first))
        for end in (0, newest):
            if found := _gallop(start, end, holds):
                last = _edge(*found, holds)
                return History(library, releases, (2 << last) - 1 if end == 0 else (2 << found[0]) - (1 << last))
        return History(library, releases, 0)


def _gallop(start: int, end: int, holds: Callable[[int], bool]) -> tuple[int, int] | None:
    """Go from `start` to `end` in growing steps. Return the first place that holds, and the one tried before it."""
    step = 1
    while start != end:
        before, start = start, max(start - step, end) if end < start else min(start + step, end)
        if holds(start):
            return start, before
        step *= 2
    return None


def _edge(good: int, bad: int, holds: Callable[[int], bool]) -> int:
    """Return the last place that holds on the way from `good` to `bad`."""
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
