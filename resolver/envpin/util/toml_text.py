"""Write generated TOML. A lock's bytes must not change with a library's release, and tomlkit is slow at this size."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import datetime

_BARE = re.compile(r"[A-Za-z0-9_-]+")


def value(item: object) -> str:
    if isinstance(item, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {value(inner)}" for key, inner in item.items()) + " }"
    if isinstance(item, (list, tuple)):
        return "[" + ", ".join(map(value, item)) + "]"
    if isinstance(item, datetime):
        return item.isoformat().replace("+00:00", "Z")
    return json.dumps(item, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(key: str) -> str:
    return key if _BARE.fullmatch(key) else value(key)


def table(header: str, entries: Mapping[str, object]) -> str:
    """A header and its keys, a list of tables taking a line for each."""
    lines = [header] if header else []
    for key, item in entries.items():
        if isinstance(item, list) and len(item) > 1 and isinstance(item[0], Mapping):
            lines += [f"{_key(key)} = [", *(f"  {value(inner)}," for inner in item), "]"]
        else:
            lines.append(f"{_key(key)} = {value(item)}")
    return "\n".join(lines) + "\n"


def present(entries: Mapping[str, object]) -> dict[str, object]:
    """Without the empty values."""
    return {key: item for key, item in entries.items() if item}
