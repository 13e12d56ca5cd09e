"""The time from which releases are taken. A day is written YYYY-MM-DD, so that days compare as text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

NOW = "9999-12-31"
"""The day that limits nothing."""


@dataclass(frozen=True)
class Period:
    """The last day whose uploads count, for each package."""

    day: str = NOW
    reason: str = ""
    """What the day is, as in `the last commit to its code`."""
    earlier: Mapping[str, str] = field(default_factory=dict)
    """The companions of old releases, each with the time of that release."""
    later: Mapping[str, str] = field(default_factory=dict)
    """The packages that have to be newer. These days beat the others."""

    def last_day(self, name: str) -> str:
        return max(self.earlier.get(name, self.day), self.later.get(name, ""))

    def with_later(self, days: Mapping[str, str]) -> Period:
        raised = {name: max(day, self.later.get(name, "")) for name, day in days.items()}
        return replace(self, later={**self.later, **raised})

    @property
    def exceptions(self) -> dict[str, str]:
        """The packages whose last day is not the period's."""
        days = {name: self.last_day(name) for name in sorted({*self.earlier, *self.later})}
        return {name: day for name, day in days.items() if day != self.day}

    @property
    def as_of(self) -> str | None:
        return None if self.day == NOW else self.day

    @property
    def limits_anything(self) -> bool:
        return self.day != NOW or bool(self.earlier)


def days_after(day: str, days: int) -> str:
    return day if day == NOW else (date.fromisoformat(day) + timedelta(days)).isoformat()


def end_of(day: str) -> str:
    """Return the last moment of a day in UTC. uv and pip would read a bare date in this machine's time zone."""
    return f"{day}T23:59:59.999Z"
