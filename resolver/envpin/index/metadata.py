"""What a wheel's METADATA, or an sdist's PKG-INFO and requires.txt, state."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from packaging.metadata import parse_email


class CoreMetadata(NamedTuple):
    version: str
    requires_python: str
    requires: list[str]


def parse_metadata(text: str, requires_txt: str = "") -> CoreMetadata:
    """Parse METADATA or PKG-INFO. setuptools' `requires_txt` serves where that states no requirements."""
    fields = parse_email(text.replace("\r\n", "\n").partition("\n\n")[0])[0]
    requires = fields.get("requires_dist") or list(_egg_requirements(requires_txt))
    return CoreMetadata(fields.get("version", ""), fields.get("requires_python", ""), requires)


def _egg_requirements(text: str) -> Iterator[str]:
    """setuptools writes `[extra:marker]` over each group."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = " and ".join(filter(None, [condition and f"({condition})", extra and f'extra == "{extra}"']))
        else:
            yield f"{line} ; {marker}" if marker else line
