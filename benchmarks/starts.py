"""Lock ordinary requests, install them, and use each package a little. Target: 95% start. It needs no GPU.

Each case is locked with --pypi-only in a folder with no history. A CUDA torch takes 5 GB of uv's cache.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from envpin.model.requirements import name_of
from envpin.util.files import read_toml

TARGET = 0.95
# With no GPU, jax's CUDA plugin raises unless it is told to use the CPU. The rest keeps libraries off the network.
VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "MPLBACKEND": "agg",
}


def first_failure(case, uses):
    """Return the step that failed and its output, or None."""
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
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the cases to run, counted from 1; by default all")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("requests.toml"))
    args = parser.parse_args()
    document = read_toml(args.cases)
    numbers, passed = args.numbers or range(1, len(document["case"]) + 1), 0
    for number in numbers:
        case, start = document["case"][number - 1], time.perf_counter()
        failure = first_failure(case, document.get("use", {}))
        passed += failure is None
        outcome = f"FAILS at {failure[0]}" if failure else "starts"
        print(
            f"{number:2} {outcome:13} {time.perf_counter() - start:4.0f} s  {' '.join(case['requirements'])}",
            flush=True,
        )
        for line in failure[1].splitlines()[-12:] if failure else ():
            print(f"      {line[:300]}", flush=True)
    print(f"{passed} of {len(numbers)} start; the target is {TARGET:.0%}")


if __name__ == "__main__":
    main()
