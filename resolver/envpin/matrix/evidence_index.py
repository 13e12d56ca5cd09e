"""Look records up without reading them.

Every passing set has a number, and every fact about sets ("holds torch==2.1.2", "built for 8.0") is one integer with a
bit for each. A question is then a few ANDs, and only the pieces that it touches are unpacked.
"""

from __future__ import annotations

import marshal
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.evidence import Record, StandingFailure, split_key
from envpin.model.spans import parse_version
from envpin.util.cache import cached_from_files

_SETS_PER_CHUNK = 128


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

        A fact is a build's key, `python X`, `platform X`, `nvcc X`, `imported NAME`, `built ARCH`, `ran ARCH DRIVER`,
        or `elsewhere NAME==VERSION` for any build of that version from another index.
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
            chunk, place = divmod(number, _SETS_PER_CHUNK)
            if chunk not in self._sets:
                self._sets[chunk] = marshal.loads(zlib.decompress(self._packed_sets[chunk]))
            yield 1 << number, *self._sets[chunk][place]

    def failures_under(self, key: str) -> list[StandingFailure]:
        """Return the standing failures of the sets whose leading build has this key."""
        if key not in self._failures:
            packed = self._packed_failures.get(key)
            rows = marshal.loads(zlib.decompress(packed)) if packed else []
            self._failures[key] = [StandingFailure(*row) for row in rows]
        return self._failures[key]


@lru_cache(maxsize=8)
def index_of(matrix: Matrix) -> EvidenceIndex:
    def make() -> dict[str, Any]:
        from envpin.matrix.evidence import all_records, standing_failures  # Its schemas would slow every `resolve`.

        records = all_records(matrix)
        return _tables(records, standing_failures(records))

    paths = matrix.files("evidence")
    return EvidenceIndex(cached_from_files(paths, "evidence", make, quick=True) if paths else {})


def _tables(records: Sequence[Record], failures: Iterable[StandingFailure]) -> dict[str, Any]:
    """Return the tables of an `EvidenceIndex` for records that are sorted oldest first."""
    facts_by_set: dict[tuple[str, str, str, tuple[str, ...]], set[str]] = {}
    drivers = defaultdict(set)
    for record in (record for record in records if not record.failed):
        key = (record.python, record.platform, record.nvcc, record.packages)
        facts_by_set[key] = {*facts_by_set.pop(key, ()), *_facts(record)}
        if record.gpu:
            drivers[record.archs[0]].add(record.driver)
    sets = [(python, " ".join(packages)) for python, *_, packages in facts_by_set]
    versions = defaultdict(set)
    for name, version in map(split_key, {pin for *_, packages in facts_by_set for pin in packages}):
        versions[name].add(version)
    return {
        "facts": _bit_sets(list(facts_by_set.values())),
        "sets": [_packed(sets[start : start + _SETS_PER_CHUNK]) for start in range(0, len(sets), _SETS_PER_CHUNK)],
        "versions": {name: sorted(found, key=parse_version, reverse=True) for name, found in versions.items()},
        "drivers": {arch: sorted(found) for arch, found in drivers.items()},
        "pythons": sorted({python for python, _ in sets}, key=PartialVersion.parse, reverse=True),
        "toolkits": sorted({nvcc for _, _, nvcc, _ in facts_by_set if nvcc}),
        "failures": _filed(failures),
    }


def _facts(record: Record) -> Iterator[str]:
    yield from (*record.packages, *record.stack, f"python {record.python}", f"platform {record.platform}")
    yield from (f"elsewhere {pin.partition('@')[0]}" for pin in record.packages if "@" in pin)
    yield from (f"imported {check.split(':')[1]}" for check in record.passed if check.startswith(("import:", "use:")))
    yield from (f"built {arch}" for arch in record.archs)
    if record.nvcc:
        yield f"nvcc {record.nvcc}"
    if record.gpu:
        yield f"ran {record.archs[0]} {record.driver}"


def _packed(value: Any) -> bytes:
    return zlib.compress(marshal.dumps(value))


def _bit_sets(facts_by_number: Sequence[set[str]]) -> dict[str, bytes]:
    bits: dict[str, bytearray] = defaultdict(lambda: bytearray(len(facts_by_number) // 8 + 1))
    for number, facts in enumerate(facts_by_number):
        byte, bit = number // 8, 1 << number % 8
        for fact in facts:
            bits[fact][byte] |= bit
    return {fact: zlib.compress(found) for fact, found in bits.items()}


def _filed(failures: Iterable[StandingFailure]) -> dict[str, bytes]:
    filed = defaultdict(list)
    for failure in failures:
        filed[failure.stack[0]].append(tuple(failure))
    return {key: _packed(rows) for key, rows in filed.items()}
