"""What `--verbose` shows: the `envpin` logger, at DEBUG."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from envpin.util.redact import redact

LOGGER = "envpin"
SLOW_SECONDS = 1.0


def debug(message: str, *values: object) -> None:
    """Log without credentials. Importing `logging` slows every start, and until somebody has, nobody listens."""
    if (logging := sys.modules.get("logging")) and (logger := logging.getLogger(LOGGER)).isEnabledFor(logging.DEBUG):
        logger.debug("%s", redact(message % values if values else message))


@contextmanager
def slow_step(say: Callable[[str], None], text: str) -> Iterator[None]:
    """Say what is being done, if it takes over a second."""
    from threading import Timer

    timer = Timer(SLOW_SECONDS, say, [text])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
