"""This user's pip and uv settings: indexes, certificates and proxies."""

from __future__ import annotations

import configparser
import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envpin.index.model import PYPI_INDEX, Index
from envpin.index.urls import index_location
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import read_text, read_toml, write_atomic
from envpin.util.paths import cache_dir
from envpin.util.tables import Table

TIMEOUT_SECONDS = 15.0
# How uv reaches the network and the disk. Keys that change what it chooses are not passed on.
_UV_KEYS = (
    "allow-insecure-host cache-dir compile-bytecode concurrent-builds concurrent-downloads concurrent-installs "
    "http-proxy https-proxy index-strategy keyring-provider link-mode native-tls no-cache no-proxy offline "
    "python-downloads python-install-mirror system-certs"
)
_DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_EXTRA_VARIABLES = {"UV_INDEX": "first", "UV_EXTRA_INDEX_URL": "first", "UV_FIND_LINKS": "links"}
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_TRUE = ("1", "y", "yes", "t", "true", "on")


@dataclass
class IndexSettings:
    """What both envpin's own requests and uv go by."""

    default: Index | None = None
    """None for PyPI."""
    indexes: list[Index] = field(default_factory=list)
    no_index: bool = False
    offline: bool = False
    constrained: bool = False
    """Whether the machine has a constraint file."""
    uv: dict[str, Any] = field(default_factory=dict)
    """The keys of uv.toml that uv is given again."""
    pip_cert: str = ""
    client_cert: str = ""
    trusted_hosts: list[str] = field(default_factory=list)
    proxies: dict[str, str] = field(default_factory=dict)
    """`http`, `https` and `no`, as far as a configuration file sets them and the environment does not."""
    timeout: float = TIMEOUT_SECONDS
    """The seconds for which a server may send next to nothing."""

    @property
    def default_index(self) -> Index:
        return self.default or PYPI_INDEX

    @property
    def all_indexes(self) -> list[Index]:
        return [*filter(None, [self.default]), *self.indexes]

    @property
    def ca_files(self) -> list[str]:
        """The bundles of certificate authorities that the settings name."""
        named = filter(None, [self.pip_cert, *map(os.environ.get, _BUNDLE_VARIABLES)])
        return list(dict.fromkeys(filter(os.path.isfile, map(os.path.realpath, named))))

    @cached_property
    def ca_bundle(self) -> str:
        """One file with all of `ca_files`, since requests and uv each take only one. Empty if there is none."""
        files = self.ca_files
        if len(files) > 1:
            with suppress(OSError, OutsideError):
                joined = b"\n".join(Path(file).read_bytes() for file in files)
                bundle = cache_dir().absolute() / "certificates" / f"{hashlib.sha256(joined).hexdigest()[:32]}.pem"
                write_atomic(bundle, joined, durable=False)
                return str(bundle)
        return next(iter(files), "")

    @property
    def variables(self) -> dict[str, str]:
        """The certificates and proxies, as the environment variables that uv reads."""
        chosen = {f"{scheme.upper()}_PROXY": url for scheme, url in self.proxies.items()}
        chosen.update(SSL_CERT_FILE=self.pip_cert and self.ca_bundle, SSL_CLIENT_CERT=self.client_cert)
        return {name: value for name, value in chosen.items() if value}


def read_settings() -> IndexSettings:
    """Read the environment, then uv's files, then pip's. The first to name a default index sets it."""
    settings, here = IndexSettings(offline=_is_set("UV_OFFLINE"), timeout=TIMEOUT_SECONDS), Path.cwd()
    named = [
        _named_index(word, role, variable)
        for variable, role in _EXTRA_VARIABLES.items()
        for word in os.environ.get(variable, "").replace(",", " ").split()
    ]
    chosen = (
        _named_index(value, "default", variable)
        for variable in _DEFAULT_VARIABLES
        if (value := os.environ.get(variable, "").strip())
    )
    default = next(chosen, None)
    for path in filter(Path.is_file, _uv_files()):
        table = Table(read_toml(path), str(path))
        own = read_uv_indexes(table, path.parent)
        named += own
        default = default or _uv_default(table, own)
        settings.no_index |= table.get("no-index", bool) or table.table("pip").get("no-index", bool)
        settings.uv = {**{key: table.data[key] for key in _UV_KEYS.split() if key in table.data}, **settings.uv}
    pip = _pip_values(strict=default is None)
    if default is None and pip.get("index-url"):
        default = Index(index_location(pip["index-url"], "pip's index-url", here), "default")
    if default and not default.name:
        default = replace(default, name=next((index.name for index in named if index.url == default.url), ""))
    for key, role in (("extra-index-url", "extra"), ("find-links", "links")):
        named += [Index(index_location(url, f"pip's {key}", here), role) for url in pip.get(key, "").split()]
    settings.default = default
    settings.indexes = [index for index in named if index.role not in ("default", "explicit")]
    settings.offline |= bool(settings.uv.get("offline"))
    settings.no_index |= pip.get("no-index", "").lower() in _TRUE
    settings.constrained = bool(pip.get("constraint") or os.environ.get("UV_CONSTRAINT"))
    _set_transport(settings, pip)
    return settings


def read_uv_indexes(table: Table, folder: Path) -> list[Index]:
    """Return the indexes of a `[tool.uv]` table or a uv.toml."""
    found = []
    for index in table.tables("index"):
        role = "default" if index.get("default", bool) else "explicit" if index.get("explicit", bool) else "first"
        role = "links" if index.text("format") == "flat" else role
        codes = tuple(code for code in index.get("ignore-error-codes", list) if isinstance(code, int))
        found.append(Index(index_location(index.text("url"), table.file, folder), role, index.text("name"), codes))
    for part in (table, table.table("pip")):
        for key, role in (("index-url", "default"), ("extra-index-url", "first"), ("find-links", "links")):
            found += [Index(index_location(url, table.file, folder), role) for url in part.texts(key)]
    if table.text("index-strategy") == "unsafe-best-match":
        return [replace(index, role="extra") if index.role == "first" else index for index in found]
    return found


def _uv_default(table: Table, indexes: list[Index]) -> Index | None:
    """Return a file's default index: an `[[index]]` beats `index-url` in `[pip]`, which beats the one at the top."""
    defaults = [index for index in indexes if index.role == "default"]
    listed = any(entry.get("default", bool) for entry in table.tables("index"))
    return defaults[0 if listed else -1] if defaults else None


def _named_index(word: str, role: str, variable: str) -> Index:
    """Return the index in a variable, which uv lets be named, as in `corp=https://...`."""
    name, _, url = word.partition("=")
    name, url = (name, url) if url and "/" not in name else ("", word)
    return Index(index_location(url, variable, Path.cwd()), role, name)


def _pip_values(*, strict: bool) -> dict[str, str]:
    """Return pip's options. A broken file is an error if `strict`, and is otherwise passed over."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in reversed(list(filter(Path.is_file, _pip_files()))):
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            if strict:
                hint = "`pip config list` shows the line."
                raise InputError(f"{path} is not a valid pip configuration", hint) from None
            continue
        for section in filter(parser.has_section, sections):
            sections[section].update({key.replace("_", "-"): text.strip("\"'") for key, text in parser.items(section)})
    own = {name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name.startswith("PIP_")}
    own.pop("index-url", None)
    # pip merges its files first, so `[install]` in a weak one beats `[global]` in a strong one.
    return {**sections["global"], **{key: text for key, text in sections["install"].items() if text}, **own}


def _set_transport(settings: IndexSettings, pip: dict[str, str]) -> None:
    uv = Table(settings.uv, "uv.toml")
    settings.pip_cert = os.path.expanduser(pip.get("cert", ""))
    if client_cert := os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"):
        settings.client_cert = os.path.abspath(os.path.expanduser(client_cert))
    hosts = f"{os.environ.get('UV_INSECURE_HOST', '')} {pip.get('trusted-host', '')}".split()
    settings.trusted_hosts = [*uv.texts("allow-insecure-host"), *hosts]
    if settings.trusted_hosts:
        settings.uv["allow-insecure-host"] = settings.trusted_hosts
    proxies = {scheme: uv.text(f"{scheme}-proxy") or pip.get("proxy", "") for scheme in ("http", "https")}
    for scheme, value in {**proxies, "no": ",".join(uv.texts("no-proxy"))}.items():
        if value and not os.environ.keys() & {f"{scheme}_proxy", f"{scheme.upper()}_PROXY"}:
            settings.proxies[scheme] = value
    if (seconds := os.environ.get("UV_HTTP_TIMEOUT", "")).isdecimal() and 0 < float(seconds) < 10**6:
        settings.timeout = float(seconds)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in _TRUE


def _config_homes() -> tuple[Path, list[Path]]:
    """Return the user's configuration directory, and the system's."""
    if os.name == "nt":
        return Path(os.environ.get("APPDATA", "")), [Path(os.environ.get("PROGRAMDATA", ""))]
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return Path(user), [*map(Path, system), Path("/etc")]


def _uv_files() -> list[Path]:
    """Return uv's configuration files, strongest first. Of the system's it reads only the first that exists."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _is_set("UV_NO_CONFIG"):
        return []
    user, system = _config_homes()
    shared = [] if _is_set("UV_NO_SYSTEM_CONFIG") else [home / "uv" / "uv.toml" for home in system]
    return [user / "uv" / "uv.toml", *[path for path in shared if path.is_file()][:1]]


def _pip_files() -> list[Path]:
    """Return pip's configuration files, strongest first."""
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
