"""envpin beside other torch pickers, on simulated machines: python benchmarks/peers.py

Each tool picks a build for Python 3.12 on Linux. An answer is sound if that wheel has machine code for the GPU and the
driver meets its CUDA's floor. No GPU runs anything: the verdicts come from the wheels' kernels, as envpin's matrix
lists them, so envpin is graded on its own data.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from timing import compare, once

from uv import find_uv_bin

PEERS = ["uv", "light-the-torch", "torchruntime", "env-doctor"]
PYTHON = "3.12"
PCI_IDS = {
    "K80": "102d", "GTX 980": "13c0", "GTX 1080 Ti": "1b06", "V100": "1db1", "T4": "1eb8", "A100": "20b0",
    "RTX 3090": "2204", "RTX 4090": "2684", "H100": "2330", "B200": "2901", "RTX 5090": "2b85",
}  # fmt: skip
DRIVERS = ["470.256.02", "525.147.05", "535.230.02", "550.163.01", "570.172.08", "580.95.05", "595.45.04"]
CHOOSER = Path(__file__).with_name("peer_choice.py")
NVIDIA_SMI = """#!/bin/sh
case "$*" in
  *query-gpu*) echo "0, NVIDIA A100, 40960 MiB, 8.0";;
  *) echo "Driver Version: 580.95.05 CUDA Version: 13.0";;
esac
"""


def install_peers(scratch):
    """Their environment, and variables that keep them off the network and on the data that they ship."""
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, scratch / "venv"], check=True)
    pip = [find_uv_bin(), "pip", "install", "-q", "--compile-bytecode", "--python", scratch / "venv"]
    subprocess.run([*pip, *PEERS], check=True)
    shutil.copy(next(scratch.glob("venv/**/env_doctor/data/compatibility.json")), scratch / ".env_doctor_cache.json")
    (scratch / "venv/bin/nvidia-smi").write_text(NVIDIA_SMI)
    (scratch / "venv/bin/nvidia-smi").chmod(0o755)
    path = f"{scratch / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    return {"HOME": str(scratch), "PATH": path, "HTTPS_PROXY": "http://127.0.0.1:9"}


def times(scratch, environment):
    python, machine = scratch / "venv/bin/python", scratch / "one.json"
    machine.write_text(json.dumps([{"pci": PCI_IDS["A100"], "driver": "580.95.05"}]))
    (scratch / "torch.in").write_text("torch\n")
    runs = {
        "envpin resolve": partial(
            once, [sys.executable, "-m", "envpin", "resolve", "--gpu", "a100", "--driver", "580"]
        ),
        "uv pip compile (warm cache)": partial(once, [find_uv_bin(), "pip", "compile", scratch / "torch.in"]),
        "env-doctor install torch": partial(once, [scratch / "venv/bin/env-doctor", "install", "torch"], environment),
        **{
            f"{peer} (choice only)": partial(once, [python, CHOOSER, peer, machine], environment) for peer in PEERS[1:3]
        },
    }
    for name, cost in compare(runs, rounds=9).items():
        print(f"{name:34}{cost.seconds * 1000:6.0f} ms{cost.megabytes:5.0f} MB")


def soundness(scratch, environment):
    import envpin
    from envpin.compat.judge import Judge
    from envpin.matrix.store import Matrix
    from envpin.matrix.targets import make_target

    matrix = Matrix.load()
    every = (make_target(matrix, gpu, "linux", driver=driver, python=PYTHON) for gpu in PCI_IDS for driver in DRIVERS)
    names = (gpu for gpu in PCI_IDS for _ in DRIVERS)
    machines = [(gpu, target) for gpu, target in zip(names, every, strict=True) if not Judge(target, matrix).machine()]
    listed = scratch / "machines.json"
    listed.write_text(json.dumps([{"pci": PCI_IDS[gpu], "driver": str(target.driver)} for gpu, target in machines]))
    python = machines[0][1].python
    wheels = [
        it for it in matrix.package("torch").builds if it.platform == "linux" and it.confirmed and it.serves(python)
    ]

    def picked(variants, pin):
        """The newest wheel of the first variant that has one."""
        fitting = (
            it for variant in variants for it in wheels if it.variant == variant and pin in (None, it.version.public)
        )
        return next(fitting, None)

    def grade(build, target):
        if build is None:
            return "no wheel"
        errors = [finding for finding in Judge(target, matrix).check_build(build) if finding.severity == "error"]
        return str(errors[0].cause) if errors else "sound"

    best = [envpin.resolve(target=target, prefer="newest", matrix=matrix).stack for _, target in machines]
    answers = {"envpin --prefer newest": [stack and stack.get("torch") for stack in best]}
    for peer in PEERS:
        command = [scratch / "venv/bin/python", CHOOSER, peer, listed]
        printed = subprocess.check_output(command, env={**os.environ, **environment})
        answers[peer] = [picked(*choice) for choice in json.loads(printed.splitlines()[-1])]
    print(f"{len(machines)} machines on which the driver supports the GPU")
    for tool, builds in answers.items():
        grades = Counter(grade(build, target) for build, (_, target) in zip(builds, machines, strict=True))
        print(f"{tool:26}" + ", ".join(f"{count} {name}" for name, count in grades.most_common()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        variables = install_peers(Path(directory))
        frozen = subprocess.check_output(
            [find_uv_bin(), "pip", "freeze", "-q", "--python", f"{directory}/venv"], text=True
        )
        print(*(line for line in frozen.splitlines() if line.partition("==")[0] in PEERS))
        # Timed first: a child's peak memory starts from its parent's, which the matrix then raises.
        times(Path(directory), variables)
        soundness(Path(directory), variables)
