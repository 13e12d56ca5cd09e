"""A file on a server, read by byte range."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from typing import IO

from envpin.index.faults import FetchError
from envpin.index.http import Client, Reply

MAX_DOWNLOAD = 8 << 30
_BLOCK = 1 << 17
_MAX_BLOCK = 16 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)


class RemoteFile(io.RawIOBase):
    """A seekable file. From a server that ignores ranges it is downloaded whole, once."""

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
        """Yield a span in growing pieces, so that a reader who stops early has wasted little."""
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
            parts.append(self._request(start, end))
            start += len(parts[-1])
        return b"".join(parts)

    def _request(self, start: int, end: int) -> bytes:
        """Return the first bytes of the span, or none if the whole file had to be downloaded."""
        limit = self.size or MAX_DOWNLOAD
        reply = self._client.download(self._url, limit, {"Range": f"bytes={start}-{end - 1}"})
        if reply.status == 206:
            with reply:
                if data := self._partial(reply, start, end):
                    return data
            # Neither the index nor the server knows the size, and a zip is read from its end.
            reply = self._client.download(self._url, limit)
        self._learn_size(reply.body.seek(0, os.SEEK_END))
        self._copy = reply.body
        return b""

    def _partial(self, reply: Reply, start: int, end: int) -> bytes:
        span = _CONTENT_RANGE.match(reply.headers.get("Content-Range", ""))
        if not span or not start == int(span[1]) <= int(span[2]):
            raise FetchError("the server sent another range than the one asked for")
        if span[3] != "*":
            self._learn_size(int(span[3]))
        if not (data := reply.body.read(min(end, int(span[2]) + 1) - start)):
            raise FetchError("the server sent an empty range")
        return data if self.size else b""

    def _learn_size(self, size: int) -> None:
        if self.size and size != self.size:
            raise FetchError(f"the file has {size} bytes, but the index says {self.size}")
        self.size = size
