"""PEP 508 requirements, read for a target that is not this machine."""

from __future__ import annotations

import re
from functools import cache

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envpin.model.tags import latest_patch
from envpin.model.versions import PartialVersion
from envpin.util.errors import InputError

_NAME = re.compile(r"\s*([A-Za-z0-9._-]*)")
_SYSTEMS = {
    "linux": ("linux", "Linux", "x86_64", "posix"),
    "linux-aarch64": ("linux", "Linux", "aarch64", "posix"),
    "windows": ("win32", "Windows", "AMD64", "nt"),
    "macos": ("darwin", "Darwin", "arm64", "posix"),
}

parse_stored = cache(Requirement)
"""For requirements in the matrix, which its schema has checked. The results are shared: do not change them."""


@cache
def name_of(requirement: str) -> str:
    """The normalised name, without the cost of parsing the rest."""
    match = _NAME.match(requirement)
    return canonicalize_name(match[1] if match else "")


def parse_typed(text: str) -> Requirement:
    """A requirement as a user gave it."""
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        hint = 'Write it as pip would take it, in quotes: "torch==2.1.2" or "torch>=2.1,<2.5".'
        raise InputError(f"{text[:200]!r} is not a requirement: {reason}", hint) from None


def pinned_text(specifier: SpecifierSet) -> str | None:
    """The one version that a specifier allows, as it is written."""
    pins = (clause.version for clause in specifier if clause.operator in ("==", "==="))
    return next((version for version in pins if not version.endswith("*")), None)


def exact_pin(specifier: SpecifierSet) -> Version | None:
    """None too where `===` names something that is no version."""
    text = pinned_text(specifier)
    try:
        return Version(text) if text else None
    except InvalidVersion:
        return None


def marker_environment(platform: str, python: PartialVersion, extra: str = "") -> dict[str, str]:
    sys_platform, system, machine, os_name = _SYSTEMS[platform]
    full = latest_patch(python)
    return {
        "sys_platform": sys_platform,
        "platform_system": system,
        "platform_machine": machine,
        "platform_release": "",
        "platform_version": "",
        "os_name": os_name,
        "python_version": str(python.first(2)),
        "python_full_version": full,
        "implementation_name": "cpython",
        "implementation_version": full,
        "platform_python_implementation": "CPython",
        "extra": extra,
    }


@cache
def _holds(marker: Marker, platform: str, python: PartialVersion, extra: str) -> bool:
    return marker.evaluate(marker_environment(platform, python, extra))


def applies(requirement: Requirement, platform: str, python: PartialVersion, extra: str = "") -> bool:
    if requirement.marker is None:
        return True
    try:
        return _holds(requirement.marker, platform, python, extra)
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise InputError(f"cannot evaluate the marker of {requirement}: {error}", "Correct or remove it.") from None
