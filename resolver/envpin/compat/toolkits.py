"""How a CUDA toolkit stands to the CUDA of a build, and to the driver."""

from __future__ import annotations

from envpin.matrix.store import Matrix
from envpin.model import PartialVersion, Target


def distance(toolkit: PartialVersion, cuda: PartialVersion) -> tuple[bool, int]:
    """Return the sort key for toolkits of a build's major: its own CUDA, then later minors, then earlier ones.

    A build that names only its major takes the newest first.
    """
    if len(cuda.parts) == 1:
        return False, -toolkit.parts[1]
    return toolkit.below(cuda), abs(toolkit.parts[1] - cuda.parts[1])


def driver_floor(
    toolkit: PartialVersion, target: Target, matrix: Matrix, *, ptx: bool = False
) -> PartialVersion | None:
    """Return the lowest driver for what a toolkit compiles. Its PTX needs the driver that it was released with."""
    floor = (matrix.cuda.paired_driver if ptx else matrix.cuda.floor)(toolkit, target.windows_driver)
    return floor.driver if floor else None


def differs_from(cuda: PartialVersion | None, target: Target) -> bool:
    """Tell whether the target's toolkit is known to be another release than a build's CUDA."""
    return bool(cuda and target.nvcc and not target.nvcc.first(2).agrees(cuda))


def is_ahead_of_driver(target: Target, matrix: Matrix) -> bool:
    """Tell whether the target's toolkit is known to be newer than the CUDA of its driver."""
    newest = target.driver and matrix.cuda.paired_cuda(target.driver)
    return bool(newest and target.nvcc and newest.below(target.nvcc.first(2)))
