"""CPU time of `resolve` on random requests, and of `check -r` on long files: python benchmarks/searches.py [SEED]"""

import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from envpin.matrix.store import Matrix

ENVPIN = [sys.executable, "-m", "envpin"]
BASELINE = ["resolve", "--gpu", "a100"]
POSSIBLE, IMPOSSIBLE = 150, 50
GPUS = ["a100", "a100", "h100", "t4", "v100", "a10g", "rtx3090", "rtx4090", "rtx5090", "l4", "b200", "gtx1080"]
DRIVERS = [None, None, None, "470", "535", "550", "570", "580"]
PYTHONS = [None, None, None, "3.8", "3.9", "3.10", "3.11", "3.12", "3.13"]
TWENTY = (
    "torch torchvision torchaudio transformers accelerate peft diffusers timm xformers bitsandbytes lightning "
    "sentence-transformers opencv-python deepspeed flash-attn vllm onnxruntime-gpu tensorflow jax numba"
)
HARD = {
    "twenty frameworks": f"--gpu a100 {TWENTY}",
    "two conflicts": "--gpu rtx5090 --driver 550 --python 3.8 timm torch basicsr tensorflow torchcodec",
    "mmdet on Python 3.13": "--gpu a10g --python 3.13 opencv-python flash-attn torch mmdet jax[cuda12]",
    "auto-gptq on a V100": "--gpu v100 --driver 560 --python 3.12 triton auto-gptq bitsandbytes tensorflow lightning",
    "basicsr with a new torch": "--gpu a100 torch==2.6.0 basicsr",
}


def random_requests(seed):
    """Yield the arguments of `resolve`: a machine, and one to five of the matrix's packages, a fifth of them pinned."""
    choose, matrix = random.Random(seed), Matrix.load()
    names = sorted(name for name in matrix.names if matrix.package(name).versions and name != "local-extension")
    while True:
        flags = {"--gpu": choose.choice(GPUS), "--driver": choose.choice(DRIVERS), "--python": choose.choice(PYTHONS)}
        yield [word for flag, value in flags.items() if value for word in (flag, value)] + [
            f"{name}=={choose.choice(list(matrix.package(name).versions))}" if choose.random() < 0.2 else name
            for name in choose.sample(names, choose.randint(1, 5))
        ]


def run(*arguments):
    """Return a command's CPU seconds, and whether it found the request `possible` or `impossible`, or `gave up`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([*ENVPIN, *arguments], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise SystemExit(f"{arguments} exited {done.returncode}: {done.stderr}")
    kind = "gave up" if "gave up" in done.stdout + done.stderr else "impossible" if done.returncode else "possible"
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, kind


def warm_caches():
    """Parse every package once, and keep bytecode. Compiling at each start would double the baseline."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    matrix = Matrix.load()
    for name in matrix.names:
        _ = matrix.package(name).versions
    run("resolve", "--gpu", "a100", "--python", "3.12", "torch==2.1.1")
    run("check", "--gpu", "a100", "torch")


def time_random_requests(seed):
    counts, ratios, baselines = Counter(), [], [run(*BASELINE)[0]]
    for arguments in random_requests(seed):
        seconds, kind = run("resolve", *arguments)
        # A search that gives up takes the place of an impossible request.
        if counts[kind] < POSSIBLE if kind == "possible" else counts.total() - counts["possible"] < IMPOSSIBLE:
            counts[kind] += 1
            baselines.append(run(*BASELINE)[0])
            # The baseline is that of the last few seconds, since a machine's speed drifts.
            ratios.append((seconds / statistics.median(baselines[-3:]), " ".join(arguments)))
        elif kind == "gave up":
            print(f"gave up, beyond the 200: {' '.join(arguments)}")
        if len(ratios) == POSSIBLE + IMPOSSIBLE:
            break
    print(f"{dict(counts)}; {' '.join(BASELINE)} takes {statistics.median(baselines):.3f} s")
    for label, share in (("median", 0.5), ("95th percentile (target 4)", 0.95), ("slowest (target 10)", 1)):
        ratio, request = sorted(ratios)[round(share * len(ratios)) - 1]
        print(f"{label}: {ratio:.2f} x  {request}")


def time_hard_requests():
    for label, request in HARD.items():
        rounds = [(run("resolve", *request.split()), run(*BASELINE)[0]) for _ in range(5)]
        ratio = statistics.median(seconds / baseline for (seconds, _), baseline in rounds)
        print(f"{label} (target 10): {ratio:.2f} x, {rounds[0][0][1]}")


def time_long_files():
    with tempfile.TemporaryDirectory() as directory:
        for count in (500, 1000, 2000, 5000):
            path = Path(directory, "requirements.txt")
            path.write_text("torch==2.5.1\nnumpy==1.26.4\n" + "".join(f"plain-{n}==1.{n}\n" for n in range(count - 2)))
            seconds = statistics.median(run("check", "--gpu", "a100", "-r", path)[0] for _ in range(3))
            print(f"check -r of {count} lines: {seconds:.2f} s")


if __name__ == "__main__":
    warm_caches()
    time_hard_requests()
    time_long_files()
    time_random_requests(int(sys.argv[1]) if sys.argv[1:] else 0)
