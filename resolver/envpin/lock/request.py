"""What a lock asks of the solver."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.lock.sources import Listing
from envpin.lockfile.model import Change
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion, Resolution, Target
from envpin.model.requirements import applies
from envpin.model.tags import python_fits
from envpin.project.inputs import Inputs
from envpin.project.model import Dependency, Link, Project
from envpin.project.pins import link_requirement
from envpin.project.requirement import exact_version, is_capped, with_specifier
from envpin.solve.choose import Request
from envpin.solve.options import Options
from envpin.solve.order import members
from envpin.solve.resolve import resolve
from envpin.util.errors import InputError


@dataclass(frozen=True)
class LockRequest:
    matrix: Matrix
    target: Target
    options: Options
    requirements: Sequence[Requirement]
    constraints: Sequence[Requirement] = ()
    """The project's own, which `--relax` may move."""
    learned: Sequence[Requirement] = ()
    python: PartialVersion | None = None
    """The project's own, which `--relax` may move."""

    def with_options(self, **changes: object) -> LockRequest:
        return replace(self, options=replace(self.options, **changes))  # type: ignore[arg-type]

    def with_range(self, name: str, specifier: str) -> LockRequest:
        """With another range for a package, or another Python. An empty one frees it."""
        if name == "python":
            return replace(self, python=PartialVersion.parse(specifier[2:]) if specifier else None)
        return replace(
            self,
            requirements=[with_specifier(one, specifier) if one.name == name else one for one in self.requirements],
            constraints=[with_specifier(one, specifier) if one.name == name else one for one in self.constraints],
        )

    def range_of(self, name: str) -> SpecifierSet:
        if name == "python":
            return SpecifierSet(f"=={self.python}" if self.python else "")
        own = [one for one in (*self.requirements, *self.constraints) if one.name == name]
        return SpecifierSet(",".join(str(one.specifier) for one in own))

    def covered(self) -> list[Requirement]:
        """The requirements that the matrix has releases for. uv finds the rest, and the judge says what it can."""
        return [one for one in self.requirements if one.name in self.matrix.names and self._is_covered(one)]

    def _is_covered(self, requirement: Requirement) -> bool:
        packages, pin = members(requirement.name, self.matrix), exact_version(requirement)
        if all(package.kind == "plain" for package in packages):
            return True
        if pin and "+" in pin:
            release = Version(Version(pin).public)
            builds = [build for package in packages for build in package.builds_of(release)]
            return any(
                self.matrix.makers.tagging(requirement.name) or build.version == Version(pin) for build in builds
            )
        ranges = [requirement.specifier, *(one.specifier for one in self.learned if one.name == requirement.name)]
        releases = [release for package in packages for release in package.versions]
        return all(any(one.contains(release, prereleases=True) for release in releases) for one in ranges)

    def _request(self, requirements: Sequence[Requirement]) -> Request:
        # The matrix's rules can name packages that it does not list, such as an old pandas against NumPy 2.
        limits = (
            *self.constraints,
            *self.learned,
            *(one for one in self.requirements if one.name not in self.matrix.names),
        )
        options = replace(self.options, constraints=(*self.options.constraints, *limits))
        return Request(
            requirements, replace(self.target, python=self.target.python or self.python), self.matrix, options
        )

    def _cores(self) -> list[list[Requirement]]:
        """Growing parts of the request. A search proves a small part impossible far sooner than the whole."""
        held = {one.name for one in (*self.options.constraints, *self.constraints, *self.learned) if is_capped(one)}
        covered = self.covered()
        capped = [one for one in covered if is_capped(one) or one.name in held]
        ranged = {one.name for one in (*covered, *self.constraints) if one.specifier} | held
        wider = [one for one in covered if one.name in ranged or members(one.name, self.matrix)[0].kind != "plain"]
        return [capped, wider] if 0 < len(capped) < len(wider) else [wider]

    def _impossible(self, cores: Sequence[list[Requirement]]) -> list[Requirement] | None:
        return next((core for core in cores if self._request(core).newest() is None), None)

    def is_possible(self) -> bool:
        """Ordinary packages with no range are taken to have some release that fits."""
        return self._impossible(self._cores()) is None

    def resolve(self, *, explain: bool = False) -> Resolution:
        covered = self.covered()
        request = self._request(self._impossible([core for core in self._cores() if core != covered]) or covered)
        return resolve(request.requirements, request.target, self.matrix, replace(request.options, explain=explain))


def first_wish(project: Project, inputs: Inputs, target: Target, matrix: Matrix, options: Options) -> LockRequest:
    allowed = [target.python] if target.python else _allowed_pythons(project, inputs, options.pythons or matrix.pythons)
    own = PartialVersion.parse(project.python).first(2) if project.python and not target.python else None
    overrides = {one.name: one.requirement.specifier for one in project.overrides}
    requirements = [
        with_specifier(one, overrides.get(one.name, one.specifier))
        for one in _applicable(inputs.dependencies, target, allowed)
        if one.name not in project.excludes
    ]
    wheels = [Dependency(pin) for pin in map(link_requirement, inputs.links) if pin and exact_version(pin)]
    requirements += [one for one in _applicable(wheels, target, allowed) if one.name in matrix.names]
    return LockRequest(
        matrix,
        target,
        replace(options, pythons=tuple(allowed)),
        sorted(requirements, key=lambda one: (one.name, str(one))),
        list(_applicable(project.constraints, target, allowed)),
        python=own if own in allowed else None,
    )


def _allowed_pythons(project: Project, inputs: Inputs, offered: Sequence[PartialVersion]) -> list[PartialVersion]:
    allowed = [python for python in offered if python_fits(project.requires_python, python, any_patch=True)]
    if not allowed:
        raise InputError(f"no Python that envpin knows is {project.requires_python}", "Correct requires-python.")
    return [python for python in allowed if _wheels_serve(inputs.links, python)] or allowed


def _wheels_serve(links: Sequence[Link], python: PartialVersion) -> bool:
    """A wheel that is named by its URL settles the Python, unless a marker picks among several."""
    names = [link.location.rpartition("/")[2] for link in links if not link.marker]
    return all(f"-cp3{python.parts[1]}-" in name for name in names if "-cp3" in name and "-abi3-" not in name)


def _applicable(
    dependencies: Sequence[Dependency], target: Target, allowed: Sequence[PartialVersion]
) -> Iterator[Requirement]:
    """Without those for other machines, and without the markers that hold whichever Python is chosen."""
    for dependency in dependencies:
        requirement = copy.copy(dependency.requirement)
        holds = {applies(requirement, target.wheel_platform or "linux", python) for python in allowed}
        if True in holds:
            requirement.marker = requirement.marker if False in holds else None
            yield requirement


def drop_conda_strangers(inputs: Inputs, listing: Listing, relax: bool) -> None:
    """conda has packages, and releases, that PyPI never had. `--relax` can move such a pin to a release that it has."""
    listed = [one for one in inputs.dependencies if one.conda and one.name not in listing.sources.matrix.names]
    for one, offer in zip(listed, replace(listing, as_of="").offers([one.requirement for one in listed]), strict=True):
        if not (offer.released or (offer.known and relax)):
            inputs.dependencies.remove(one)
            what = f"{one.requirement}, a conda release" if offer.known else f"{one.name}, a conda package"
            inputs.left_out.append(f"{one.origin}: {what} that PyPI lacks")


def drop_foreign_tags(wish: LockRequest, listing: Listing) -> tuple[LockRequest, list[Change]]:
    """With its makers' index gone, the nearest thing to `2.1.0+pt113cu117` is PyPI's 2.1.0."""
    tagged = [one for one in wish.requirements if "+" in (exact_version(one) or "")]
    tagged = [one for one in tagged if not wish.matrix.makers.tagging(one.name)]
    tagged = [one for one in tagged if one not in wish.covered() and not listing.sources.others]
    changes = []
    for one, offer in zip(tagged, listing.offers(tagged), strict=True):
        if not offer.released:
            public = f"=={(exact_version(one) or '').partition('+')[0]}"
            changes.append(Change(one.name, str(one.specifier), public, "no index in reach has that build"))
            wish = wish.with_range(one.name, public)
    return wish, changes


def python_tiers(
    pythons: Sequence[PartialVersion], requirements: Sequence[Requirement], listing: Listing
) -> list[list[PartialVersion]]:
    """Ever wider sets of `pythons`. An old pin has wheels only for old Pythons, and its source rarely builds."""
    capped = [one for one in requirements if listing.as_of or is_capped(one)]
    offers = list(zip(capped, listing.offers(capped), strict=True))
    misses = {
        python: sum(
            bool(offer.pythons) and str(python) not in offer.pythons and applies(one, listing.platform, python)
            for one, offer in offers
        )
        for python in pythons
    }
    return [[python for python in pythons if misses[python] <= most] for most in sorted(set(misses.values()))]
