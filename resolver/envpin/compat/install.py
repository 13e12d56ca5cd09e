"""Whether a build, a dependency file or a lock installs at all: platform, Python and glibc."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from envpin.compat.context import Context, describe, unknown
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, PartialVersion, Target
from envpin.model.tags import PLATFORM_TAGS, python_fits

INSTALL_CAUSES = frozenset((Cause.PLATFORM_UNSUPPORTED, Cause.PYTHON_UNSUPPORTED, Cause.GLIBC_TOO_OLD))
"""What an installer would refuse by itself."""


@lru_cache(maxsize=4096)
def _served(build: Build, matrix: Matrix) -> str:
    pythons = sorted(filter(build.serves, matrix.pythons))
    if not pythons:
        return "an older Python"
    return f"Python {pythons[0]}" if len(pythons) == 1 else f"Python {pythons[0]} to {pythons[-1]}"


def check_build(build: Build, context: Context) -> Iterator[Finding]:
    target, names = context.target, (build.name,)
    if target.wheel_platform and build.platform not in (target.wheel_platform, "any", "source"):
        message = f"{build} has no wheel for {target.wheel_platform}"
        fix = f"Run `envpin resolve --platform {target.platform} {build.name}` for a release that has one."
        yield Finding(Cause.PLATFORM_UNSUPPORTED, "error", message, fix, build.origin, names)
    if target.python and not build.serves(target.python):
        message = f"{build} has no build for Python {target.python}"
        fix = f"Use {_served(build, context.matrix)}, or another release of {build.name}."
        yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, fix, build.origin, names)
    if target.glibc and build.glibc and target.glibc.below(build.glibc):
        message = f"{build} needs glibc {build.glibc}, and the machine has {target.glibc}"
        fix = f"Use an older release of {build.name}, or a container with a newer base."
        yield Finding(Cause.GLIBC_TOO_OLD, "error", message, fix, build.origin, names)
    if build.yanked:
        message = f"{build} was yanked from its index"
        yield Finding(Cause.EXCLUDED, "warning", message, "Use a neighbouring release.", build.origin, names)
    if not build.confirmed:
        yield _unread(build, context)


def _unread(build: Build, context: Context) -> Finding:
    if build.source:
        message = f"no source settles that {describe(build)} exists, or which kernels it has"
    else:
        message = f"the matrix has no {build} for {context.target.wheel_platform or 'this platform'}"
    index = " --index URL" if build.version.local or build.name not in context.matrix.names else ""
    return unknown(message, f"Check the version, or run `envpin harvest {build.name}{index} --matrix DIR`.", build)


def check_pair(build: Build, other: Build, context: Context) -> Iterator[Finding]:
    if context.target.python or build.name > other.name:
        return
    if context.pythons(build) and context.pythons(other) and not context.share_a_python(build, other):
        message = " and ".join(f"{side} serves {_served(side, context.matrix)}" for side in (build, other))
        fix = "Use releases from the same period."
        yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, fix, build.origin, (build.name, other.name))


class FileLimits(NamedTuple):
    """The platforms and Pythons that a file is for, which an installer enforces whatever its pins are."""

    platforms: tuple[str, ...] = tuple(PLATFORM_TAGS)
    python: str = ""
    unread: tuple[str, ...] = ()
    """The file's install steps that could not be followed."""
    empty: str = ""
    """The file's name, if it lists no package."""

    def admits(self, python: PartialVersion) -> bool:
        return python_fits(self.python, python, any_patch=True)


def check_file(limits: FileLimits, pinned: Sequence[Build], context: Context) -> Iterator[Finding]:
    """Yield an error if a file is not for the target, or for none of the Pythons that its `pinned` builds serve."""
    target = context.target
    if limits.empty:
        yield Finding(
            Cause.EXCLUDED,
            "warning",
            f"found no requirements in {limits.empty}",
            "Check that this is the file you meant.",
        )
    for step in limits.unread:
        yield unknown(f"not read: {step}", "Check what is installed: pip list | envpin check -r -")
    if target.wheel_platform and target.wheel_platform not in limits.platforms:
        message = f"the file is for {', '.join(limits.platforms) or 'another platform'}, not {target.platform}"
        yield Finding(Cause.PLATFORM_UNSUPPORTED, "error", message, "Lock again for this platform.")
    pythons = [target.python] if target.python else context.matrix.pythons
    usable = [python for python in pythons if all(python in context.pythons(build) for build in pinned)]
    if usable and not any(map(limits.admits, usable)):
        other = f"not {target.python}" if target.python else f"and its pins serve {min(usable)} to {max(usable)}"
        message = f"the file is for Python {limits.python}, {other}"
        yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, "Change the Python, or the pins.")


def check_project(requires_python: str, target: Target) -> Iterator[Finding]:
    """Yield an error if a project does not take the target's Python."""
    if target.python and not python_fits(requires_python, target.python, any_patch=True):
        message = f"the project requires Python {requires_python}, not {target.python}"
        yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, "Give another --python, or pass --relax.")


def check_lock(platform: str, glibc: tuple[PartialVersion, str] | None, machine: Target) -> Iterator[Finding]:
    """Yield an error if a machine cannot install a lock. `glibc` is its wheels' floor, and whose that is."""
    if Target(platform=platform).wheel_platform != machine.wheel_platform:
        message = f"the lock is for {platform}, and this machine is {machine.platform}"
        fix = f"Sync it there, or lock again with --platform {machine.platform}."
        yield Finding(Cause.PLATFORM_UNSUPPORTED, "error", message, fix)
    elif glibc and machine.glibc and machine.glibc.below(glibc[0]):
        message = f"the locked {glibc[1]} needs glibc {glibc[0]}; this machine has {machine.glibc}"
        yield Finding(Cause.GLIBC_TOO_OLD, "error", message, f"Lock again with --glibc {machine.glibc}.")
