"""Read the records in `evidence/`, and lay records out as such a file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envpin.matrix.rows import Row
from envpin.matrix.schema import EVIDENCE_LOCK, EVIDENCE_RECORD, FORMAT, Schema
from envpin.matrix.store import Matrix, read_document
from envpin.model.evidence import Record
from envpin.util.cache import cached_from_files

DIRECTORY = "evidence"
_LISTS = ("packages", "stack", "archs", "passed", "failed", "not_run")


def read_records(path: Path) -> list[Record]:
    document = read_document(path, DIRECTORY)
    locks = {row["hash"]: _fields(row, "hash") for row in document.get("lock", ())}
    return [
        Record(**{"passed": (), **locks[row["lock"]], **_fields(row, "outcome")}) for row in document.get("record", ())
    ]


def _fields(row: Row, without: str) -> dict[str, Any]:
    return {key: tuple(value.split()) if key in _LISTS else value for key, value in row.items() if key != without}


def all_records(matrix: Matrix) -> list[Record]:
    """Return the records of every layer, oldest first. A record that two layers hold counts once."""
    unique = {record.key: record for path in matrix.files(DIRECTORY) for record in _cached_records(path)}
    return [unique[key] for key in sorted(unique)]


def _cached_records(path: Path) -> Iterator[Record]:
    return map(
        Record._make, cached_from_files([path], "records", lambda: list(map(tuple, read_records(path))), quick=True)
    )


def to_document(records: Iterable[Record]) -> dict[str, Any]:
    """Return the content of an evidence file, which is the same whatever the order of `records`."""

    def row(record: Record, schema: Schema) -> dict[str, str]:
        values = {key: getattr(record, "lock" if key == "hash" else key) for key in schema.keys}
        return {key: " ".join(value) if key in _LISTS else value for key, value in values.items() if value}

    ordered = sorted(set(records), key=lambda record: (record.key, record))
    locks = {record.lock: row(record, EVIDENCE_LOCK) for record in ordered}
    return {
        "format": FORMAT,
        "lock": list(locks.values()),
        "record": [row(record, EVIDENCE_RECORD) for record in ordered],
    }
