"""A file's requirements, as a build row keeps them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envpin.index.archive import Archive
from envpin.index.urls import public_url
from envpin.util.errors import CorruptError

_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")
_ORDERED_WILDCARD = re.compile(r"([<>]=?\s*\d[\d.]*?)\.\*")


class Requirements(NamedTuple):
    requires_python: str
    requires: tuple[str, ...]


def read_requirements(archive: Archive, extras: Collection[str]) -> Requirements:
    stated = archive.metadata()
    python = _specifier(stated.requires_python or archive.file.requires_python)
    return Requirements(python, tuple(dict.fromkeys(_kept(stated.requires, extras))))


def _kept(lines: Iterable[str], extras: Collection[str]) -> Iterator[str]:
    for line in lines:
        behind = [canonicalize_name(extra) for extra in _EXTRA.findall(line)]
        if behind and not any(extra in extras for extra in behind):
            continue
        try:
            requirement = Requirement(_ORDERED_WILDCARD.sub(r"\1", " ".join(line.split())))
        except InvalidRequirement:
            raise CorruptError(f"its metadata has the invalid requirement {line!r}") from None
        requirement.url = requirement.url and public_url(requirement.url)
        yield str(requirement)


def _specifier(text: str) -> str:
    """Installers ignore a Requires-Python that they cannot parse."""
    try:
        return str(SpecifierSet(_ORDERED_WILDCARD.sub(r"\1", text)))
    except InvalidSpecifier:
        return ""
