"""An index, as settings and projects name one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

from envpin.index.urls import split_url


@dataclass(frozen=True)
class Index:
    url: str
    role: str = "extra"
    """`default`, `extra` (pip's: the best version wins), `first` (uv's: it hides later ones), `explicit` or `links`."""
    name: str = ""
    ignored_codes: tuple[int, ...] = ()
    """uv's `ignore-error-codes`: the HTTP statuses with which it says that it lacks a package."""

    @property
    def login(self) -> tuple[str, str] | None:
        """The user and password in its URL, or in the variables that uv reads for a named index."""
        parts, stem = split_url(self.url), "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", self.name.upper())
        user = unquote(parts.username or "") or os.environ.get(f"{stem}_USERNAME", "")
        password = unquote(parts.password or "") or os.environ.get(f"{stem}_PASSWORD", "")
        return (user, password) if user or password else None


PYPI_INDEX = Index("https://pypi.org/simple/", "default")
