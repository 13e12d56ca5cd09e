"""What every family of rules needs to know: the target, the matrix, and how builds read on that target."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from packaging.requirements import Requirement

from envpin.matrix.cuda import Cuda
from envpin.matrix.package import Package, Rule
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, PartialVersion, Target
from envpin.model.requirements import applies, name_of, parse_stored

TORCH = "torch"
"""The package that `kind = "extension"`, `links` and `against` refer to."""
NUMPY = "numpy"
"""The package that `numpy_abi` refers to."""


def describe(build: Build) -> str:
    """Return a name such as `torch 2.1.2 (cu121)`, with the variant, where the version does not show it."""
    return f"{build} ({build.variant})" if build.variant and not build.version.local else str(build)


def unknown(
    message: str, fix: str, *builds: Build, missing: str = "", avoided: bool = False, run: bool = False
) -> Finding:
    """Return a finding that a fact is missing. `run` says that a passing record of these builds supplies it."""
    names = tuple(build.name for build in builds)
    return Finding(Cause.NOT_JUDGED, "warning", message, fix, "", names, missing, avoided, settled_by_run=run)


def needs_flag(field: str, message: str, *builds: Build) -> Finding:
    return unknown(message, f"Pass --{field}.", *builds, missing=field)


@cache
def _applies(text: str, platform: str, python: PartialVersion, extra: str) -> bool:
    return applies(parse_stored(text), platform, python, extra)


class Context:
    """A target and a matrix, with what has been worked out about builds on that target."""

    def __init__(self, target: Target, matrix: Matrix) -> None:
        self.target = target
        self.matrix = matrix
        self.cuda: Cuda = matrix.cuda
        self._packages: dict[str, Package] = {}
        self._required: dict[tuple[Build, str], list[Requirement]] = {}
        self._ranged: dict[Build, dict[str, list[str]]] = {}
        self._libraries: dict[Build, list[str]] = {}
        self._pythons: dict[Build, list[PartialVersion]] = {}
        self._python_sets: dict[Build, set[str]] = {}
        self._with_tools: dict[tuple[object, ...], Context] = {}
        self.live_rules: dict[tuple[Build | str, str], list[Rule]] = {}
        """The memory of `rules`: those that can apply on this target, by build or package and then by peer."""

    def with_tools(self, **tools: PartialVersion | None) -> Context:
        """Return the context of the same target with another nvcc or host compiler."""
        if (key := tuple(tools.items())) not in self._with_tools:
            self._with_tools[key] = Context(replace(self.target, **tools), self.matrix)  # type: ignore[arg-type]
        return self._with_tools[key]

    def package(self, build: Build) -> Package:
        return self._packages.get(build.name) or self._packages.setdefault(build.name, self.matrix.package_of(build))

    def pythons(self, build: Build) -> list[PartialVersion]:
        """Return the Pythons that the build may run under here, oldest first."""
        if self.target.python:
            return [self.target.python]
        if build not in self._pythons:
            self._pythons[build] = sorted(filter(build.serves, self.matrix.pythons))
        return self._pythons[build]

    def share_a_python(self, build: Build, other: Build) -> bool:
        return bool(self.target.python) or not self._python_set(build).isdisjoint(self._python_set(other))

    def _python_set(self, build: Build) -> set[str]:
        if build not in self._python_sets:
            self._python_sets[build] = {python.text for python in self.pythons(build)}
        return self._python_sets[build]

    def mentioned(self, build: Build) -> dict[str, list[str]]:
        """Return a build's requirements by name, with markers not yet applied."""
        return self.package(build).requirements_of(build)

    def required(self, build: Build, name: str) -> list[Requirement]:
        """Return what `build` surely requires of a package: with Python unknown, under every Python that it serves."""
        if (needs := self._required.get((build, name))) is None:
            texts = self.mentioned(build).get(name, ())
            needs = self._required[build, name] = [parse_stored(text) for text in texts if self.applies(text, build)]
        return needs

    def checked(self, build: Build, name: str) -> list[Requirement]:
        """Return what `build` asserts of a package when it is imported."""
        return [parse_stored(text) for text in build.checks if name_of(text) == name and self.applies(text, build)]

    def ranged(self, build: Build) -> dict[str, list[str]]:
        """Return the ranges that a build surely sets for packages which the matrix leaves to the installer."""
        if build not in self._ranged:
            matrix, found = self.matrix, self._ranged.setdefault(build, {})
            for name, texts in self.mentioned(build).items():
                if name not in matrix.names and not matrix.named_in("nvidia_libraries", name):
                    bounded = (text for text in texts if not set(text.partition(";")[0]).isdisjoint("<>="))
                    if kept := [text for text in bounded if self.applies(text, build)]:
                        found[name] = kept
        return self._ranged[build]

    def applies(self, text: str, build: Build) -> bool:
        """Return whether the marker of one of a build's requirements surely holds here."""
        if ";" not in text:
            return True
        platform, pythons = self.platform_of(build), self.pythons(build)
        return all(_applies(text, platform, python, build.extra) for python in {*pythons[:1], *pythons[-1:]})

    def extras(self, build: Build) -> list[tuple[Build, set[str]]]:
        """Return the same build with each GPU extra, and the packages that the extra adds."""
        package = self.package(build)
        offers = package.builds_of(build.version, build.platform) if package.gpu_extras else []
        offers = [offer for offer in offers if offer.extra and offer.pythons == build.pythons]
        return [(offer, self._required_names(offer) - self._required_names(build)) for offer in offers]

    def _required_names(self, build: Build) -> set[str]:
        return {name for name in self.mentioned(build) if self.required(build, name)}

    def nvidia_libraries(self, build: Build) -> list[str]:
        """Return the packages of NVIDIA's libraries that a build brings."""
        if build not in self._libraries:
            names = (name for name in self.mentioned(build) if self.matrix.named_in("nvidia_libraries", name))
            self._libraries[build] = [name for name in names if self.required(build, name)]
        return self._libraries[build]

    def platform_of(self, build: Build) -> str:
        return self.target.wheel_platform or ("linux" if build.platform in ("any", "source") else build.platform)

    def uses_nvidia(self) -> bool:
        """Return False only when the target is known to have no NVIDIA GPU."""
        return not self.target.gpus or bool(self.target.nvidia)
