"""Requirements as a wheel's METADATA or an sdist's PKG-INFO and requires.txt state them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from email.parser import HeaderParser
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envpin.harvest.archive import Archive
from envpin.index.urls import public_url
from envpin.util.errors import CorruptError

_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")
_ORDERED_WILDCARD = re.compile(r"([<>]=?\s*\d[\d.]*?)\.\*")


class Metadata(NamedTuple):
    requires_python: str
    requires: tuple[str, ...]


def read_metadata(archive: Archive, extras: Collection[str]) -> Metadata:
    read = _from_sdist if archive.file.platform == "source" else _from_wheel
    python, lines = read(archive)
    return Metadata(_specifier(python or archive.file.requires_python), tuple(dict.fromkeys(_kept(lines, extras))))


def _from_wheel(archive: Archive) -> tuple[str, list[str]]:
    # Vendored packages bring their own .dist-info, further down.
    texts = [text for name, text in archive.texts(["*.dist-info/METADATA"]).items() if name.count("/") == 1]
    if not texts:
        raise CorruptError("it has no METADATA")
    return _headers(texts[0])


def _from_sdist(archive: Archive) -> tuple[str, list[str]]:
    texts = archive.texts(["PKG-INFO", "*.egg-info/requires.txt"])
    python, lines = _headers(texts.get("PKG-INFO", ""))
    project = canonicalize_name(archive.file.name.rpartition("-")[0])
    for name, text in texts.items():
        if not lines and canonicalize_name(name.rpartition(".egg-info")[0].rpartition("/")[2]) == project:
            lines = list(_egg_requirements(text))
    return python, lines


def _headers(text: str) -> tuple[str, list[str]]:
    message = HeaderParser().parsestr(text.replace("\r\n", "\n").partition("\n\n")[0])
    return str(message.get("Requires-Python", "")), [str(line) for line in message.get_all("Requires-Dist", [])]


def _egg_requirements(text: str) -> Iterator[str]:
    """setuptools writes `[extra:marker]` over each group."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = " and ".join(filter(None, [condition and f"({condition})", extra and f'extra == "{extra}"']))
        else:
            yield f"{line} ; {marker}" if marker else line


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
