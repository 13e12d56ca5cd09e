"""This user's pip and uv settings."""

from __future__ import annotations

import configparser
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envpin.index import config
from envpin.index.model import Index
from envpin.project.pyproject import read_uv_indexes
from envpin.project.requirements_file import index_location
from envpin.project.tables import Table
from envpin.util.files import read_text, read_toml

# How uv reaches the network and the disk. Keys that change what it chooses are not passed on.
_UV_KEYS = (
    "allow-insecure-host cache-dir compile-bytecode concurrent-builds concurrent-downloads concurrent-installs "
    "http-proxy https-proxy index-strategy keyring-provider link-mode native-tls no-cache no-proxy offline "
    "python-downloads python-install-mirror system-certs"
)
_UV_VARIABLES = {"UV_INDEX": "first", "UV_EXTRA_INDEX_URL": "first", "UV_FIND_LINKS": "links"}
_TRUE = ("1", "true", "yes", "on")


@dataclass
class Settings:
    default: Index | None = None
    """None for PyPI."""
    indexes: list[Index] = field(default_factory=list)
    no_index: bool = False
    offline: bool = False
    uv: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """pip's certificates and proxy, as the environment variables that uv reads."""
    constrained: bool = False
    """Whether the machine has a constraint file."""


def read_settings() -> Settings:
    settings, here = Settings(), Path.cwd()
    for variable, role in _UV_VARIABLES.items():
        for word in os.environ.get(variable, "").replace(",", " ").split():
            name, url = _named(word)
            settings.indexes.append(Index(index_location(url, variable, here), role, name))
    for path in filter(Path.is_file, config.uv_files()):
        table = Table(read_toml(path), str(path))
        settings.indexes += read_uv_indexes(table, path.parent)
        settings.no_index |= table.get("no-index", bool) or table.table("pip").get("no-index", bool)
        settings.uv = {**{key: table.data[key] for key in _UV_KEYS.split() if key in table.data}, **settings.uv}
    if configured := next(filter(None, config.configured_indexes()), None):
        url = index_location(configured, "the default index", here)
        name = next((index.name for index in settings.indexes if index.url == url), "")
        settings.default = Index(url, "default", _named(os.environ.get("UV_DEFAULT_INDEX", ""))[0] or name)
    settings.indexes = [index for index in settings.indexes if index.role not in ("default", "explicit")]
    settings.offline = bool(settings.uv.get("offline")) or os.environ.get("UV_OFFLINE", "").lower() in _TRUE
    _apply_pip(settings, _pip_values(), here)
    return settings


def _named(word: str) -> tuple[str, str]:
    name, _, url = word.partition("=")
    return (name, url) if url and "/" not in name else ("", word)


def _pip_values() -> dict[str, str]:
    values: dict[str, str] = {}
    for path in reversed(list(filter(Path.is_file, config.pip_files()))):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            continue  # Reported when the default index is looked up, unless a stronger setting hides the file.
        for section in filter(parser.has_section, ("global", "install")):
            values.update({key.replace("_", "-"): value for key, value in parser.items(section)})
    own = {name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {**values, **own}


def _apply_pip(settings: Settings, values: dict[str, str], here: Path) -> None:
    for key, role in (("extra-index-url", "extra"), ("find-links", "links")):
        settings.indexes += [
            Index(index_location(url, f"pip's {key}", here), role) for url in values.get(key, "").split()
        ]
    settings.no_index |= values.get("no-index", "").lower() in _TRUE
    settings.constrained = bool(values.get("constraint") or os.environ.get("UV_CONSTRAINT"))
    if hosts := values.get("trusted-host", "").split():
        settings.uv["allow-insecure-host"] = [*settings.uv.get("allow-insecure-host", ()), *hosts]
    names = {"cert": ["SSL_CERT_FILE"], "client-cert": ["SSL_CLIENT_CERT"], "proxy": ["HTTPS_PROXY", "HTTP_PROXY"]}
    for key, variables in names.items():
        for variable in variables:
            if values.get(key) and variable not in os.environ and variable.lower() not in os.environ:
                settings.variables[variable] = values[key]
