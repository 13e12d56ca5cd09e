"""Merge records into a matrix directory: in any order, any number of times, from several processes at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from envpin.matrix.evidence import DIRECTORY, read_records, to_document
from envpin.matrix.schema import SCHEMAS, faults
from envpin.matrix.store import Matrix
from envpin.model.evidence import Record, split_key
from envpin.runs import OVERLAY, learned
from envpin.util import toml_text
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import TEMPORARY, write_atomic
from envpin.util.guard import inside, tree_inside
from envpin.util.paths import bundled, data_dir

_PATIENCE_SECONDS = 300


def writable_layer(matrix: Matrix, chosen: Path | None) -> Path:
    """Return where records and bounds go. Raise InputError if none is chosen and there is no default."""
    if layer := chosen or _default_layer(matrix):
        return layer
    hint = "Give --into DIR, then name that directory with --matrix or ENVPIN_MATRIX to have it used."
    raise InputError("there is no overlay to write to", hint)


def _default_layer(matrix: Matrix) -> Path | None:
    """Return the last overlay, else a base matrix that is the user's own or that of the checkout we stand in."""
    last = matrix.layers[-1]
    installed = len(matrix.layers) == 1 and last in (bundled("matrix"), data_dir() / "matrix")
    return last if not installed or last.resolve() == (Path.cwd() / "matrix").resolve() else None


def record_command(matrix: Matrix, results: Path) -> str:
    """Return the command line that records `results`, into a new overlay if there is none to write to."""
    return matrix.command("matrix", "record", results, *(() if _default_layer(matrix) else ("--into", OVERLAY)))


def with_layer(matrix: Matrix, layer: Path) -> Matrix:
    """Return the matrix read afresh, with `layer` on top unless it is one of its layers."""
    known = layer.resolve() in (own.resolve() for own in matrix.layers)
    return Matrix(matrix.layers if known else [*matrix.layers, layer])


@contextmanager
def writing(layer: Path) -> Iterator[None]:
    """Lock a layer for writing. The system frees the lock of a process that was killed."""
    tree_inside(layer, learned.DIRECTORY)
    evidence = tree_inside(layer, DIRECTORY)
    try:
        evidence.mkdir(parents=True, exist_ok=True)
        with FileLock(evidence / ".lock", timeout=_PATIENCE_SECONDS):
            for leftover in evidence.glob(TEMPORARY):
                leftover.unlink()
            yield
    except Timeout:
        raise OutsideError(f"another process has been writing to {layer} for 5 minutes", "Wait for it.") from None


def file_name(record: Record) -> str:
    """Return a record's file. There is one for each release of a set's leading package, which keeps diffs small."""
    name, version = split_key(record.stack[0])
    return f"{name}-{version.partition('+')[0]}.toml"


def faults_of(records: Iterable[Record]) -> list[str]:
    return [fault.text for fault in faults(to_document(records), SCHEMAS[DIRECTORY])]


def add_records(layer: Path, records: Iterable[Record]) -> list[Record]:
    """Add the records that the layer lacks, and return them. Call it inside `writing`."""
    by_file = defaultdict(list)
    for record in records:
        by_file[inside(layer, f"{DIRECTORY}/{file_name(record)}")].append(record)
    added: list[Record] = []
    for path, offered in sorted(by_file.items()):
        held = {record.key: record for record in read_records(path)} if path.exists() else {}
        new = {record.key: record for record in offered if record.key not in held}
        if new:
            write_atomic(path, render([*held.values(), *new.values()]))
            added += new.values()
    return added


def render(records: Iterable[Record]) -> str:
    document = to_document(records)
    head = "# Written by `envpin matrix record` from real runs. Do not edit."
    tables = [toml_text.table(head, {"format": document["format"]})]
    for name in ("lock", "record"):
        tables += (toml_text.table(f"[[{name}]]", row, toml_text.multiline) for row in document[name])
    return "\n".join(tables)
