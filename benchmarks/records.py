"""Time `envpin resolve` with 50,000 records and with none. The target is at most twice as long.

The records are made up, from real versions, and live in a temporary overlay. Each set has its own lock of 30 packages;
a tenth are failures that repeat, and a tenth ran on a GPU.
"""

import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model.evidence import Record
from envpin.runs import clock
from envpin.runs.record import add_records, writing
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from envpin.util.paths import bundled

RECORDS = 50_000
TARGET_RATIO = 2
RUNS = 7
REQUESTS = (
    "--gpu a100",
    "--gpu a100 --driver 470",
    "--gpu t4 --driver 535 torch<2.5 torchvision",
    "--gpu rtx5090 --python 3.10",
    "--gpu h100 jax",
)


def real_sets(matrix: Matrix) -> list[tuple[str, dict[str, str]]]:
    """Each PyPI release of torch 2, with torchvision, under each Python that it serves."""
    found = []
    for version in (version for version in matrix.package("torch").versions if version.major == 2):
        for python in ("3.10", "3.11", "3.12", "3.13"):
            request = [Requirement(f"torch=={version}"), Requirement("torchvision")]
            options = Options(pypi_only=True, prefer="newest", explain=False)
            if stack := resolve(request, make_target(matrix, "a100", python=python), matrix, options).stack:
                found.append((python, stack.packages))
    return found


def made_up_records(matrix: Matrix) -> list[Record]:
    rng, sets, records = random.Random(1), real_sets(matrix), []
    tools = [str(version) for version in matrix.package("setuptools").versions][:60]
    while len(records) < RECORDS:
        python, packages = rng.choice(sets)
        failed = rng.random() < 0.05
        # Failures keep to other versions than passes do, so that none is lifted.
        packages = {**packages, "setuptools": rng.choice(tools[30:] if failed else tools[:30])}
        stack = tuple(f"{name}=={version}" for name, version in packages.items())
        others = (f"other-{number}=={rng.randrange(20)}" for number in range(30 - len(stack)))
        on_gpu = not failed and rng.random() < 0.1
        record = Record(
            run="",
            cell=f"torch-{packages['torch']}_py{python}",
            when=clock.shifted("2026-01-01T00:00:00Z", -rng.random() * 365),
            lock=f"{rng.getrandbits(256):064x}",
            python=python,
            platform="linux",
            packages=tuple(sorted((*stack, *others))),
            stack=stack,
            archs=("any",) if failed else ("8.0",) if on_gpu else ("7.5", "8.0", "8.9", "9.0", "12.0"),
            passed=("import:torch", "pip-check", "numpy-bridge"),
            checks="0" * 16,
            runner="docker",
            **(
                {"failed": ("matmul:cpu",), "cause": "evidence", "summary": "made up", "log": "x" * 500}
                if failed
                else {}
            ),
            **({"gpu": "A100", "driver": rng.choice(("535.104", "550.54", "580.65"))} if on_gpu else {}),
        )
        records += [record._replace(run=f"{rng.getrandbits(64):016x}") for _ in range(1 + failed)]
    return records


def timed(request: str, *flags: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "envpin", "resolve", *request.split(), *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        base, overlay = Path(folder, "base"), Path(folder, "overlay")
        base.mkdir()
        for path in (path for path in bundled("matrix").iterdir() if path.name != "evidence"):
            (base / path.name).symlink_to(path)
        os.environ.update(ENVPIN_BASE_MATRIX=str(base), ENVPIN_CACHE_DIR=f"{folder}/cache", ENVPIN_MATRIX="")
        with writing(overlay):
            count = len(add_records(overlay, made_up_records(Matrix.load())))
        size = sum(path.stat().st_size for path in overlay.rglob("*.toml"))
        wall, cpu = timed(REQUESTS[0], f"--matrix={overlay}")
        print(
            f"{count:,} records, {size / 1e6:.0f} MB. The first resolve indexes them: {wall:.1f} s ({cpu:.1f} of CPU)"
        )
        for request in REQUESTS:
            pairs = [(*timed(request), *timed(request, f"--matrix={overlay}")) for _ in range(RUNS)]
            bare, bare_cpu, full, full_cpu = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{request:45} {bare * 1000:5.0f} ms without, {full * 1000:5.0f} ms with: {full / bare:.2f} times "
                f"({full_cpu / bare_cpu:.2f} in CPU), {full / bare / TARGET_RATIO:.2f}x target"
            )


if __name__ == "__main__":
    main()
