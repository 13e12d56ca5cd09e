"""Write generated TOML. A lock's bytes must not change with a library's release, and tomlkit is slow at this size."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

_BARE = re.compile(r"[A-Za-z0-9_-]+")


def value(item: object) -> str:
    """Spell a value on one line."""
    if isinstance(item, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {value(inner)}" for key, inner in item.items()) + " }"
    if isinstance(item, (list, tuple)):
        return "[" + ", ".join(map(value, item)) + "]"
    if isinstance(item, datetime):
        return item.isoformat().replace("+00:00", "Z")
    return json.dumps(item, ensure_ascii=False).replace("\x7f", "\\u007f")


def readable(item: object) -> str:
    """Spell a value, with single quotes around the strings that hold double ones."""
    if isinstance(item, (list, tuple)):
        return "[" + ", ".join(map(readable, item)) + "]"
    is_literal = isinstance(item, str) and '"' in item and "'" not in item and item.isprintable()
    return f"'{item}'" if is_literal else value(item)


def multiline(item: object) -> str:
    """Spell a value, keeping the line breaks of a string."""
    if not isinstance(item, str) or "\n" not in item:
        return value(item)
    return '"""\n' + "\n".join(value(line)[1:-1] for line in item.split("\n")) + '"""'


def _key(key: str) -> str:
    return key if _BARE.fullmatch(key) else value(key)


def table(header: str, entries: Mapping[str, object], spell: Callable[[object], str] = value, width: int = 0) -> str:
    """Return a header and its keys. A list of tables takes a line for each, and other lists wrap at `width`, if set."""
    lines = [header] if header else []
    for key, item in entries.items():
        line = f"{_key(key)} = {spell(item)}"
        if isinstance(item, list) and len(item) > 1 and isinstance(item[0], Mapping):
            lines += [f"{_key(key)} = [", *(f"  {spell(inner)}," for inner in item), "]"]
        elif isinstance(item, list) and 0 < width < len(line):
            lines += [f"{_key(key)} = [", *_wrapped(list(map(spell, item)), width), "]"]
        else:
            lines.append(line)
    return "\n".join(lines) + "\n"


def _wrapped(items: Sequence[str], width: int) -> list[str]:
    lines = [" "]
    for text in items:
        if lines[-1].strip() and len(lines[-1]) + len(text) + 2 > width:
            lines.append(" ")
        lines[-1] += f" {text},"
    return lines


def present(entries: Mapping[str, object]) -> dict[str, object]:
    """Return the entries whose values are not empty."""
    return {key: item for key, item in entries.items() if item}
