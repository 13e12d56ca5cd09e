"""HTTP with retries, and a file on a server read by byte range."""

from __future__ import annotations

import io
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import IO, TypeVar
from urllib.parse import unquote, urlsplit

import requests

from envpin.index.urls import public_url

T = TypeVar("T")

ATTEMPTS = 5
FIRST_WAIT = 0.5
MAX_WAIT = 60.0
MAX_DOWNLOAD = 8 << 30
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504})
_BLOCK = 1 << 17
_MAX_BLOCK = 16 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)


class FetchError(Exception):
    """The server did not deliver, even after retries."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """One index's connections: a session for each thread. Its credentials go to its own host alone."""

    def __init__(self, index: str, timeout: float = 60) -> None:
        parts = urlsplit(index)
        self.index = public_url(index) + "/"
        self.timeout = timeout
        self.received = 0
        self.stopped = threading.Event()
        self._auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        self._local = threading.local()
        self._lock = threading.Lock()

    def session(self, url: str) -> requests.Session:
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.headers["User-Agent"] = "envpin-harvest"
            self._local.session.verify = os.environ.get("SSL_CERT_FILE") or os.environ.get("PIP_CERT") or True
        session: requests.Session = self._local.session
        session.auth = self._auth if urlsplit(url)[:2] == urlsplit(self.index)[:2] else None
        return session

    def retrying(self, action: Callable[[], T]) -> T:
        attempt = 0
        while not self.stopped.is_set():
            try:
                return action()
            except requests.RequestException as error:
                status = error.response.status_code if error.response is not None else None
                attempt += 1
                if attempt == ATTEMPTS or (status and status not in _PASSING):
                    raise FetchError(_reason(error, status), status) from None
                asked = error.response.headers.get("Retry-After", "") if error.response is not None else ""
                self.stopped.wait(pause(asked, attempt))
        raise FetchError("interrupted")

    def body(self, response: requests.Response) -> Iterator[bytes]:
        for chunk in response.iter_content(1 << 20):
            if self.stopped.is_set():
                raise FetchError("interrupted")
            with self._lock:
                self.received += len(chunk)
            yield chunk


def pause(retry_after: str, attempt: int) -> float:
    """Seconds before the next try. `Retry-After` is a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        seconds = float(mktime_tz(date) - time.time() if date else int(retry_after))
    except (ValueError, OverflowError):
        seconds = FIRST_WAIT * 2 ** (attempt - 1)
    return min(MAX_WAIT, max(0.0, seconds))


def _reason(error: requests.RequestException, status: int | None) -> str:
    if status:
        return f"the server answered {status}"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "the server timed out"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not trusted (REQUESTS_CA_BUNDLE names another bundle)"
    return "the connection failed" if isinstance(error, requests.ConnectionError) else "the answer was cut short"


class RemoteFile(io.RawIOBase):
    """Seekable. From a server that ignores ranges the file is downloaded once, to a temporary file."""

    def __init__(self, client: Client, url: str, size: int | None = None) -> None:
        self._client, self._url = client, url
        self._copy: IO[bytes] | None = None
        self._position = self._block_start = 0
        self._block = b""
        self.size = size or 0
        if not size:
            self._block = self._fetch(0, _BLOCK)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self.size)
        end = self.size if size < 0 else min(start + size, self.size)
        if start < end and not self._block_start <= start <= end <= self._block_start + len(self._block):
            # Near the end, read backwards as well: a zip's directory and metadata are there.
            self._block_start = max(0, min(start, self.size - _BLOCK))
            self._block = self._fetch(self._block_start, max(end, self._block_start + _BLOCK))
        self._position = end
        return self._block[start - self._block_start : end - self._block_start]

    def chunks(self, start: int, size: int) -> Iterator[bytes]:
        """A span in growing pieces, so that a reader who stops early has wasted little."""
        end, step = start + size, _BLOCK // 2
        while start < end:
            self.seek(start)
            if not (chunk := self.read(min(step, end - start))):
                raise EOFError("the file ends early")
            yield chunk
            start, step = start + len(chunk), min(step * 3, _MAX_BLOCK)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        self._block = b""
        super().close()

    def _fetch(self, start: int, end: int) -> bytes:
        """A server may send less than was asked for; the rest is then asked for again."""
        parts = []
        while start < min(end, self.size or end):
            if self._copy:
                self._copy.seek(start)
                parts.append(self._copy.read(end - start))
                break
            parts.append(self._client.retrying(partial(self._request, start, end)))
            start += len(parts[-1])
        return b"".join(parts)

    def _get(self, headers: dict[str, str]) -> requests.Response:
        headers = {**headers, "Accept-Encoding": "identity"}
        return self._client.session(self._url).get(
            self._url, headers=headers, stream=True, timeout=self._client.timeout
        )

    def _request(self, start: int, end: int) -> bytes:
        """The first bytes of the span, or none if the whole file had to be downloaded."""
        with self._get({"Range": f"bytes={start}-{end - 1}"}) as response:
            if response.status_code == 416:
                raise FetchError("the file is shorter than the index says")
            response.raise_for_status()
            if response.status_code != 206:
                self._download(response)
                return b""
            span = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
            if not span or not start == int(span[1]) <= int(span[2]):
                raise FetchError("the server sent another range than the one asked for")
            if span[3] != "*":
                self._learn_size(int(span[3]))
            if self.size:
                return self._exactly(response, min(end, int(span[2]) + 1) - start)
        # Neither the index nor the server knows the size, and a zip is read from its end.
        with self._get({}) as response:
            response.raise_for_status()
            self._download(response)
        return b""

    def _exactly(self, response: requests.Response, size: int) -> bytes:
        data = bytearray()
        for chunk in self._client.body(response):
            data += chunk
            if len(data) > size:
                break
        if len(data) < size:
            raise requests.exceptions.ChunkedEncodingError
        return bytes(memoryview(data)[:size])

    def _download(self, response: requests.Response) -> None:
        copy, limit = tempfile.TemporaryFile(), self.size or MAX_DOWNLOAD  # noqa: SIM115 - it lives until close()
        try:
            for chunk in self._client.body(response):
                copy.write(chunk)
                if copy.tell() > limit:
                    raise FetchError(f"the server sent more than {limit} bytes")
            self._learn_size(copy.tell())
        except BaseException:
            copy.close()
            raise
        self._copy = copy

    def _learn_size(self, size: int) -> None:
        if self.size and size != self.size:
            raise FetchError(f"the file has {size} bytes, but the index says {self.size}")
        self.size = size
