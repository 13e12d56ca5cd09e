"""The Python API, which the command line also uses."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Cause, Finding, Resolution, Target, Verdict
from envpin.model.requirements import name_of, parse_typed
from envpin.util.errors import InputError

if TYPE_CHECKING:
    from envpin.project.pins import Pins

STALE_AFTER_DAYS = 90

Overlays = Matrix | str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
Requirements = str | Iterable[str | Requirement]


def resolve(
    requirements: Requirements = (),
    *,
    gpu: str | Iterable[str] | None = None,
    driver: str | None = None,
    python: str | None = None,
    cuda: str | None = None,
    platform: str | None = None,
    glibc: str | None = None,
    nvcc: str | None = None,
    gcc: str | None = None,
    clang: str | None = None,
    msvc: str | None = None,
    target: Target | None = None,
    pypi_only: bool = False,
    prefer: str = "proven",
    min_evidence: str | None = None,
    as_of: str | date | None = None,
    matrix: Overlays = None,
) -> Resolution:
    """The best stack for PEP 508 `requirements` (by default, torch). With no GPU named, this machine is detected.

    The keywords are the flags of `envpin resolve`, and override `target`. Bad input raises `InputError`.
    """
    from envpin.solve.options import make_options
    from envpin.solve.resolve import resolve as solve

    loaded = _matrix(matrix)
    wanted = _parsed(requirements) or _parsed(loaded.settings.get("default_request", ()))
    _refuse_strangers(wanted, loaded)
    options = make_options(pypi_only, prefer, min_evidence, as_of)
    numbers = {"driver": driver, "python": python, "cuda": cuda, "glibc": glibc, "nvcc": nvcc, "gcc": gcc}
    stated = make_target(loaded, gpu, platform, clang=clang, msvc=msvc, **numbers).over(target or Target())
    machine = stated if stated.gpus else detected(stated, loaded)
    answer = solve(wanted, machine, loaded, options)
    assumed = answer.assumed if stated.gpus else ("this machine, as detected (--gpu)", *answer.assumed)
    return replace(answer, findings=(*answer.findings, *staleness(loaded)), assumed=assumed)


def check(
    pins: Requirements = (),
    *,
    file: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    gpu: str | Iterable[str] | None = None,
    driver: str | None = None,
    python: str | None = None,
    cuda: str | None = None,
    platform: str | None = None,
    glibc: str | None = None,
    nvcc: str | None = None,
    gcc: str | None = None,
    clang: str | None = None,
    msvc: str | None = None,
    target: Target | None = None,
    matrix: Overlays = None,
) -> Verdict:
    """Judge `pins`, and those of a requirements or lock `file`. Nothing is detected, and no platform is assumed.

    The keywords are the flags of `envpin check`; they override `target`, and that overrides what a lock records.
    """
    from envpin.solve.check import check as solve

    loaded, parsed, complete = _matrix(matrix), _parsed(pins), False
    numbers = {"driver": driver, "python": python, "cuda": cuda, "glibc": glibc, "nvcc": nvcc, "gcc": gcc}
    machine = make_target(loaded, gpu, platform, clang=clang, msvc=msvc, **numbers).over(target or Target())
    files = [file] if isinstance(file, (str, os.PathLike)) else list(file)
    if not parsed and not files:
        raise InputError("nothing to check", "Give pins such as torch==2.5.1, or a file with -r.")
    reads = [_read(Path(path), loaded) for path in files]
    for read in reads:
        parsed += read.requirements
        complete |= read.complete
        machine = machine.over(make_target(loaded, **read.target))
    verdict = solve(
        parsed, machine, loaded, exact=bool(files), complete=complete, limits=[read.limits for read in reads]
    )
    return replace(verdict, findings=(*verdict.findings, *staleness(loaded)))


def _read(path: Path, matrix: Matrix) -> Pins:
    from envpin.project.pins import read_pins

    return read_pins(path, matrix)


def detected(stated: Target, matrix: Matrix) -> Target:
    """This machine, under what the user stated."""
    from envpin.host.machine import detect_target

    machine = detect_target(matrix)
    if not machine.gpus:
        raise InputError("found no GPU on this machine", "Name one, as in --gpu a100, or use --gpu cpu.")
    return stated.over(machine)


def staleness(matrix: Matrix, today: date | None = None) -> list[Finding]:
    try:
        age = ((today or date.today()) - date.fromisoformat(matrix.harvested)).days
    except ValueError:
        return []
    if age <= STALE_AFTER_DAYS:
        return []
    message = f"the matrix is {age} days old, so newer releases are missing from it"
    return [
        Finding(Cause.STALE_MATRIX, "warning", message, "Upgrade envpin, or run `envpin matrix update`.", "matrix.toml")
    ]


def _matrix(matrix: Overlays) -> Matrix:
    if isinstance(matrix, Matrix):
        return matrix
    return Matrix.load([matrix] if isinstance(matrix, (str, os.PathLike)) else matrix or ())


def _parsed(requirements: Requirements) -> list[Requirement]:
    listed = [requirements] if isinstance(requirements, str) else requirements
    return [parse_typed(each) if isinstance(each, str) else each for each in listed]


def _refuse_strangers(requirements: list[Requirement], matrix: Matrix) -> None:
    names = [name_of(requirement.name) for requirement in requirements]
    if requirements and all(requirement.url for requirement in requirements):
        raise InputError(
            "resolve chooses among releases, and a URL leaves no choice", "Give a name, or use `envpin lock`."
        )
    if names and matrix.names.isdisjoint(names):
        from difflib import get_close_matches

        near = get_close_matches(names[0], sorted(matrix.names), 3)
        hint = f"Did you mean {' or '.join(near)}? " if near else ""
        hint += f"Name its framework too, or add it with `envpin harvest {names[0]} --matrix DIR`."
        raise InputError(f"the matrix has no package named {', '.join(names)}", hint)
