"""Run a cell: lock it, install it, smoke it, and write a result file for each run."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envpin.images.engine import Progress
from envpin.images.smoke import SmokeOptions, checks_hash, refuse_empty
from envpin.lock.engine import LockJob
from envpin.matrix.evidence import REPEATS
from envpin.model.cell import Cell
from envpin.model.evidence import Record, arch_key, build_key, split_key
from envpin.model.finding import errors_in
from envpin.project.model import Project
from envpin.runs import clock
from envpin.runs.cells import CellResolver, ResolvedCell, options_for
from envpin.runs.outcomes import Inconclusive, OwnCheckFailed, records_of
from envpin.runs.record import records_in
from envpin.runs.result import INSTALL, SCHEMA, parse_result, read_result
from envpin.runs.runners import GB, LockedCell, Runner
from envpin.runs.scratch import scratch
from envpin.runs.scrub import one_line
from envpin.util.errors import EnvpinError, InputError, OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside
from envpin.util.redact import redacted_json

Status = Literal["passed", "failed", "no-lock", "not-run"]
_PAUSES = (5, 30)
"""Seconds before each retry of a fault outside the set."""


class CellOutcome(NamedTuple):
    cell: Cell
    status: Status
    """`no-lock`: its pins cannot be locked. `not-run`: the network, the disk or the machine kept failing."""
    detail: str
    files: tuple[Path, ...] = ()
    resumed: bool = False
    fault: OutsideError | None = None
    """What kept a `not-run` cell from running."""

    def to_json(self) -> dict[str, object]:
        fields = {key: getattr(self, key) for key in ("status", "detail", "resumed")}
        return {"id": self.cell.id, **fields, "files": list(map(str, self.files))}


class SavedRun(NamedTuple):
    path: Path
    records: list[Record]

    @property
    def failure(self) -> Record | None:
        return next((record for record in self.records if record.failed), None)


class _NoLock(Exception):
    pass


@dataclass
class Executor:
    cells: CellResolver
    runner: Runner
    results: Path
    smoke: SmokeOptions = SmokeOptions()  # noqa: RUF009
    again: bool = False
    """Run a cell even if it has a result of the last day."""
    pause: Callable[[float], None] = time.sleep

    def run(self, cell: Cell, progress: Progress) -> CellOutcome:
        """Run a cell until it has passed or has failed twice, since only a repeated failure counts."""
        runs = [] if self.again else list(self._earlier(cell))
        resumed, pauses = _settled(runs), list(_PAUSES)
        while not _settled(runs):
            try:
                self._attempt(cell, runs, progress)
            except _NoLock as reason:
                return CellOutcome(cell, "no-lock", str(reason))
            except OwnCheckFailed as reason:
                return CellOutcome(cell, "failed", str(reason))
            except (OutsideError, Inconclusive) as reason:
                if not pauses:
                    fault = reason if isinstance(reason, OutsideError) else OutsideError(str(reason))
                    return CellOutcome(cell, "not-run", str(reason), tuple(run.path for run in runs), fault=fault)
                progress(f"will retry in {pauses[0]} s: {reason}")
                self.pause(pauses.pop(0))
        files = tuple(run.path for run in runs)
        if failure := runs[-1].failure:
            detail = f"{failure.cause} on {failure.hardware}: {failure.summary}"
            return CellOutcome(cell, "failed", detail, files, resumed)
        levels = "; ".join(f"{record.level} for {record.hardware}" for record in runs[-1].records)
        return CellOutcome(cell, "passed", "\n  ".join((levels, *_said_by_own_checks(files[-1]))), files, resumed)

    def _earlier(self, cell: Cell) -> Iterator[SavedRun]:
        since = clock.shifted(clock.now(), -1)
        wanted_hash = checks_hash(self.smoke.files)[:16] if self.smoke.files else None
        for path in sorted(self.results.glob(f"{_stem(cell)}@*.json")):
            with suppress(InputError, Inconclusive):
                records = records_in(path, self.cells.matrix)
                first = records[0]
                enough = not self.smoke.require_gpu or any(record.gpu or record.failed for record in records)
                same = (first.cell, first.runner) == (cell.id, self.runner.name) and first.when >= since
                if same and enough and (first.failed or wanted_hash in (None, first.checks)):
                    yield SavedRun(path, records)

    def _attempt(self, cell: Cell, runs: list[SavedRun], progress: Progress) -> None:
        with scratch() as directory, ExitStack() as cleanup:
            progress("locking")
            resolved, locked = lock_cell(self.cells, self.runner, cell, directory)
            archs = [arch_key(gpu) for gpu in resolved.gpus]
            progress("installing")
            try:
                smoke = cleanup.enter_context(self.runner.installed(locked, progress))
            except (InputError, OutsideError):
                raise
            except EnvpinError as error:
                runs.append(self._keep(_failed_install(locked, archs, error), resolved, locked))
                return
            while not _settled(runs):
                progress("smoking again" if runs else "smoking")
                report = smoke(replace(self.smoke, archs=archs))
                if report.failed and shutil.disk_usage(directory).free < GB:
                    raise OutsideError("a check failed while the disk was all but full", "Free some space.")
                runs.append(self._keep(report.to_json(), resolved, locked))

    def _keep(self, report: dict[str, Any], resolved: ResolvedCell, locked: LockedCell) -> SavedRun:
        """Write a run's result file. An inconclusive run gets a name that `matrix record` passes over."""
        cell = locked.cell
        document = {
            "schema": SCHEMA,
            **report,
            "cell": cell.id,
            "lock": locked.lock.hash,
            "stack": _stack(resolved, locked, report),
            "runner": self.runner.name,
            "base": self.runner.base(locked),
            "nonce": os.urandom(8).hex(),
        }
        text = json.dumps(redacted_json(document), indent=1) + "\n"
        try:
            result = parse_result(json.loads(text))
            records = records_of(result, self.cells.matrix)
        except (Inconclusive, ValueError) as reason:
            write_atomic(inside(self.results, f"{_stem(cell)}.inconclusive"), text)
            raise (reason if isinstance(reason, Inconclusive) else Inconclusive(str(reason))) from None
        path = inside(self.results, f"{_stem(cell)}@{result.when.replace(':', '')}-{result.run[:8]}.json")
        write_atomic(path, text)
        return SavedRun(path, records)


def own_checks(cells: CellResolver, named: Sequence[Path]) -> list[Path]:
    """Return the user's checks: those of cells.toml, then the `named` ones. Raise InputError for an empty one."""
    files = list(dict.fromkeys((*cells.settings.checks, *(path.resolve() for path in named))))
    refuse_empty(files)
    return files


def lock_cell(cells: CellResolver, runner: Runner, cell: Cell, directory: Path) -> tuple[ResolvedCell, LockedCell]:
    try:
        resolved = cells.resolve(cell)
    except InputError as error:
        raise _NoLock(error.message) from None
    pinned = {pin.name: pin.requirement for pin in cell.pins}
    # `resolve` also answers with companions, such as NumPy, which no metadata brings into a lock.
    beside = (name for build in resolved.stack.builds for name in resolved.matrix.package_of(build).companions)
    unpinned = [name for name in beside if name not in pinned and resolved.stack.get(name) and not cell.project]
    project = Project.from_requirements([*pinned.values(), *unpinned])
    if cell.project:
        project = replace(cells.project, dependencies=[*cells.project.dependencies, *project.dependencies])
    made = LockJob(project, runner.target(resolved), resolved.matrix, options_for(cell), directory).run()
    if made.lock is None:
        raise _NoLock("; ".join(finding.message for finding in errors_in(made.resolution.findings)))
    return resolved, LockedCell(cell, project, made.lock, made.resolution, directory)


def _settled(runs: list[SavedRun]) -> bool:
    return bool(runs) and (runs[-1].failure is None or len(runs) >= REPEATS)


def _said_by_own_checks(path: Path) -> Iterator[str]:
    for check in read_result(path).checks:
        if check.kind == "file" and check.status == "passed":
            yield f"{check.name}: {one_line(check.detail)}"


def _stem(cell: Cell) -> str:
    return cell.id[:180]


def _stack(resolved: ResolvedCell, locked: LockedCell, report: dict[str, Any]) -> list[str]:
    """Return the locked builds of the packages that `resolve` gives for the cell.

    A project's failure may be due to any of its own requirements, so it speaks only of sets that have them all.
    """
    judged = locked.resolution.stack or resolved.stack
    builds = {name: judged.get(name) for name in (*(pin.name for pin in resolved.cell.pins), *resolved.stack.packages)}
    keys = [build_key(build) for build in builds.values() if build]
    if any(check["status"] == "failed" for check in report["checks"]):
        others = {need.name for need in locked.project.requirements} - {split_key(key)[0] for key in keys}
        keys += [f"{name}=={report['packages'][name]}" for name in sorted(others) if name in report["packages"]]
    return keys


def _failed_install(locked: LockedCell, archs: list[str], error: EnvpinError) -> dict[str, Any]:
    """Return a smoke report whose only check is the failed install. Its detail is the build tool's last error line."""
    lines = error.message.strip().splitlines()
    detail = next((line for line in reversed(lines) if "error" in line.lower()), lines[0])
    log = getattr(error, "log", error.message)
    return {
        "date": clock.now(),
        "python": locked.cell.python,
        "platform": locked.cell.platform,
        "nvcc": locked.cell.nvcc,
        "packages": {package.name: package.version for package in locked.lock.packages if package.version},
        "archs": archs,
        "checks_hash": checks_hash(),
        "checks": [{"name": INSTALL, "needs_gpu": False, "status": "failed", "detail": detail, "output": log[-8000:]}],
    }
