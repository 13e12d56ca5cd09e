"""What a lock was asked for, recorded so that `--locked` can tell without a network whether it is stale."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from envpin.errors import InputError
from envpin.indexes import public_url
from envpin.lock.inputs import Inputs
from envpin.lock.toml_text import present
from envpin.lock.urls import path_of, relative_to, without_login
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Gpu, Target
from envpin.project.model import Dependency, Project
from envpin.solve.options import Options
from envpin.util.redact import conceal

NUMBERS = ("driver", "python", "cuda", "glibc", "nvcc", "gcc", "clang", "msvc")


def target_flags(target: Target, matrix: Matrix) -> dict[str, Any]:
    """The keyword arguments with which `make_target` gives this target again."""
    known = {key: str(value) for key in ("platform", *NUMBERS) if (value := getattr(target, key))}
    return present({"gpu": sorted({_gpu_flag(gpu, matrix) for gpu in target.gpus}), **known})


def _gpu_flag(gpu: Gpu, matrix: Matrix) -> str:
    try:
        if make_target(matrix, gpu.name).gpus == (gpu,):
            return gpu.name
    except InputError:
        pass  # A detected card that the table lacks.
    return gpu.sm.sm if gpu.sm else gpu.gfx or gpu.vendor


def request_of(project: Project, target: Target, matrix: Matrix, options: Options, relax: bool) -> dict[str, Any]:
    choices = {
        "pypi-only": options.pypi_only,
        "prefer": options.prefer if options.prefer != "proven" else "",
        "min-evidence": str(options.min_evidence) if options.min_evidence else "",
        "as-of": options.as_of and options.as_of.isoformat(),
        "relax": relax,
        "extra": sorted(project.chosen_extras),
        "group": sorted(project.chosen_groups),
    }
    return {**target_flags(target, matrix), **present(choices)}


def digest(project: Project, inputs: Inputs, request: dict[str, Any], *, by_value: bool = False) -> str:
    """Of the meaning of the project's files, so that comments, order, letter case and encoding do not count.

    A variable in a URL counts by its name, so that a new token leaves a lock fresh. Some locks hold it `by_value`.
    """
    root = project.root or Path.cwd()

    def place(location: str) -> str:
        if path := path_of(location):
            return relative_to(path, root)
        return without_login(location if by_value else conceal(location))

    def listed(dependencies: list[Dependency]) -> list[tuple[str, ...]]:
        return sorted({(str(one.requirement), public_url(one.index), *sorted(one.hashes)) for one in dependencies})

    links = [replace(one, location=place(one.location), origin="") for one in (*inputs.links, *inputs.repositories)]
    trees = [(one.name, place(one.location), one.editable, one.needs_torch, marker) for one, marker in inputs.trees]
    content = {
        "requirements": listed(inputs.dependencies),
        "constraints": listed(project.constraints),
        "overrides": listed(project.overrides),
        "build-constraints": listed(project.build_constraints),
        "build-requires": sorted(map(str, inputs.build_requires)),
        "links": sorted(json.dumps(present(vars(link)), sort_keys=True) for link in links),
        "trees": sorted(trees),
        "indexes": [(index.role, place(index.url).rstrip("/")) for index in project.indexes],
        "python": project.python,
        "requires-python": project.requires_python.replace(" ", ""),
        "cuda": project.cuda,
        "cuda-sources": bool(project.cuda_sources),
        "no-index": project.no_index,
        "prereleases": project.prereleases,
        **{key: sorted(getattr(project, key)) for key in ("excludes", "no_binary", "only_binary", "no_isolation")},
        "request": request,
    }
    return hashlib.sha256(json.dumps(present(content), sort_keys=True).encode()).hexdigest()
