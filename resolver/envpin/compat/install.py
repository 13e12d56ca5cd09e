"""Whether a build installs at all: platform, Python and glibc."""

from __future__ import annotations

from collections.abc import Iterator

from envpin.compat.context import Context, describe, unknown
from envpin.model import Build, Cause, Finding

INSTALL_CAUSES = frozenset((Cause.PLATFORM_UNSUPPORTED, Cause.PYTHON_UNSUPPORTED, Cause.GLIBC_TOO_OLD))
"""What an installer would refuse by itself."""


def _served(build: Build, context: Context) -> str:
    pythons = sorted(python for python in context.matrix.pythons if build.serves(python))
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
        fix = f"Use {_served(build, context)}, or another release of {build.name}."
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
    own, others = context.pythons(build), context.pythons(other)
    if own and others and set(own).isdisjoint(others):
        message = f"{build} serves {_served(build, context)} and {other} serves {_served(other, context)}"
        fix = "Use releases from the same period."
        yield Finding(Cause.PYTHON_UNSUPPORTED, "error", message, fix, build.origin, (build.name, other.name))
