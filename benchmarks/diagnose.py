"""`envpin diagnose`: time and memory on 100 MB logs, refusals, the time to a pin, and accuracy.

Each argument is a further file of reports to score.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from timing import compare, once

from envpin.index.faults import FetchError
from envpin.matrix.store import Matrix
from envpin.names.online import OnlineLibraries

ROOT = Path(__file__).parent.parent
MEGABYTE = 1_000_000
SECONDS, MEMORY_MB = 10, 100
ERROR = b" RuntimeError: CUDA error: an error.\nRuntimeError: Numpy is not available\n"
ANSWERS = {
    "a module's name": ("ImportError: cannot import name 'cached_download' from 'huggingface_hub'", ""),
    "a name of transformers": ("ImportError: cannot import name 'AdamW' from 'transformers'", ""),
    "a keyword": ("TypeError: Client.__init__() got an unexpected keyword argument 'proxies'", ""),
    "an attribute that no table has": ("AttributeError: 'Lens' object has no attribute 'zoom_in'", ""),
    "a fix that moves torch": (
        "ModuleNotFoundError: No module named 'torchvision.transforms.functional_tensor'",
        "--gpu a100 --package torch==2.2.2 --package torchvision==0.17.2",
    ),
}
ONLINE = {
    "huggingface-hub": "huggingface_hub.cached_download",
    "triton": "triton.compiler.compiler.triton_key",
    "transformers": "transformers.modeling_utils.apply_chunking_to_forward",
    "torch": "torch._six",
}


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    code: int
    output: bytes


def run(path: Path) -> Run:
    start = time.perf_counter()
    command = [sys.executable, "-m", "envpin", "diagnose", str(path), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    code, cpu = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - start, cpu, usage.ru_maxrss * 1024 / MEGABYTE, code, output)


def fillers() -> dict[str, bytes]:
    from envpin.util.files import read_toml

    rows = [row for path in sorted(ROOT.glob("matrix/signatures/*.toml")) for row in read_toml(path)["signature"]]
    words = sorted({word for row in rows for phrase in row["phrases"] for word in phrase.split() if word.islower()})
    random.Random(0).shuffle(words)
    line = (
        b"[rank0]: 2025-03-01 12:34:56,789 \x1b[32mINFO\x1b[0m epoch 3 step 1200 loss 0.2531 lr 1e-4 cuda memory 9 GB\n"
    )
    return {
        "training log": line,
        "one enormous line": line.replace(b"\n", b" "),
        "one enormous word": b"x",
        "near misses": b'not implemented for undefined Input type File "a.py", line 1 torch 2.',
        "the signatures' words, shuffled": " ".join(w for w in words if w.isalpha() and w != "toomanyrequests").encode()
        + b" ",
    }


def write(path: Path, filler: bytes, megabytes: int) -> None:
    chunk = filler * (MEGABYTE // len(filler))
    with path.open("wb") as stream:
        for _ in range(megabytes):
            stream.write(chunk)
        stream.write(ERROR)


def speed(path: Path) -> None:
    for name, filler in fillers().items():
        runs = []
        for megabytes in (25, 100):
            write(path, filler, megabytes)
            runs.append(run(path))
        quarter, whole = runs
        print(
            f"{name}: {whole.wall:.1f} s ({whole.wall / SECONDS:.2f} of target; CPU {whole.cpu:.1f} s,"
            f" {whole.cpu / quarter.cpu:.1f} times that of 25 MB), {whole.megabytes:.0f} MB"
            f" ({whole.megabytes / MEMORY_MB:.2f} of target), cause {json.loads(whole.output)['cause']}"
        )


def refusals(path: Path) -> None:
    for name, size in (("binary input", 100 * MEGABYTE), ("input over 1 GB", 1001 * MEGABYTE)):
        with path.open("wb") as stream:
            stream.write(random.Random(0).randbytes(MEGABYTE) if name.startswith("binary") else ERROR * 10_000)
            stream.truncate(size)
        refused = run(path)
        print(f"{name}: exit {refused.code} in {refused.wall:.2f} s")


def answers(path: Path) -> None:
    """Time errors that end in a pin against `resolve`, and --online with an empty cache."""
    envpin = [sys.executable, "-m", "envpin"]
    runs = {"resolve": partial(once, [*envpin, "resolve", "--gpu", "a100"])}
    for name, (text, flags) in ANSWERS.items():
        path.with_name(name).write_text(text)
        runs[name] = partial(once, [*envpin, "diagnose", path.with_name(name), *flags.split()])
    costs = compare(runs, 9)
    for name in ANSWERS:
        print(f"{name}: {costs[name].seconds / costs['resolve'].seconds:.2f} x resolve; the target is 2")
    for library, dotted in ONLINE.items():
        with tempfile.TemporaryDirectory() as os.environ["ENVPIN_CACHE_DIR"]:
            start, index = time.perf_counter(), OnlineLibraries(Matrix.load().pythons)
            module, _, name = dotted.rpartition(".")
            try:
                answer = index.of_names(library, module, [name], None).move(None).requirement
            except FetchError as error:
                answer = f"{library}, no answer ({error})"
            seconds, megabytes = time.perf_counter() - start, index.client.received / MEGABYTE
        del os.environ["ENVPIN_CACHE_DIR"]
        print(f"online, {answer}: {seconds:.1f} s, {megabytes:.1f} MB; the targets are 10 s and 20 MB")


def accuracy(paths: list[Path]) -> None:
    from packaging.requirements import Requirement

    from envpin.diagnose.diagnosis import diagnose
    from envpin.diagnose.signatures import CODE_FAULTS
    from envpin.matrix.targets import make_target
    from envpin.util.files import read_toml

    matrix = Matrix.load()
    for path in filter(Path.exists, paths):
        cases = [case for case in read_toml(path)["case"] if "log" in case]
        right = blamed = 0
        for case in cases:
            env = dict(case.get("env", {}))
            pins = [Requirement(pin) for pin in env.pop("packages", ())]
            found = diagnose([case["log"]], matrix, make_target(matrix, platform=env.pop("os", None), **env), pins)
            right += (found.cause or "unknown") == case["cause"]
            blamed += case["cause"] in CODE_FAULTS and found.verdict == "broken"
        print(f"{path.parent.name}/{path.name}: {right} of {len(cases)} right; {blamed} code faults blamed on versions")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        speed(Path(directory, "log"))
        refusals(Path(directory, "log"))
        answers(Path(directory, "log"))
    accuracy(
        [
            *map(Path, sys.argv[1:]),
            *(ROOT.parent / "shared/cases" / name for name in ("reports.toml", "fixes.toml")),
            ROOT / "tests/diagnose/reports.toml",
        ]
    )
