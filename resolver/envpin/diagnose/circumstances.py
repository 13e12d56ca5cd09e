"""What the versions show that is no fault by itself, but tells one cause of a symptom from another."""

from __future__ import annotations

from collections.abc import Iterator

from envpin.compat.context import TORCH
from envpin.diagnose.pasted import PastedEnvironment
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.tags import cuda_of_variant


def circumstances(environment: PastedEnvironment, matrix: Matrix) -> Iterator[str]:
    """The names that a signature's `when` can ask for."""
    target, torch = environment.target, environment.pins.get(TORCH)
    variant = str(torch.specifier).partition("+")[2] if torch else ""
    if variant == "cpu":
        yield "cpu-torch"
    if target.nvcc is None:
        return
    toolkit = target.nvcc.first(2)
    if (cuda := cuda_of_variant(variant)) and not toolkit.agrees(PartialVersion.parse(cuda)):
        yield "toolkit-differs"
    if target.driver and (newest := matrix.cuda.paired_cuda(target.driver)) and newest.below(toolkit):
        yield "driver-behind-toolkit"
