"""Turn a chosen stack into what uv is told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.bounds import bounds
from envpin.compat.judge import Judge
from envpin.lock.request import LOCAL_EXTENSION
from envpin.lock.sources import Sources
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Stack, Target
from envpin.model.finding import errors_in
from envpin.project.requirement import exact_version
from envpin.project.torch_index import TAGGED
from envpin.solve.order import members


class Plan(NamedTuple):
    requirements: list[Requirement]
    pins: list[Requirement]
    """Constraints: GPU packages exactly, and the others no newer than the solver's choice."""
    bounds: list[Requirement]
    """Constraints that the stack's metadata omits."""
    routes: dict[str, str]


def plan(asked: Sequence[Requirement], stack: Stack, target: Target, sources: Sources) -> Plan:
    """`asked` is the project's own list, without the indirect dependencies that the stack was also chosen for."""
    matrix, names = sources.matrix, {one.name for one in asked}
    builds = [build for build in stack.builds if build.name != LOCAL_EXTENSION]
    routes = {build.name: url for build in builds if not build.url and (url := sources.url_of(build))}
    for one in asked:
        tag = (exact_version(one) or "").partition("+")[2]
        if one.name in TAGGED and tag and not stack.get(one.name) and (url := sources.torch_url(tag)):
            routes[one.name] = url
    routes.update({name: url for name, url in sources.routes.items() if name in names})
    limits = bounds(stack, target, matrix)
    absent = sorted(names & matrix.names - stack.packages.keys())
    stand_ins = {name: member.name for name in absent for member in members(name, matrix) if stack.get(member.name)}
    unstated = {name for build in stack.builds for name in matrix.package_of(build).requires}
    backends = {matrix.settings.get("backends", {}).get(gpu.vendor) for gpu in target.gpus}
    needed = {*routes, *stand_ins.values(), *unstated, *backends}
    listed = [
        Requirement(build.pin if build.extra or build.url else build.name)
        for build in builds
        if build.name in needed or build.extra or build.url
    ]
    listed += [bound.requirement for bound in limits if bound.pull]
    return Plan(
        [*(one for one in asked if one.name not in stand_ins), *listed],
        [_pin(build, sources) for build in builds if not build.url],
        [*(bound.requirement for bound in limits), *_caps_for_bystanders(stack, target, matrix)],
        routes,
    )


def _pin(build: Build, sources: Sources) -> Requirement:
    if sources.matrix.package_of(build).kind == "plain":
        return Requirement(f"{build.name}<={build.version.public}")
    # `==2.1.2` would also take a 2.1.2+cpu that some other index has.
    only_this = build.name in TAGGED and build.index == PYPI and bool(sources.others)
    return Requirement(f"{build.name}{'===' if only_this else '=='}{build.version}")


def _caps_for_bystanders(stack: Stack, target: Target, matrix: Matrix) -> Iterator[Requirement]:
    """Cap the ordinary packages whose new releases refuse this stack, in case something brings one in."""
    judge = Judge(target, matrix, stack.requested)
    for name in sorted(matrix.names - stack.packages.keys()):
        package = matrix.package(name)
        peers = [peer for rule in (package.rules if package else ()) if (peer := stack.get(rule.peer))]
        if not package or not peers or package.kind != "plain":
            continue
        for place, release in enumerate(package.versions):
            builds = package.builds_of(release, target.wheel_platform)[:1]
            if not any(errors_in(judge.check_pair(build, peer)) for build in builds for peer in set(peers)):
                yield from [Requirement(f"{name}<={release}")] if place else []
                break
