"""The platforms and Pythons that a file is for, which an installer enforces whatever its pins are."""

from __future__ import annotations

from collections.abc import Sequence

from envpin.compat.install import FileLimits
from envpin.model import PartialVersion
from envpin.model.requirements import applies, parse_requirement
from envpin.model.tags import PLATFORM_TAGS, parse_wheel_name
from envpin.project.links import file_name
from envpin.project.model import Link


def limits_of(requires_python: str, environments: Sequence[str], links: Sequence[Link], origin: str) -> FileLimits:
    """Return the limits that a lock's `environments` and the tags of the wheels named by URL set."""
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
    return FileLimits(tuple(platforms), ",".join(filter(None, ranges)))
