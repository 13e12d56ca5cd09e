"""Prefer a stack that needs no compiler, and say whose wheels it takes and what that costs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from envpin.compat.context import TORCH
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, Stack
from envpin.model.period import days_after
from envpin.solve.notes import needs_compiler
from envpin.solve.reasons import leading_builds

if TYPE_CHECKING:
    from envpin.solve.choose import Answer, Request

MAX_LAG_DAYS = 540
"""How much older a framework, or a package that was asked for, may get so that nothing has to be compiled."""


def _compiled(stack: Stack, matrix: Matrix) -> set[str]:
    return {build.name for build in stack.builds if needs_compiler(build, matrix)}


def _has_wheels(name: str, request: Request) -> bool:
    options = request.options
    offered = request.matrix.package_named(name).publishers
    return any(not options.refuses_publisher(publisher, name, request.matrix) for publisher in offered)


def with_fewest_compiles(request: Request, first: Answer) -> Answer:
    """Return the answer with wheels in place of all that `first` compiles, or else of as many as can have them."""
    matrix = request.matrix
    names = sorted(name for name in _compiled(first.stack, matrix) if _has_wheels(name, request))

    def attempt(spared: frozenset[str]) -> Answer | None:
        options = replace(request.options, from_wheels=spared)
        found = replace(request, options=options, first_tier=first.first_tier).best()
        if not found or not _compiled(found.stack, matrix) < _compiled(first.stack, matrix):
            return None
        pairs = ((old, found.stack.get(old.name)) for old in leading_builds(first.stack, matrix))
        if any(new and new.uploaded and days_after(new.uploaded, MAX_LAG_DAYS) < old.uploaded for old, new in pairs):
            return None
        is_as_sound = request.tier_of(found) <= request.tier_of(first)
        found = found._replace(first_tier=first.first_tier, from_wheels=spared, with_compiler=first.stack)
        return found if is_as_sound else None

    if names and (whole := attempt(frozenset(names))):
        return whole
    best = first
    for name in names if len(names) > 1 else ():
        best = attempt(best.from_wheels | {name}) or best
    return best


def describe_publishers(stack: Stack, matrix: Matrix) -> Iterator[Finding]:
    """Name each publisher whose wheels the stack has."""
    by_publisher: dict[str, list[Build]] = {}
    for build in filter(matrix.publishers.of, stack.builds):
        by_publisher.setdefault(build.index, []).append(build)
    for name, builds in by_publisher.items():
        publisher, names = matrix.publishers[name], tuple(build.name for build in builds)
        message = f"{', '.join(names)}: prebuilt by {publisher.title}, at {publisher.public_place(builds[0])}"
        if publisher.role == "individual":
            fix = "That is an individual, and not the package's maker. Use it only if you trust them."
            yield Finding(Cause.PREBUILT, "warning", message, f"{fix} {publisher.note}".strip(), packages=names)
        else:
            yield Finding(Cause.PREBUILT, "note", message, publisher.note, packages=names)


def describe_cost(answer: Answer, matrix: Matrix) -> Iterator[Finding]:
    """Say which newer releases a compiler would allow, and how to ask for them."""
    leads = leading_builds(answer.with_compiler or Stack(()), matrix)
    pairs = ((old, answer.stack.get(old.name)) for old in leads)
    newer = [old for old, new in pairs if new and Version(old.version.base_version) > new.version]
    if newer and answer.with_compiler:
        spared = tuple(sorted(answer.from_wheels))
        # Without the pin of torch, the package's own would only lead to its wheel for an older one.
        named = [old for old in answer.with_compiler.builds if old in newer or old.name in (TORCH, *spared)]
        message = f"not {' and '.join(map(str, newer))}: {', '.join(spared)} would have to be compiled"
        fix = f"To compile it, ask for {' '.join(f'{old.name}=={old.version.public}' for old in named)}."
        yield Finding(Cause.PREBUILT, "note", message, fix, packages=spared, held_back_by="matrix")


def offer_individuals(request: Request, answer: Answer | None) -> Iterator[Finding]:
    """Tell of each individual whose wheels would spare a compile, or allow a set where there is none."""
    matrix, options = request.matrix, request.options
    wanting = _compiled(answer.stack, matrix) if answer else set(request.problem().requested)
    offered = {publisher for name in wanting for publisher in matrix.package_named(name).publishers}
    for name in () if options.pypi_only else sorted(offered.intersection(matrix.publishers) - options.allowed_sources):
        if matrix.publishers[name].role != "individual":
            continue
        allowed = replace(options, allowed_sources=options.allowed_sources | {name})
        found = replace(request, options=allowed).answer()
        if builds := [build for build in (found.stack.builds if found else ()) if build.index == name]:
            message = f"{matrix.publishers[name].title}, an individual, has prebuilt {', '.join(map(str, builds))}"
            fix, names = f"If you trust them, pass --allow-source {name}.", tuple(build.name for build in builds)
            yield Finding(Cause.PREBUILT, "note", message, fix, packages=names, held_back_by="matrix")
