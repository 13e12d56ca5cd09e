"""Whether there is a ground to say that a library works with its framework: one period, a stated pin, or a run."""

from __future__ import annotations

from collections.abc import Iterator

from envpin.compat.context import Context, unknown
from envpin.matrix.trials import PASSED, series_of
from envpin.model import Build, Finding, Stack
from envpin.model.period import days_after


def check_stack(stack: Stack, context: Context) -> Iterator[Finding]:
    """Yield an unknown for each library that is from another time than its framework, and was never run beside it."""
    frameworks = [build for build in stack.builds if build.uploaded and context.package(build).kind == "framework"]
    for framework in frameworks:
        for build in stack.builds:
            if _builds_on(build, framework, context) and (gap := _gap(build, framework, context)):
                message = f"{build} is much {gap} than {framework}, and no run shows that they work together"
                fix = "Use releases of one time, or pass `envpin smoke --json` from there to `envpin matrix record`."
                yield unknown(message, fix, build, framework, run=True)


def _builds_on(build: Build, framework: Build, context: Context) -> bool:
    """Tell whether Python code calls the framework. What is compiled against one is judged by its symbols or source."""
    package = context.package(build)
    if not build.uploaded or package.kind not in ("plain", "library") or package.follows or build.cuda:
        return False
    return framework.name in package.built_on or bool(context.required(build, framework.name))


def _gap(build: Build, framework: Build, context: Context) -> str:
    """Return `newer` or `older` if a library is that, by more than anything vouches for."""
    # Here, since the quickest requests hold no library.
    from envpin.matrix.periods import period_facts
    from envpin.period.history import releases_in, superseded

    facts, package = period_facts(context.matrix), context.package(build)
    is_tight = framework.name in facts.tightly_bound
    ahead, behind = (facts.tight_days,) * 2 if is_tight else (facts.ahead_days, facts.behind_days)
    if _names_its_releases(build, framework, context):
        return ""
    passed = [
        trial.release
        for trial in package.trials
        if (trial.framework, trial.outcome) == (framework.name, PASSED)
        and (trial.beside == framework.version.public if is_tight else trial.series == series_of(framework.version))
    ]
    if build.uploaded > days_after(framework.uploaded, ahead):
        return "" if any(release >= build.version for release in passed) else "newer"
    if framework.uploaded <= days_after(build.uploaded, behind):
        return ""
    is_behind = framework.uploaded > days_after(superseded(releases_in(package), build.version), behind)
    return "older" if is_behind and not any(release <= build.version for release in passed) else ""


def _names_its_releases(build: Build, framework: Build, context: Context) -> bool:
    """Tell whether the library's metadata admits no minor of the framework but this one."""
    major, minor = framework.version.major, framework.version.minor
    needs = context.required(build, framework.name)
    neighbours = (f"{major}.{minor - 1}" if minor else "0", f"{major}.{minor + 1}")
    return bool(needs) and not any(all(need.specifier.contains(other) for need in needs) for other in neighbours)
