"""When a package's releases came out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.matrix.package import Package
from envpin.model.period import NOW, days_after
from envpin.model.spans import within


class Release(NamedTuple):
    version: Version
    uploaded: str
    """The day of its first file. Empty if the index gives none."""
    yanked: bool = False
    wheels: Mapping[str, str] = {}
    """Each Python that it has a wheel for on the platform, with the day of that wheel."""


History = Callable[[str], Sequence[Release]]
"""Returns a package's releases, or none if they are not known."""


def releases_in(package: Package) -> list[Release]:
    """Return the releases of which the matrix knows the day."""
    days = {
        version: [row["uploaded"] for row in rows if "uploaded" in row] for version, rows in package.versions.items()
    }
    return [Release(version, min(uploads)) for version, uploads in days.items() if uploads]


def admitted(releases: Sequence[Release], specifier: SpecifierSet) -> list[Release]:
    """Return those that an installer would choose from, whatever the local tags: pre-releases only as a last resort."""
    span = ",".join(str(clause).partition("+")[0] for clause in specifier)
    is_pin = any(clause.operator.startswith("==") for clause in specifier)
    fitting = [release for release in releases if within(release.version, span) and (is_pin or not release.yanked)]
    return [release for release in fitting if specifier.prereleases or not release.version.is_prerelease] or fitting


def first_day(releases: Sequence[Release], specifier: SpecifierSet, python: str = "") -> str:
    """Return the first day with a release in a range, or with its wheel for `python` if it ever has one."""
    fitting = admitted(releases, specifier)
    days = [release.wheels[python] for release in fitting if python in release.wheels]
    return min(filter(None, days or [release.uploaded for release in fitting]), default="")


def superseded(releases: Sequence[Release], version: Version, python: str = "") -> str:
    """Return the day on which a later release came out, with a wheel for `python` if that is given."""
    later = [release for release in admitted(releases, SpecifierSet()) if release.version > Version(version.public)]
    days = (release.wheels.get(python) if python else release.uploaded for release in later)
    return min(filter(None, days), default=NOW)


def time_of(release: Release, releases: Sequence[Release], settle_days: int) -> str:
    """Return a release's time. A fix for a series that already had a successor gets no days to settle in."""
    is_backport = superseded(releases, release.version) <= release.uploaded
    return days_after(release.uploaded, 0 if is_backport else settle_days)
