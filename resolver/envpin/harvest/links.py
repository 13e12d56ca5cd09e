"""Which torch releases export every torch symbol that an extension needs."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from envpin.harvest.library import torch_exports
from envpin.harvest.recipes import HarvestRecipe
from envpin.harvest.releases import Release, list_releases
from envpin.index.archive import UNREADABLE, Archive
from envpin.index.faults import FetchError
from envpin.index.http import Client
from envpin.index.model import Index

PLATFORM = "linux"


class Linker:
    """Reads torch's wheels only once an extension asks, and then once for all threads."""

    def __init__(self, client: Client, index: Index, torch: HarvestRecipe, jobs: int) -> None:
        self._client, self._index, self._recipe, self._jobs = client, index, torch, jobs
        self._lock = threading.RLock()
        self._releases: list[Release] | None = None
        self._exporters: dict[str, int] = {}
        """For each symbol, a bit for each release that exports it."""
        self._failure = ""

    def versions(self) -> str:
        return " ".join(str(release.version) for release in self._torch())

    def links(self, imports: Collection[str]) -> str:
        with self._lock:
            if not self._exporters and not self._failure:
                self._load()
        if self._failure:
            raise FetchError(self._failure)
        bits = -1
        for name in imports:
            bits &= self._exporters.get(name, 0)
        return " ".join(str(release.version) for number, release in enumerate(self._torch()) if bits >> number & 1)

    def _torch(self) -> list[Release]:
        with self._lock:
            if self._releases is None:
                self._releases = []
                try:
                    found = list_releases(self._client, self._index, self._recipe)
                except FetchError as error:
                    self._failure = f"cannot list torch to link against: {error}; --no-links goes without"
                else:
                    self._releases = [release for release in reversed(found) if release.platform == PLATFORM]
            return self._releases

    def _load(self) -> None:
        exporters: dict[str, int] = defaultdict(int)
        with ThreadPoolExecutor(self._jobs) as pool:
            for number, names in enumerate(pool.map(self._exports, self._torch())):
                for name in names:
                    exporters[name] |= 1 << number
        self._exporters = dict(exporters)
        if not exporters:
            self._failure = self._failure or "the index has no torch to link against; --no-links goes without"

    def _exports(self, release: Release) -> list[str]:
        try:
            with Archive(self._client, release.sample) as archive:
                return [
                    name for member in archive.find(self._recipe.exports) for name in torch_exports(archive, member)
                ]
        except UNREADABLE as error:
            # Leaving this release out would read as "does not link".
            self._failure = f"cannot read torch {release.version} to link against: {error}"
            return []
