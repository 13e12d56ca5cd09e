"""Look records up without reading them.

Every passing set has a number, and every fact about sets ("holds torch==2.1.2", "built for 8.0") is one integer with a
bit for each. A question is then a few ANDs, and only the pieces that it touches are unpacked.
"""

from __future__ import annotations

import marshal
import zlib
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from envpin.matrix.store import Matrix
from envpin.util.cache import cached_from_files

SETS_PER_CHUNK = 128


class StandingFailure(NamedTuple):
    """A failure that has repeated since the last pass, with the words of its latest record."""

    stack: tuple[str, ...]
    python: str
    platform: str
    arch: str
    driver: str
    """For a failure on a real GPU, the newest driver that it is known to reach."""
    times: int
    cause: str
    cell: str
    run: str
    when: str
    summary: str
    nvcc: str
    """The toolkit that it speaks for, if it is a failure to compile."""


class EvidenceIndex:
    def __init__(self, tables: dict[str, Any]) -> None:
        self.versions: dict[str, list[str]] = tables.get("versions", {})
        """Each package's versions in passing sets, newest first."""
        self.drivers: dict[str, list[str]] = tables.get("drivers", {})
        """The drivers under which each architecture has passed."""
        self.pythons: list[str] = tables.get("pythons", [])
        self.toolkits: list[str] = tables.get("toolkits", [])
        self._packed_facts: dict[str, bytes] = tables.get("facts", {})
        self._packed_sets: list[bytes] = tables.get("sets", [])
        self._packed_failures: dict[str, bytes] = tables.get("failures", {})
        self._facts: dict[str, int] = {}
        self._sets: dict[int, list[tuple[str, str]]] = {}
        self._failures: dict[str, list[StandingFailure]] = {}

    @property
    def has_failures(self) -> bool:
        return bool(self._packed_failures)

    @cached_property
    def failed_names(self) -> frozenset[str]:
        """The leading package of each set that has failed."""
        return frozenset(key.partition("==")[0] for key in self._packed_failures)

    def having(self, fact: str) -> int:
        """Return the sets of which a fact holds.

        A fact is a build's key, `python X`, `platform X`, `nvcc X`, `built ARCH` or `ran ARCH DRIVER`.
        """
        if fact not in self._facts:
            packed = self._packed_facts.get(fact)
            self._facts[fact] = int.from_bytes(zlib.decompress(packed), "little") if packed else 0
        return self._facts[fact]

    def members(self, sets: int) -> Iterator[tuple[int, str, str]]:
        """Yield each set's bit, Python and packages, the latest proven first."""
        while sets:
            number = sets.bit_length() - 1
            sets ^= 1 << number
            chunk, place = divmod(number, SETS_PER_CHUNK)
            if chunk not in self._sets:
                self._sets[chunk] = marshal.loads(zlib.decompress(self._packed_sets[chunk]))
            yield 1 << number, *self._sets[chunk][place]

    def failures_under(self, key: str) -> list[StandingFailure]:
        """Return the standing failures of the sets whose leading build has this key."""
        if key not in self._failures:
            packed = self._packed_failures.get(key)
            self._failures[key] = (
                [StandingFailure(*row) for row in marshal.loads(zlib.decompress(packed))] if packed else []
            )
        return self._failures[key]


@lru_cache(maxsize=8)
def index_of(matrix: Matrix) -> EvidenceIndex:
    def make() -> dict[str, Any]:
        from envpin.matrix.evidence import all_records
        from envpin.matrix.evidence_tables import make_tables

        return make_tables(all_records(matrix))

    paths = matrix.files("evidence")
    return EvidenceIndex(cached_from_files(paths, "evidence", make, quick=True) if paths else {})
