"""Time what reading unlisted wheels adds to a lock. Target: under 5 s with an empty cache, and nothing with a warm one.

Every fourth request of requests.toml is locked twice, with envpin's own cache empty at first.
"""

import contextlib
import io
import os
import shlex
import statistics
import tempfile
import time
from pathlib import Path

from envpin.cli.main import main as envpin
from envpin.lock import state
from envpin.util.files import read_toml

read_unlisted, spent = state.read_unlisted, []


def timed(files, target, client, matrix):
    start, before = time.perf_counter(), client.received
    reading = read_unlisted(files, target, client, matrix)
    spent.append((time.perf_counter() - start, client.received - before))
    return reading


def cost(case, folder):
    """Return the seconds and the megabytes of one lock's reading."""
    spent.clear()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        code = envpin(["lock", folder, "--pypi-only", "--upgrade", *shlex.split(case["flags"])])
    if code:
        raise SystemExit(f"{case['requirements']} did not lock")
    return sum(seconds for seconds, _ in spent), sum(size for _, size in spent) / 1e6


def main():
    state.read_unlisted, costs = timed, []
    for case in read_toml(Path(__file__).with_name("requests.toml"))["case"][::4]:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as os.environ["ENVPIN_CACHE_DIR"]:
            Path(folder, "requirements.txt").write_text("\n".join(case["requirements"]))
            costs.append((*cost(case, folder), *cost(case, folder)))
        print("cold {:4.1f} s {:5.1f} MB, warm {:5.3f} s {:.0f} MB ".format(*costs[-1]), *case["requirements"])
    for name, column in zip(("cold s", "cold MB", "warm s", "warm MB"), zip(*costs, strict=True), strict=True):
        print(f"{name}: median {statistics.median(column):.3f}, worst {max(column):.3f}")


if __name__ == "__main__":
    main()
