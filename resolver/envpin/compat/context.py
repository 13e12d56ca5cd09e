"""What every family of rules needs to know: the target, the matrix, and how builds read on that target."""

from __future__ import annotations

from packaging.requirements import Requirement

from envpin.matrix.cuda import Cuda
from envpin.matrix.package import Package
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, PartialVersion, Target
from envpin.model.requirements import applies, parse_stored

TORCH = "torch"
"""The package that `kind = "extension"`, `links` and `against` refer to."""
NUMPY = "numpy"
"""The package that `numpy_abi` refers to."""


def describe(build: Build) -> str:
    """`torch 2.1.2 (cu121)`: with the variant, where the version does not show it."""
    return f"{build} ({build.variant})" if build.variant and not build.version.local else str(build)


def unknown(message: str, fix: str, *builds: Build, missing: str = "", avoided: bool = False) -> Finding:
    names = tuple(build.name for build in builds)
    return Finding(Cause.NOT_JUDGED, "warning", message, fix, "", names, missing, avoided)


def needs_flag(field: str, message: str, *builds: Build) -> Finding:
    return unknown(message, f"Pass --{field}.", *builds, missing=field)


class Context:
    def __init__(self, target: Target, matrix: Matrix) -> None:
        self.target = target
        self.matrix = matrix
        self.cuda: Cuda = matrix.cuda
        self._required: dict[tuple[Build, str], list[Requirement]] = {}
        self._libraries: dict[Build, list[str]] = {}
        self._pythons: dict[Build, list[PartialVersion]] = {}

    def package(self, build: Build) -> Package:
        return self.matrix.package_of(build)

    def pythons(self, build: Build) -> list[PartialVersion]:
        """The Pythons that the build may run under here."""
        if self.target.python:
            return [self.target.python]
        if build not in self._pythons:
            self._pythons[build] = sorted(python for python in self.matrix.pythons if build.serves(python))
        return self._pythons[build]

    def mentioned(self, build: Build) -> dict[str, list[str]]:
        """Its requirements by name, with markers not yet applied."""
        return self.package(build).requirements_of(build)

    def required(self, build: Build, name: str) -> list[Requirement]:
        """What `build` surely requires of a package here: with Python unknown, under every Python that it serves."""
        texts = self.mentioned(build).get(name)
        if not texts:
            return []
        if (build, name) not in self._required:
            self._required[build, name] = [need for need in map(parse_stored, texts) if self.applies(need, build)]
        return self._required[build, name]

    def extras(self, build: Build) -> list[tuple[Build, set[str]]]:
        """The same files with each GPU extra, and the packages that it adds."""
        package = self.package(build)
        offers = package.builds_of(build.version, build.platform) if package.gpu_extras else []
        return [
            (
                offer,
                {
                    name
                    for name in self.mentioned(offer)
                    if self.required(offer, name) and not self.required(build, name)
                },
            )
            for offer in offers
            if offer.extra and offer.pythons == build.pythons
        ]

    def nvidia_libraries(self, build: Build) -> list[str]:
        """The packages of NVIDIA's libraries that a build brings."""
        if build not in self._libraries:
            names = (name for name in self.mentioned(build) if self.matrix.named_in("nvidia_libraries", name))
            self._libraries[build] = [name for name in names if self.required(build, name)]
        return self._libraries[build]

    def applies(self, need: Requirement, build: Build) -> bool:
        if need.marker is None:
            return True
        platform, pythons = self.platform_of(build), self.pythons(build)
        return all(applies(need, platform, python, build.extra) for python in {*pythons[:1], *pythons[-1:]})

    def platform_of(self, build: Build) -> str:
        return self.target.wheel_platform or ("linux" if build.platform in ("any", "source") else build.platform)

    def uses_nvidia(self) -> bool:
        """False only when the target is known to have no NVIDIA GPU."""
        return not self.target.gpus or bool(self.target.nvidia)
