"""Check the matrix and its overlays for faults of form and meaning.
examples:
  envpin matrix lint
  envpin matrix lint --matrix ./our-matrix

Exits 1 if it finds any.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from envpin.cli.options import add_common_flags
from envpin.cli.output import print_json, say
from envpin.matrix.lint import lint
from envpin.matrix.store import Matrix


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("overlays", nargs="*", type=Path, metavar="DIR", help="the same as --matrix DIR")
    add_common_flags(parser)


def run(args: Namespace) -> int:
    matrix = Matrix.load([*(args.matrix or ()), *args.overlays])
    faults = lint(matrix)
    if args.json:
        print_json({"faults": faults})
    else:
        for fault in faults:
            say(fault)
        say(f"{len(faults)} faults in {len(matrix.names)} packages", "bold red" if faults else "green")
    return int(bool(faults))
