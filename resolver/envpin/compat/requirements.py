"""Whether a build's metadata, and its own checks at import, accept the packages beside it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import product

from envpin.compat.abi import is_binary_extension
from envpin.compat.context import TORCH, Context, needs_flag, unknown
from envpin.model import Build, Cause, Finding, Stack
from envpin.model.requirements import applies, parse_stored
from envpin.model.spans import are_disjoint


def _by_python(build: Build, other: Build, context: Context) -> Iterator[Finding]:
    """Yield the unmet requirements that depend on the Python, for a target that states none."""
    mentioned = map(parse_stored, context.mentioned(build)[other.name])
    needs = [need for need in mentioned if need.marker and need not in context.required(build, other.name)]
    unmet = [need for need in needs if not need.specifier.contains(other.version, prereleases=True)]
    shared = [python for python in context.pythons(build) if python in context.pythons(other)] if unmet else []
    platform = context.platform_of(build)
    failing = {python: need for python in shared for need in unmet if applies(need, platform, python, build.extra)}
    if failing:
        python, need = next(iter(failing.items()))
        message = f"under Python {python}, {build} requires {other.name}{need.specifier}, not {other.version}"
        if len(failing) < len(shared):
            yield needs_flag("python", message, build, other)
        else:
            fix, names = f"Use another {build.name} or {other.name}.", (build.name, other.name)
            yield Finding(Cause.PACKAGE_VERSION_CONFLICT, "error", message, fix, build.origin, names)


def check_pair(build: Build, other: Build, context: Context) -> Iterator[Finding]:
    if context.target.python is None and other.name in context.mentioned(build):
        yield from _by_python(build, other, context)
    demands = [("requires", need) for need in context.required(build, other.name)]
    demands += [("checks at import for", need) for need in context.checked(build, other.name)]
    for verb, need in demands:
        if need.specifier.contains(other.version, prereleases=True):
            continue
        bound, names = f"{other.name}{need.specifier}", (build.name, other.name)
        message, fix = f"{build} {verb} {bound}, not {other.version}", f"Install '{bound}', or another {build.name}."
        cause = Cause.PACKAGE_VERSION_CONFLICT
        if other.name == TORCH and is_binary_extension(build, context):
            cause = Cause.TORCH_ABI_MISMATCH
        elif context.matrix.named_in("nvidia_libraries", other.name):
            cause = Cause.CUDA_LIBRARY_MISMATCH
            if any(clause.version.partition(".")[0] == str(other.version.major) for clause in need.specifier):
                yield unknown(f"{message}; pip refuses the pair, though the library may load", fix, build, other)
                continue
        yield Finding(cause, "error", message, fix, build.origin, names, advised=(bound, f"Use another {build.name}."))


@cache
def _exclude_each_other(first: str, second: str) -> bool:
    return are_disjoint(*(str(parse_stored(text).specifier) for text in (first, second)))


def check_shared(build: Build, other: Build, context: Context) -> Iterator[Finding]:
    """Yield an error if two builds ask for ranges of a third package that no release is in."""
    own, others = context.ranged(build), context.ranged(other)
    for name in sorted(own.keys() & others.keys()):
        for first, second in product(own[name], others[name]):
            if _exclude_each_other(first, second):
                spans = (f"{name}{parse_stored(text).specifier}" for text in (first, second))
                message = "{0} requires {2} and {1} requires {3}".format(build, other, *spans)
                fix, names = f"Use another {build.name} or {other.name}.", (build.name, other.name)
                yield Finding(Cause.PACKAGE_VERSION_CONFLICT, "error", message, fix, build.origin, names)
                return


def check_stack(stack: Stack, context: Context) -> Iterator[Finding]:
    """Yield a warning for a package that gets its GPU support from an extra whose packages are absent."""
    for build in stack.builds if context.target.nvidia else ():
        package = context.package(build)
        if build.extra or not package.gpu_extras or build.cuda or build.variant:
            continue
        offers = context.extras(build)
        plugins = {name for _, brought in offers for name in brought}
        required = (other for other in stack.builds if other.cuda and context.required(build, other.name))
        if plugins.isdisjoint(stack.packages) and not any(required):
            fix = f"Add the extra, as in '{offers[0][0].pin}'." if offers else "Add its GPU plugin to the pins."
            yield unknown(f"{build} runs on the CPU unless its GPU plugin is installed", fix, build)
