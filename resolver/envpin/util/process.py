"""Run another program so that neither it nor its children outlive an interrupt."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from envpin.util.log import debug

Command = Sequence[str | os.PathLike[str]]
_GRACE_SECONDS = 10


@contextmanager
def running(command: Command, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start a process with `Popen`'s options. An exception in the block ends it, and all that it started."""
    debug("running %s", shlex.join(map(str, command)))
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        except BaseException:
            _end(process)
            raise


def run(command: Command, timeout: float | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a command without input, and return its output as text."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running(command, **{**pipes, "encoding": "utf-8", "errors": "replace", **options}) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _end(process: subprocess.Popen[Any]) -> None:
    """End a process and its children. Ctrl-C reaches those too, but after `kill` a build script would run on."""
    import psutil

    children = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        process.kill()
        for child in children:
            with suppress(psutil.Error):
                child.kill()
