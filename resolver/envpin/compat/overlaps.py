"""Packages that install the same files, so that the one which is installed last overwrites the others.

Such a set often runs, and the pins do not tell which package comes last. It is therefore `unknown`, and `broken` only
where the files on disk show that something which the set needs was overwritten.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from envpin.compat.context import Context
from envpin.matrix.store import Matrix
from envpin.model import Cause, Finding

INSTALL_ORDER = "install-order"
"""The `missing` of these findings."""


def library_of(name: str) -> str:
    """Return the name of an NVIDIA wheel without its CUDA major, which most have before CUDA 13."""
    return re.sub(r"-cu\d+$", "", name)


class Family(NamedTuple):
    """Packages of one set that install the same module, the one most worth keeping first."""

    names: tuple[str, ...]
    module: str
    source: str


def families(names: Collection[str], matrix: Matrix) -> Iterator[Family]:
    for row in (row for document in matrix.documents("overlaps.toml") for row in document.get("family", ())):
        present = tuple(name for name in row["names"].split() if name in names)
        if len(present) > 1:
            yield Family(present, row["module"], row["source"])


def check_names(names: Collection[str], matrix: Matrix) -> Iterator[Finding]:
    """Yield a finding for each overlap, whose `packages` start with the one most worth keeping."""
    for present, module, source in families(names, matrix):
        fix = f"Keep only {present[0]}. Where they are installed, uninstall all of them, then install it again."
        yield _overlap(present, f"`{module}`", fix, source)
    copies: dict[str, list[str]] = {}
    for name in sorted(name for name in names if name.startswith("nvidia-")):
        copies.setdefault(library_of(name), []).append(name)
    for library, same in copies.items():
        if len(same) > 1 and matrix.named_in("one_copy", library):
            fix = "Keep only the one for your framework's CUDA; `envpin doctor` tells whether their libraries clash."
            yield _overlap(tuple(same), "files of the same names", fix, "matrix.toml: one_copy")


def _overlap(names: tuple[str, ...], what: str, fix: str, source: str) -> Finding:
    message = f"{' and '.join(names)} each install {what}, so the result depends on which is installed last"
    return Finding(Cause.NOT_JUDGED, "warning", message, fix, source, names, INSTALL_ORDER)


def once_installed(overlap: Finding, last: str | None, context: Context) -> Finding:
    """Return an overlap as an error if `last`, the package whose binaries are on disk, took the GPU code away."""
    best, winner = context.matrix.package(overlap.packages[0]), context.matrix.package(last) if last else None
    if not (context.target.nvidia and best and winner and best.kind != "plain" and winner.kind == "plain"):
        return overlap
    message = f"{winner.name} has overwritten the files of {best.name}, which can therefore not use the GPU"
    return overlap._replace(cause=Cause.PACKAGE_VERSION_CONFLICT, severity="error", message=message, missing="")
