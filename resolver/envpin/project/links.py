"""Requirements that are repositories, archives or directories."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlunsplit

from packaging.utils import canonicalize_name

from envpin.index.urls import local_path, split_url
from envpin.model.requirements import parse_requirement
from envpin.project.model import Dependency, Link, Project
from envpin.util.errors import InputError
from envpin.util.redact import excerpt

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz")
_SCHEME = re.compile(r"[a-z][a-z0-9+]{1,15}://|file:|git\+", re.IGNORECASE)
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*\s*(?:\[[^\]]*\])?)\s*@\s*(.+)", re.DOTALL)
_EXTRAS = re.compile(r"(.+)(\[[\w\s,.-]*\])")
_SCP = re.compile(r"(?:git\+)?(git@[\w.-]+):(?!//)(.+)")
_PATH = re.compile(r"[.~/\\]|[A-Za-z]:[\\/]|[\w.-]+[\\/]")


def add_requirement(
    project: Project, text: str, origin: str, base: Path, *, editable: bool = False, hashes: Sequence[str] = ()
) -> None:
    """Add one requirement of any form. Relative paths start at `base`."""
    link = parse_link(text, origin, base, editable=editable)
    if link:
        project.links.append(replace(link, hashes=(*link.hashes, *hashes)))
    else:
        project.dependencies.append(Dependency(parse_requirement(text, origin), origin, tuple(hashes)))


def parse_link(text: str, origin: str, base: Path, *, editable: bool = False) -> Link | None:
    """Return the link that `text` is, or None for an ordinary requirement."""
    head, _, marker = text.strip().partition(";")
    head = head.strip().strip("\"'")
    named = None if _SCP.match(head) else _NAMED.fullmatch(head)
    name, place = named.groups() if named else ("", head)
    place = _SCP.sub(r"git+ssh://\1/\2", place) if _SCP.match(place) else place
    if not (named or editable or _SCHEME.match(place) or _PATH.match(place) or place.lower().endswith(ARCHIVES)):
        return None
    extras = ""
    if "#" not in place and (match := _EXTRAS.fullmatch(place)):
        place, extras = match[1].strip(), match[2]
    try:
        link, egg = _from_url(place, origin, base) if _SCHEME.match(place) else (_from_path(place, origin, base), "")
    except (ValueError, OSError, RuntimeError):
        raise InputError(f"{origin}: {excerpt(place)} is not a URL or a path", "Correct that line.") from None
    name = name or egg or _wheel_name(link.location)
    parsed = parse_requirement((name or "unnamed") + extras + (f";{marker}" if marker.strip() else ""), origin)
    return replace(
        link,
        name=parsed.name if name else "",
        extras=tuple(sorted(parsed.extras)),
        marker=str(parsed.marker or ""),
        editable=editable and link.kind == "directory",
    )


def _from_url(text: str, origin: str, base: Path) -> tuple[Link, str]:
    """Return a URL's link, and the name in its `#egg=` part."""
    url = split_url(text)
    if url.port == 0:  # Raises for a password with an unescaped slash, which would otherwise pass for a path.
        raise ValueError(text)
    fragment = dict(parse_qsl(url.fragment.replace("+", "%2B")))
    egg = re.split(r"==|-(?=\d+\.)", fragment.get("egg", ""))[0]
    subdirectory = fragment.get("subdirectory", "")
    if url.scheme == "file":
        path = local_path(url.path)
        return _from_path(url.netloc + path if url.netloc in (".", "..") else path, origin, base), egg
    if url.scheme == "git" or url.scheme.startswith("git+"):
        path, _, revision = url.path.partition("@")
        location = f"{url.scheme.removeprefix('git+')}://{url.netloc}{path}"
        return Link("git", location, origin, revision=unquote(revision), subdirectory=subdirectory), egg
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError(f"{origin}: cannot fetch {excerpt(text)}", "Use a git+https:// or https:// URL, or a path.")
    hashes = (f"sha256:{fragment['sha256'].lower()}",) if "sha256" in fragment else ()
    return Link("archive", urlunsplit(url._replace(fragment="")), origin, subdirectory=subdirectory, hashes=hashes), egg


def _from_path(text: str, origin: str, base: Path) -> Link:
    path = Path(os.path.abspath(base / Path(text.partition("#")[0].replace("\\", "/")).expanduser()))
    return Link("archive" if path.name.lower().endswith(ARCHIVES) else "directory", str(path), origin)


def file_name(location: str) -> str:
    return unquote(re.split(r"[/\\]", re.split(r"[?#]", location)[0])[-1])


def _wheel_name(location: str) -> str:
    name = file_name(location)
    return canonicalize_name(name.partition("-")[0]) if name.endswith(".whl") else ""
