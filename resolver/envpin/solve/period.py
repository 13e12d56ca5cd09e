"""Move a request's GPU packages past its period, no further than the target needs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement

from envpin.matrix.periods import period_facts
from envpin.matrix.store import Matrix
from envpin.model import Level, Target
from envpin.model.period import NOW, Period
from envpin.model.requirements import name_of
from envpin.solve.choose import Request, Trials, same_release, with_platform
from envpin.solve.options import Options
from envpin.solve.order import members


def moved_forward(request: Request) -> Request:
    """Return the request with later days for the fewest packages, or with no period if no day would help."""
    period, matrix, is_possible = request.options.period, request.matrix, Trials().is_possible
    timeless = _within(request, Period())
    if not period.limits_anything or not is_possible(timeless):
        return timeless
    packages = [package for name in timeless.problem().order for package in members(name, matrix)]
    names = [package.name for package in packages]
    if request.options.min_evidence >= Level.BUILT:
        return _within(request, period.with_later(dict.fromkeys(names, NOW)))
    others = [package.name for package in packages if package.kind != "framework"]
    # A framework that has to move anyway does not stop at a build with a known fault on this GPU.
    if not is_possible(_within(request, period.with_later(dict.fromkeys(others, NOW)))):
        request = without_gpu_faults(request, timeless)

    def uploads(moving: Iterable[str]) -> set[str]:
        rows = (row for name in moving for rows in matrix.package_named(name).versions.values() for row in rows)
        return {row["uploaded"] for row in rows if "uploaded" in row}

    def moved(days: dict[str, str]) -> Request:
        return _within(request, period.with_later(days))

    day = first_possible_day(uploads(names), lambda day: is_possible(moved(dict.fromkeys(names, day))))
    days, stack = dict.fromkeys(names, day), moved(dict.fromkeys(names, day)).any_stack()
    bound = [build for build in (stack.builds if stack else ()) if build.name in period_facts(matrix).tightly_bound]
    if late := [build for build in bound if build.uploaded > period.last_day(build.name)]:
        reason = f"the first day with a {late[0].name} for this machine, which its libraries must follow"
        return _within(request, replace(period, day=max(day, period.day), reason=reason).with_later(days))

    def suffices(name: str, day: str) -> bool:
        return is_possible(moved({**days, name: day}))

    for name in [package.name for package in packages if package.kind == "plain"]:
        own = {upload for upload in uploads([name]) if period.last_day(name) < upload < day}
        days[name] = "" if suffices(name, "") else first_possible_day({*own, day}, partial(suffices, name))
    return moved(days)


def with_record(requirements: Sequence[Requirement], target: Target, matrix: Matrix, options: Options) -> Options:
    """Return options that lead to a recorded set, if one holds all that is asked, at the period's own releases.

    That set was installed and run whole, which is a better ground for its NumPy and Python than a date is.
    """
    is_gpu_code = all(matrix.package_named(name_of(wanted.name)).kind != "plain" for wanted in requirements)
    if not (options.period.as_of and options.prefer == "proven" and is_gpu_code):
        return options
    dated = Request(requirements, with_platform(target), matrix, options)
    newest, proven = dated.newest(), _within(dated, Period()).proven()
    if not (newest and proven):
        return options
    asked = (build for build in newest.stack.builds if build.name in newest.stack.requested)
    if not all(same_release(build, proven.stack) for build in asked):
        return options
    period = options.period.with_later({build.name: build.uploaded for build in proven.stack.builds})
    return replace(options, period=period, has_record=True)


def without_gpu_faults(request: Request, free: Request) -> Request:
    """Return `request` without the builds that a rule warns against on its GPUs, if `free` can do without them."""
    strict = replace(free, options=replace(free.options, avoid_gpu_faults=True))
    return replace(request, options=replace(request.options, avoid_gpu_faults=True)) if strict.any_stack() else request


def first_possible_day(days: Iterable[str], is_possible: Callable[[str], bool]) -> str:
    """Return the first of `days` that allows a stack, or `NOW`. A later day only adds releases."""
    ordered = [*sorted(days), NOW]
    return ordered[bisect_left(ordered, True, hi=len(ordered) - 1, key=is_possible)]


def _within(request: Request, period: Period) -> Request:
    return replace(request, options=replace(request.options, period=period))
