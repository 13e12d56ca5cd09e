"""What `--verbose` shows: the `envpin` logger, at DEBUG."""

from __future__ import annotations

import sys

from envpin.util.redact import redact

LOGGER = "envpin"


def debug(message: str, *values: object) -> None:
    """Log without credentials. Importing `logging` slows every start, and until somebody has, nobody listens."""
    if (logging := sys.modules.get("logging")) and (logger := logging.getLogger(LOGGER)).isEnabledFor(logging.DEBUG):
        logger.debug("%s", redact(message % values if values else message))
