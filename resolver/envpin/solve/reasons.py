"""Say why a release was not chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from packaging.version import Version

from envpin.compat.arch import vendors_of
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, Stack
from envpin.solve.order import members
from envpin.solve.problem import Problem


def _for_this_vendor(build: Build, problem: Problem) -> bool:
    vendors = vendors_of(build, problem.context)
    return build.variant != "cpu" and all(gpu.vendor in vendors for gpu in problem.target.gpus)


def relevant(builds: Sequence[Build], problem: Problem) -> list[Build]:
    """Return the builds that a user would expect to fit: those for the right kind of GPU, if there are any."""
    right = [build for build in builds if _for_this_vendor(build, problem)]
    return sorted(right or builds, key=lambda build: problem.exclusion(build) is not None)


def distinct(name: str, problem: Problem) -> list[Build]:
    """Return a package's builds. Of hundreds of ordinary releases that ask alike, the newest stands for the rest."""
    found: dict[object, Build] = {}
    for build in (build for builds in problem.releases(name) for build in builds):
        package = problem.context.package(build)
        key: object = build
        if package.kind == "plain":
            rules = tuple(rule.id for rule in package.rules_for(build))
            asked = tuple(text for other in problem.order for text in problem.context.mentioned(build).get(other, ()))
            installs = build.pythons, build.requires_python, build.platform, build.glibc, build.numpy_abi
            key = (asked, build.checks, rules, installs, problem.exclusion(build) is None)
        found.setdefault(key, build)
    return list(found.values())


def obstacle(build: Build, problem: Problem, depth: int = 2) -> Finding | None:
    """Return a build's own fault, or why some package that must stand beside it has no build that can."""
    if fault := problem.fault(build):
        return fault
    for name in _partners(build, problem) if depth else ():
        if not _has_partner(build, name, problem, depth) and (found := _no_partner(build, name, problem, depth)):
            return found
    return None


def _partners(build: Build, problem: Problem) -> Iterator[str]:
    for name in problem.order:
        needed = name in problem.requested or problem.wants(build, name)
        if needed and all(member.name != build.name for member in members(name, problem.matrix)):
            yield name


@lru_cache(maxsize=4096)
def _has_partner(build: Build, name: str, problem: Problem, depth: int) -> bool:
    """Return whether some build of a package fits `build`, and above depth 1 has partners of its own."""
    return any(
        problem.fits(build, other)
        and (depth == 1 or all(_has_partner(other, third, problem, depth - 1) for third in _partners(other, problem)))
        for other in problem.domain(name)
    )


@lru_cache(maxsize=256)
def _relevant_builds(name: str, problem: Problem) -> list[Build]:
    return [build for builds in problem.releases(name) for build in relevant(builds, problem)]


def _no_partner(build: Build, name: str, problem: Problem, depth: int) -> Finding | None:
    others = _relevant_builds(name, problem)
    clashing = [other for other in others if not problem.fits(build, other)]
    # That the newest release has left an old Python behind is seldom why none of them fits.
    clashing.sort(key=lambda other: not problem.context.share_a_python(build, other))
    usable = next((other for other in clashing if not problem.fault(other)), None)
    needs = problem.context.required(build, name) or problem.context.checked(build, name)
    # An ancient release that merely has no quarrel with the build explains less than a usable one that has.
    if needs or not usable:
        obstacles = (obstacle(other, problem, depth - 1) for other in others if problem.fits(build, other))
        if blocked := next(filter(None, obstacles), None):
            goes_with = f"requires {name}{needs[0].specifier}" if needs else f"needs a {name} that fits it"
            message, packages = f"{build} {goes_with}, and {blocked.message}", (build.name, *blocked.packages)
            return blocked._replace(message=message, packages=packages)
    return problem.clash(build, usable or clashing[0]) if clashing else None


def leading_builds(stack: Stack, matrix: Matrix) -> list[Build]:
    """Return the builds whose age the user cares about: the requested ones and the frameworks."""
    return [
        build for build in stack.builds if build.name in stack.requested or matrix.package_of(build).kind == "framework"
    ]


def why_not_newer(stack: Stack, problem: Problem) -> Iterator[Finding]:
    """Yield what stops the next release and the newest one of each leading build."""
    for chosen in leading_builds(stack, problem.matrix):
        package = problem.context.package(chosen)
        newer = [release for release in package.versions if release > Version(chosen.version.public)]
        told = set()
        for release in dict.fromkeys((*newer[-1:], *newer[:1])):
            reason = _why_not(chosen, release, stack, problem)
            if reason and (kind := (reason.cause, reason.held_back_by)) not in told:
                told.add(kind)
                message = f"not {chosen.name} {release}: {reason.message}"
                held_back_by = reason.held_back_by or "matrix"
                yield reason._replace(severity="note", message=message, fix="", held_back_by=held_back_by)


def _why_not(chosen: Build, release: Version, stack: Stack, problem: Problem) -> Finding | None:
    specifier = problem.specifiers.get(chosen.name)
    if specifier and not specifier.contains(release, prereleases=True):
        message = f"you asked for {chosen.name}{specifier}"
        return Finding(Cause.EXCLUDED, "note", message, source="the request", held_back_by="request")
    builds = relevant(problem.builds_of(problem.context.package(chosen), release), problem)
    if not builds:
        return Finding(Cause.PLATFORM_UNSUPPORTED, "note", f"it has no wheel for {problem.target.wheel_platform}")
    if not any(_for_this_vendor(build, problem) for build in builds) and _for_this_vendor(chosen, problem):
        return Finding(Cause.NO_SUCH_BUILD, "note", "the matrix has no build of it for this kind of GPU")
    build = next((build for build in builds if not problem.fault(build)), builds[0])
    others = [other for other in stack.builds if other is not chosen]
    unknowns = iter(problem.unknowns(build))
    clashes = (clash for other in others if (clash := problem.clash(build, other)))
    ahead = problem.order[: problem.order.index(chosen.name)] if chosen.name in problem.order else []
    outranked = (clash for other in others if other.name in ahead and (clash := problem.clash(build, other)))
    first = problem.fault(build) or next(outranked, None) or obstacle(build, problem)
    return first or next(chain(unknowns, clashes), None)
