"""Run a program or read a system file for what it says of the machine, without hanging and without raising."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from envpin.model import PartialVersion
from envpin.util.errors import InputError
from envpin.util.process import running

DEFAULT_TIMEOUT = 5.0
_MAX_OUTPUT = 1_000_000


class ProbeResult(NamedTuple):
    code: int | None
    """`None` if the program gave no answer in time."""
    text: str


def timeout() -> float:
    """Seconds that one program may take."""
    text = os.environ.get("ENVPIN_PROBE_TIMEOUT") or str(DEFAULT_TIMEOUT)
    with suppress(ValueError):
        if 0 < float(text) <= 3600:
            return float(text)
    raise InputError(f"ENVPIN_PROBE_TIMEOUT is {text!r}", "Set it to a number of seconds, up to 3600.")


def run_probe(command: Sequence[str]) -> ProbeResult:
    """Return a program's exit code and the start of its output.

    A process stuck in the GPU driver survives even SIGKILL, so only a daemon thread waits for it.
    """
    seconds = timeout()
    started: list[subprocess.Popen[bytes]] = []
    results: list[ProbeResult] = []
    waiter = threading.Thread(target=lambda: results.append(_collect(command, started)), daemon=True)
    waiter.start()
    try:
        waiter.join(seconds)
        return results[0] if results else ProbeResult(None, "")
    finally:
        if started and not results:
            _kill(started[0])


def _collect(command: Sequence[str], started: list[subprocess.Popen[bytes]]) -> ProbeResult:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    variables = {**os.environ, "LC_ALL": "C", "VSLANG": "1033"}
    try:
        with running(command, env=variables, start_new_session=True, **pipes) as process:
            started.append(process)
            output = process.stdout.read(_MAX_OUTPUT) if process.stdout else b""
    except OSError as error:
        return ProbeResult(127, str(error))
    return ProbeResult(process.returncode, output.decode(errors="replace").replace("\r\n", "\n"))


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def read_head(path: Path, limit: int = _MAX_OUTPUT) -> str:
    """The start of a file, or nothing if it cannot be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as stream:
            return stream.read(limit).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    except OSError:
        return ""


def list_dir(directory: Path, pattern: str = "*") -> list[Path]:
    try:
        return sorted(directory.glob(pattern))
    except OSError:
        return []


def path_list(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def partial_version(text: str | None) -> PartialVersion | None:
    """A version, or `None` for anything else, such as nvidia-smi's `[N/A]`."""
    try:
        return PartialVersion.parse(text.strip()) if text else None
    except ValueError:
        return None
