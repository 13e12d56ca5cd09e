"""Make a base image from Debian and conda-forge, with no registry.

It needs mmdebstrap and micromamba. `--base local` on `dockerfile` and `image build` uses these images, and
`image build` makes any that is missing.

examples:
  envpin image base --python 3.11
  envpin image base --python 3.11 --cuda 12.4      with nvcc, for source builds
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from envpin.cli.locking import progress
from envpin.cli.options import add_common_flags, load_matrix
from envpin.cli.output import print_json, say
from envpin.images.base import LocalBase, make_base
from envpin.images.catalog import tag_name
from envpin.matrix.targets import parse_number
from envpin.util.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--python", metavar="VERSION", help="default: the one that the most packages serve")
    parser.add_argument("--cuda", metavar="VERSION", help="add nvcc and CUDA's headers; 12.1 or later")
    parser.add_argument("--full", action="store_true", help="with --cuda: also cuBLAS, cuDNN and the other libraries")
    parser.add_argument("--tag", "-t", help="a second name for it")
    parser.add_argument("--refresh", action="store_true", help="make it again from today's packages")
    add_common_flags(parser)


def _major_minor(flag: str, text: str, example: str) -> str:
    version = parse_number(flag, text)
    if len(version.parts) < 2:
        raise InputError(f"--{flag} {text} lacks its minor version", f"Give it as {example}.")
    return str(version.first(2))


def run(args: Namespace) -> int:
    from envpin.images.engine import Engine

    matrix = load_matrix(args)
    if args.full and not args.cuda:
        raise InputError("--full needs --cuda", "Name the toolkit, as in --cuda 12.4.")
    python = _major_minor("python", args.python or str(matrix.pythons[0]), "3.11")
    base = LocalBase(python, _major_minor("cuda", args.cuda, "12.4") if args.cuda else "", args.full)
    tag = tag_name(args.tag) if args.tag else base.tag
    engine = Engine()
    image = make_base(engine, base, matrix, progress, refresh=args.refresh)
    engine.name(image, tag)
    if args.json:
        print_json({"image": tag, "id": image.id, "size": image.size, "python": python, "cuda": base.cuda or None})
    else:
        say(f"{tag} is ready ({image.size / 1e6:.0f} MB). Use it with --base {tag}")
    return 0
