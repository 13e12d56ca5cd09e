"""Turn a request into a cell, and a cell into its set and the GPUs that it serves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.judge import Judge
from envpin.matrix.cells import CellSettings
from envpin.matrix.evidence_index import index_of
from envpin.matrix.store import Matrix
from envpin.model import Finding, Gpu, PartialVersion, Resolution, Stack, Target
from envpin.model.cell import Cell, Pin
from envpin.model.finding import errors_in
from envpin.model.requirements import name_of, parse_stored
from envpin.project.model import Project
from envpin.project.read import read_project
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from envpin.util.errors import InputError


class WithoutRecords(Matrix):
    def files(self, directory: str) -> list[Path]:
        return [] if directory == "evidence" else super().files(directory)


class WithoutBounds(WithoutRecords):
    @cached_property
    def _package_files(self) -> dict[str, dict[tuple[Path, str], str]]:
        return {
            name: {place: file for place, file in files.items() if place[1] not in ("learned", "trials")}
            for name, files in Matrix(self.layers)._package_files.items()
        }


class ResolvedCell(NamedTuple):
    """A cell, with what its pins resolve to today."""

    cell: Cell
    stack: Stack
    gpus: tuple[Gpu, ...]
    matrix: Matrix
    """The view of the matrix that allows it."""
    nvcc: PartialVersion | None = None
    """The cell's toolkit, unless the judge rejects that. It is then tried all the same, which tests the rule."""

    @property
    def target(self) -> Target:
        return Target(
            self.gpus, python=PartialVersion.parse(self.cell.python), platform=self.cell.platform, nvcc=self.nvcc
        )


def options_for(cell: Cell) -> Options:
    """Return the solver's options for a cell, in which a pin without a local tag means PyPI's build."""
    return Options(pypi_only=not any("+" in pin.version for pin in cell.pins), prefer="newest", explain=False)


def serves(stack: Stack, target: Target, matrix: Matrix) -> bool:
    """Tell whether a set works on a target in no way that `resolve` avoids, such as through PTX."""
    optional = frozenset(name for name in stack.packages if name in stack.requested and matrix.is_optional(name))
    judge = _judge(target, matrix, optional)
    if any(map(judge.hardware_error, stack.builds)):
        return False
    return not any(finding.severity == "error" or finding.avoided for finding in judge.stack(stack))


@lru_cache(maxsize=1024)
def _judge(target: Target, matrix: Matrix, requested: frozenset[str]) -> Judge:
    """Return a shared judge. It remembers builds, and a plan asks about the same ones many times."""
    return Judge(target, matrix, requested)


class CellResolver:
    def __init__(self, matrix: Matrix, settings: CellSettings) -> None:
        self.matrix = matrix
        self.settings = settings
        self._failed = index_of(matrix).failed_names
        self._views = (WithoutRecords(matrix.layers) if self._failed else matrix, WithoutBounds(matrix.layers))
        self._resolved: dict[Cell, ResolvedCell] = {}

    @cached_property
    def project(self) -> Project:
        if self.settings.project is None:
            raise InputError("cells.toml names no project", "Give --matrix the directory that `matrix init` wrote.")
        return read_project(self.settings.project)

    def cell_of(self, request: Sequence[Requirement], answer: Resolution, *, project: bool = False) -> Cell:
        """Return the cell for an answer. It pins the frameworks and the GPU packages that were asked for."""
        assert answer.stack and answer.target.python
        asked = {name_of(need.name) for need in request}
        kinds = {build: self.matrix.package_of(build).kind for build in answer.stack.builds}
        frameworks = [build for build, kind in kinds.items() if kind == "framework"]
        others = [build for build, kind in kinds.items() if build.name in asked and not (project and kind == "plain")]
        builds = dict.fromkeys((*frameworks, *sorted(others, key=lambda build: build.name))) or answer.stack.builds
        cell = Cell(tuple(map(Pin.of, builds)), str(answer.target.python.first(2)), self.settings.platform, project)
        if not self._failed.isdisjoint(answer.stack.packages):
            return self._holding(cell, answer.stack)
        if cell not in self._resolved and not project:
            self._resolved[cell] = self._on_gpus(cell, answer.stack, self.matrix, answer.target.gpus)
        return cell

    def _holding(self, cell: Cell, stack: Stack) -> Cell:
        """Return the cell, also pinning each version that the answer changed to avoid a failure."""
        try:
            usual = self.resolve(cell).stack.packages
        except InputError:
            return cell
        moved = (build for build in stack.builds if usual.get(build.name) != str(build.version))
        return cell._replace(pins=(*cell.pins, *map(Pin.of, moved)))

    def resolve(self, cell: Cell) -> ResolvedCell:
        """Return a cell's set, ignoring failures and learned bounds. Raise InputError if it fits none of the GPUs."""
        if cell not in self._resolved:
            self._resolved[cell] = self._resolve(cell)
        return self._resolved[cell]

    def _on_gpus(
        self, cell: Cell, stack: Stack, view: Matrix, at_least: tuple[Gpu, ...], nvcc: PartialVersion | None = None
    ) -> ResolvedCell:
        machine = Target(python=PartialVersion.parse(cell.python), platform=cell.platform, nvcc=nvcc)
        gpus = tuple(gpu for gpu in self.settings.gpus if serves(stack, replace(machine, gpus=(gpu,)), view))
        if cell.nvcc:
            gpus = tuple(gpu for gpu in gpus if gpu.sm and view.cuda.compiles(PartialVersion.parse(cell.nvcc), gpu.sm))
        return ResolvedCell(cell, stack, gpus or at_least or self.settings.gpus[:1], view, nvcc)

    def _resolve(self, cell: Cell) -> ResolvedCell:
        request = [parse_stored(pin.requirement) for pin in cell.pins]
        machine = Target(python=PartialVersion.parse(cell.python), platform=cell.platform)
        reasons: list[Finding] = []
        toolkits = (PartialVersion.parse(cell.nvcc), None) if cell.nvcc else (None,)
        for nvcc, view, gpu in product(toolkits, self._views, self.settings.gpus):
            found = resolve(request, replace(machine, gpus=(gpu,), nvcc=nvcc), view, options_for(cell))
            if found.stack:
                return self._on_gpus(cell, found.stack, view, (gpu,), nvcc)
            reasons += errors_in(found.findings)
        why = f": {reasons[0].message}" if reasons else ""
        target = ("--gpu", self.settings.gpus[0].name, "--platform", cell.platform, "--python", cell.python)
        check = self.matrix.command("check", *target, *(pin.requirement for pin in cell.pins))
        raise InputError(f"{cell} fits none of the GPUs{why}", f"`{check}` says more.")
