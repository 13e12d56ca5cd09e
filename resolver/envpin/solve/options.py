"""How to choose among the stacks that work."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

from packaging.requirements import Requirement

from envpin.model import Level, PartialVersion
from envpin.model.period import Period
from envpin.util.errors import InputError


@dataclass(frozen=True)
class Options:
    pypi_only: bool = False
    prefer: Literal["proven", "newest"] = "proven"
    min_evidence: Level = Level.DECLARED
    as_of: date | None = None
    """The last day whose uploads count, as the user states it."""
    dating: Literal["auto", "now", ""] = ""
    """`auto` has the command work out `period`, and `now` says that the user turned that off."""
    period: Period = field(default_factory=Period)
    """The days to keep to, which give way where the target needs later releases."""
    has_record: bool = False
    """Whether a recorded set holds the period's own releases. Any other would be a step out of the period."""
    avoid_gpu_faults: bool = False
    """Whether to pass over the builds that a rule warns against on the target's GPUs."""
    constraints: tuple[Requirement, ...] = ()
    """Bounds on packages, which do not bring them into the stack."""
    pythons: tuple[PartialVersion, ...] = ()
    """The Pythons to choose from when the target has none, best first; by default those of the matrix."""
    explain: bool = True
    """Whether to work out why the answer is not newer, and the alternatives."""

    def last_day(self, name: str) -> str:
        return self.as_of.isoformat() if self.as_of else self.period.last_day(name)


def make_options(
    pypi_only: bool = False, prefer: str = "proven", min_evidence: str | None = None, as_of: str | date | None = None
) -> Options:
    """Options from text, as the command line and the API take them."""
    if prefer not in ("proven", "newest"):
        raise InputError(f"cannot prefer {prefer!r}", "Use proven or newest.")
    level = Level.__members__.get(str(min_evidence or "declared").upper())
    if level is None:
        raise InputError(f"{min_evidence!r} is not an evidence level", f"Use one of {', '.join(map(str, Level))}.")
    options = Options(pypi_only, "newest" if prefer == "newest" else "proven", level)
    if not as_of or str(as_of).strip().lower() == "now":
        return replace(options, dating="now" if as_of else "auto")
    written = re.fullmatch(r"(\d{4})[-/]?(\d\d)[-/]?(\d\d)(?:\D.*)?", str(as_of).strip(), re.ASCII)
    try:
        day = date.fromisoformat("-".join(written.groups() if written else ()))
    except ValueError:
        raise InputError(f"{as_of!r} is not a date", "Give --as-of as YYYY-MM-DD, or as now.") from None
    return replace(options, as_of=day)
