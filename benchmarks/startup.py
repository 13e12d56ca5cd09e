"""Whole-process time and memory of `resolve` and `check`: python benchmarks/startup.py [ROUNDS]"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from timing import compare, once

ENVPIN = [sys.executable, "-m", "envpin"]
RESOLVE = [*ENVPIN, "resolve", "--gpu", "a100"]
IMPORTS = "import argparse, json, tomllib, dataclasses, packaging.requirements, rich.console, rich.table"
HARD = ["vllm", "torch==2.1.2 numpy transformers", "mmcv mmdet", "jax torch"]


def grow(directory):
    """Two copies of the matrix: one with each release ten times, and one with each package ten times."""
    from envpin.util.paths import bundled

    def tenfold(text):
        head, marker, rows = text.partition("[[build]]")

        def renumbered(line, copy):
            return line[1] + " ".join(
                f"{version}.{copy}" if version[-1].isdigit() and version.replace(".", "").isdigit() else version
                for version in line[2].split()
            )

        copies = (
            re.sub(r'(?m)^(versions? = ")([^"]*)', partial(renumbered, copy=n), marker + rows) for n in range(1, 10)
        )
        return "\n".join((head + marker + rows, *copies))

    releases, packages = (shutil.copytree(bundled("matrix"), directory / name) for name in ("releases", "packages"))
    for path in (*releases.glob("builds/*.toml"), *releases.glob("declared/*.toml")):
        path.write_text(tenfold(path.read_text()))
    for path in [path for kind in ("builds", "declared", "rules") for path in (packages / kind).glob("*.toml")]:
        for copy in range(1, 10):
            shutil.copy(path, path.with_stem(f"{path.stem}-{copy}"))


def cold(scratch):
    return once(RESOLVE, {"ENVPIN_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}, terminal=True)


def main(rounds):
    # Installers byte-compile, which an editable install under PYTHONDONTWRITEBYTECODE lacks.
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", *find_spec("envpin").submodule_search_locations], check=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, "--grow", scratch], check=True)
        cache = {"ENVPIN_CACHE_DIR": f"{scratch}/cache"}

        def shown(command, **env):
            return partial(once, command, {**cache, **env}, terminal=True)

        # name -> (run, what it is measured against, target ratio)
        table = {
            "imports alone": (partial(once, [sys.executable, "-c", IMPORTS]), "imports alone", None),
            "resolve": (shown(RESOLVE), "imports alone", 1.5),
            "resolve, in a pipe": (partial(once, RESOLVE, cache), "imports alone", 1.5),
            "resolve, first run": (partial(cold, scratch), "imports alone", None),
            "check": (shown([*ENVPIN, "check", "--gpu", "a100", "torch==2.5.1", "numpy==2.1.0"]), "imports alone", 1.5),
            "10x releases": (shown(RESOLVE, ENVPIN_BASE_MATRIX=f"{scratch}/releases"), "resolve", 2),
            "10x packages": (shown(RESOLVE, ENVPIN_BASE_MATRIX=f"{scratch}/packages"), "resolve", 2),
            **{text: (shown([*RESOLVE, "--driver", "535", *text.split()]), "resolve", 2) for text in HARD},
        }
        costs = compare({name: row[0] for name, row in table.items()}, rounds)
    print(f"{'':34}{'ms':>6}{'cpu ms':>8}{'MB':>5}{'ratio':>7}{'of cpu':>8}")
    for name, (_, against, target) in table.items():
        cost, base = costs[name], costs[against]
        figures = f"{cost.seconds * 1000:6.0f}{cost.cpu_seconds * 1000:8.0f}{cost.megabytes:5.0f}"
        ratios = f"{cost.seconds / base.seconds:7.2f}{cost.cpu_seconds / base.cpu_seconds:8.2f}"
        print(f"{name:34}{figures}{ratios}  x {against}" + (f" (target {target})" if target else ""))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--grow"]:
        grow(Path(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 15)
