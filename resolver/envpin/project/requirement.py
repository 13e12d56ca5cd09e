"""Change and query a parsed requirement."""

from __future__ import annotations

import copy

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envpin.model.requirements import pinned_text


def with_specifier(requirement: Requirement, specifier: str | SpecifierSet) -> Requirement:
    changed = copy.copy(requirement)
    changed.specifier = SpecifierSet(str(specifier))
    return changed


def with_marker(requirement: Requirement, marker: str) -> Requirement:
    """Return `requirement`, needed only where `marker` holds too."""
    if not marker:
        return requirement
    changed = copy.copy(requirement)
    changed.marker = Marker(f"({requirement.marker}) and ({marker})" if requirement.marker else marker)
    return changed


def is_capped(requirement: Requirement) -> bool:
    return any(clause.operator not in (">", ">=", "!=") for clause in requirement.specifier)


def exact_version(requirement: Requirement) -> str | None:
    """Return the one version that a pin allows, or None for any other requirement."""
    return pinned_text(requirement.specifier)
