"""Small helpers for rows that the schema has checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

Row = Mapping[str, Any]

_NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
IMAGE_NAME = (
    rf"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?{_NAME}(?:/{_NAME})*(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?"
)
DEBIAN_PACKAGE = r"[a-z0-9][a-z0-9+.-]+"


def words(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(value.split() if isinstance(value, str) else value or ())


@cache
def fits_any(text: str, patterns: tuple[str, ...]) -> bool:
    """Shell-style matching, in which the first pattern that fits decides, and one that starts with `!` says no.

    Most patterns need no regular expression, and compiling one for each is slow.
    """
    for signed in patterns:
        pattern = signed.removeprefix("!")
        core = pattern.strip("*")
        if any(special in core for special in "*?["):
            fits = fnmatchcase(text, pattern)
        elif pattern.startswith("*"):
            fits = core in text if pattern.endswith("*") else text.endswith(core)
        else:
            fits = text.startswith(core) if pattern.endswith("*") else text == core
        if fits:
            return pattern == signed
    return False


def vendor_of(row: Row) -> str:
    """Return the maker of the GPUs in a row of gpus.toml."""
    return str(row.get("vendor", "amd" if "gfx" in row else "nvidia"))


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
