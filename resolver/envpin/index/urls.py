"""The URLs of indexes and files: their parts, and the forms in which they may be shown and stored."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

from envpin.util.errors import InputError
from envpin.util.redact import conceal, excerpt, redact


class _BadUrl(InputError, ValueError):
    """Also a ValueError, as `urlsplit` raises, for callers that have their own answer to it."""


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        raise _BadUrl(f"{redact(url)[:200]!r} is not a URL", "Correct it and run again.") from None


def local_path(url_path: str) -> str:
    """Return the path part of a `file:` URL as this system writes it. Importing urllib.request takes 25 ms."""
    if os.name != "nt":
        return unquote(url_path, errors="surrogateescape")
    from urllib.request import url2pathname

    return url2pathname(url_path)


def public_url(url: str) -> str:
    """Return `url` without credentials, query or final slash: fit to store and to compare."""
    parts = split_url(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path.rstrip("/"), "", ""))


def index_location(value: str, origin: str, folder: Path) -> str:
    """Return an index's URL. A directory becomes a `file:` URL."""
    try:
        if "://" not in value and not value.startswith("file:"):
            return Path(os.path.abspath(folder / value)).as_uri()
        url = split_url(value)
        if url.scheme == "file" or (url.scheme in ("http", "https") and url.hostname and url.port != 0):
            return url.geturl()
    except ValueError:
        pass
    raise InputError(f"{origin}: {excerpt(value)} is not the URL of an index", "Use an https:// URL or a directory.")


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
    """Return the file that a `file:` URL or a plain path names."""
    if url.startswith("file:"):
        return Path(local_path(split_url(url).path))
    return None if is_url(url) else Path(url)


def relative_to(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()
    except ValueError:  # On another Windows drive.
        return path.as_posix()
