"""What uv's failures teach about the next attempt."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.lock.request import LockRequest
from envpin.lock.uv_resolver import UvRequest, UvResolver, UvResult
from envpin.matrix import build_tools
from envpin.model import Build, Cause, Finding, PartialVersion, Stack
from envpin.project.requirement import is_capped
from envpin.uv import errors
from envpin.uv.errors import UvFailure

_NEWEST_PATCH = 30
_MOST_STEPS_BACK = 12


class Lessons:
    def __init__(self, uv_resolver: UvResolver, wish: LockRequest) -> None:
        self.sources, self.listing, self.wish = uv_resolver.sources, uv_resolver.listing, wish
        self._no_binary = uv_resolver.project.no_binary
        self.pythons = wish.options.pythons
        self.constraints: list[Requirement] = []
        """For the solver."""
        self.bounds: list[Requirement] = []
        """For uv."""
        self.routes: dict[str, str] = {}
        self.only_binary: set[str] = set()
        self.optional: list[Requirement] = []
        """Added for safety, and dropped at the first conflict."""
        self.late: set[str] = set()
        """What GPU packages from after `--as-of` need from after it."""
        self.notes: list[Finding] = []
        self.unbuilt: UvFailure | None = None
        """The failed build that made a package wheels-only."""
        self.absent: list[str] = []
        """What the last failure found on no index."""
        self.was_demanded = False
        """Whether some package's own range ruled releases of the stack out."""
        self.has_remedied = False
        """Whether the last lesson removed an obstacle, and did not merely step to another stack or Python."""
        self._patches: dict[PartialVersion, PartialVersion] = {}
        self._tried_optional = False
        self._tried_wheels: set[str] = set()
        self._listed: set[tuple[str, str | None]] = set()

    def full_python(self, python: PartialVersion) -> PartialVersion:
        """uv reads 3.9 as 3.9.0, so that the lock serves every 3.9, unless a package refuses the first ones."""
        return self._patches.get(python, python)

    def bound(self, requirements: Sequence[Requirement]) -> None:
        self.constraints += requirements
        self.bounds += requirements

    def forget_conflicts(self) -> None:
        self.constraints, self.pythons, self.notes = list(self.bounds), self.wish.options.pythons, []
        self._listed.clear()

    def learn(self, job: UvRequest, stack: Stack, failure: UvFailure) -> bool:
        """Tell whether there is anything new to try."""
        self.absent = errors.absent(failure)
        remedies = (
            self._without_optional,
            self._later_patch,
            self._later_date,
            self._on_gpu_index,
            self._on_this_disk,
            self._wheels_only,
        )
        self.has_remedied = any(remedy(job, failure) for remedy in remedies)
        return self.has_remedied or self._other_python(job, failure) or self._other_stack(job, stack, failure)

    def keep_pkg_resources(self, packages: UvResult, importers: Sequence[str]) -> bool:
        """Tell whether the lock must be made again, with a setuptools that still has pkg_resources."""
        matrix = self.wish.matrix
        facts = build_tools.pkg_resources_facts(matrix)
        if self._tried_optional or not facts:
            return False
        pinned = {one.name for one in self.wish.requirements if is_capped(one)} - matrix.names
        dates = [file.uploaded for name in pinned & packages.keys() for file in packages[name].files if file.uploaded]
        wanted = Requirement(facts["requirement"])
        at_risk = importers or ("torch" in packages and any(date < facts["before"] for date in dates))
        if not at_risk or (wanted.name in packages and packages[wanted.name].version in wanted.specifier):
            return False
        self.optional, self._tried_optional = [wanted], True
        return True

    def _without_optional(self, job: UvRequest, failure: UvFailure) -> bool:
        if not errors.mentioned(failure, [one.name for one in self.optional]):
            return False
        self.optional = []
        return True

    def _later_patch(self, job: UvRequest, failure: UvFailure) -> bool:
        minor, wanted = job.python.first(2), errors.pythons_wanted(failure)
        if self.wish.target.python and len(self.wish.target.python.parts) > 2:
            return False
        current = job.python.parts[2] if len(job.python.parts) > 2 else 0
        unmet = [one for one in wanted if f"{minor}.{current}" not in one]
        later = (f"{minor}.{patch}" for patch in range(current + 1, _NEWEST_PATCH))
        if patch := next((version for version in later if any(version in one for one in unmet)), None):
            self._patches[minor] = PartialVersion.parse(patch)
        return patch is not None

    def _later_date(self, job: UvRequest, failure: UvFailure) -> bool:
        names = set(errors.too_late(failure)) - self.late if job.later else set()
        self.late |= names
        return bool(names)

    def _on_gpu_index(self, job: UvRequest, failure: UvFailure) -> bool:
        """A dependency that only the GPU package's own index has, such as Triton for ROCm, or has for this platform."""
        for name in sorted({*self.absent, *errors.without_wheels(failure)} - job.routes.keys()):
            for owner, url in job.routes.items():
                if errors.depends(failure, owner, name) and self.listing.files(name, url):
                    self.routes[name] = url
                    return True
        return False

    def _on_this_disk(self, job: UvRequest, failure: UvFailure) -> bool:
        """A package that only this machine's own wheel directories have. They serve nothing else."""
        for name in sorted(set(self.absent) - job.routes.keys() - self.wish.matrix.names):
            if url := self.sources.on_disk(name):
                self.routes[name] = url
                return True
        return False

    def _wheels_only(self, job: UvRequest, failure: UvFailure) -> bool:
        if not failure.unbuilt or failure.unbuilt[0] in self._tried_wheels:
            return False
        self._tried_wheels.add(failure.unbuilt[0])
        if not self.listing.offer(Requirement(failure.unbuilt[0])).pythons:
            return False
        self.unbuilt = failure
        self.only_binary.add(failure.unbuilt[0])
        return True

    def prefer_wheels(self, job: UvRequest, packages: UvResult) -> bool:
        """A release with wheels for other Pythons or a newer glibc rarely builds here. Tell whether there is one."""
        own = {*self._no_binary} | self._tried_wheels
        built = [one for one in packages.values() if one.kind == "source" and not one.direct and one.name not in own]
        offers = self.listing.offers([Requirement(f"{one.name}=={one.version}") for one in built])
        names = (
            {one.name for one, offer in zip(built, offers, strict=True) if offer.pythons}
            if ":all:" not in own
            else set()
        )
        self._tried_wheels |= names
        self.only_binary |= names
        return bool(names)

    def take_back_wheels_only(self, may_relax: bool) -> bool:
        """Let source serve after all, unless it has already failed to build, or its own pin may move to a wheel."""
        staying = {self.unbuilt.unbuilt[0]} if self.unbuilt and self.unbuilt.unbuilt else set()
        staying |= {one.name for one in self.wish.requirements if may_relax and is_capped(one)}
        if self.only_binary <= staying:
            return False
        self.only_binary &= staying
        self.forget_conflicts()
        return True

    def _other_python(self, job: UvRequest, failure: UvFailure) -> bool:
        if self.wish.target.python or self.wish.python:
            return False
        wanted = errors.pythons_wanted(failure)
        for name in errors.mentioned(failure, self.only_binary):
            asked = [one for _, one in errors.demands(failure, name)] or [self.wish.range_of(name)]
            served = self.listing.offer(Requirement(f"{name}{asked[0]}")).pythons
            wanted += [SpecifierSet(f"=={python}.*") for python in served]
        others = [python for python in self.pythons if not python.agrees(job.python)]
        fitting = tuple(python for python in others if any(f"{python}.{_NEWEST_PATCH}" in one for one in wanted))
        self.pythons = fitting or self.pythons
        return bool(fitting)

    def _other_stack(self, job: UvRequest, stack: Stack, failure: UvFailure) -> bool:
        """Rule out the releases that the index lacks, or that no package in the proof would accept."""
        for name in errors.mentioned(failure, stack.packages):
            build = stack.get(name)
            assert build is not None
            if name in self.absent and (missing := self._not_on_index(build, job.routes.get(name))):
                self.constraints.append(_without(name, missing))
                return True
            demands = [demand for demand in errors.demands(failure, name) if build.version not in demand[1]]
            releases = self.wish.matrix.package_of(build).versions
            if demands and not self._is_learned(build):
                public = [SpecifierSet(",".join(str(c).partition("+")[0] for c in one)) for _, one in demands]
                refused = [release for release in releases if not any(release in one for one in public)]
                self.constraints.append(_without(name, refused or [build.version]))
                self.was_demanded = True
                message = f"not {build}: {demands[0][0]} depends on {name}{demands[0][1]}"
                self.notes.append(Finding(Cause.PACKAGE_VERSION_CONFLICT, "note", message, packages=(name,)))
                return True
        return self._step_back(stack, failure)

    def _is_learned(self, build: Build) -> bool:
        return any(one.name == build.name and build.version not in one.specifier for one in self.constraints)

    def _step_back(self, stack: Stack, failure: UvFailure) -> bool:
        """The conflict is over a GPU package's own dependency, such as torch's SymPy: try its previous release."""
        for name in errors.mentioned(failure, stack.packages) if len(self.constraints) < _MOST_STEPS_BACK else ():
            build = stack.get(name)
            if build and self.wish.matrix.package_of(build).kind != "plain" and not self._is_learned(build):
                self.constraints.append(_without(name, [Version(build.version.public)]))
                self.notes.append(Finding(Cause.EXCLUDED, "note", f"not {build}: {errors.first_reason(failure)}"))
                return True
        return False

    def _not_on_index(self, build: Build, url: str | None) -> list[Version]:
        files = None if (build.name, url) in self._listed else self.listing.files(build.name, url)
        self._listed.add((build.name, url))
        if files is None:
            return []
        listed = {file.version for file in files}
        same_index = [one for one in self.wish.matrix.package_of(build).builds if self.sources.url_of(one) == url]
        missing = sorted({one.version for one in same_index if str(one.version) not in listed})
        return missing if build.version in missing else []


def _without(name: str, versions: Sequence[Version]) -> Requirement:
    return Requirement(name + ",".join(f"!={version}" for version in versions))
