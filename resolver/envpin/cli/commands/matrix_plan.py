"""List the cells that are most worth running.

First the sets that `resolve` would answer with, then failures to confirm, new releases, stale records, and pairs of
versions that no run has tried. A cell with fresh records is left out. Nothing is built or fetched.

examples:
  envpin matrix plan --budget 40
  envpin matrix plan --budget 40 --shard 2/4 --json
"""

from __future__ import annotations

import argparse

from envpin.cli import output
from envpin.cli.options import load_matrix
from envpin.cli.planning import add_plan_flags, plan_from
from envpin.model.evidence import arch_key

_MOST_JOBS = 256
"""GitHub refuses a larger job matrix. The least valuable jobs are left for the next plan."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plan_flags(parser)


def run(args: argparse.Namespace) -> int:
    plan = plan_from(args, load_matrix(args))
    if args.json:
        on_gpus = [{"cell": each.id, "runner": at.label, "using": at.using} for each in plan for at in each.runners]
        wanted = {"build": [{"cell": each.id} for each in plan if each.build], "gpu": on_gpus}
        jobs = {kind: rows[:_MOST_JOBS] for kind, rows in wanted.items()}
        deferred = [row for rows in wanted.values() for row in rows[_MOST_JOBS:]]
        output.print_json({"cells": [each.to_json() for each in plan], "jobs": jobs, "deferred": deferred})
    elif plan:
        rows = (
            (
                each.id,
                each.reason,
                " ".join(arch_key(gpu) for gpu in each.placed.gpus),
                " ".join(["any"] * each.build + [runner.label for runner in each.runners]),
            )
            for each in plan
        )
        output.print_table(("cell", "why", "architectures", "machines"), rows)
    else:
        output.say("Nothing to run: every cell of this plan has a fresh record.")
    return 0
