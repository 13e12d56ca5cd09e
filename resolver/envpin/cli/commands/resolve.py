"""Find the best set of versions for a GPU.
examples:
  envpin resolve --gpu a100
  envpin resolve --gpu t4 --driver 535 "torch<2.5" torchvision
  envpin resolve --gpu v100 --gpu rtx5090 --prefer newest

With no --gpu, this machine is detected. Exits 1 when nothing fits.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from envpin import api
from envpin.cli import options
from envpin.cli.answers import print_resolution
from envpin.cli.output import print_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("requirements", nargs="*", metavar="REQ", help="PEP 508 requirements; by default, torch")
    options.add_target_flags(parser)
    options.add_choice_flags(parser)
    options.add_common_flags(parser)


def run(args: Namespace) -> int:
    keywords = {**options.target_keywords(args), **options.choice_keywords(args)}
    resolution = api.resolve(args.requirements, matrix=args.matrix, **keywords)
    if args.json:
        print_json(resolution.to_json())
    else:
        print_resolution(resolution)
    return 0 if resolution.stack else 1
