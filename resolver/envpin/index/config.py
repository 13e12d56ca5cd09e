"""The package index that this user's uv or pip would ask."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

from envpin.util.errors import InputError
from envpin.util.files import read_text, read_toml
from envpin.util.redact import redact

_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


def default_index() -> str:
    """The URL from the environment, else uv's files, else pip's, else PyPI's. It may hold credentials."""
    if configured := next(filter(None, configured_indexes()), None):
        return configured
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


class _BadUrl(InputError, ValueError):
    """Also a ValueError, as `urlsplit` raises, for callers that have their own answer to it."""


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        raise _BadUrl(f"{redact(url)[:200]!r} is not a URL", "Correct it and run again.") from None


def local_path(url_path: str) -> str:
    """The path part of a `file:` URL as this system writes it. Importing urllib.request takes 25 ms."""
    if os.name != "nt":
        return unquote(url_path, errors="surrogateescape")
    from urllib.request import url2pathname

    return url2pathname(url_path)


def public_url(url: str) -> str:
    """`url` without credentials, query or final slash: fit to store and to compare."""
    parts = split_url(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path.rstrip("/"), "", ""))


def configured_indexes() -> Iterator[str]:
    for name in _VARIABLES:
        # uv lets an index be named, as in `corp=https://...`.
        label, _, rest = (value := os.environ.get(name, "").strip()).partition("=")
        yield rest if rest and "/" not in label else value
    yield from (_from_uv(read_toml(path)) for path in uv_files() if path.is_file())
    # pip merges its files first, so `[install]` in a weak one beats `[global]` in a strong one.
    for section in ("install", "global"):
        yield from (_from_pip(path, section) for path in pip_files() if path.is_file())


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "t", "true", "on")


def _config_homes() -> tuple[Path, list[Path]]:
    """The user's configuration directory, and the system's."""
    if os.name == "nt":
        return Path(os.environ.get("APPDATA", "")), [Path(os.environ.get("PROGRAMDATA", ""))]
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return Path(user), [*map(Path, system), Path("/etc")]


def uv_files() -> list[Path]:
    """Strongest first. Of the system's files uv reads only the first that exists."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _is_set("UV_NO_CONFIG"):
        return []
    user, system = _config_homes()
    shared = [] if _is_set("UV_NO_SYSTEM_CONFIG") else [home / "uv" / "uv.toml" for home in system]
    return [user / "uv" / "uv.toml", *[path for path in shared if path.is_file()][:1]]


def _from_uv(settings: dict[str, Any]) -> str:
    indexes = settings.get("index")
    for index in indexes if isinstance(indexes, list) else []:
        if isinstance(index, dict) and index.get("default"):
            return str(index.get("url", ""))
    pip = settings.get("pip")
    return str((pip.get("index-url") if isinstance(pip, dict) else "") or settings.get("index-url", ""))


def pip_files() -> list[Path]:
    """Strongest first."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    user, system = _config_homes()
    home = Path(os.path.expanduser("~"))
    apple = "Library/Application Support/pip"
    personal = [user / "pip", home / apple, home / ("pip" if os.name == "nt" else ".pip")]
    if chosen and os.path.exists(chosen):
        personal = []
    folders = [Path(sys.prefix), *personal, *(folder / "pip" for folder in system), *system, Path("/", apple)]
    return ([Path(chosen)] if chosen else []) + [folder / name for folder in folders]


def _from_pip(path: Path, section: str) -> str:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(read_text(path))
    except configparser.Error:
        raise InputError(f"{path} is not a valid pip configuration", "`pip config list` shows the line.") from None
    values = (parser.get(section, key, fallback="") for key in ("index-url", "index_url"))
    return next(filter(None, values), "").strip().strip("\"'")
