"""Install a newer matrix from a URL or a path.

SOURCE is a directory, or a .zip, .tar.gz or .whl file, that holds a whole matrix. It is linted first, and replaces the
one in use in a single step. A bundled matrix that is newer wins again after envpin is upgraded.

examples:
  envpin matrix update https://example.com/envpin/archive/main.tar.gz
  envpin matrix update /mnt/share/envpin/matrix
  envpin matrix update --reset
"""

from __future__ import annotations

import argparse

from envpin.cli import output
from envpin.runs.update import reset, update
from envpin.util.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a URL or a path")
    parser.add_argument("--sha256", default="", metavar="HASH", help="refuse an archive with another hash")
    parser.add_argument("--allow-older", action="store_true", help="accept one older than the one installed before")
    parser.add_argument("--reset", action="store_true", help="go back to the bundled matrix")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(args: argparse.Namespace) -> int:
    if bool(args.source) == args.reset:
        raise InputError("give either a SOURCE or --reset", "See `envpin matrix update --help`.")
    matrix = reset() if args.reset else update(args.source, args.sha256, allow_older=args.allow_older)
    if args.json:
        output.print_json({"matrix": str(matrix.layers[0]), "harvested": matrix.harvested})
    else:
        output.say(f"Using the matrix of {matrix.harvested}, with {len(matrix.names)} packages, in {matrix.layers[0]}")
    return 0
