"""The few requests that envpin makes by itself, with the user's certificates and proxy."""

from __future__ import annotations

import os
import re
import threading
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from envpin.index.model import Index
from envpin.index.page import NOT_A_PAGE, files_on
from envpin.index.settings import IndexSettings
from envpin.index.urls import path_of, split_url

if TYPE_CHECKING:
    import requests
    from pypi_simple import DistributionPackage

PROBE_SECONDS = 5.0
_PASSING = (429, 500, 502, 503, 504)
_MEANINGS = {401: " (it wants other credentials)", 403: " (access is refused)", 429: " (too many requests)"}
_MEANINGS |= dict.fromkeys(range(500, 600), " (a server error)")


class Page(NamedTuple):
    """An index's answer about one package."""

    files: Sequence[DistributionPackage] = ()
    status: int = 0
    """0 if there was no answer."""
    fault: str = ""
    """Why the answer says nothing of the package. Empty if it lists files, or says that there are none."""
    signed_in: bool = False
    from_bucket: bool = False
    """Whether it is S3's 403 to a stranger, which a public bucket also gives for a page that it lacks."""


def session(settings: IndexSettings, url: str) -> requests.Session:
    import requests

    variables = {**os.environ, **settings.variables}
    client = requests.Session()
    client.verify = variables.get("SSL_CERT_FILE") or True
    client.cert = variables.get("SSL_CLIENT_CERT")
    if proxy := settings.variables.get("HTTPS_PROXY") or settings.uv.get("https-proxy"):
        client.proxies = {"http": proxy, "https": proxy}
    parts = split_url(url)
    if {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(settings.uv.get("allow-insecure-host", ())):
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        client.verify = False
    return client


def login_of(index: Index) -> tuple[str, str] | None:
    """Return the user and password in an index's URL, or in the variables that uv reads for a named index."""
    parts, stem = split_url(index.url), "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", index.name.upper())
    user = unquote(parts.username or "") or os.environ.get(f"{stem}_USERNAME", "")
    password = unquote(parts.password or "") or os.environ.get(f"{stem}_PASSWORD", "")
    return (user, password) if user or password else None


def read_page(settings: IndexSettings, index: Index, name: str) -> Page:
    """Ask an index for a package's files. A page of links is asked for all that it has."""
    from pypi_simple import ACCEPT_ANY
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    parts = split_url(index.url)
    url = index.url if index.role == "links" else parts._replace(path=f"{parts.path.rstrip('/')}/{name}/").geturl()
    retries = Retry(2, connect=0, status_forcelist=_PASSING, respect_retry_after_header=False, raise_on_status=False)
    try:
        with session(settings, url) as client:
            client.mount(f"{parts.scheme}://", HTTPAdapter(max_retries=retries.new(backoff_factor=0.5)))
            response = client.get(url, auth=login_of(index), headers={"Accept": ACCEPT_ANY}, timeout=(5, 30))
    except (OSError, ValueError) as error:
        return Page(fault=reason(str(error)))
    status, signed_in = response.status_code, "Authorization" in (response.history or [response])[0].request.headers
    if status in index.ignored_codes or (status in (404, 410) and index.role != "links"):
        return Page(status=status)
    if status != 200:
        from_bucket = status == 403 and not signed_in and "<Code>AccessDenied</Code>" in response.text
        return Page((), status, f"it answered HTTP {status}{_MEANINGS.get(status, '')}", signed_in, from_bucket)
    try:
        return Page(files_on(response, name), status)
    except ValueError as error:
        return Page((), status, str(error), signed_in)


def probe(settings: IndexSettings, urls: Iterable[str]) -> dict[str, int | str]:
    """Each URL's HTTP status, or why it gave none. Returns within `PROBE_SECONDS`, even if a name lookup hangs."""
    answers: dict[str, int | str] = dict.fromkeys(urls, f"no answer in {PROBE_SECONDS:.0f} seconds")

    def ask(url: str) -> None:
        answers[url] = _status(settings, url)

    threads = [threading.Thread(target=ask, args=(url,), daemon=True) for url in answers]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + PROBE_SECONDS
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return dict(answers)


def _status(settings: IndexSettings, url: str) -> int | str:
    if path := path_of(url):
        return 200 if path.exists() else "no such directory"
    if settings.offline:
        return 200  # uv answers from its cache, or says that it cannot.
    try:
        with session(settings, url) as client, client.get(url, timeout=PROBE_SECONDS * 2, stream=True) as response:
            return response.status_code
    except (OSError, ValueError) as error:
        return reason(str(error))


def reason(text: str) -> str:
    """The cause of a network failure, from the text of uv, git or requests."""
    causes = {
        r"(?i)certificate|SSLError|tls handshake": "its certificate was not accepted",
        r"(?i)proxy|tunnel": "the proxy did not connect to it",
        r"(?i)resolve host|NameResolution|dns error|name or service|name resolution": "its name does not resolve",
        r"(?i)connection refused|failed to connect|couldn't connect": "the connection was refused",
        r"(?i)\b429 |too many requests|error: 429": "it answered HTTP 429 (too many requests)",
        r"Content-Type|unexpected (JSON|HTML)": NOT_A_PAGE,
        r"(?i)timed? ?out": "it timed out",
        r"(?i)\b40[13]\b|authentication|permission denied|could not read username": "it refused the credentials",
        r"(?i)\b404\b|not found|not appear to be a git": "it was not found",
        r"\b5\d\d [A-Z]|error: 5\d\d": "it answered with a server error",
    }
    return next((cause for pattern, cause in causes.items() if re.search(pattern, text)), "the connection failed")
