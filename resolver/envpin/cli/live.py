"""Show the steps of a long command on standard error, as they happen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from envpin.cli.locking import progress
from envpin.cli.output import clean, console, fancy


@contextmanager
def steps(*, plain: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a `progress` function. A line that starts with a space is a detail, shown only on a terminal."""
    if plain or not (fancy() and sys.stderr.isatty()):
        yield lambda text: None if text.startswith(" ") else progress(text)
        return
    from rich.text import Text

    status = console(stderr=True).status("")

    def show(text: str) -> None:
        is_detail = text.startswith(" ")
        status.start()  # No sooner, since what is printed before the first step would land on the spinner's line.
        status.update(Text(clean(text.strip()) if is_detail else "", "dim", no_wrap=True, overflow="ellipsis"))
        if not is_detail:
            status.console.print(clean(text), soft_wrap=True)

    try:
        yield show
    finally:
        status.stop()
