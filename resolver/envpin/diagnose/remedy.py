"""Turn the ways out of a fault into pins and one command. The solver checks each, and the smallest wins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.bounds import bounds_of
from envpin.compat.context import TORCH, Context
from envpin.diagnose.installation import Installation
from envpin.diagnose.ranges import Ranges, capped, has_gpu_builds
from envpin.matrix.targets import make_target
from envpin.model import PYPI, Build, Finding, PartialVersion, Stack, Target
from envpin.model.requirements import exact_pin, name_of
from envpin.names.table import Libraries
from envpin.solve.choose import with_platform
from envpin.solve.repair import Repair, RepairSearch
from envpin.solve.search import GaveUp
from envpin.util.command_line import shell_line

_USUAL_GPU = "sm_86"
"""Every CUDA from 11.1 on serves it."""
_USUAL_DRIVER = Target(driver=PartialVersion.parse("570"))
"""With no driver known, CUDA 12 is safer than a later one."""


class Remedy(NamedTuple):
    pins: tuple[str, ...] = ()
    command: str | None = None


class Remedies:
    def __init__(self, installation: Installation, stack: Stack | None, libraries: Libraries, context: Context) -> None:
        self._installation, self._context = installation, context
        self._versions, self._matrix = installation.versions, context.matrix
        builds = [build for build in (stack.builds if stack else ()) if build.name in self._versions]
        self.known = {build.name: build for build in builds if build.confirmed}
        self._ranges = Ranges(installation, self.known, libraries, context)

    def repair(self, wanted: Sequence[Requirement] = (), errors: Sequence[Finding] = ()) -> Repair | None:
        """Return what must change for `wanted` to hold and `errors` to go, or `None` if nothing can do that here."""
        spans = self._ranges.completed(wanted)
        if spans is None:
            return None
        extras = {need.name: f"[{','.join(sorted(need.extras))}]" for need in wanted if need.extras}
        asked = [Requirement(f"{name}{extras.get(name, '')}{span}") for name, span in spans.items()]
        try:
            return self._solve(asked, errors)
        except GaveUp:
            return None

    def would_change(self, wanted: Sequence[Requirement]) -> bool:
        return not all(map(self._installation.meets, wanted))

    def _solve(self, asked: Sequence[Requirement], errors: Sequence[Finding]) -> Repair | None:
        listed = [need for need in asked if need.name in self._matrix.names]
        as_asked = Repair(bounds=tuple(map(spell, asked)))
        target = with_platform(self._context.target)
        if not errors and not any(has_gpu_builds(need.name, self._matrix) for need in listed):
            if not listed or not self.known:
                return as_asked
            # A fault of the GPU stack that has nothing to do with this error must not stand in the way.
            repair = self._search(listed, (), Target(python=target.python, platform=target.platform))
            if not repair or not any(has_gpu_builds(build.name, self._matrix) for build in repair.builds):
                return self._as_pins(repair, asked) if repair else as_asked
        moves_torch = any(need.name == TORCH or self._follows_torch(need.name) for need in listed)
        if TORCH in self._versions and TORCH not in self.known and not moves_torch:
            return None  # A nightly or a maker's own torch: nothing is known to fit it.
        unknown = sorted(self._installation.present - self.known.keys() - {need.name for need in listed})
        along = [Requirement(name) for name in unknown if moves_torch and self._follows_torch(name)]
        for wanted in dict.fromkeys([tuple(map(self._nearest, listed)), tuple(listed)]):
            for where, pypi_only in dict.fromkeys(self._attempts(target, Requirement(TORCH) in listed)):
                if repair := self._search([*wanted, *along], errors, where, pypi_only):
                    return as_asked if self._leaves_torch(repair, listed) else self._as_pins(repair, asked)
        return None

    def _attempts(self, target: Target, needs_cuda: bool) -> Iterator[tuple[Target, bool]]:
        """Yield each target to search on, and whether PyPI alone must do: the one most like the installed first."""
        torch, on_windows = self.known.get(TORCH), target.platform == "windows"
        is_cpu = bool(torch and torch.variant == "cpu" and torch.index != PYPI)
        if not target.gpus and (needs_cuda or (on_windows and not is_cpu)):  # Or a CPU build would do.
            target = replace(target, gpus=make_target(self._matrix, _USUAL_GPU).gpus)
        elif self._installation.packages and not target.gpus and not any(build.cuda for build in self.known.values()):
            target = replace(target, gpus=make_target(self._matrix, "cpu").gpus)
        from_pypi = not on_windows and (torch.index == PYPI if torch else not target.cuda)
        if torch and torch.cuda and not from_pypi:
            yield target.over(Target(cuda=torch.cuda)), False
        yield target if target.cuda else target.over(_USUAL_DRIVER), from_pypi
        yield target, from_pypi
        yield replace(target, cuda=None), False

    def _leaves_torch(self, repair: Repair, wanted: Sequence[Requirement]) -> bool:
        """Tell whether the wanted builds take any torch, so that one of unknown version must not be replaced."""
        builds = [build for need in wanted if (build := repair.stack.get(need.name))]
        if not builds or TORCH in self._versions or not repair.stack.get(TORCH):
            return False
        needs = (need for build in builds for need in self._context.required(build, TORCH))
        is_tied = any(build.name == TORCH or build.links or self._follows_torch(build.name) for build in builds)
        return not is_tied and not any(exact_pin(need.specifier) for need in needs)

    def _follows_torch(self, name: str) -> bool:
        return has_gpu_builds(name, self._matrix) and self._matrix.package_named(name).follows == TORCH

    def _nearest(self, need: Requirement) -> Requirement:
        """Narrow the upgrade of a framework to its first series. The newest would take the whole stack along."""
        floors = [clause.version for clause in need.specifier if clause.operator == ">="]
        installed, releases = self._versions.get(need.name), self._matrix.package_named(need.name).versions
        if installed and not need.specifier:
            return Requirement(f"{need}=={installed.public}")
        is_newest = any(map(need.specifier.contains, islice(releases, 1)))
        if not (
            floors
            and (installed < Version(floors[0]) if installed else is_newest)
            and has_gpu_builds(need.name, self._matrix)
        ):
            return need
        return Requirement(f"{need},=={'.'.join([*floors[0].split('.'), '0'][:2])}.*")

    def _search(
        self, wanted: Sequence[Requirement], errors: Sequence[Finding], target: Target, pypi_only: bool = False
    ) -> Repair | None:
        context = Context(target, self._matrix)
        return RepairSearch(self.known, self._versions, context, wanted, pypi_only).fewest_changes(errors)

    def _as_pins(self, repair: Repair, asked: Sequence[Requirement]) -> Repair:
        """Return a repair with exact builds for GPU packages, and ranges for the others."""
        moves_gpu = any(has_gpu_builds(need.name, self._matrix) for need in asked)
        names = {name for need in asked for name in (need.name, *self._matrix.package_named(need.name).served_by)}
        new = [
            build
            for build in repair.stack.builds
            if moves_gpu and build.name not in self.known and has_gpu_builds(build.name, self._matrix)
            if build.name in names or not self._context.package(build).optional
        ]
        builds = [
            build
            for build in (*repair.builds, *new)
            if build.name not in names or has_gpu_builds(build.name, self._matrix)
        ]
        bounds = [
            self._narrowed(need, repair.stack.get(need.name))
            for need in asked
            if not has_gpu_builds(need.name, self._matrix)
        ]
        bounds += [
            str(bound.requirement)
            for build in builds
            for bound in bounds_of(build, self._context)
            if (bound.pull or not bound.build)
            and (name := name_of(bound.requirement.name)) not in {*self._versions, *names}
            if not has_gpu_builds(name, self._matrix) and (bound.pull or repair.stack.get(name))
        ]
        parts = (name for build in builds for name in self._context.package(build).needs_no_newer)
        builds += [part for name in parts if (part := repair.stack.get(name)) and part not in builds]
        bounds += repair.bounds
        ranged = {name_of(bound) for bound in bounds if bound != name_of(bound)}
        return Repair(tuple(builds), tuple(bound for bound in dict.fromkeys(bounds) if bound not in ranged))

    def _narrowed(self, need: Requirement, chosen: Build | None) -> str:
        """Cap a range at the solver's choice, if an installer would go further."""
        versions = self._matrix.package_named(need.name).versions if chosen else ()
        if chosen and any(version > chosen.version and need.specifier.contains(version) for version in versions):
            need = copy(need)
            need.specifier = capped(need.specifier, f"<={chosen.version}")
        return spell(need)

    def remedy(self, repair: Repair) -> Remedy:
        """Return a repair as pins, and as the command of this installation's installer."""
        pins = (*(build.pin for build in repair.builds), *repair.bounds)
        if not pins:
            return Remedy()
        here, names = self._installation, list(map(name_of, pins))
        installer, bounds = here.installer, list(map(Requirement, repair.bounds))
        if not repair.builds and here.is_uv_project:  # `uv run` would undo anything else.
            project = ["--project", here.prefix[: -len("/.venv")]] if here.prefix.endswith(".venv") else []
            return Remedy(pins, shell_line(["uv", "add", *project, *pins], windows=installer.on_windows))
        if not repair.builds and here.from_conda.issuperset(names):
            words = ["conda", "install", *(["--prefix", here.prefix] if here.prefix else []), *pins]
            return Remedy(pins, shell_line(words, windows=installer.on_windows))
        newer = [need.name for need in bounds if not need.specifier and need.name in here.present]
        flags = [f"--upgrade-package={name}" for name in newer] if installer.is_uv else ["--upgrade"] * bool(newer)
        # With the frameworks named as they are, the installer steps back in a library rather than replace one.
        frameworks = [name for name in self._ranges.frameworks if name not in names and not repair.builds]
        if here.packages:
            held = [f"{name}=={self._versions[name]}" for name in frameworks]
        else:
            is_open = any(not need.specifier for need in bounds)
            held = [
                f"{name}=={self._versions[name].major}.{self._versions[name].minor}.*" for name in frameworks if is_open
            ]
        steps = installer.change(repair, self._versions, self._context, *held, *flags)
        return Remedy(pins, " && ".join(steps) or None)

    def reinstall(self, name: str) -> Remedy:
        """Return the command that puts a package's files back, or nothing if that could fetch another build."""
        version = self._versions.get(name)
        if has_gpu_builds(name, self._matrix) and not (name in self.known and self.known[name].index == PYPI):
            return Remedy()
        pin = f"{name}=={version.public}" if version else name
        flags = ["--force-reinstall", "--no-deps"]
        return Remedy((pin,), self._installation.installer.command("install", *flags, pin))


def spell(need: Requirement) -> str:
    """Return a requirement with its floor before its cap."""
    clauses = sorted(map(str, need.specifier), reverse=True)
    return str(need).removesuffix(str(need.specifier)) + ",".join(clauses)


def smallest(repairs: Iterable[tuple[Repair, int | None]]) -> Repair | None:
    """Return the repair with the fewest changes, then the one that goes the fewest days, and else the first."""
    choices = list(repairs)
    dated = all(days is not None for _, days in choices)
    return min(choices, key=lambda choice: (choice[0].cost, choice[1] if dated else 0), default=(None,))[0]
