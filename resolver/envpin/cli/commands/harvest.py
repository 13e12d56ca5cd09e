"""Read the wheels on an index into the matrix.

Only new and changed releases are read, and an interrupted run goes on where it stopped. Rows go into the last overlay
(--matrix or ENVPIN_MATRIX), or else into a checkout's matrix/.

examples:
  envpin harvest                       every package in harvest.toml
  envpin harvest torch torchvision
  envpin harvest our-kernels --index https://wheels.example.com/simple --matrix our-matrix
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from envpin.cli import output
from envpin.model import PYPI
from envpin.util.errors import InputError, OutsideError
from envpin.util.guard import inside
from envpin.util.paths import bundled
from envpin.util.redact import conceal

if TYPE_CHECKING:
    from envpin.harvest.run import Outcome
    from envpin.index.remote import Client

_MAX_JOBS = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="packages to read (default: all in harvest.toml)")
    parser.add_argument("--index", metavar="URL", help="a PEP 503 or 691 index (default: the one uv or pip is set to)")
    parser.add_argument("--matrix", metavar="DIR", action="append", default=[], help="an overlay; the last is written")
    parser.add_argument("--jobs", type=int, default=8, metavar="N", help="files read at once (default: 8)")
    parser.add_argument("--timeout", type=float, default=60, metavar="S", help="seconds of silence before a retry")
    parser.add_argument("--refresh", action="store_true", help="make every row again, not only new ones")
    parser.add_argument("--prune", action="store_true", help="drop rows of releases that the index no longer lists")
    parser.add_argument("--no-links", action="store_true", help="leave `links` unknown, which spares reading torch")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(args: argparse.Namespace) -> int:
    from datetime import datetime, timezone

    from envpin.harvest.links import Linker
    from envpin.harvest.recipes import Recipes
    from envpin.harvest.run import Harvest
    from envpin.harvest.store import set_harvest_date
    from envpin.index.remote import Client
    from envpin.index.settings import read_settings

    if not 1 <= args.jobs <= _MAX_JOBS or not 0 < args.timeout <= 3600:
        raise InputError("--jobs or --timeout is out of range", f"Use 1 to {_MAX_JOBS} jobs, and up to 3600 seconds.")
    layers = _layers(args.matrix)
    if not args.names:
        inside(layers[-1], "matrix.toml")  # The date is written last, and a refusal must come first.
    recipes = Recipes(layers)
    wanted = [recipes.get(name) for name in _names(args.names) or recipes.names]
    usual = Client(_http_url(read_settings().default_index.url), args.timeout)
    client = Client(_http_url(args.index), args.timeout) if args.index else usual
    label = _index_label(client, usual, layers)
    linker = None if args.no_links else Linker(usual, recipes.get("torch"), args.jobs)
    today = datetime.now(timezone.utc).date().isoformat()
    harvest = Harvest(client, label, layers[-1], today, linker, args.jobs, args.refresh, args.prune)
    outcomes = []
    with _progress({client, usual}) as advance:
        for outcome in harvest.run(wanted, advance):
            outcomes.append(outcome)
            if not args.json and (outcome.on_index or label == PYPI):
                _print(outcome)
    if not args.names and label == PYPI and all(outcome.listed for outcome in outcomes):
        set_harvest_date(layers[-1], today)
    if args.json:
        output.print_json({"matrix": str(layers[-1]), "index": label, "packages": [vars(o) for o in outcomes]})
    return _conclude(outcomes, client.index, named=bool(args.names))


def _layers(given: Sequence[str]) -> list[Path]:
    overlays = [
        Path(entry).expanduser() for entry in (*os.environ.get("ENVPIN_MATRIX", "").split(os.pathsep), *given) if entry
    ]
    if not overlays and not (bundled("matrix").parent / "pyproject.toml").is_file():
        raise InputError("an installed envpin does not change its own matrix", "Name a directory with --matrix DIR.")
    for path in overlays:
        if not path.is_dir() and (path.exists() or path != overlays[-1]):
            raise InputError(f"{path} is not a directory", "Check --matrix and ENVPIN_MATRIX.")
    return [bundled("matrix"), *overlays]


def _names(given: Sequence[str]) -> list[str]:
    from packaging.utils import InvalidName, canonicalize_name

    try:
        return list(dict.fromkeys(canonicalize_name(name, validate=True) for name in given))
    except InvalidName as error:
        raise InputError(str(error), "Give package names without versions, as in `envpin harvest torch`.") from None


def _http_url(url: str) -> str:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    # The text is not repeated: without a scheme its credentials could not be told from the rest.
    raise InputError("the index is not an http or https URL", "Give --index one like https://example.com/simple.")


def _index_label(client: Client, usual: Client, layers: Sequence[Path]) -> str:
    """The user's default index stands for PyPI, as a mirror does."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    from envpin.index.urls import public_url
    from envpin.matrix.store import Matrix

    matrix = Matrix([layer for layer in layers if layer.is_dir()])
    for name in matrix.settings.get("indexes", {}):
        if client.index.startswith(public_url(matrix.index_url(name) or name) + "/"):
            return str(name)
    return PYPI if client.index in (usual.index, PYPI_SIMPLE_ENDPOINT) else conceal(public_url(client.index))


@contextmanager
def _progress(clients: set[Client]) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's stderr. Leaving the block, for whatever reason, stops the downloads."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = output.console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    bar.disable = not console.is_terminal
    task = bar.add_task("listing", total=0)

    def advance(done: int, more: int) -> None:
        megabytes = sum(client.received for client in clients) // 1_000_000
        total = (bar.tasks[0].total or 0) + more if more else None
        bar.update(task, advance=done, total=total, description=f"{megabytes:,} MB read")

    try:
        with bar:
            yield advance
    finally:
        for client in clients:
            client.stopped.set()


def _print(outcome: Outcome) -> None:
    counts = f"{outcome.read} read, {outcome.kept} unchanged, {len(outcome.failures)} failed"
    output.say(f"{outcome.name}: {counts if outcome.on_index else 'not on this index'}")
    for line in (*outcome.failures, *outcome.notes):
        output.say(f"  {line}")
    sys.stdout.flush()


def _conclude(outcomes: Sequence[Outcome], index: str, *, named: bool) -> int:
    absent = [outcome.name for outcome in outcomes if not outcome.on_index]
    if failed := [outcome.name for outcome in outcomes if outcome.failures]:
        hint = "Existing rows were kept. Run the same command again to retry only what failed."
        raise OutsideError(f"could not read all of {', '.join(failed)} from {index}", hint)
    if absent and (named or len(absent) == len(outcomes)):
        missing = ", ".join(absent) if named else "of the packages in harvest.toml"
        raise InputError(f"{index} has {'no' if named else 'none'} {missing}", "Check the names and --index.")
    return 0
