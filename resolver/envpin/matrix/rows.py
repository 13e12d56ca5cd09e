"""Small helpers for rows that the schema has checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from envpin.model import PartialVersion

Row = Mapping[str, Any]


def words(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(value.split() if isinstance(value, str) else value or ())


@cache
def fits_any(text: str, patterns: tuple[str, ...]) -> bool:
    """Shell-style matching. Most patterns need no regular expression, and compiling one for each is slow."""
    for pattern in patterns:
        core = pattern.strip("*")
        if any(special in core for special in "*?["):
            fits = fnmatchcase(text, pattern)
        elif pattern.startswith("*"):
            fits = core in text if pattern.endswith("*") else text.endswith(core)
        else:
            fits = text.startswith(core) if pattern.endswith("*") else text == core
        if fits:
            return True
    return False


def dotted(value: str | None) -> PartialVersion | None:
    return None if value is None else PartialVersion.parse(value)


def spell_out_sources(document: dict[str, Any]) -> None:
    """Make each row's `source` one string, with the keys of the file's `[sources]` table replaced by their text."""
    table = document.get("sources", {})

    def spelled(source: str | list[str]) -> str:
        if isinstance(source, list):
            return "; ".join(map(spelled, source))
        keys = source.replace(",", " ").split()
        if not keys or not all(key in table for key in keys):
            return source
        return "; ".join(table[key] if isinstance(table[key], str) else "; ".join(table[key]) for key in keys)

    for rows in document.values():
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict) and "source" in row:
                row["source"] = spelled(row["source"])
