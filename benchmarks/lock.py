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
from dataclasses import replace
from functools import partial
from pathlib import Path

from envpin.index.settings import read_settings
from envpin.lockfile.store import read_lock
from envpin.matrix.store import Matrix
from envpin.project.inputs import link_line
from envpin.project.read import read_project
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


def uv_command(python):
    uv = [find_uv_bin(), "pip", "compile", "requirements.txt", "--generate-hashes", "--python-version", python]
    return [*uv, "--default-index", index.url] if (index := read_settings().default) else uv


def measure(requirements, runs):
    """The median time of each tool. They take turns, and the first turn only warms the caches."""
    uv = uv_command("3.11")
    envpin = [sys.executable, "-m", "envpin", "lock", "--gpu", "a100", "--driver", "535", "--python", "3.11"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_text("\n".join(requirements.split()))
        turns = [
            (seconds([*envpin, "--pypi-only", "--out", f"lock-{turn}"], folder), seconds(uv, folder))
            for turn in range(runs + 1)
        ]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def measure_project(project, flags, runs):
    """As `measure`. uv gets the requirements that envpin reads from the project, and the Python that envpin chose."""
    envpin = [sys.executable, "-m", "envpin", "lock", project, "--pypi-only", *flags]
    with tempfile.TemporaryDirectory() as folder:
        seconds([*envpin, "--out", "first"], folder)
        read = read_project(project, matrix=Matrix.load())
        lines = [
            *map(str, read.requirements),
            *(link_line(replace(link, revision=link.revision or "HEAD")) for link in read.links),
        ]
        Path(folder, "requirements.txt").write_text("\n".join(lines))
        uv = uv_command(read_lock(Path(folder, "first")).python)
        seconds(uv, folder)
        turns = [(seconds([*envpin, "--out", f"lock-{turn}"], folder), seconds(uv, folder)) for turn in range(runs)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", type=Path, help="clones to lock for an RTX 4090, in place of the cases")
    parser.add_argument("--runs", type=int, default=5)
    args, ratios = parser.parse_args(), []
    flags = ["--gpu", "rtx4090", "--driver", "570", "--relax"]
    jobs = {path.name: partial(measure_project, path.resolve(), flags) for path in args.projects}
    for name, job in (jobs or {name: partial(measure, text) for name, text in CASES.items()}).items():
        try:
            ours, theirs = job(args.runs)
        except subprocess.CalledProcessError as error:
            print(f"{name:28} not compared: {'uv' if error.cmd[1] == 'pip' else 'envpin'} fails", flush=True)
            continue
        ratios.append(ours / theirs)
        print(f"{name:28} envpin {ours:5.2f} s   uv {theirs:5.2f} s   {ratios[-1]:.2f}x uv", flush=True)
    print(f"median {statistics.median(ratios):.2f}x, worst {max(ratios):.2f}x; the target is {TARGET}x")


if __name__ == "__main__":
    main()
