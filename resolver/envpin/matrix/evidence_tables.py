"""Compile records into the tables of `evidence_index`, and decide which failures still count."""

from __future__ import annotations

import marshal
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from envpin.matrix.evidence_index import SETS_PER_CHUNK, StandingFailure
from envpin.model import PartialVersion
from envpin.model.evidence import ANY_ARCH, Record, split_key
from envpin.model.spans import parse_version

REPEATS = 2
"""How many runs must fail alike before the failure counts."""


def make_tables(records: Sequence[Record]) -> dict[str, Any]:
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
        "sets": [_packed(sets[start : start + SETS_PER_CHUNK]) for start in range(0, len(sets), SETS_PER_CHUNK)],
        "versions": {name: sorted(found, key=parse_version, reverse=True) for name, found in versions.items()},
        "drivers": {arch: sorted(found) for arch, found in drivers.items()},
        "pythons": sorted({python for python, _ in sets}, key=PartialVersion.parse, reverse=True),
        "toolkits": sorted({nvcc for _, _, nvcc, _ in facts_by_set if nvcc}),
        "failures": _filed(list(standing_failures(records))),
    }


def _facts(record: Record) -> Iterator[str]:
    yield from (*record.packages, *record.stack, f"python {record.python}", f"platform {record.platform}")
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


def _filed(failures: Sequence[StandingFailure]) -> dict[str, bytes]:
    filed = defaultdict(list)
    for failure in failures:
        filed[failure.stack[0]].append(tuple(failure))
    return {key: _packed(rows) for key, rows in filed.items()}


def lifts(passing: Record, failure: Record, arch: str) -> bool:
    """Whether a pass shows that a failure no longer holds. A pass on a newer driver does not."""
    if passing.when <= failure.when or (passing.python, passing.platform) != (failure.python, failure.platform):
        return False
    if (arch != ANY_ARCH and arch not in passing.archs) or failure.nvcc not in ("", passing.nvcc):
        return False
    if failure.gpu and (
        not passing.gpu or PartialVersion.parse(failure.driver).major < PartialVersion.parse(passing.driver).major
    ):
        return False
    # A pass that skipped the check in question says nothing about it.
    skipped = set(failure.failed) & set(passing.not_run)
    return not skipped and set(failure.stack) <= {*passing.packages, *passing.stack}


def open_failures(records: Sequence[Record]) -> Iterator[tuple[str, list[Record]]]:
    """Yield each architecture with the runs that failed alike there and that no pass has lifted, oldest first."""
    wanted = {key for record in records if record.failed for key in record.stack}
    passes_with: dict[str, set[int]] = defaultdict(set)
    groups: dict[tuple[frozenset[str], tuple[str, ...], bool, str], dict[str, Record]] = defaultdict(dict)
    for number, record in enumerate(records):
        if record.failed:
            for arch in record.archs:
                alike = (record.python, record.platform, record.nvcc, record.cause)
                groups[frozenset(record.stack), alike, bool(record.gpu), arch][record.run] = record
        else:
            for key in wanted.intersection((*record.packages, *record.stack)):
                passes_with[key].add(number)
    for (stack, *_, arch), runs in groups.items():
        passes = [records[number] for number in set.intersection(*sorted((passes_with[key] for key in stack), key=len))]
        if left := [run for run in runs.values() if not any(lifts(passing, run, arch) for passing in passes)]:
            yield arch, left


def standing_failures(records: Sequence[Record]) -> Iterable[StandingFailure]:
    for arch, runs in open_failures(records):
        if len(runs) >= REPEATS:
            last = runs[-1]
            driver = last.gpu and sorted((run.driver for run in runs), key=PartialVersion.parse)[-REPEATS]
            where = (last.stack, last.python, last.platform, arch, driver)
            yield StandingFailure(
                *where, len(runs), last.cause, last.cell, last.run, last.when, last.summary, last.nvcc
            )
