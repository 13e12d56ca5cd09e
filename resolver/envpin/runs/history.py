"""Tell which runs a cell still lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from envpin.matrix.cells import FleetRunner
from envpin.model import PartialVersion
from envpin.model.evidence import NO_RUNNER, Record, arch_key, build_key
from envpin.runs.cells import ResolvedCell
from envpin.runs.result import check_name


def _tried(record: Record, check: Path) -> bool:
    name = check_name(f"file:{check.stem}")
    return not {name, f"{name}:cpu"}.isdisjoint((*record.passed, *record.not_run))


class History:
    def __init__(self, records: Sequence[Record], fresh_since: str, checks: Sequence[Path] = ()) -> None:
        """Keep the records since `fresh_since`, except the passes that lack one of the user's `checks`."""
        self._by_cell: dict[str, list[Record]] = defaultdict(list)
        self._passes_with: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            if record.when < fresh_since or not (record.failed or all(_tried(record, path) for path in checks)):
                continue
            if record.runner != NO_RUNNER:
                self._by_cell[record.cell].append(record)
            for key in () if record.failed else {*record.stack, *record.packages}:
                self._passes_with[key].append(record)

    def _of(self, resolved: ResolvedCell) -> list[Record]:
        """Return the cell's own fresh records, and the fresh passes of other cells that cover its set."""
        keys, cell = {build_key(build) for build in resolved.stack.builds}, resolved.cell
        covering = [
            record
            for record in min((self._passes_with.get(key, []) for key in keys), key=len)
            if (record.python, record.platform) == (cell.python, cell.platform)
            and cell.nvcc in ("", record.nvcc)
            and keys <= {*record.packages, *record.stack}
        ]
        return self._by_cell.get(cell.id, []) + ([] if cell.project else covering)

    def needs_build(self, resolved: ResolvedCell) -> bool:
        """Tell whether a run without a GPU is due. One such run is enough, even if it could not speak for every GPU."""
        records = self._of(resolved)
        if any(record.cell == resolved.cell.id and not record.gpu for record in records):
            return False
        return not set(map(arch_key, resolved.gpus)) <= {arch for record in records for arch in record.archs}

    def needs_run(self, resolved: ResolvedCell, runner: FleetRunner) -> bool:
        return not any(
            record.gpu
            and record.archs == (arch_key(runner.gpu),)
            and not (runner.driver and runner.driver.below(PartialVersion.parse(record.driver)))
            for record in self._of(resolved)
        )
