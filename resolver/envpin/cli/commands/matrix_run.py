"""Lock, build and smoke cells, and write a result file for each.

With no CELL it runs the plan. It uses the GPUs that are here; with none, a pass proves the level `built`. A failure is
run twice. Trouble with the network, disk or daemon is retried and leaves no result. After a kill, the same command goes
on where it stopped. Exit codes: 0 all passed, 1 a cell failed or has no lock, 3 a cell could not be run.

examples:
  envpin matrix run torch-2.7.1_torchvision-0.22.1_py3.12
  envpin matrix run torch-2.5.1_py3.11_nvcc12.4 --check tests/my_kernel.py
  envpin matrix run --budget 40 --shard 1/2 --disk 60
  envpin matrix run --runner venv --require-gpu --gpu a100
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from envpin.cli import output
from envpin.cli.options import load_matrix
from envpin.cli.planning import add_plan_flags, plan_from, positive
from envpin.images.smoke import SmokeOptions
from envpin.matrix.cells import load_settings
from envpin.model.cell import Cell
from envpin.model.evidence import RUNNERS
from envpin.runs import RESULTS
from envpin.runs.cells import CellResolver
from envpin.runs.plan import shard
from envpin.runs.record import record_command
from envpin.util.errors import OutsideError
from envpin.util.guard import tree_inside

if TYPE_CHECKING:
    from envpin.runs.execute import CellOutcome

_STAGES = ("locking", "installing", "smoking", "will retry")
_STYLES = {"passed": "green", "failed": "bold red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cells", nargs="*", metavar="CELL", help="ids such as torch-2.1.2_py3.11, planned or not")
    add("--runner", type=str.lower, choices=RUNNERS, default=RUNNERS[0], help=f"default: {RUNNERS[0]}")
    add("--base", default="", metavar="IMAGE", help="the base image; `local` makes one without a registry")
    add("--results", type=Path, default=RESULTS, metavar="DIR", help=f"where result files go (default: {RESULTS})")
    add("--disk", type=positive, default=25, metavar="GB", help="for images, environments and downloads (default: 25)")
    add("--require-gpu", action="store_true", help="write no result unless a GPU ran the kernels")
    add("--check", type=Path, action="append", default=[], metavar="FILE", help="a check of your own; repeatable")
    add("--timeout", type=positive, default=600, metavar="SECONDS", help="for each check (default: 600)")
    add("--again", action="store_true", help="also run cells that have a result of the last 24 hours")
    add_plan_flags(parser)


def run(args: argparse.Namespace) -> int:
    from envpin.runs.execute import Executor, own_checks
    from envpin.runs.runners import GB, RUNNER_TYPES

    if args.results is RESULTS:
        tree_inside(Path(), RESULTS)
    matrix = load_matrix(args)
    named = list(dict.fromkeys(map(Cell.parse, args.cells)))
    cells = shard(named, *args.shard) if named else [planned.resolved.cell for planned in plan_from(args, matrix)]
    resolver = CellResolver(matrix, load_settings(matrix, args.gpu))
    smoke = SmokeOptions(files=own_checks(resolver, args.check), require_gpu=args.require_gpu, timeout=args.timeout)
    runner = RUNNER_TYPES[args.runner](matrix, args.base, args.disk * GB)
    executor = Executor(resolver, runner, args.results, smoke, args.again)
    outcomes = []
    for number, cell in enumerate(cells, 1):
        started = time.monotonic()
        with _progress(f"[{number}/{len(cells)}] {cell}", args.verbose) as progress:
            outcomes.append(executor.run(cell, progress))
        if not args.json:
            _print(outcomes[-1], time.monotonic() - started)
    if args.json:
        output.print_json({"cells": [outcome.to_json() for outcome in outcomes]})
    elif any(outcome.files for outcome in outcomes):
        output.say(f"Record them with: {record_command(matrix, args.results)}")
    if faults := [outcome.fault for outcome in outcomes if outcome.fault]:
        message = f"{len(faults)} of {len(cells)} cells could not be run, which counts against no set"
        hint = faults[0].hint or "Run the same command again; finished cells are kept."
        raise OutsideError(output.clean(f"{message}: {faults[0].message}"), hint)
    return int(any(outcome.status != "passed" for outcome in outcomes))


@contextmanager
def _progress(title: str, verbose: bool) -> Iterator[Callable[[str], None]]:
    """On a terminal, a spinner with the latest line; elsewhere, a line for each stage."""
    if verbose or not sys.stderr.isatty():

        def tell(line: str) -> None:
            if verbose or line.startswith(_STAGES):
                print(output.clean(f"{title}: {line.rstrip()}"), file=sys.stderr, flush=True)

        yield tell
        return
    from rich.text import Text

    with output.console(stderr=True).status(Text(title)) as status:
        yield lambda line: status.update(
            Text(output.clean(f"{title}: {line.strip()}"), no_wrap=True, overflow="ellipsis")
        )


def _print(outcome: CellOutcome, seconds: float) -> None:
    took = "from an earlier run" if outcome.resumed else f"{seconds:.0f} s"
    output.say(f"{outcome.status:7} {outcome.cell} ({took}): {outcome.detail}", _STYLES.get(outcome.status, "yellow"))
    sys.stdout.flush()
