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
from pathlib import Path

from envpin.cli import output
from envpin.cli.locking import progress
from envpin.cli.options import add_common_flags, load_matrix
from envpin.runs.bisect import learn_bound, named_pair, open_pairs
from envpin.runs.record import writable_layer
from envpin.util.errors import EnvpinError, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("failed", nargs="?", metavar="FAILED", help="the run that failed")
    add("--passing", metavar="PASSING", help="the run to compare with (default: the nearest recorded pass)")
    add("--open", action="store_true", help="bisect each repeated failure that has no bound and needs no GPU")
    add("--into", type=Path, metavar="DIR", help="the overlay to write (default: the last one, or a checkout's matrix)")
    add_common_flags(parser)


def run(args: argparse.Namespace) -> int:
    matrix = load_matrix(args)
    if bool(args.failed) == args.open or (args.open and args.passing):
        hint = f"`{matrix.command('matrix', 'list', '--failed')}` shows the failures."
        raise InputError("name one failed run, or give --open", hint)
    pairs = list(open_pairs(matrix)) if args.open else [named_pair(args.failed, args.passing, matrix)]
    layer = writable_layer(matrix, args.into)
    bounds, unbounded = [], []
    for passing, failure in pairs:
        try:
            bounds.append(learn_bound(passing, failure, matrix, layer, progress))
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
