"""`cells.toml`: the GPUs, drivers, Pythons and requests that cells derive from, and the fleet that runs them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target, parse_number, parse_platform
from envpin.model import Gpu, PartialVersion
from envpin.model.cell import Cell
from envpin.model.requirements import parse_typed
from envpin.util.errors import InputError

FILE = "cells.toml"
_KINDS: dict[str, type] = {
    **dict.fromkeys(("gpus", "drivers", "pythons", "requests", "coverage", "cells", "checks", "runner"), list),
    **dict.fromkeys(("format", "new_days", "stale_days"), int),
    **dict.fromkeys(("project", "platform"), str),
}
_MAX_DAYS = 36_500


class Runner(NamedTuple):
    label: str
    gpu: Gpu
    driver: PartialVersion | None
    using: str = "docker"


@dataclass(frozen=True)
class Settings:
    gpus: tuple[Gpu, ...]
    drivers: tuple[PartialVersion, ...] = ()
    pythons: tuple[PartialVersion, ...] = ()
    requests: tuple[tuple[Requirement, ...], ...] = ()
    coverage: tuple[Requirement, ...] = ()
    runners: tuple[Runner, ...] = ()
    platform: str = "linux"
    project: Path | None = None
    new_days: int = 30
    stale_days: int = 30
    cells: tuple[Cell, ...] = ()
    checks: tuple[Path, ...] = ()


def load_settings(matrix: Matrix, gpus: Sequence[str] = ()) -> Settings:
    """`gpus`, if given, stand in for the file's, and for its fleet."""
    keys: dict[str, Any] = {}
    paths = [layer / FILE for layer in matrix.layers if (layer / FILE).is_file()]
    for path, document in zip(paths, matrix.documents(FILE), strict=True):
        _require_known(document, path)
        if "requests" in document:
            keys.pop("cells", None)  # A layer that says what to prove wants nothing else proven.
        keys.update(document)
        if "project" in document:
            keys["project"] = (path.parent / document["project"]).resolve()
        if "checks" in document:
            keys["checks"] = [(path.parent / str(name)).resolve() for name in document["checks"]]
    if gpus:
        make_target(matrix, gpus)  # A mistyped flag is not the file's fault.
        keys.update(gpus=gpus, runner=[])
    try:
        return _parsed(keys, matrix)
    except InputError as error:
        raise InputError(f"{paths[-1] if paths else FILE}: {error.message}", error.hint) from None


def _require_known(document: dict[str, Any], path: Path) -> None:
    for key, value in document.items():
        if key not in _KINDS:
            raise InputError(f"{path}: unknown key {key}", f"The keys are {', '.join(_KINDS)}.")
        if type(value) is not _KINDS[key] or (type(value) is int and not 0 <= value <= _MAX_DAYS):
            raise InputError(f"{path}: {key} cannot be {value!r}", "docs/nightly.md gives an example of each key.")


def _parsed(keys: dict[str, Any], matrix: Matrix) -> Settings:
    runners = tuple(parse_runner(row, matrix) for row in keys.get("runner", ()))
    named = (*make_target(matrix, list(map(str, keys.get("gpus", ())))).gpus, *(runner.gpu for runner in runners))
    if not named or not all(gpu.sm for gpu in named):
        raise InputError("cells need at least one GPU, and only NVIDIA's", 'List them, as in gpus = ["A100"].')
    drivers = {parse_number("driver", str(text)) for text in keys.get("drivers", ())}
    return Settings(
        gpus=tuple(next(gpu for gpu in named if gpu.sm == sm) for sm in dict.fromkeys(gpu.sm for gpu in named)),
        drivers=tuple(sorted(drivers | {runner.driver for runner in runners if runner.driver}, reverse=True)),
        pythons=tuple(parse_number("python", str(text)).first(2) for text in keys.get("pythons", ())),
        requests=tuple(map(_request, keys.get("requests", ()))),
        coverage=_request(keys.get("coverage", [])),
        runners=runners,
        cells=tuple(Cell.parse(str(text)) for text in keys.get("cells", ())),
        checks=tuple(keys.get("checks", ())),
        platform=parse_platform(keys.get("platform", "linux")),
        **{key: keys[key] for key in ("project", "new_days", "stale_days") if key in keys},
    )


def _request(texts: object) -> tuple[Requirement, ...]:
    return tuple(parse_typed(str(text)) for text in (texts if isinstance(texts, list) else [texts]))


def parse_runner(row: object, matrix: Matrix) -> Runner:
    if not isinstance(row, dict) or not {"label", "gpu"} <= row.keys() <= {"label", "gpu", "driver", "using"}:
        raise InputError("a [[runner]] has the keys label and gpu, and maybe driver and using", "Correct that row.")
    if row.get("using", "docker") not in ("docker", "venv"):
        raise InputError(f"a runner cannot be using {row['using']!r}", 'Write "docker" or "venv".')
    if not re.fullmatch(r"\w[\w.-]{0,99}", str(row["label"]), re.ASCII):
        raise InputError(f"{row['label']!r} is not a runner's label", "Use letters, digits, dots and dashes.")
    target = make_target(matrix, str(row["gpu"]), driver=row.get("driver"))
    return Runner(str(row["label"]), target.gpus[0], target.driver, row.get("using", "docker"))


def lint_cells(matrix: Matrix) -> list[str]:
    try:
        settings = load_settings(matrix)
    except InputError as error:
        return [error.message]
    named = {need.name for request in (*settings.requests, settings.coverage) for need in request}
    unknown = [f"{FILE}: the matrix has no package {name}" for name in sorted(named) if not matrix.package(name)]
    return unknown + [f"{FILE}: there is no check {path}" for path in settings.checks if not path.is_file()]
