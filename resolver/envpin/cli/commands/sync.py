"""Install a lock into a virtual environment.
examples:
  envpin sync
  envpin sync locks/h100 --venv ~/envs/train

Makes the environment with the lock's Python, installs wheels by hash, and then builds source packages against the
locked torch. Packages that the lock lacks are removed. TORCH_CUDA_ARCH_LIST, MAX_JOBS, CUDA_HOME and CXX are honoured.
"""

from __future__ import annotations

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from envpin.cli import options
from envpin.cli.locking import progress
from envpin.cli.output import print_json, say
from envpin.util.command_line import command_line
from envpin.util.guard import inside


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "lock", nargs="?", type=Path, default=Path(), metavar="DIR", help="a lock's directory, or its project's"
    )
    parser.add_argument("--venv", type=Path, metavar="DIR", help="default .venv")
    parser.add_argument("--python", metavar="PATH", help="the interpreter to use, if envpin does not find it")
    parser.add_argument("--no-project", action="store_true", help="install the dependencies alone")
    parser.add_argument("--wheels-only", action="store_true", help="skip everything that must be built")
    options.add_common_flags(parser)


def run(args: Namespace) -> int:
    from envpin.install.sync import sync

    args.venv = args.venv or inside(Path(), ".venv")
    python = sync(
        args.lock,
        args.venv,
        matrix=options.load_matrix(args),
        python=Path(shutil.which(args.python) or args.python).absolute() if args.python else None,
        project=not args.no_project,
        wheels_only=args.wheels_only,
        progress=progress,
    )
    if args.json:
        print_json({"venv": str(args.venv), "python": str(python)})
    else:
        say(f"Synced {args.venv}. Prove it with: {command_line('smoke', '--venv', args.venv)}", "green")
    return 0
