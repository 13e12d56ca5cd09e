"""Ask a program or a system file a question, without hanging and without raising."""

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
    """Run `command`. A process stuck in the GPU driver survives even SIGKILL, so it is never waited for."""
    seconds = timeout()
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C", "VSLANG": "1033"},
            start_new_session=True,
        )
    except OSError as error:
        return ProbeResult(127, str(error))
    replies: list[ProbeResult] = []
    reader = threading.Thread(target=lambda: replies.append(_collect(process)), daemon=True)
    reader.start()
    try:
        reader.join(seconds)
        return replies[0] if replies else ProbeResult(None, "")
    finally:
        if not replies:
            _kill(process)


def _collect(process: subprocess.Popen[bytes]) -> ProbeResult:
    assert process.stdout is not None
    with process.stdout:
        output = process.stdout.read(_MAX_OUTPUT)
    return ProbeResult(process.wait(), output.decode(errors="replace").replace("\r\n", "\n"))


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
