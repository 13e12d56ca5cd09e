"""Find the package and the first version that break a set, and write the bound.

FAILED and PASSING are each a cell, a run's id, a result file, or the directory of a lock with a record. Versions are
swapped in a virtual environment, and only the failed check is run. The bound goes to learned/NAME.toml; a later pass
lifts it. Exits 1 if no bound was found.

examples:
  envpin matrix bisect torch-2.1.2_py3.11
  envpin matrix bisect failed.json --passing passed.json --into our-matrix
  envpin matrix bisect --open
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from envpin.cli import output
from envpin.cli.options import add_common_flags, load_matrix
from envpin.util.errors import EnvpinError, InputError

if TYPE_CHECKING:
    from envpin.matrix.store import Matrix
    from envpin.model.evidence import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("failed", nargs="?", metavar="FAILED", help="the run that failed")
    add("--passing", metavar="PASSING", help="the run to compare with (default: the nearest recorded pass)")
    add("--open", action="store_true", help="bisect each repeated failure that has no bound and needs no GPU")
    add("--into", type=Path, metavar="DIR", help="the overlay to write (default: the last one, or a checkout's matrix)")
    add_common_flags(parser)


def run(args: argparse.Namespace) -> int:
    from envpin.runs.store import writable_layer

    if bool(args.failed) == args.open or (args.open and args.passing):
        raise InputError("name one failed run, or give --open", "`envpin matrix list --failed` shows the failures.")
    matrix = load_matrix(args)
    pairs = _pairs(args, matrix)
    layer = writable_layer(matrix, args.into)
    bounds, unbounded = [], []
    for passing, failure in pairs:
        try:
            bounds.append(_bisect(passing, failure, matrix, layer))
            _say(args, "{cell}: the first bad version is {package} {first_bad}, after {last_good}", bounds[-1])
            _say(args, "wrote a bound on {owner} to {file}", bounds[-1])
        except EnvpinError as error:
            if not args.open:
                raise
            unbounded.append({"cell": failure.cell, "reason": error.message})
            _say(args, "{cell}: no bound: {reason}", unbounded[-1])
    if args.json:
        output.print_json({"bounds": bounds, "unbounded": unbounded})
    elif not pairs:
        output.say("No failure is waiting to be bisected.")
    return int(bool(unbounded))


def _say(args: argparse.Namespace, line: str, values: dict[str, str]) -> None:
    if not args.json:
        output.say(line.format_map(values))


def _pairs(args: argparse.Namespace, matrix: Matrix) -> list[tuple[Record, Record]]:
    from envpin.matrix.evidence import all_records
    from envpin.runs.suspects import find_run, nearest_pass, unexplained

    records = all_records(matrix)
    if args.open:
        return list(unexplained(records, matrix))
    failure = find_run(args.failed, records, matrix, failed=True)
    passing = find_run(args.passing, records, matrix, failed=False) if args.passing else nearest_pass(failure, records)
    if passing is None:
        hint = "Run and record a cell with older versions, or name a run with --passing."
        raise InputError(f"no recorded run passed {failure.failed[0]} under Python {failure.python}", hint)
    return [(passing, failure)]


def _bisect(passing: Record, failure: Record, matrix: Matrix, layer: Path) -> dict[str, str]:
    from envpin.runs import store
    from envpin.runs.bench import open_bench
    from envpin.runs.bisect import Bisection
    from envpin.runs.learned import rule_for, write_rule

    with open_bench(failure, matrix) as bench:
        found = Bisection(passing, failure, bench, lambda line: print(output.clean(line), file=sys.stderr)).run()
    with store.writing(layer):
        store.add_records(layer, [passing, failure])
        path = write_rule(layer, found.owner, rule_for(found, matrix))
    fields = {key: getattr(found, key) for key in ("package", "last_good", "first_bad", "owner", "trail")}
    return {"cell": failure.cell, **fields, "file": str(path)}
