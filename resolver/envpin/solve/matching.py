"""The builds and platforms that a set of pins can mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.compat.context import Context
from envpin.compat.stand_ins import labelled
from envpin.matrix.package import Package
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Target
from envpin.model.requirements import exact_pin, name_of
from envpin.model.tags import variant_in
from envpin.solve.order import best_first, members

_ABI_IN_TAG = re.compile(r"cxx11abi(true|false)")


class Unversioned(Requirement):
    """A package that is known to be installed, at a version that nobody stated. Findings call it by its name alone."""


def platforms_of(target: Target) -> list[str]:
    """The platforms that the target can be, likeliest first. Its other facts can rule some out."""
    fixed = target.platform or next((gpu.platform for gpu in target.gpus if gpu.platform), None)
    if fixed or target.msvc:
        return [fixed or "windows"]
    linux_only = target.glibc or target.gcc or (target.driver and len(target.driver.parts) > 2)
    return ["linux", "linux-aarch64"] if linux_only else ["linux", "windows", "linux-aarch64"]


def matching_builds(pins: Sequence[Requirement], context: Context, exact: bool) -> list[Build]:
    """The builds that all the pins of one package can mean, best first; a stand-in if the matrix has none."""
    name, matrix = name_of(pins[0].name), context.matrix
    specifier = SpecifierSet(",".join(str(pin.specifier) for pin in pins))
    pinned = exact_pin(specifier)
    tag = (pinned.local or "") if pinned else ""
    extras = {name_of(extra) for pin in pins for extra in pin.extras}
    packages = members(name, matrix) or [package_named(name, matrix)]
    if not any(pin.url for pin in pins) or any(build.url for package in packages for build in package.builds):
        for span in _spans(specifier, pinned, exact):
            matching = [
                (package, release)
                for package in packages
                for release in package.versions
                if span.contains(release, prereleases=True)
            ]
            for platform in (context.target.wheel_platform, None):
                found = [
                    build
                    for package, release in matching
                    for build in _of_release(package, release, tag, extras, platform, context)
                ]
                # A platform lacks a build for certain only on PyPI, whose files were listed.
                if found and (platform or not (tag or context.target.cuda)):
                    found = [build for build in found if not build.yanked] or found
                    return (
                        [labelled(build, build.name) for build in found] if isinstance(pins[0], Unversioned) else found
                    )
    return [_stand_in(packages[0], pinned, context)] if pinned else []


def package_named(name: str, matrix: Matrix) -> Package:
    return matrix.package_of(Build(name, Version("0"), "any"))


def _spans(specifier: SpecifierSet, pinned: Version | None, exact: bool) -> list[SpecifierSet]:
    """Return the ranges to try in turn: `==1.10` is some 1.10.x, and `==2.8.0` else a 2.8.0.postN."""
    if pinned is None:
        return [specifier]
    others = ",".join(str(clause) for clause in specifier if exact_pin(SpecifierSet(str(clause))) != pinned)
    precise, loose = (SpecifierSet(f"=={text},{others}") for text in (pinned.public, f"{pinned.base_version}.*"))
    if exact or pinned.public != pinned.base_version:
        return [precise]
    return [loose] if len(pinned.release) < 3 else [precise, loose]


def _of_release(
    package: Package, release: Version, tag: str, extras: set[str], platform: str | None, context: Context
) -> list[Build]:
    builds = package.builds_of(release, platform)
    offered = extras.intersection(build.extra for build in builds)
    builds = [build for build in builds if (build.extra in offered if offered else not build.extra)]
    cuda = context.target.cuda
    if tag:
        # torch reports a tag even where PyPI's file name has none.
        tagged = [build for build in builds if build.version.local == tag]
        builds = tagged or [build for build in builds if build.variant == tag]
    elif (
        cuda
        and (package.kind == "framework" or package.follows)
        and any(build.cuda for build in package.builds_of(release))
    ):
        builds = best_first([build for build in builds if build.cuda and build.cuda.agrees(cuda)], context)[:1]
    else:
        untagged = [build for build in builds if not build.version.local]
        on_pypi = [build for build in untagged if build.index == PYPI]
        # PyTorch's index gives some of torch's companions no tag, so their version cannot say where they are from.
        builds = on_pypi if on_pypi and not package.follows else untagged
    return best_first(builds, context)


def _stand_in(package: Package, version: Version, context: Context) -> Build:
    """Return a build that the matrix lacks, with the CUDA and ABI that a tag such as `cu122cxx11abifalse` states."""
    tag, facts = version.local or "", dict[str, object]()
    variant = variant_in(tag)
    if not variant and context.target.cuda and package.kind == "framework":
        facts["cuda"] = str(context.target.cuda)
    if match := _ABI_IN_TAG.search(tag):
        facts["cxx11_abi"] = match[1] == "true"
    build = package.unread(version, variant, **facts)
    # An unlisted release of a package that only exists as source is still compiled.
    newest = package.builds_of(next(iter(package.versions))) if package.versions and not tag else []
    return (
        replace(build, platform="source") if newest and all(other.platform == "source" for other in newest) else build
    )
