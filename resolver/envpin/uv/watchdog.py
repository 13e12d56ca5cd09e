"""End a uv that waits on a stalled server. Its own timeout starts anew with each byte, and with each retry."""

from __future__ import annotations

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any

from envpin.index.faults import SLOW_SERVER
from envpin.util.errors import OutsideError

_LOOKS = 10
# Less work than this in all those looks is no progress. uv writes a download to its cache a megabyte at a time.
_CPU_SECONDS, _WRITTEN_BYTES = 0.05, 16 << 10


@contextmanager
def watched(process: subprocess.Popen[Any], seconds: float) -> Iterator[None]:
    """Kill uv and raise OutsideError if, for `seconds`, it holds a connection and does next to nothing."""
    done, peers = threading.Event(), set[str]()

    def watch() -> None:
        if not done.wait(seconds / _LOOKS):
            peers.update(_stalled_peers(process.pid, seconds / _LOOKS, done))
        if peers:
            process.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    if peers:
        why = f"it timed out, with next to nothing in {seconds:g} seconds"
        raise OutsideError(f"uv cannot fetch from {', '.join(sorted(peers))}: {why}", SLOW_SERVER)


def _stalled_peers(pid: int, interval: float, done: threading.Event) -> set[str]:
    """Return the addresses that uv is connected to once it has stalled, or none once it is done."""
    import psutil

    with suppress(psutil.Error, OSError):
        uv = psutil.Process(pid)
        idle, before = 0, (0.0, 0)
        while not done.wait(interval):
            counters = uv.io_counters() if hasattr(uv, "io_counters") else None  # macOS has none.
            now = sum(uv.cpu_times()[:2]), getattr(counters, "write_chars", getattr(counters, "write_bytes", 0))
            peers = {f"{link.raddr[0]}:{link.raddr[1]}" for link in uv.net_connections("tcp") if link.raddr}
            busy = now[0] - before[0] > _CPU_SECONDS or now[1] - before[1] > _WRITTEN_BYTES
            if busy or not peers or uv.children() or _waits_for_a_lock(uv):
                idle, before = 0, now
            elif (idle := idle + 1) == _LOOKS - 2:
                return peers
    return set()


def _waits_for_a_lock(uv: Any) -> bool:
    """Tell whether uv has a lock file open that another uv has too, which may be fetching or building the same file."""
    import psutil

    # Every uv shares the cache's own `.lock`, which has no suffix.
    own = {file.path for file in uv.open_files() if PurePath(file.path).suffix == ".lock"}
    for other in psutil.process_iter(["name"]) if own else ():
        with suppress(psutil.Error):
            is_uv = other.pid != uv.pid and other.info["name"] in ("uv", "uv.exe")
            if is_uv and own & {file.path for file in other.open_files()}:
                return True
    return False
