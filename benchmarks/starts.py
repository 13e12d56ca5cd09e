"""Lock ordinary requests, install them, and use each package a little. Target: 95% start. It needs no GPU.

Each case is locked with --pypi-only in a folder with no history. A CUDA torch takes 5 GB of uv's cache.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from envpin.model.requirements import name_of
from envpin.util.files import read_toml

TARGET, WORKS_TARGET = 0.95, 0.8
# With no GPU, jax's CUDA plugin raises unless it is told to use the CPU. The rest keeps libraries off the network.
VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "MPLBACKEND": "agg",
}


def first_failure(case, uses):
    """Return the step that failed and its output, or else None and the verdict of `check` on the lock."""
    proof = case.get("proof", "\n".join(uses.get(name_of(text), "") for text in case["requirements"]))
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"requirements.txt": "\n".join(case["requirements"]), **case.get("files", {})}.items():
            Path(folder, name).write_text(text)
        steps = {
            "lock": [sys.executable, "-m", "envpin", "lock", "--pypi-only", *shlex.split(case["flags"])],
            "sync": [sys.executable, "-m", "envpin", "sync"],
            "use": [Path(folder, ".venv/bin/python"), "-c", proof],
        }
        for step, command in steps.items():
            done = subprocess.run(command, cwd=folder, env={**os.environ, **VARIABLES}, capture_output=True, text=True)
            if done.returncode:
                return step, (done.stdout + done.stderr).strip()
        check = [sys.executable, "-m", "envpin", "check", "--json", "-r", "envpin-lock/pylock.toml"]
        return None, json.loads(subprocess.run(check, cwd=folder, capture_output=True).stdout)["verdict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the cases to run, counted from 1; by default all")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("requests.toml"))
    args = parser.parse_args()
    document = read_toml(args.cases)
    numbers, verdicts = args.numbers or range(1, len(document["case"]) + 1), []
    for number in numbers:
        case, start = document["case"][number - 1], time.perf_counter()
        step, said = first_failure(case, document.get("use", {}))
        verdicts += [] if step else [said]
        outcome = f"FAILS at {step}" if step else f"starts, {said}"
        print(
            f"{number:2} {outcome:15} {time.perf_counter() - start:4.0f} s  {' '.join(case['requirements'])}",
            flush=True,
        )
        for line in said.splitlines()[-12:] if step else ():
            print(f"      {line[:300]}", flush=True)
    print(f"{len(verdicts)} of {len(numbers)} start; the target is {TARGET:.0%}")
    print(f"{verdicts.count('works')} of those {len(verdicts)} check as `works`; the target is {WORKS_TARGET:.0%}")


if __name__ == "__main__":
    main()
