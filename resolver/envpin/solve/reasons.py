"""Say why a release was not chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from packaging.version import Version

from envpin.compat.vendor import vendors_of
from envpin.model import Build, Cause, Finding, Stack
from envpin.solve.order import members
from envpin.solve.problem import Problem


def _for_this_vendor(build: Build, problem: Problem) -> bool:
    vendors = vendors_of(build, problem.context)
    return build.variant != "cpu" and all(gpu.vendor in vendors for gpu in problem.target.gpus)


def relevant(builds: Sequence[Build], problem: Problem) -> list[Build]:
    """The builds that a user would expect to fit: those for the right kind of GPU, if there are any."""
    right = [build for build in builds if _for_this_vendor(build, problem)]
    return sorted(right or builds, key=lambda build: problem.exclusion(build) is not None)


def obstacle(build: Build, problem: Problem, depth: int = 2) -> Finding | None:
    """A build's own fault, or why some package that must stand beside it has no build that can."""
    if fault := problem.fault(build):
        return fault
    for name in problem.order if depth else ():
        if build.name in (member.name for member in members(name, problem.matrix)):
            continue
        needed = name in problem.requested or problem.wants(build, name)
        if needed and (found := _no_partner(build, name, problem, depth)):
            return found
    return None


def _no_partner(build: Build, name: str, problem: Problem, depth: int) -> Finding | None:
    clashes, blocked = [], []
    for builds in problem.releases(name):
        for other in relevant(builds, problem):
            if clash := problem.clash(build, other):
                clashes.append((problem.fault(other) is not None, clash))
            elif found := obstacle(other, problem, depth - 1):
                blocked.append(found)
            else:
                return None
    needs = problem.context.required(build, name)
    # An ancient release that merely has no quarrel with the build explains less than a usable one that has.
    if blocked and (needs or all(unusable for unusable, _ in clashes)):
        goes_with = f"requires {name}{needs[0].specifier}" if needs else f"needs a {name} that fits it"
        packages = (build.name, *blocked[0].packages)
        return blocked[0]._replace(message=f"{build} {goes_with}, and {blocked[0].message}", packages=packages)
    return min(clashes, key=lambda pair: pair[0])[1] if clashes else None


def why_not_newer(stack: Stack, problem: Problem) -> Iterator[Finding]:
    """For each requested package and each framework: what stops its next release, and its newest."""
    for chosen in stack.builds:
        package = problem.context.package(chosen)
        if chosen.name not in stack.requested and package.kind != "framework":
            continue
        newer = [release for release in package.versions if release > Version(chosen.version.public)]
        told = set()
        for release in dict.fromkeys((*newer[-1:], *newer[:1])):
            reason = _why_not(chosen, release, stack, problem)
            if reason and (kind := (reason.cause, reason.source == "the request")) not in told:
                told.add(kind)
                message = f"not {chosen.name} {release}: {reason.message}"
                yield reason._replace(
                    severity="note", message=message, fix="", held_back_by=reason.held_back_by or "matrix"
                )


def _why_not(chosen: Build, release: Version, stack: Stack, problem: Problem) -> Finding | None:
    specifier = problem.specifiers.get(chosen.name)
    if specifier and not specifier.contains(release, prereleases=True):
        return Finding(
            Cause.EXCLUDED,
            "note",
            f"you asked for {chosen.name}{specifier}",
            source="the request",
            held_back_by="request",
        )
    builds = relevant(problem.builds_of(problem.context.package(chosen), release), problem)
    if not builds:
        return Finding(Cause.PLATFORM_UNSUPPORTED, "note", f"it has no wheel for {problem.target.wheel_platform}")
    if not any(_for_this_vendor(build, problem) for build in builds) and _for_this_vendor(chosen, problem):
        return Finding(Cause.NO_SUCH_BUILD, "note", "the matrix has no build of it for this kind of GPU")
    build = next((build for build in builds if not problem.fault(build)), builds[0])
    others = [other for other in stack.builds if other is not chosen]
    doubts = iter(problem.doubts(build))
    clashes = (clash for other in others if (clash := problem.clash(build, other)))
    whole = (
        finding
        for packages, finding in list(problem.rejections.items())
        if len(packages) != 2 and build.name in packages
    )
    ahead = problem.order[: problem.order.index(chosen.name)] if chosen.name in problem.order else []
    outranked = (clash for other in others if other.name in ahead and (clash := problem.clash(build, other)))
    first = problem.fault(build) or next(outranked, None) or obstacle(build, problem)
    return first or next(chain(doubts, clashes, whole), None)
