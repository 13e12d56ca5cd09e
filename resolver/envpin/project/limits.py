"""The platforms and Pythons that a file is for, which an installer enforces whatever its pins are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envpin.model import Cause, Finding, PartialVersion, Target
from envpin.model.requirements import applies
from envpin.model.tags import PLATFORM_TAGS, parse_wheel_name, python_fits
from envpin.project.links import file_name
from envpin.project.model import Link
from envpin.project.requirement import parse_requirement


@dataclass(frozen=True)
class Limits:
    platforms: tuple[str, ...] = tuple(PLATFORM_TAGS)
    python: str = ""

    def admits(self, python: PartialVersion) -> bool:
        return python_fits(self.python, python, any_patch=True)

    def findings(self, target: Target, usable: Sequence[PartialVersion]) -> Iterator[Finding]:
        """`usable` holds the Pythons that the pins have builds for."""
        if target.wheel_platform and target.wheel_platform not in self.platforms:
            message = f"the file is for {', '.join(self.platforms) or 'another platform'}, not {target.platform}"
            yield Finding(Cause.PLATFORM_UNSUPPORTED, "error", message, "Lock again for this platform.")
        pythons = [target.python] if target.python else usable
        if pythons and not any(map(self.admits, pythons)):
            other = f"not {target.python}" if target.python else f"and its pins serve {min(pythons)} to {max(pythons)}"
            message = f"the file is for Python {self.python}, {other}"
            yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, "Change the Python, or the pins.")


def limits_of(requires_python: str, environments: Sequence[str], links: Sequence[Link], origin: str) -> Limits:
    """From a lock's `environments`, and from the tags of the wheels that are named by URL."""
    markers = [parse_requirement(f"x;{text}", origin) for text in environments]
    pythons = [PartialVersion.parse(f"3.{minor}") for minor in range(6, 20)]
    platforms = [
        platform
        for platform in PLATFORM_TAGS
        if not markers or any(applies(marker, platform, python) for marker in markers for python in pythons)
    ]
    ranges = [str(parse_requirement(f"python{requires_python}", origin).specifier)]
    for wheel in filter(None, (parse_wheel_name(file_name(link.location)) for link in links if not link.marker)):
        platforms = list(filter(wheel.runs_on, platforms))
        if len(wheel.minors) == 1 and not wheel.serves_later:
            ranges.append(f"==3.{wheel.minors[0]}.*")
    return Limits(tuple(platforms), ",".join(filter(None, ranges)))
