"""The nightly loop: plan cells, run them, record what happened, bisect failures and report."""

from pathlib import Path

RESULTS = Path(".envpin", "results")
"""Where `matrix run` writes, and `matrix record` reads, unless they are told otherwise."""
OVERLAY = "envpin-matrix"
"""The overlay in which a project gathers its own evidence."""
