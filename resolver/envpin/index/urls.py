"""URLs as a lock may hold them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlunsplit

from envpin.index.config import local_path, split_url
from envpin.util.redact import conceal, redact


def without_credentials(url: str) -> str:
    """Return `url` with `${NAME}` for a variable's value, and without any other credential."""
    return without_login(conceal(url)) if "://" in url else url


def without_login(url: str) -> str:
    """Return `url` without its login, and without a query that holds a credential."""
    if "://" not in url:
        return url
    parts = split_url(url)
    login, _, host = parts.netloc.rpartition("@")
    if parts.scheme == "ssh" and login:  # Its login name is no secret, and the URL is useless without it.
        host = f"{login.partition(':')[0]}@{host}"
    query = parts.query if redact(f"?{parts.query}") == f"?{parts.query}" else ""
    return urlunsplit((parts.scheme, host, parts.path, query, ""))


def holds_token(url: str) -> bool:
    """Tell whether the path or the query holds a credential. uv keeps those in its cache, though never a login."""
    bare = re.sub(r"(?<=://)[^/]*@", "", url)
    return "${" in url or redact(bare) != bare


def is_url(location: str) -> bool:
    """Tell a URL from a path. In a lock, a variable may stand for all of a URL."""
    return "://" in location or location.startswith("${")


def host_of(url: str) -> str:
    return split_url(url).netloc.rpartition("@")[2]


def path_of(url: str) -> Path | None:
    """The file that a `file:` URL or a plain path names."""
    if url.startswith("file:"):
        return Path(local_path(split_url(url).path))
    return None if is_url(url) else Path(url)


def relative_to(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()
    except ValueError:  # On another Windows drive.
        return path.as_posix()
