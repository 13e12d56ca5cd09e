"""Time the look-up of a GPU name in a fresh process, once gpus.toml is loaded. The target is about a millisecond."""

import statistics
import subprocess
import sys
from pathlib import Path

TARGET_MS = 1.0
RUNS = 9
NAMES = ("a100", "rtx4090", "sm_86", "p4d.24xlarge", "NVIDIA A100-SXM4-40GB", "colab")
PROBE = """
import pathlib, sys, time
from envpin.util.files import read_toml
from envpin.matrix.gpus import find_gpus
documents = [read_toml(pathlib.Path(sys.argv[1]))]
start = time.thread_time()
find_gpus(sys.argv[2], documents)
print((time.thread_time() - start) * 1000)
"""


def main() -> None:
    data = Path(__file__).parents[1] / "matrix" / "gpus.toml"
    for name in NAMES:
        command = [sys.executable, "-c", PROBE, str(data), name]
        cost = statistics.median(float(subprocess.check_output(command)) for _ in range(RUNS))
        print(f"{name:24} {cost:5.2f} ms of CPU  {cost / TARGET_MS:.1f}x target")


if __name__ == "__main__":
    main()
