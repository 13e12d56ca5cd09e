"""Run `envpin up` on each checkout in a folder, beside a plain `uv pip install`. Target: 90% pass their proof.

This runs the code of every checkout, on a copy. CASES is a TOML file with a `[[repository]]` for each, which has its
`name` and a `proof`: a shell command that should succeed in its root. Proofs run without a network where `unshare` can
arrange that. The flags after `--` go to `up`, and default to an RTX 4090 on driver 570 with --pypi-only.
A CUDA torch takes 5 GB of uv's cache.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from envpin.util.files import read_toml, write_atomic
from uv import find_uv_bin

TARGET = ["--gpu", "rtx4090", "--driver", "570"]
ENVPIN = [sys.executable, "-m", "envpin"]
OFFLINE = (
    ["unshare", "-rn"] if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode == 0 else []
)


def run(command, folder, limit=3600):
    """Return the finished process, with its `seconds`. The folder's .venv is active."""
    scripts, start = folder / ".venv/bin", time.perf_counter()
    variables = {**os.environ, "PATH": f"{scripts}:{os.environ['PATH']}", "VIRTUAL_ENV": str(scripts.parent)}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(["timeout", str(limit), *command], cwd=folder, env=variables, **options)
    done.seconds = time.perf_counter() - start
    return done


@contextmanager
def copy_of(checkout):
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(checkout, Path(folder, checkout.name), symlinks=True)


def prove(proof, folder):
    """Return an empty text if the proof passes, or else its last line."""
    if not (folder / ".venv/bin/python").exists():
        return "nothing was installed"
    # Some releases of JAX refuse to start without a GPU, which is no fault of the set.
    done = run([*OFFLINE, "env", "JAX_PLATFORMS=cpu", "sh", "-c", proof], folder, 600)
    return (
        "".join((done.stdout + done.stderr).strip().splitlines()[-1:])[:200] or "no output" if done.returncode else ""
    )


def with_up(folder, proof, flags):
    done = run([*ENVPIN, "up", "--json", *flags], folder)
    answer = json.loads(done.stdout or "{}")
    row = {"verdict": answer.get("verdict", f"exit {done.returncode}"), "seconds": done.seconds}
    row |= {"repairs": len(answer.get("repairs", ())), "answer": answer, "log": done.stderr}
    row["again"] = run([*ENVPIN, "up", *flags], folder).seconds if row["verdict"] in ("starts", "unknown") else None
    return {**row, "proof": prove(proof, folder)}


def with_uv(folder, proof, flags):
    """Install as a README would: the requirements file, and the package if there is one."""
    wanted = ["-r", "requirements.txt"] * (folder / "requirements.txt").is_file()
    wanted += ["-e", "."] * any((folder / name).is_file() for name in ("setup.py", "pyproject.toml"))
    uv = find_uv_bin()
    run([uv, "venv", "--no-project", "--python", sys._base_executable], folder)
    if not wanted or run([uv, "pip", "install", *wanted], folder).returncode:
        return {"proof": "it does not install" if wanted else "it has no file that uv reads"}
    frozen = run([uv, "pip", "freeze", "--exclude-editable"], folder).stdout.split()
    torch = [pin for pin in frozen if pin.startswith("torch==")]
    target = [flag for flag in flags if flag != "--pypi-only"]
    is_sound = run([*ENVPIN, "check", *target, *torch], folder).returncode == 0 if torch else None
    return {"proof": prove(proof, folder), "torch": "".join(torch), "sound": is_sound}


def by_steps(folder, flags):
    """Return the seconds of `lock`, `sync` and one import of torch, or None if there is no torch."""
    steps = [[*ENVPIN, "lock", "--relax", *flags], [*ENVPIN, "sync"], ["python", "-c", "import torch"]]
    done = [run(command, folder) for command in steps]
    return None if any(step.returncode for step in done) else sum(step.seconds for step in done)


def measure(checkout, proof, flags, args):
    row = {"name": checkout.name}
    if args.only != "uv":
        with copy_of(checkout) as folder:
            row["up"] = with_up(folder, proof, flags)
        if args.ratio and row["up"]["verdict"] == "starts" and not row["up"]["answer"]["trials"]:
            with copy_of(checkout) as folder:
                steps = by_steps(folder, flags)
            with copy_of(checkout) as folder:
                row["ratio"] = steps and run([*ENVPIN, "up", *flags], folder).seconds / steps
    if args.only != "up":
        with copy_of(checkout) as folder:
            row["uv"] = with_uv(folder, proof, flags)
    return row


def describe(row):
    parts = [f"{row['name']:28}"]
    if up := row.get("up"):
        parts.append(
            f"up: {up['verdict']:7} {up['seconds']:4.0f} s, {up['repairs']} repairs, proof {up['proof'] or 'passes'}"
        )
    parts += [f"{row['ratio']:.1f} x the steps"] if row.get("ratio") else []
    if uv := row.get("uv"):
        parts.append(
            f"uv: {uv['proof'] or 'passes'}" + f", but {uv.get('torch')} cannot run" * (uv.get("sound") is False)
        )
    return "  ".join(parts)


def summarise(rows):
    if ups := [row["up"] for row in rows if "up" in row]:
        wrong = sum(up["verdict"] == "starts" and bool(up["proof"]) for up in ups)
        print(f"up: {sum(not up['proof'] for up in ups)} of {len(ups)} pass their proof; {wrong} wrongly said to start")
        print(
            "verdicts:",
            {verdict: sum(up["verdict"] == verdict for up in ups) for verdict in {up["verdict"] for up in ups}},
        )
        repairs, seconds = [up["repairs"] for up in ups], statistics.median(up["seconds"] for up in ups)
        print(
            f"median {seconds:.0f} s and {statistics.median(repairs):g} repairs;",
            f"{sum(repairs)} in {sum(map(bool, repairs))} checkouts",
        )
        if again := [up["again"] for up in ups if up["again"]]:
            print(f"a second up: median {statistics.median(again):.1f} s, at most {max(again):.1f} s; the target is 2")
    if ratios := [row["ratio"] for row in rows if row.get("ratio")]:
        within = f"{sum(ratio <= 2 for ratio in ratios)} of {len(ratios)} are within the target of 2"
        print(f"warm up against the steps: median {statistics.median(ratios):.1f}, at most {max(ratios):.1f}; {within}")
    if uvs := [row["uv"] for row in rows if "uv" in row]:
        passing = [uv["sound"] for uv in uvs if not uv["proof"]]
        sound = (
            f"{passing.count(True)} of those have a torch that the target can run, and {passing.count(None)} have none"
        )
        print(f"uv: {len(passing)} of {len(uvs)} pass their proof; {sound}")


def main():
    own, flags = sys.argv[1:], [*TARGET, "--pypi-only"]
    if "--" in own:
        own, flags = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a checkout for each case, under the last part of its name")
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("names", nargs="*", help="the checkouts to run; by default all")
    parser.add_argument("--only", choices=("up", "uv"))
    parser.add_argument(
        "--ratio", action="store_true", help="also time a warm `up` against lock, sync and import torch"
    )
    parser.add_argument("--log", type=Path, help="keeps each checkout's result, which a later run then reuses")
    args = parser.parse_intermixed_args(own)
    proofs = {case["name"].rpartition("/")[2]: case["proof"] for case in read_toml(args.cases)["repository"]}
    rows = []
    for name in args.names or [name for name in proofs if (args.folder / name).is_dir()]:
        kept = args.log / f"{name}.json" if args.log else None
        is_done = kept and kept.exists()
        rows.append(json.loads(kept.read_text()) if is_done else measure(args.folder / name, proofs[name], flags, args))
        print(describe(rows[-1]), flush=True)
        if kept:
            write_atomic(kept, json.dumps(rows[-1], indent=1))
    summarise(rows)


if __name__ == "__main__":
    main()
