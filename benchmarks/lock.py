"""A warm `envpin lock` against `uv pip compile --generate-hashes`, both online. Target: at most 1.5 times as long.

Every lock goes into an empty directory, so nothing is kept from the run before but the caches.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from envpin.index.settings import read_settings
from uv import find_uv_bin

TARGET = 1.5
CASES = {
    "small": "torch==2.1.2 numpy transformers setuptools",
    "unpinned": "torch torchvision torchaudio timm seaborn tensorboardX pytest scikit-learn",
    "application": "torch==2.1.2 torchvision==0.16.2 transformers==4.37.2 accelerate==0.21.0 peft bitsandbytes "
    "scikit-learn==1.2.2 gradio==4.16.0 einops==0.6.1 timm==0.6.13 uvicorn fastapi",
    "indirect torch": "accelerate timm omegaconf tensorboard",
}


def seconds(command, folder):
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode"))}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(requirements, runs):
    """The median time of each tool. They take turns, and the first turn only warms the caches."""
    uv = [find_uv_bin(), "pip", "compile", "requirements.txt", "--generate-hashes", "--python-version", "3.11"]
    if index := read_settings().default:
        uv += ["--default-index", index.url]
    envpin = [sys.executable, "-m", "envpin", "lock", "--gpu", "a100", "--driver", "535", "--python", "3.11"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_text("\n".join(requirements.split()))
        turns = [
            (seconds([*envpin, "--pypi-only", "--out", f"lock-{turn}"], folder), seconds(uv, folder))
            for turn in range(runs + 1)
        ]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    for name, requirements in CASES.items():
        ours, theirs = measure(requirements, runs)
        ratio = ours / theirs
        print(
            f"{name:15} envpin {ours:5.2f} s   uv {theirs:5.2f} s   {ratio:.2f}x uv, {ratio / TARGET:.2f} of the target"
        )


if __name__ == "__main__":
    main()
