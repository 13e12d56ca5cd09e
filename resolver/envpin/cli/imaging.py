"""What `dockerfile` and `image build` share: their flags, and the way from a project to a build context."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envpin.api import ProjectLock
    from envpin.images.recipe import ImageOptions
    from envpin.matrix.store import Matrix
    from envpin.model import Finding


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


def write_image_files(
    locked: ProjectLock, options: ImageOptions, out: Path, matrix: Matrix
) -> tuple[list[Path], list[Finding]]:
    """Write a build context, and return its files and what the user should know of them. Without a lock, do nothing."""
    from envpin.images.context import write_context
    from envpin.images.recipe import plan_image, remarks
    from envpin.images.selection import left_out

    if locked.lock is None:
        return [], []
    recipe = plan_image(locked.project, locked.lock, locked.resolution, locked.directory, matrix, options)
    written = write_context(locked.project, recipe, out, locked.directory, matrix)
    return written.files, [*remarks(recipe), *left_out(written.selection)]


def project_directory(path: Path) -> Path:
    return path if path.is_dir() else path.parent
