"""What `dockerfile` and `image build` share: their flags, and the way from a project to a build context."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envpin.cli.locking import Locked, run_lock

if TYPE_CHECKING:
    from envpin.images.recipe import ImageOptions
    from envpin.matrix.store import Matrix
    from envpin.model import Finding, Target


def add_image_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("image")
    group.add_argument("--base", default="", metavar="IMAGE", help="the base image; `local` needs no registry")
    group.add_argument("--cuda-base", default="", metavar="IMAGE", help="the image to take /usr/local/cuda from")
    group.add_argument("--devel", action="store_true", help="keep nvcc and its compiler in the final image")
    group.add_argument("--apt", action="append", default=[], metavar="PACKAGE", help="add a Debian package; repeatable")
    group.add_argument("--bytecode", action="store_true", help="compile .pyc files: a slower build, a faster start")
    group.add_argument("--buildkit", action="store_true", help="use BuildKit, with its cache and secret mounts")
    group.add_argument("--no-install-project", action="store_true", help="copy the code, and do not install it")


def image_options(args: Namespace, *, compose: bool = False, devcontainer: bool = False) -> ImageOptions:
    from envpin.images.catalog import debian_packages, image_name
    from envpin.images.recipe import ImageOptions

    return ImageOptions(
        base=args.base and image_name(args.base),
        cuda_base=args.cuda_base and image_name(args.cuda_base),
        devel=args.devel,
        bytecode=args.bytecode,
        buildkit=args.buildkit,
        install_project=not args.no_install_project,
        system_packages=debian_packages(args.apt),
        compose=compose,
        devcontainer=devcontainer,
    )


def lock_for_image(args: Namespace, options: ImageOptions, out: Path | None) -> Locked:
    """Lock as `envpin lock` does, for the machine as a container sees it."""
    from envpin.images.recipe import image_target

    def adapt(target: Target, matrix: Matrix) -> Target:
        seen = target if args.nvcc else replace(target, nvcc=None)
        if seen.platform in ("windows", "macos") and not args.platform:
            seen = replace(seen, platform="wsl" if seen.platform == "windows" else None)
        return image_target(seen, matrix, options.base)

    return run_lock(Namespace(**{**vars(args), "out": out}), adapt)


def write_image_files(locked: Locked, options: ImageOptions, out: Path) -> tuple[list[Path], list[Finding]]:
    """The files, and what the user should know of them. Nothing is written if there is no lock."""
    from envpin.images.context import write_context
    from envpin.images.notes import left_out, remarks
    from envpin.images.recipe import plan_image

    lock = locked.result.lock
    if lock is None:
        return [], []
    recipe = plan_image(locked.project, lock, locked.result.resolution, locked.out, locked.matrix, options)
    written = write_context(locked.project, recipe, out, locked.out, locked.matrix)
    return written.files, [*remarks(recipe), *left_out(written.selection)]


def project_directory(path: Path) -> Path:
    return path if path.is_dir() else path.parent
