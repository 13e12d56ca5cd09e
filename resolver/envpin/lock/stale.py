"""Tell, without a network, whether a lock still stands for its project."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envpin.files import read_text
from envpin.lock import store
from envpin.lock.inputs import Inputs
from envpin.lock.model import Lock, LockResult
from envpin.lock.request import digest, request_of
from envpin.lock.verify import verify
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Cause, Dotted, Finding, Level, Resolution, Target
from envpin.model.finding import errors_in
from envpin.project.lockfiles import MAX_LOCK_BYTES
from envpin.project.model import Project
from envpin.solve.options import Options

_RELOCK = "Run `envpin lock` without --locked."


def check_locked(
    project: Project, target: Target, matrix: Matrix, options: Options, out_dir: Path, *, relax: bool = False
) -> LockResult:
    """The lock as it is; or none, with the reasons, if it is missing, stale, edited or now judged broken."""
    if not store.holds_lock(out_dir):
        return LockResult(Resolution(None, target, (_stale(f"there is no lock in {out_dir}"),)))
    lock = store.read_lock(out_dir)
    request = request_of(project, target, matrix, options, relax)
    locked_for = make_target(matrix, **lock.target)
    own_cuda = bool(project.cuda_sources) or any(package.compiles_cuda for package in lock.packages)
    verdict = verify(lock.packages, locked_for, matrix, own_cuda=own_cuda)
    findings = (*_differences(lock, project, request, out_dir), *verdict.findings)
    resolution = Resolution(verdict.stack, locked_for, findings, evidence=verdict.evidence or Level.DECLARED)
    if errors_in(findings):
        return LockResult(replace(resolution, stack=None))
    resolution = replace(resolution, min_driver=Dotted.parse(lock.min_driver) if lock.min_driver else None)
    return LockResult(resolution, lock, tuple(out_dir / name for name in store.render(lock)))


def _stale(message: str) -> Finding:
    return Finding(Cause.EXCLUDED, "error", message, _RELOCK)


def _differences(lock: Lock, project: Project, request: dict[str, Any], out_dir: Path) -> Iterator[Finding]:
    if changed := sorted(key for key in {*request, *lock.request} if request.get(key) != lock.request.get(key)):
        yield _stale(f"the lock is stale: it was made with another {', '.join(f'--{key}' for key in changed)}")
    elif not _has_same_inputs(lock, project, request):
        yield _stale("the lock is stale: the project's requirements have changed")
    for name, text in store.render(lock).items():
        path = out_dir / name
        if name != store.PYLOCK and (not path.is_file() or _content(read_text(path, MAX_LOCK_BYTES)) != _content(text)):
            yield _stale(f"the lock is stale: {path} does not match {store.PYLOCK}")


def _has_same_inputs(lock: Lock, project: Project, request: dict[str, Any]) -> bool:
    inputs = Inputs.of(project)
    return any(digest(project, inputs, request, by_value=by_value) == lock.inputs for by_value in (False, True))


def _content(text: str) -> list[str]:
    return [line for line in text.splitlines() if line and not line.startswith("#")]
