"""An index, as settings and projects name one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Index:
    url: str
    role: str = "extra"
    """`default`, `extra` (pip's: the best version wins), `first` (uv's: it hides later ones), `explicit` or `links`."""
    name: str = ""
    ignored_codes: tuple[int, ...] = ()
    """uv's `ignore-error-codes`: the HTTP statuses with which it says that it lacks a package."""
