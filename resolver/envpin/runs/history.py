"""Which runs a set still lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from envpin.matrix.cells import Runner
from envpin.model import PartialVersion
from envpin.model.evidence import NO_RUNNER, Record, arch_key, build_key
from envpin.runs.cells import Placed
from envpin.runs.result import check_name


def _tried(record: Record, check: Path) -> bool:
    name = check_name(f"file:{check.stem}")
    return not {name, f"{name}:cpu"}.isdisjoint((*record.passed, *record.not_run))


class History:
    def __init__(self, records: Sequence[Record], fresh_since: str, checks: Sequence[Path] = ()) -> None:
        """A pass that lacks one of the user's `checks` does not count."""
        self._by_cell: dict[str, list[Record]] = defaultdict(list)
        self._passes_with: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            if record.when < fresh_since or not (record.failed or all(_tried(record, path) for path in checks)):
                continue
            if record.runner != NO_RUNNER:
                self._by_cell[record.cell].append(record)
            for key in () if record.failed else {*record.stack, *record.packages}:
                self._passes_with[key].append(record)

    def _of(self, placed: Placed) -> list[Record]:
        """The cell's own fresh records, and the fresh passes of other cells that cover its set."""
        keys, cell = {build_key(build) for build in placed.stack.builds}, placed.cell
        covering = [
            record
            for record in min((self._passes_with.get(key, []) for key in keys), key=len)
            if (record.python, record.platform) == (cell.python, cell.platform)
            and cell.nvcc in ("", record.nvcc)
            and keys <= {*record.packages, *record.stack}
        ]
        return self._by_cell.get(cell.id, []) + ([] if cell.project else covering)

    def needs_build(self, placed: Placed) -> bool:
        """An architecture that the cell's own run could not speak for is not worth the same run again."""
        records = self._of(placed)
        if any(record.cell == placed.cell.id and not record.gpu for record in records):
            return False
        return not set(map(arch_key, placed.gpus)) <= {arch for record in records for arch in record.archs}

    def needs_run(self, placed: Placed, runner: Runner) -> bool:
        return not any(
            record.gpu
            and record.archs == (arch_key(runner.gpu),)
            and not (runner.driver and runner.driver.below(PartialVersion.parse(record.driver)))
            for record in self._of(placed)
        )
