"""Time a plan over at least 100,000 candidate cells. The target is 5 seconds.

The candidates are real: the bundled matrix, with `coverage` widened and its evidence left out, so that every tier has
work to do. The budget reaches past the answers and the new releases, into pairwise coverage.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from envpin.matrix.cells import load_settings
from envpin.matrix.store import Matrix
from envpin.runs import clock
from envpin.runs.cells import WithoutRecords
from envpin.runs.plan import Planner

TARGET_SECONDS = 5
CANDIDATES = 100_000
BUDGET = 120
CELLS = """format = 1
pythons = ["3.12", "3.11", "3.13", "3.10", "3.9"]
coverage = ["torch>=1.13", "torchvision", "torchaudio", "xformers", "transformers>=4", "accelerate", "vllm", "jax"]
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ENVPIN_CACHE_DIR"] = f"{folder}/cache"
        Path(folder, "cells.toml").write_text(CELLS)
        for label in ("empty cache", "warm cache"):
            wall, cpu = time.perf_counter(), time.process_time()
            matrix = WithoutRecords(Matrix.load([folder]).layers)
            planner = Planner(matrix, load_settings(matrix), clock.now())
            reasons = Counter(each.reason for each in planner.plan(BUDGET))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{label}: {wall:.2f} s ({cpu:.2f} s of CPU), {wall / TARGET_SECONDS:.2f}x target")
    print(f"{len(planner.pool):,} candidates; planned {dict(reasons)}")
    if len(planner.pool) < CANDIDATES or not reasons["coverage"]:
        raise SystemExit("that was not the benchmark: widen CELLS or raise BUDGET")


if __name__ == "__main__":
    main()
