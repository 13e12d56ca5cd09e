"""Find the two runs that a bisection goes between."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from envpin.lockfile.store import read_lock
from envpin.matrix.evidence import all_records
from envpin.matrix.evidence_tables import REPEATS, open_failures
from envpin.matrix.store import Matrix
from envpin.model.evidence import ANY_ARCH, Record, split_key
from envpin.runs.learned import bounds_in
from envpin.runs.outcomes import Inconclusive
from envpin.runs.record import records_in
from envpin.runs.result import INSTALL
from envpin.util.errors import InputError


def named_pair(failed: str, passed: str | None, matrix: Matrix) -> tuple[Record, Record]:
    """Return the passing and the failed run with these names. The default pass is the nearest one on record."""
    records = all_records(matrix)
    failure = _find_run(failed, records, matrix, failed=True)
    passing = _find_run(passed, records, matrix, failed=False) if passed else _nearest_pass(failure, records)
    if passing is None:
        hint = "Run and record a cell with older versions, or name a run with --passing."
        raise InputError(f"no recorded run passed {failure.failed[0]} under Python {failure.python}", hint)
    return passing, failure


def _find_run(name: str, records: Sequence[Record], matrix: Matrix, *, failed: bool) -> Record:
    """Return the latest passing or failed run that a cell, a run's id, a result file or a lock's directory names."""
    path = Path(name)
    if path.is_file() and path.suffix.lower() == ".json":
        try:
            found = records_in(path, matrix)
        except Inconclusive as reason:
            raise InputError(f"{path} shows nothing: {reason}", "Run its cell again.") from None
    elif path.exists():
        digest = read_lock(path if path.is_dir() else path.parent).hash
        found = [record for record in records if record.lock == digest]
    else:
        found = [record for record in records if name.lower() in (record.cell, record.run, record.lock)]
    for record in reversed(found):
        if bool(record.failed) == failed:
            return record
    hint = f"`{matrix.command('matrix', 'list')}` shows the runs on record. To add one, run its cell and record it."
    raise InputError(f"there is no {'failed' if failed else 'passing'} run of {name}", hint)


def _nearest_pass(failure: Record, records: Sequence[Record]) -> Record | None:
    """Return the run that passed the failed check under the same Python and shares the most versions with it."""
    pins, names = set(failure.packages), {split_key(key)[0] for key in failure.stack}
    passes = [
        record
        for record in records
        if not record.failed
        and (record.python, record.platform) == (failure.python, failure.platform)
        and failure.failed[0] in record.passed
        and failure.nvcc in ("", record.nvcc)
        and (failure.archs[0] in record.archs or failure.archs == (ANY_ARCH,))
        and names & {split_key(key)[0] for key in record.stack}
    ]
    return max(reversed(passes), key=lambda record: len(pins.intersection(record.packages)), default=None)


def open_pairs(matrix: Matrix) -> Iterator[tuple[Record, Record]]:
    """Yield a passing and a failed run for each repeated failure that has no bound and needs no GPU or toolkit."""
    records = all_records(matrix)
    explained = {bound.run for bound in bounds_in(matrix)}
    repeated = [runs for _, runs in open_failures(records) if len(runs) >= REPEATS]
    latest = {runs[-1].key: runs[-1] for runs in repeated if explained.isdisjoint(run.run for run in runs)}
    for _, failure in sorted(latest.items(), reverse=True):
        if failure.gpu or failure.nvcc or failure.failed[0] == INSTALL:
            continue
        if passing := _nearest_pass(failure, records):
            yield passing, failure
