"""Turn result files into evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envpin.matrix.evidence import all_records
from envpin.matrix.store import Matrix
from envpin.model.evidence import Record
from envpin.runs import store
from envpin.runs.learned import bounds_in, lift_bounds
from envpin.runs.outcomes import Inconclusive, records_of
from envpin.runs.result import read_result
from envpin.util.errors import InputError


@dataclass
class RecordSummary:
    added: list[Record] = field(default_factory=list)
    known: int = 0
    """How many of the records were there already."""
    inconclusive: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    lifted: list[str] = field(default_factory=list)


def result_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the JSON files at or below `paths`. Hidden ones are skipped: a killed writer leaves such a file."""
    for path in paths:
        if path.is_dir():
            found = (file for file in path.rglob("*") if file.suffix.lower() == ".json" and file.is_file())
            yield from sorted(file for file in found if not file.name.startswith("."))
        else:
            yield path


def records_in(path: Path, matrix: Matrix) -> list[Record]:
    records = records_of(read_result(path), matrix)
    for fault in store.faults_of(records):
        raise InputError(f"{path} is not a usable result: {fault.partition('.')[2]}", "Run the cell again.")
    return records


def record(paths: Sequence[Path], matrix: Matrix, layer: Path) -> RecordSummary:
    """Add the results to `layer`. A file that cannot be used is reported, and the others are still recorded."""
    outcome = RecordSummary()
    offered: list[Record] = []
    for path in result_files(paths):
        try:
            offered += records_in(path, matrix)
        except Inconclusive as reason:
            outcome.inconclusive.append(f"{path}: {reason}")
        except InputError as error:
            outcome.refused.append(error.message)
    if offered:
        with store.writing(layer):
            outcome.added = store.add_records(layer, offered)
            whole = store.with_layer(matrix, layer)
            if bounds_in(whole):
                outcome.lifted = lift_bounds(whole, layer, all_records(whole))
    outcome.known = len({offer.key for offer in offered}) - len(outcome.added)
    return outcome
