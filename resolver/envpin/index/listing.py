"""The files that an index has for a package: on a PEP 503 or 691 page, on a page of links, or in a directory."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from envpin.index.faults import NOT_A_PAGE, FetchError, StalledError, status_reason
from envpin.index.http import Client, Reply
from envpin.index.model import Index
from envpin.index.urls import path_of, split_url
from envpin.model import PartialVersion
from envpin.model.tags import WheelName, parse_wheel_name, python_fits
from envpin.util.files import to_text

_JSON, _HTML = "application/vnd.pypi.simple.v1+json", ("application/vnd.pypi.simple.v1+html", "text/html")
_ACCEPT = f"{_JSON}, {_HTML[0]};q=0.2, {_HTML[1]};q=0.01"
_MAX_PAGE = 200 << 20
_FILE = r"(?i)\.(whl|tar\.\w+|tgz|zip|egg)$"
_EMPTY_LISTING = r"(?i)pypi:repository-version|<(title|h1)>[^<]*(links for|index of|directory listing)"
_INTERACTIVE = r"(?i)<(form|input|script|iframe)\b|http-equiv=.?refresh"


@dataclass(frozen=True)
class IndexFile:
    """A wheel or a source archive. What its index does not state is empty."""

    name: str
    url: str = field(repr=False)
    project: str
    version: Version
    wheel: WheelName | None = field(compare=False)
    """None for a source archive."""
    sha256: str = ""
    size: int | None = None
    uploaded: str = ""
    yanked: bool = False
    requires_python: str = ""

    def installs_on(self, platform: str, python: PartialVersion) -> bool:
        """Tell whether it is a wheel for that platform and Python."""
        return bool(self.wheel and self.wheel.runs_on(platform) and self.serves(python))

    def serves(self, python: PartialVersion) -> bool:
        return bool(self.wheel and self.wheel.serves(python) and self.allows(python))

    def allows(self, python: PartialVersion) -> bool:
        try:
            return python_fits(self.requires_python, python)
        except ValueError:
            return True  # Installers ignore a Requires-Python that they cannot parse.


class Page(NamedTuple):
    """An index's answer about one package."""

    files: Sequence[IndexFile] = ()
    status: int = 0
    """0 if there was no answer."""
    fault: str = ""
    """Why the answer says nothing of the package. Empty if it lists files, or says that there are none."""
    signed_in: bool = False
    from_bucket: bool = False
    """Whether it is S3's 403 to a stranger, which a public bucket also gives for a page that it lacks."""
    stalled: bool = False


def read_page(client: Client, index: Index, name: str) -> Page:
    """Ask an index for a package's files. A page or directory of links is asked for all that it has."""
    if folder := path_of(index.url):
        return _on_disk(folder, "" if index.role == "links" else name)
    parts = split_url(index.url)
    url = index.url if index.role == "links" else parts._replace(path=f"{parts.path.rstrip('/')}/{name}/").geturl()
    try:
        reply = client.get(url, index.login, {"Accept": _ACCEPT}, _MAX_PAGE)
    except FetchError as error:
        return Page(fault=str(error), stalled=isinstance(error, StalledError))
    with reply:
        status, signed_in = reply.status, reply.signed_in
        if status in index.ignored_codes or (status in (404, 410) and index.role != "links"):
            return Page(status=status)
        if status != 200:
            from_bucket = status == 403 and not signed_in and b"<Code>AccessDenied</Code>" in reply.body.read()
            return Page((), status, status_reason(status), signed_in, from_bucket)
        try:
            return Page(_files(_entries(reply)), status)
        except FetchError as error:
            return Page((), status, str(error), signed_in)
        except (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError):
            return Page((), status, NOT_A_PAGE, signed_in)


def _on_disk(root: Path, name: str) -> Page:
    place = root.absolute() / name
    page = place / "index.html" if name else place
    try:
        if page.is_file():
            return Page(_files(_Links(to_text(page.read_bytes()), page.as_uri()).entries), 200)
        if root.is_dir() and not place.is_dir():
            return Page(status=404)
        return Page(_files([{"filename": path.name, "url": path.as_uri()} for path in sorted(place.iterdir())]), 200)
    except (OSError, ValueError, AssertionError, FetchError):
        return Page(fault="its directory cannot be read")


def _entries(reply: Reply) -> list[dict[str, Any]]:
    """Return a page's files as PEP 691 has them. Raise ValueError for any other page.

    A sign-in page lists no files either, and must not pass for an index that lacks the package.
    """
    kind = reply.headers.get("Content-Type", "text/html").partition(";")[0].strip().lower()
    if kind == _JSON:
        document = json.load(reply.body)
        _require_known_api(document["meta"]["api-version"])
        entries = [{**entry, "url": urljoin(reply.url, entry["url"])} for entry in document["files"]]
    else:
        html = to_text(reply.body.read())
        entries = [entry for entry in _Links(html, reply.url).entries if re.search(_FILE, entry["filename"])]
        if kind not in _HTML or not (entries or _is_empty_listing(html)):
            raise ValueError(kind)
    return [entry for entry in entries if not path_of(entry["url"])]  # A server has no say over this disk.


def _require_known_api(version: str) -> None:
    if (major := Version(version).major) > 1:
        raise FetchError(f"it has API version {major}.{Version(version).minor}, which needs a newer envpin")


def _is_empty_listing(html: str) -> bool:
    wordless = "<" in html and not re.sub(r"<[^<>]*>", "", html).strip()
    return bool(wordless or re.search(_EMPTY_LISTING, html)) and not re.search(_INTERACTIVE, html)


class _Links(HTMLParser):
    """The links of an HTML page, as PEP 691's entries. Like pip and uv, it takes a file's name from its URL."""

    def __init__(self, html: str, url: str) -> None:
        super().__init__()
        self.entries: list[dict[str, Any]] = []
        self._base = url
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {key: value or "" for key, value in attrs}
        if tag == "meta" and values.get("name") == "pypi:repository-version":
            _require_known_api(values.get("content", "1"))
        elif tag == "base":
            self._base = urljoin(self._base, values.get("href", ""))
        elif tag == "a" and values.get("href"):
            url, fragment = urldefrag(urljoin(self._base, values["href"].strip()))
            entry = {key.removeprefix("data-"): value for key, value in values.items() if key.startswith("data-")}
            name, (algorithm, _, digest) = unquote(split_url(url).path.rpartition("/")[2]), fragment.partition("=")
            own = {"filename": name, "url": url, "hashes": {algorithm: digest}, "yanked": "yanked" in entry}
            self.entries.append({**entry, **own})


def _files(entries: Sequence[Mapping[str, Any]]) -> list[IndexFile]:
    return list(filter(None, map(_file, entries)))


def file_named(name: str, url: str, sha256: str, size: int | None, uploaded: str) -> IndexFile | None:
    """Return a file that a lock describes."""
    return _file({"filename": name, "url": url, "hashes": {"sha256": sha256}, "size": size, "upload-time": uploaded})


def _file(entry: Mapping[str, Any]) -> IndexFile | None:
    """Return an entry's file, unless its name is neither a wheel's nor a source archive's."""
    name, size = entry["filename"], entry.get("size")
    wheel = parse_wheel_name(name)
    try:
        project, version = wheel[:2] if wheel else parse_sdist_filename(re.sub(r"\.(tgz|tar\.\w+)$", ".tar.gz", name))
    except ValueError:
        return None
    day = re.match(r"\d{4}-\d\d-\d\d", entry.get("upload-time") or "")
    return IndexFile(
        name=name,
        url=entry["url"],
        project=project,
        version=version,
        wheel=wheel,
        sha256=entry.get("hashes", {}).get("sha256", "").lower(),
        size=size if isinstance(size, int) and size > 0 else None,
        uploaded=day[0] if day else "",
        yanked=entry.get("yanked") not in (None, False),
        requires_python=(entry.get("requires-python") or "").strip(),
    )
