"""The files in `evidence/`: their form, and the records in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from envpin.matrix.rows import Row
from envpin.matrix.schema import FORMAT
from envpin.matrix.store import Matrix, read_document
from envpin.model import PLATFORMS, Cause
from envpin.model.evidence import ANY_ARCH, Record, split_key
from envpin.model.spans import parse_version
from envpin.util.cache import cached_from_files
from envpin.util.errors import InputError

DIRECTORY = "evidence"


def _words(word: str) -> str:
    return rf"{word}(?: {word})*"


_PIN = r"[a-z0-9][a-z0-9-]*(?:\[[a-z0-9_-]+\])?==[0-9][0-9a-z.!+]*(?:@other)?"
_HASH = ("[0-9a-f]{12,64}", "a hash in hexadecimal")
_PINS = (_words(_PIN), "pins such as torch==2.1.2, with spaces between them")
_CHECKS = (_words(r"[\w.:@+-]{1,80}"), "names of checks")
_LINE = (r"[^\x00-\x1f\x7f]{1,400}", "one short line")
_FORMS = {
    **dict.fromkeys(("run", "lock", "hash", "checks"), _HASH),
    **dict.fromkeys(("packages", "stack"), _PINS),
    **dict.fromkeys(("passed", "failed", "not_run"), _CHECKS),
    **dict.fromkeys(("base", "gpu", "summary"), _LINE),
    "cell": (r"[a-z0-9][a-z0-9._-]{0,299}", "a cell's id"),
    "when": (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "a time such as 2026-01-31T02:00:00Z"),
    "python": (r"3\.\d{1,2}", "a Python such as 3.11"),
    "platform": ("|".join(PLATFORMS), f"one of {', '.join(PLATFORMS)}"),
    "archs": (_words(rf"(?:\d\d?\.\d|gfx[0-9a-f]+|{ANY_ARCH})"), "architectures such as 8.0"),
    "outcome": ("built|ran|failed", "built, ran or failed"),
    "runner": ("docker|venv|smoke", "docker, venv or smoke"),
    "driver": (r"\d{3,4}(?:\.\d{1,4}){0,2}", "a driver such as 535.104.05"),
    "nvcc": (r"\d\d?\.\d\d?", "a toolkit such as 12.2"),
    "cause": ("|".join(cause.value for cause in Cause), "a known cause"),
    "log": (r"(?s:.{1,20000})", "text of at most 20,000 characters"),
}
_MATCH = {key: re.compile(pattern, re.ASCII).fullmatch for key, (pattern, _) in _FORMS.items()}
_LOCK_KEYS = ("hash", "python", "platform", "packages")
_REQUIRED = ("cell", "when", "outcome", "archs", "stack", "run", "lock", "checks", "runner")
_RECORD_KEYS = (*_REQUIRED, "base", "nvcc", "gpu", "driver", "passed", "not_run", "failed", "cause", "summary", "log")
_LISTS = ("packages", "stack", "archs", "passed", "failed", "not_run")


def _form_faults(row: Row, keys: tuple[str, ...], required: tuple[str, ...]) -> Iterator[str]:
    yield from (f"{key}: is missing" for key in required if key not in row)
    for key, value in row.items():
        if key not in keys:
            yield f"{key}: unknown key"
        elif not isinstance(value, str) or not _MATCH[key](value):
            yield f"{key}: must be {_FORMS[key][1]}"


def _version_faults(pins: str) -> Iterator[str]:
    for pin in pins.split():
        try:
            parse_version(split_key(pin)[1])
        except ValueError:
            yield f"packages: {pin} holds no valid version"


def _claim_faults(row: Row, locks: Mapping[str, set[str]]) -> Iterator[str]:
    """Claims that the rest of a well-formed record does not bear out."""
    outcome = row["outcome"]
    if row["lock"] not in locks:
        yield "lock: no [[lock]] in this file has that hash"
    elif not {re.sub(r"\[.*\]", "", pin) for pin in row["stack"].split()} <= locks[row["lock"]]:
        yield "stack: names a build that its lock lacks"
    if ("gpu" in row) != ("driver" in row) or (outcome == "ran" and "gpu" not in row):
        yield "gpu: a run on a GPU must name the GPU and its driver"
    if "gpu" in row and (outcome == "built" or " " in row["archs"] or row["archs"] == ANY_ARCH):
        yield "gpu: only a run on one real architecture names a GPU"
    if (outcome == "failed") != ("failed" in row):
        yield "outcome: disagrees with the failed checks"
    if outcome == "failed" and "cause" not in row:
        yield "cause: is missing"
    if outcome != "failed" and ("passed" not in row or ANY_ARCH in row["archs"]):
        yield "passed: a pass must name its checks and architectures"


def lint_evidence(document: Mapping[str, Any]) -> list[str]:
    """Each fault of one evidence file, with the path of its key."""
    faults = [f"{key}: unknown key" for key in document if key not in ("format", "lock", "record")]
    for table in ("lock", "record"):
        rows = document.get(table, [])
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            return [*faults, f"{table}: must be an array of tables"]
    locks = {}
    for number, row in enumerate(document.get("lock", ()), 1):
        found = list(_form_faults(row, _LOCK_KEYS, _LOCK_KEYS)) or list(_version_faults(row["packages"]))
        faults += [f"lock[{number}].{fault}" for fault in found]
        if not found:
            locks[row["hash"]] = set(row["packages"].split())
    for number, row in enumerate(document.get("record", ()), 1):
        found = list(_form_faults(row, _RECORD_KEYS, _REQUIRED)) or list(_claim_faults(row, locks))
        faults += [f"record[{number}].{fault}" for fault in found]
    return faults


def read_records(path: Path) -> list[Record]:
    document = read_document(path)
    for fault in lint_evidence(document):
        raise InputError(f"{path}: {fault}", "Restore the file; only `envpin matrix record` should write it.")
    locks = {row["hash"]: _fields(row, "hash") for row in document.get("lock", ())}
    return [
        Record(**{"passed": (), **locks[row["lock"]], **_fields(row, "outcome")}) for row in document.get("record", ())
    ]


def _fields(row: Row, without: str) -> dict[str, Any]:
    return {key: tuple(value.split()) if key in _LISTS else value for key, value in row.items() if key != without}


def all_records(matrix: Matrix) -> list[Record]:
    """Those of every layer, oldest first. A record that two layers hold counts once."""
    unique = {record.key: record for path in matrix.files(DIRECTORY) for record in _cached_records(path)}
    return [unique[key] for key in sorted(unique)]


def _cached_records(path: Path) -> Iterator[Record]:
    return map(
        Record._make, cached_from_files([path], "records", lambda: list(map(tuple, read_records(path))), quick=True)
    )


def to_document(records: Iterable[Record]) -> dict[str, Any]:
    """The same document whatever the order of `records`."""

    def row(record: Record, keys: tuple[str, ...]) -> dict[str, str]:
        values = {key: getattr(record, "lock" if key == "hash" else key) for key in keys}
        return {key: " ".join(value) if key in _LISTS else value for key, value in values.items() if value}

    ordered = sorted(set(records), key=lambda record: (record.key, record))
    locks = {record.lock: row(record, _LOCK_KEYS) for record in ordered}
    return {"format": FORMAT, "lock": list(locks.values()), "record": [row(each, _RECORD_KEYS) for each in ordered]}
