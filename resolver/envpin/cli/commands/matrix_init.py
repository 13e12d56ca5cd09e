"""Write a nightly workflow for your own project and fleet.

It writes .github/workflows/envpin-nightly.yml, and an overlay, envpin-matrix/, that gathers the evidence.

examples:
  envpin matrix init --runner gpu-a100=a100@535 --runner gpu-4090=rtx4090@570
  envpin matrix init path/to/project --gpu t4 --gpu h100 --python 3.11
"""

from __future__ import annotations

import argparse
from pathlib import Path

from envpin.cli import output
from envpin.cli.options import add_common_flags, load_matrix
from envpin.cli.planning import positive
from envpin.matrix.store import Matrix
from envpin.runs import OVERLAY
from envpin.runs.workflow import cells_file, init, installed_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", type=Path, default=Path(), metavar="PATH", help="the repository's root (default: here)")
    add("--runner", action="append", default=[], metavar="LABEL=GPU[@DRIVER]", help="a self-hosted GPU runner")
    add("--gpu", action="append", default=[], metavar="NAME", help="a GPU with no runner, proven to level built")
    add("--python", action="append", default=[], metavar="X.Y", help="a Python to run (default: the project's)")
    add("--budget", type=positive, default=10, metavar="N", help="cells a night, at most (default: 10)")
    add("--source", metavar="REQUIREMENT", help="how runners install envpin, such as a git+https URL")
    add("--force", action="store_true", help="replace files that differ")
    add_common_flags(parser)


def run(args: argparse.Namespace) -> int:
    matrix = load_matrix(args)
    cells = cells_file(args.gpu, args.python, args.runner, matrix)
    source = args.source or installed_from()
    files = init(args.path, cells, source, args.budget, force=args.force)
    if args.json:
        output.print_json({"files": list(map(str, files))})
        return 0
    for path in files:
        output.say(f"wrote {path}")
    with_overlay = Matrix([*matrix.layers, args.path / OVERLAY])
    output.say(f"See tonight's cells with: {with_overlay.command('matrix', 'plan')}")
    output.say("In the repository's settings, allow GitHub Actions to create pull requests.")
    if not source:
        output.say("Set the repository variable ENVPIN_SOURCE to a pip requirement for envpin, such as its git URL.")
    return 0
