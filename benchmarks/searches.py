"""CPU time of `resolve` on random requests, and of `check -r` on long files: python benchmarks/searches.py [SEED]"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import once

from envpin.matrix.store import Matrix

ENVPIN = [sys.executable, "-m", "envpin"]
POSSIBLE, IMPOSSIBLE = 150, 50
GPUS = ["a100", "a100", "h100", "t4", "v100", "a10g", "rtx3090", "rtx4090", "rtx5090", "l4", "b200", "gtx1080"]
DRIVERS = [None, None, None, "470", "535", "550", "570", "580"]
PYTHONS = [None, None, None, "3.8", "3.9", "3.10", "3.11", "3.12", "3.13"]
TWENTY = (
    "torch torchvision torchaudio transformers accelerate peft diffusers timm xformers bitsandbytes lightning "
    "sentence-transformers opencv-python deepspeed flash-attn vllm onnxruntime-gpu tensorflow jax numba"
)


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


def outcome(arguments):
    """Return `possible`, `impossible` or `gave up`. The run also warms the cache for these packages."""
    answer = json.loads(subprocess.run([*ENVPIN, "resolve", "--json", *arguments], capture_output=True).stdout)
    return "gave up" if "error" in answer else "possible" if answer["stack"] else "impossible"


def cpu_seconds(arguments, rounds=1):
    return statistics.median(once([*ENVPIN, *arguments], codes=(0, 1)).cpu_seconds for _ in range(rounds))


def main(seed):
    counts, seconds, baselines = {"possible": 0, "impossible": 0, "gave up": 0}, {}, []
    for arguments in random_requests(seed):
        kind = outcome(arguments)
        # A search that gives up takes the place of an impossible request, so that none is hidden.
        failed = counts["impossible"] + counts["gave up"]
        if counts["possible"] < POSSIBLE if kind == "possible" else failed < IMPOSSIBLE or kind == "gave up":
            counts[kind] += 1
            seconds[" ".join(arguments)] = cpu_seconds(["resolve", *arguments])
            baselines.append(cpu_seconds(["resolve", "--gpu", "a100"]))
        if counts["possible"] == POSSIBLE and failed >= IMPOSSIBLE:
            break
    baseline, ranked = statistics.median(baselines), sorted(seconds, key=seconds.get)
    print(f"{counts}; resolve --gpu a100 takes {baseline:.3f} s")
    for label, share in (("median", 0.5), ("95th percentile (target 4)", 0.95), ("slowest (target 10)", 1)):
        request = ranked[round(share * len(ranked)) - 1]
        print(f"{label}: {seconds[request] / baseline:.2f} x  {request}")
    twenty = ["--gpu", "a100", *TWENTY.split()]
    kind = outcome(twenty)
    print(f"twenty frameworks (target 10): {cpu_seconds(['resolve', *twenty], 5) / baseline:.2f} x, {kind}")
    with tempfile.TemporaryDirectory() as directory:
        for count in (500, 1000, 2000, 5000):
            path = Path(directory, "requirements.txt")
            path.write_text("torch==2.5.1\nnumpy==1.26.4\n" + "".join(f"plain-{n}==1.{n}\n" for n in range(count - 2)))
            print(f"check -r of {count} lines: {cpu_seconds(['check', '--gpu', 'a100', '-r', path], 5):.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
