"""Tell a fault of the machine, which is no evidence against a set, from a build that really failed."""

from __future__ import annotations

import re

from envpin.util.errors import EnvpinError, OutsideError
from envpin.util.redact import redact

_OUTSIDE = (
    (
        r"no space left on device|disk quota exceeded|enough free space",
        "the disk is full",
        "Free some space and run again. `docker system df` shows Docker's share; a CUDA torch needs 15 GB to build.",
    ),
    (
        r"pull access denied|manifest (for \S+ )?(not found|unknown)|toomanyrequests|Get \"?https?://\S+/v2/"
        r"|failed to resolve (source metadata|reference)|failed to do request",
        "the base image could not be pulled",
        "Check its name and `docker login`. Without a registry, `--base local` makes one from Debian and conda-forge.",
    ),
    (
        r"invalid peer certificate|CERTIFICATE_VERIFY_FAILED|SSL certificate problem",
        "the build does not trust the index's certificate",
        "Point SSL_CERT_FILE at your CA bundle and run again.",
    ),
    (
        r"401 Unauthorized|403 Forbidden|lack of valid authentication|could not read Username",
        "an index or repository refused the build",
        "Put its credentials in ~/.netrc and run again.",
    ),
    (
        r"Temporary failure (in name resolution|resolving)|dns error|Could not resolve host|error sending request"
        r"|Connection (refused|reset|timed out)|Network is unreachable|operation timed out|network timeout"
        r"|Failed to fetch|error decoding response body|HTTP status server error|Request failed after \d+ retries",
        "the build could not reach an index or mirror",
        "Check the network and run again; finished steps are kept. `--network host` lends the build this machine's.",
    ),
    (
        r"non-zero code: 137|exit code: 137|Killed signal terminated|Cannot allocate memory",
        "the build was killed, most likely for want of memory",
        "Give Docker more memory, or compile fewer files at once with `ENV MAX_JOBS=2` in the Dockerfile.",
    ),
)


class BuildFailed(EnvpinError):
    """A step of the Dockerfile failed for a reason of its own. `log` is the end of the build's output."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message, "`envpin diagnose -` explains the output if you paste it.")
        self.log = redact(log)


def outside_fault(text: str) -> OutsideError | None:
    for pattern, cause, hint in _OUTSIDE:
        for line in reversed(text.splitlines()):
            if re.search(pattern, line, re.IGNORECASE):
                return OutsideError(f"{cause}: {line.strip()[:300]}", hint)
    return None


def build_fault(message: str, log: str) -> EnvpinError:
    """Return the error for a failed build. `log` is the output of the step that failed."""
    tail = "\n".join(log.strip().splitlines()[-15:])
    return outside_fault(f"{log}\n{message}") or BuildFailed(f"the build failed:\n{tail}\n{message}".strip(), log)
