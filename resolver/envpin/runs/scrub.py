"""Make a log fit to commit: no credentials, hosts, local paths or terminal codes."""

from __future__ import annotations

import re

from envpin.util.redact import redact

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,12}://[^\s\"'<>)]*")
_HOST = re.compile(r"\bhost=(['\"])[^'\"]{1,255}\1")
_PATH = re.compile(r"(?:(?<![\w.<>/\\])|(?<=-[IL]))(?:/|[A-Za-z]:\\)(?:[\w.+@~-]+[/\\])+[\w.+@~-]*")
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\].*")


def _short_path(match: re.Match[str]) -> str:
    inside = _INSTALLED.search(match[0])
    return ".../" + (inside[0] if inside else re.split(r"[/\\]", match[0])[-1])


def _short_url(match: re.Match[str]) -> str:
    path = re.split(r"[?#]", match[0])[0].rstrip("/").split("/")[3:]
    return "/".join(["<url>", *path[-1:]])


def scrub(text: str) -> str:
    text = redact(_UNPRINTABLE.sub("", _ESCAPES.sub("", text)))
    return _PATH.sub(_short_path, _HOST.sub("host=<host>", _URL.sub(_short_url, text)))


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(scrub(text[:10_000]).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."
