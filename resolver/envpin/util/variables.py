"""`${NAME}` in a requirements file or a lock."""

from __future__ import annotations

import os
import re

from envpin.util.errors import InputError
from envpin.util.redact import note_variable

VARIABLE = re.compile(r"\$\{([A-Za-z0-9_]+)\}")
_HOST = re.compile(r"(?i)\b(?:https?|ssh|git)://(?:[^/\s]*@)?([^/?#\s]+)")


def expand(text: str, origin: str, *, strict: bool = True) -> str:
    """Put in each variable's value. From then on, the redactor takes those that went into a URL for credentials.

    A variable that is not set is an error if `strict`, and otherwise stays as it is written.
    """
    for name in VARIABLE.findall(text) if strict else ():
        if name not in os.environ:
            raise InputError(f"{origin}: the environment variable {name} is not set", "Set it and run again.")
    for name, host in destinations(text):
        note_variable(name, host)
    return _with_values(text)


def destinations(text: str) -> list[tuple[str, str]]:
    """Return each variable that stands in a URL of `text`, with the host that its value is sent to."""
    words = ((VARIABLE.findall(word), _HOST.search(_with_values(word))) for word in text.split() if "${" in word)
    return list(dict.fromkeys((name, host[1]) for names, host in words if host for name in names))


def _with_values(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[0])
        return found.removesuffix("/") if "://" in found and text.startswith("/", match.end()) else found

    return VARIABLE.sub(value, text)
