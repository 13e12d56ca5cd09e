"""The cells that `noxfile.py` offers as sessions."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from envpin.matrix.cells import load_settings
from envpin.matrix.store import Matrix
from envpin.model.cell import Cell
from envpin.runs import clock
from envpin.runs.plan import Planner
from envpin.util.errors import EnvpinError

BUDGET = 40
_NAMED = re.compile(r"cell\(['\"]?([^()'\"]+)['\"]?\)")


def session_cells(command_line: Sequence[str]) -> dict[str, list[str]]:
    """Return the tags of each cell that nox's command line names, or else of each cell in tonight's plan."""
    try:
        return _cells(command_line)
    except EnvpinError as error:
        raise SystemExit(f"error: {error}") from None


def _cells(command_line: Sequence[str]) -> dict[str, list[str]]:
    words = list(takewhile(lambda word: word != "--", command_line))
    if named := _NAMED.findall(" ".join([*words, os.environ.get("NOXSESSION", "")])):
        return {text: _tags(Cell.parse(text)) for text in named}
    if {"-s", "--session", "--sessions"} & set(words) and "cell" not in words:
        return {}
    matrix = Matrix.load()
    plan = Planner(matrix, load_settings(matrix), clock.now(), pypi_only="--pypi-only" in command_line).plan(BUDGET)
    return {planned.id: ["nightly", planned.reason, *_tags(planned.resolved.cell)] for planned in plan}


def _tags(cell: Cell) -> list[str]:
    return [f"py{cell.python}", *(pin.name for pin in cell.pins)]
