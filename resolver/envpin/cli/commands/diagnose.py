"""Explain a pasted error: is it the environment, or the code?

examples:
  envpin diagnose error.log
  python train.py 2>&1 | envpin diagnose -
  envpin diagnose error.log --gpu a100 --driver 535 --package torch==2.1.2+cu118

The text may be a traceback, a build log or a whole bug report, up to 1 GB. Versions are read from it, and flags
override them. Nothing is taken from this machine. Every verdict exits 0.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envpin.cli.options import add_common_flags, add_target_flags, load_matrix, target_from
from envpin.cli.output import print_findings, print_json, say
from envpin.util.errors import InputError

if TYPE_CHECKING:
    from envpin.diagnose.diagnosis import Diagnosis

_STYLES = {"broken": "bold red", "not-environment": "bold green", "unknown": "bold yellow"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the text to explain, or - for standard input")
    parser.add_argument(
        "--package", action="append", default=[], metavar="PIN", help="an installed package; repeatable"
    )
    add_target_flags(parser)
    add_common_flags(parser)


def run(args: Namespace) -> int:
    from envpin.diagnose.diagnosis import diagnose
    from envpin.model.requirements import parse_typed

    matrix = load_matrix(args)
    pins = [parse_typed(text) for text in args.package]
    diagnosis = diagnose(_read(args.file), matrix, target_from(args, matrix, detect=False), pins)
    if args.json:
        print_json(diagnosis.to_json())
    else:
        _print(diagnosis)
    return 0


def _read(name: str) -> Iterator[str]:
    from envpin.diagnose.reader import read_stream

    if name == "-":
        if sys.stdin.isatty():
            print("Paste the text, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", file=sys.stderr)
        yield from read_stream(sys.stdin.buffer, "the input")
        return
    try:
        stream = open(name, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}", "Give a file, or - to read standard input.") from None
    with stream:
        yield from read_stream(stream, name)


def _print(diagnosis: Diagnosis) -> None:
    cause = f": {diagnosis.cause}" + ("" if diagnosis.certain else " (most likely)") if diagnosis.cause else ""
    say(diagnosis.verdict + cause, _STYLES[diagnosis.verdict])
    target, pins = diagnosis.environment
    fields = (f"{field} {value}" for field, value in target.to_json().items() if field != "gpus")
    facts = [*map(str, target.gpus), *fields, *map(str, pins.values())]
    say(f"Environment: {', '.join(facts) or 'the text states none'}", "dim")
    say()
    print_findings(diagnosis.findings)
