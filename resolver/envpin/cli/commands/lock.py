"""Lock a project, with hashes, to a set that works on your GPU.
examples:
  envpin lock --gpu rtx4090
  envpin lock path/to/project --gpu h100 --driver 535 --relax
  envpin lock requirements.txt --gpu a100 --platform windows --python 3.11 --out locks/windows
  envpin lock --locked

Reads requirements files, pyproject.toml, setup.cfg, setup.py and environment.yml, and never changes or runs them. A
source package's build script is named before it runs; --no-build forbids that.
What the project leaves open comes from its own period; `--as-of now` gives the newest releases.
[tool.envpin] in pyproject.toml can hold the flags.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from envpin.cli import locking
from envpin.cli.options import load_matrix
from envpin.cli.output import say


def add_arguments(parser: ArgumentParser) -> None:
    locking.add_lock_arguments(parser)


def run(args: Namespace) -> int:
    locked = locking.run_lock(args)
    code = locking.report(locked, args)
    if code == 0 and not (args.json or args.locked):
        say(f"Install it with: {load_matrix(args).command('sync', locked.directory)}", "green")
    return code
