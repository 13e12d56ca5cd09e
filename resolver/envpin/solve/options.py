"""How to choose among the stacks that work."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date
from typing import Literal

from packaging.requirements import Requirement

from envpin.model import Level, PartialVersion
from envpin.util.errors import InputError


@dataclass(frozen=True)
class Options:
    pypi_only: bool = False
    prefer: Literal["proven", "newest"] = "proven"
    min_evidence: Level = Level.DECLARED
    as_of: date | None = None
    """The last day whose uploads count."""
    constraints: tuple[Requirement, ...] = ()
    """Bounds on packages, which do not bring them into the stack."""
    pythons: tuple[PartialVersion, ...] = ()
    """The Pythons to choose from when the target has none, best first; by default those of the matrix."""
    explain: bool = True
    """Whether to work out why the answer is not newer, and the alternatives."""


def make_options(
    pypi_only: bool = False, prefer: str = "proven", min_evidence: str | None = None, as_of: str | date | None = None
) -> Options:
    """Options from text, as the command line and the API take them."""
    if prefer not in ("proven", "newest"):
        raise InputError(f"cannot prefer {prefer!r}", "Use proven or newest.")
    level = Level.__members__.get(str(min_evidence or "declared").upper())
    if level is None:
        raise InputError(f"{min_evidence!r} is not an evidence level", f"Use one of {', '.join(map(str, Level))}.")
    written = re.fullmatch(r"(\d{4})[-/]?(\d\d)[-/]?(\d\d)(?:\D.*)?", str(as_of).strip(), re.ASCII)
    try:
        day = date.fromisoformat("-".join(written.groups() if written else ())) if as_of else None
    except ValueError:
        raise InputError(f"{as_of!r} is not a date", "Give --as-of as YYYY-MM-DD.") from None
    return Options(pypi_only, "newest" if prefer == "newest" else "proven", level, day)
