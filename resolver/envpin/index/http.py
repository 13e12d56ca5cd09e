"""Every request that envpin makes by itself: with the user's settings, retries and a deadline."""

from __future__ import annotations

import errno
import io
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, Any

from envpin.index.faults import FetchError, StalledError, TooLargeError, reason, status_reason
from envpin.index.model import Index
from envpin.index.settings import IndexSettings
from envpin.index.urls import host_of, path_of, public_url, split_url
from envpin.util.log import debug

if TYPE_CHECKING:
    import requests
    from urllib3 import Retry

PROBE_SECONDS = 5.0
BACKOFF_SECONDS = 0.25
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504})
_PIECE = 16 << 10
"""A server that takes longer than the timeout for this many bytes has stalled."""
_IN_MEMORY = 32 << 20
_STALLS_PER_REQUEST, _STALLS_PER_HOST = 2, 3


@dataclass
class Reply:
    """A server's whole answer. Leaving a `with` block discards the body."""

    url: str
    """Where the redirects ended."""
    status: int
    headers: Mapping[str, str]
    signed_in: bool
    body: IO[bytes]

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, *_: object) -> None:
        self.body.close()


class Client:
    """One session, which threads may share. The login of each of `indexes` goes to its own host alone."""

    def __init__(
        self, settings: IndexSettings, indexes: Iterable[Index] = (), *, attempts: int = 3, max_wait: float = 10
    ) -> None:
        self.settings, self._indexes = settings, list(indexes)
        self._attempts, self._max_wait = attempts, max_wait
        self.received = 0
        self.stopped = threading.Event()
        """Set it to end every request."""
        self._stalls: Counter[str] = Counter()

    def login_for(self, url: str) -> tuple[str, str] | None:
        """Return the login in a URL, or else that of an index on its server, by preference one that it lies below."""
        server = split_url(public_url(url))[:2]
        near = [index for index in self._indexes if split_url(public_url(index.url))[:2] == server]
        near.sort(key=lambda index: not public_url(url).startswith(f"{public_url(index.url)}/"))
        return next(filter(None, (index.login for index in (Index(url), *near))), None)

    def download(self, url: str, limit: int, headers: Mapping[str, str] | None = None) -> Reply:
        """Fetch a file, or a range of it, as it is stored. Raise FetchError unless the server sends it."""
        reply = self.get(url, self.login_for(url), {"Accept-Encoding": "identity", **(headers or {})}, limit)
        if reply.status not in ((200, 206) if headers else (200,)):
            reply.body.close()
            raise FetchError(status_reason(reply.status), reply.status)
        return reply

    def get(self, url: str, login: tuple[str, str] | None, headers: Mapping[str, str], limit: int) -> Reply:
        """Return a server's answer, whatever its status. A `limit` of 0 bytes makes it a quick probe, without the body.

        Retries are counted here and not in the adapter, so that a cut or stalled body draws on the same budget.
        """
        from urllib3 import Retry

        retry = Retry(self._attempts - 1, status_forcelist=_PASSING, backoff_factor=BACKOFF_SECONDS)
        host, stalls = host_of(url), 0
        while not self.stopped.is_set():
            if self._stalls[host] >= _STALLS_PER_HOST:
                raise StalledError("it timed out on earlier requests")
            debug("asking %s %s", url, headers.get("Range", ""))
            try:
                reply = _Transfer(self, limit).run(url, login, headers)
            except (StalledError, _BrokenError) as error:
                if isinstance(error, StalledError):
                    stalls += 1
                    self._stalls[host] += bool(limit)
                if not retry.total or stalls == (_STALLS_PER_REQUEST if limit else 1):
                    raise
                retry = self._pause(retry)
            else:
                self._stalls[host] = 0
                if not retry.total or not retry.is_retry("GET", reply.status):
                    return reply
                with reply:
                    retry = self._pause(retry, reply.headers.get("Retry-After", ""))
        raise FetchError("interrupted")

    def _pause(self, retry: Retry, retry_after: str = "") -> Retry:
        from urllib3.exceptions import InvalidHeader

        retry = retry.increment("GET")
        seconds = retry.get_backoff_time()
        with suppress(InvalidHeader, ValueError, OverflowError):
            seconds = retry.parse_retry_after(retry_after)
        debug("trying again in %.1f seconds", seconds := min(seconds, self._max_wait))
        self.stopped.wait(seconds)
        return retry

    def probe(self, urls: Iterable[str]) -> dict[str, int | str]:
        """Return each URL's HTTP status, or why it gave none within `PROBE_SECONDS`."""
        distinct = list(dict.fromkeys(urls))
        with ThreadPoolExecutor(len(distinct) or 1) as pool:
            return dict(zip(distinct, pool.map(self._status, distinct), strict=True))

    def _status(self, url: str) -> int | str:
        if path := path_of(url):
            return 200 if path.exists() else "no such directory"
        if self.settings.offline:
            return 200  # uv answers from its cache, or says that it cannot.
        try:
            with self.get(url, None, {}, 0) as reply:
                return reply.status
        except FetchError as error:
            return str(error)

    @cached_property
    def session(self) -> requests.Session:
        """Made on first use, since importing requests takes as long as a whole `resolve`."""
        import requests

        session, adapter = requests.Session(), requests.adapters.HTTPAdapter(pool_maxsize=64)
        session.headers["User-Agent"] += " envpin"  # type: ignore[operator]
        adapter.send = partial(_send, self.settings, adapter.send)  # type: ignore[method-assign]
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        return session


def _send(settings: IndexSettings, send: Any, request: requests.PreparedRequest, **options: Any) -> Any:
    """Apply the settings to each hop, so that a redirect inherits neither a host's trust nor its proxy."""
    import warnings

    from requests.utils import should_bypass_proxies

    url = str(request.url)
    if {split_url(url).hostname, host_of(url)} & {host.rpartition("://")[2].lower() for host in settings.trusted_hosts}:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        options["verify"] = False
    elif settings.ca_bundle:
        options["verify"] = settings.ca_bundle
    if settings.proxies:
        bypass = should_bypass_proxies(url, settings.proxies.get("no"))
        options["proxies"] = {} if bypass else {**options["proxies"], **settings.proxies}
    return send(request, **{**options, "cert": settings.client_cert or None})


class _BrokenError(FetchError):
    """A connection failed in a way that may pass."""


class _Transfer:
    """One attempt at a request. A socket's timeout starts anew with each byte, so a thread does it and may be left."""

    def __init__(self, client: Client, limit: int) -> None:
        self._client, self._limit = client, limit
        self._seconds = client.settings.timeout if limit else PROBE_SECONDS
        self._response: requests.Response | None = None
        self._advanced = self._abandoned = False

    def run(self, url: str, login: tuple[str, str] | None, headers: Mapping[str, str]) -> Reply:
        from requests.exceptions import SSLError
        from urllib3.exceptions import HTTPError

        result: Future[Reply] = Future()

        def work() -> None:
            try:
                result.set_result(self._exchange(url, login, headers))
            except (SSLError, ValueError) as error:
                result.set_exception(FetchError(reason(str(error))))
            except (OSError, HTTPError) as error:
                full = getattr(error, "errno", None) == errno.ENOSPC
                result.set_exception(FetchError("the disk is full") if full else _BrokenError(reason(str(error))))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        deadline = time.monotonic() + self._seconds
        while wait([result], min(0.25, self._seconds / 4)).not_done:
            if self._advanced:
                self._advanced, deadline = False, time.monotonic() + self._seconds
            if self._client.stopped.is_set() or time.monotonic() > deadline:
                self._abandoned = True
                with suppress(OSError, ValueError, RuntimeError):
                    if self._response is not None:
                        self._response.raw.shutdown()
                raise StalledError(f"it timed out, with next to no answer in {self._seconds:g} seconds")
        return result.result()

    def _exchange(self, url: str, login: tuple[str, str] | None, headers: Mapping[str, str]) -> Reply:
        auth: Any = login and (login[0].encode(), login[1].encode())
        with self._client.session.get(url, auth=auth, headers=headers, stream=True, timeout=self._seconds * 2) as got:
            self._response = got
            signed_in = "Authorization" in (got.history or [got])[0].request.headers
            length = got.raw.length_remaining
            body = io.BytesIO() if length is not None and length <= _IN_MEMORY else tempfile.TemporaryFile()  # noqa: SIM115
            try:
                if self._limit:
                    # Some servers call a .tar.gz gzip-encoded, and its hash is that of the packed bytes.
                    self._copy(got, body, decode=headers.get("Accept-Encoding") != "identity")
            except BaseException:
                body.close()
                raise
            body.seek(0)
            return Reply(got.url, got.status_code, got.headers, signed_in, body)

    def _copy(self, response: requests.Response, body: IO[bytes], *, decode: bool) -> None:
        size = 0
        for piece in response.raw.stream(_PIECE, decode_content=decode):
            self._advanced |= size % _PIECE + len(piece) >= _PIECE
            self._client.received += len(piece)
            size += body.write(piece)
            if self._abandoned or (not response.ok and size >= _PIECE):
                return
            if response.ok and size > self._limit:
                raise TooLargeError(f"the server sent more than {self._limit} bytes")
