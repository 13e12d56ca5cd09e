"""The platforms and Pythons that a file is for, which an installer enforces whatever its pins are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from envpin.model import Cause, Finding, PartialVersion, Target
from envpin.model.requirements import applies
from envpin.project.links import file_name
from envpin.project.model import Link
from envpin.project.requirement import parse_requirement

PLATFORM_TAGS = {
    "linux": r"(?:many)?linux\w*_x86_64",
    "linux-aarch64": r"(?:many)?linux\w*_aarch64",
    "windows": r"win_amd64",
    "macos": r"macosx\w*_(?:arm64|universal2)",
}


@dataclass(frozen=True)
class Limits:
    platforms: tuple[str, ...] = tuple(PLATFORM_TAGS)
    python: str = ""

    def admits(self, python: PartialVersion) -> bool:
        return admits(self.python, python)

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


def admits(requires_python: str, python: PartialVersion) -> bool:
    """Whether a range takes this Python, or some patch release of it."""
    versions = [str(python)] if len(python.parts) > 2 else [f"{python}.{patch}" for patch in range(30)]
    return any(SpecifierSet(requires_python).filter(versions))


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
    for name in (file_name(link.location) for link in links if not link.marker):
        if name.endswith(".whl") and not name.endswith("-any.whl"):
            platforms = [platform for platform in platforms if re.search(PLATFORM_TAGS[platform], name)]
            ranges += [f"==3.{minor}.*" for minor in re.findall(r"-cp3(\d+)-cp3", name)]
    return Limits(tuple(platforms), ",".join(filter(None, ranges)))
