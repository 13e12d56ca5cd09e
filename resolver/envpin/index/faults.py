"""Why a request failed, in the same words whether envpin, uv or git made it."""

from __future__ import annotations

import re

NOT_A_PAGE = "the answer is not a page of a package index, but perhaps a sign-in page"
WRONG_FILE = "It may have been a sign-in or an error page. Run again; if it stays so, do not trust that index."
SLOW_SERVER = "Check the network and run again. If the server is only slow, set UV_HTTP_TIMEOUT to more seconds."

_MEANINGS = {401: " (it wants other credentials)", 403: " (access is refused)", 429: " (too many requests)"}
_MEANINGS |= dict.fromkeys(range(500, 600), " (a server error)")
_CAUSES = {
    r"(?i)certificate|SSLError|tls handshake": "its certificate was not accepted",
    r"(?i)proxy|tunnel": "the proxy did not connect to it",
    r"(?i)resolve host|NameResolution|dns error|name or service|name resolution": "its name does not resolve",
    r"(?i)connection refused|failed to connect|couldn't connect": "the connection was refused",
    r"(?i)\b429 |too many requests|error: 429": "it answered HTTP 429 (too many requests)",
    r"Content-Type|unexpected (JSON|HTML)": NOT_A_PAGE,
    r"(?i)timed? ?out|too slow": "it timed out",
    r"IncompleteRead|InvalidChunkLength|ended prematurely": "the answer was cut short",
    r"(?i)\b40[13]\b|authentication|permission denied|could not read username": "it refused the credentials",
    r"(?i)\b404\b|not found|not appear to be a git": "it was not found",
    r"\b5\d\d [A-Z]|error: 5\d\d": "it answered with a server error",
}


class FetchError(Exception):
    """A server did not deliver, even after retries. The text says why, and names no URL."""

    hint = "Check the address and the network, and run again."

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class StalledError(FetchError):
    """A server sent next to nothing until the deadline."""

    hint = SLOW_SERVER


class TooLargeError(FetchError):
    """A server sent more than the caller allows."""


def status_reason(status: int) -> str:
    return f"it answered HTTP {status}{_MEANINGS.get(status, '')}"


def reason(text: str) -> str:
    """Return the cause of a network failure, from the text of uv, git or requests."""
    text = re.sub(r"(https?://|url: /)\S+", "", text)  # A package may be called `proxy`.
    return next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, text)), "the connection failed")
