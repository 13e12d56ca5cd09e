"""One PEP 508 requirement, in the one spelling that everything else compares."""

from __future__ import annotations

import copy
import re

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envpin.model.requirements import pinned_text
from envpin.util.errors import InputError
from envpin.util.redact import excerpt

_QUOTED = re.compile(r"""("[^"]*"|'[^']*')""")
_LOWER_CASE_VALUE = re.compile(r"""\b(?:sys_platform|os_name|implementation_name)\s*[=!]=\s*(?:"[^"]*"|'[^']*')""")
_SYSTEM_VALUE = re.compile(r"""(\bplatform_system\s*[=!]=\s*["'])(linux|windows|darwin)""", re.IGNORECASE)
_MACHINE_VALUE = re.compile(r"""\bplatform_machine\s*[=!]=\s*["'](?:x86_64|aarch64)""", re.IGNORECASE)

_LONGEST = 10_000


def normal_marker(text: str) -> str:
    """A marker in the letter case that Python reports its platform in."""
    pieces = _QUOTED.split(text)
    text = "".join(piece if number % 2 else piece.lower() for number, piece in enumerate(pieces))
    for pattern in (_LOWER_CASE_VALUE, _MACHINE_VALUE):
        text = pattern.sub(lambda match: match[0].lower(), text)
    return _SYSTEM_VALUE.sub(lambda match: match[1] + match[2].capitalize(), text)


def parse_requirement(text: str, origin: str) -> Requirement:
    head, semicolon, marker = text.strip().partition(";")
    spelled = text.strip() if "@" in head else head.lower() + semicolon + normal_marker(marker)
    try:
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
        requirement = Requirement(spelled)
    except (ValueError, RecursionError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{origin}: {excerpt(text)} is not a requirement ({reason})", _advice(head)) from None
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return requirement


def _advice(head: str) -> str:
    if re.match(r"\[|\{|Package\s+Version|[\w.-]+\s+\d|[\w.-]+=[^=]+=", head):
        return "For the output of pip list or conda list, or a Pipfile, give that of `pip freeze` instead."
    if re.match(r"[\w.-]+\s*=\s*\d", head):
        return "pip pins with two equals signs, as in numpy==1.26.4."
    if re.match(r"(?:python3? -m )?(?:pip3?|conda|uv) ", head.lower()):
        return "Keep only the packages of that command, one on each line."
    return "Write it like numpy>=1.24,<2, or start the line with # to leave it out."


def with_specifier(requirement: Requirement, specifier: str | SpecifierSet) -> Requirement:
    changed = copy.copy(requirement)
    changed.specifier = SpecifierSet(str(specifier))
    return changed


def with_marker(requirement: Requirement, marker: str) -> Requirement:
    """`requirement`, needed only where `marker` holds too."""
    if not marker:
        return requirement
    changed = copy.copy(requirement)
    changed.marker = Marker(f"({requirement.marker}) and ({marker})" if requirement.marker else marker)
    return changed


def is_capped(requirement: Requirement) -> bool:
    return any(clause.operator not in (">", ">=", "!=") for clause in requirement.specifier)


def exact_version(requirement: Requirement) -> str | None:
    """The one version that it allows, if it is a pin."""
    return pinned_text(requirement.specifier)
