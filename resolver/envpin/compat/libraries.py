"""NVIDIA's libraries: those that two builds both bring, and those that a build expects to find."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from packaging.requirements import Requirement

from envpin.compat.context import Context, describe, unknown
from envpin.compat.overlaps import library_of
from envpin.model import PYPI, Build, Cause, Finding, PartialVersion, Stack
from envpin.model.requirements import is_capped
from envpin.model.spans import are_disjoint

_CUDNN = re.compile(r"(?:libcudnn\w*\.so\.|cudnn\w*64_)(\d+)")


def check_pair(build: Build, other: Build, context: Context) -> Iterator[Finding]:
    if build.index != PYPI and context.package(build).kind == "framework" and not context.required(build, other.name):
        yield from _pinned_beside_declared(build, other, context)
    if context.package(build).kind == "plain" or context.package(other).kind == "plain":
        return
    if _needs_system_cuda(build, context) and context.package(other).kind == "framework":
        yield from _borrowed(build, other, context)
    if context.required(build, other.name) or context.required(other, build.name):
        return
    own = context.nvidia_libraries(build)
    if not own:
        return
    others = context.nvidia_libraries(other)
    if others and build.name < other.name:
        yield from _clashes(build, own, other, others, context)
    elif not others and other.cuda and other.index != PYPI and context.package(other).kind == "framework":
        if all(_takes_any_for(other.cuda, need) for name in own for need in context.required(build, name)):
            return
        message = f"the NVIDIA libraries that {other} pins are not known, and {build} pins its own"
        yield unknown(message, "Run `envpin lock`, which reads both.", build, other, avoided=True)


def _takes_any_for(cuda: PartialVersion, need: Requirement) -> bool:
    """Tell whether a requirement only sets a floor for CUDA's Python bindings, which are numbered as CUDA is."""
    is_floor = need.name.startswith("cuda-") and not is_capped(need) and not need.extras
    return is_floor and need.specifier.contains(f"{cuda.major}.99")


def _pinned_beside_declared(build: Build, library: Build, context: Context) -> Iterator[Finding]:
    """Yield a warning if a library is outside the CUDA or cuDNN major of a build whose own pins were not read."""
    stem = library_of(library.name)
    if not build.cuda or library.name not in (stem, f"{stem}-cu{build.cuda.major}"):
        return
    if stem == "nvidia-cudnn":
        fits = cudnn_major(build, context) in (None, str(library.version.major))
    else:
        too_old = library.version.major == build.cuda.major and library.version.release[:2] < build.cuda.parts[:2]
        fits = not (too_old and context.matrix.named_in("numbered_as_cuda", stem))
    if not fits:
        message = f"{library} is not the release that {build} was built with, and may not load"
        yield unknown(message, f"Leave {library.name} for {build.name} to choose.", build, library)


def _clashes(build: Build, own: list[str], other: Build, others: list[str], context: Context) -> Iterator[Finding]:
    names, fix = (build.name, other.name), "Use releases with the same CUDA, or separate environments."
    for name in sorted(set(own) & set(others)):
        first, second = (str(context.required(side, name)[0].specifier) for side in (build, other))
        if are_disjoint(first, second):
            message = f"{build} requires {name}{first} and {other} requires {name}{second}"
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "error", message, fix, build.origin, names)
            return
    stems = {library_of(name): name for name in others}
    for name in own:
        stem = library_of(name)
        if stems.get(stem, name) != name and context.matrix.named_in("one_copy", stem):
            message = f"{build} brings {name} and {other} brings {stems[stem]}, which overwrite each other's files"
            yield unknown(message, fix, build, other, avoided=True)
            return


@lru_cache(maxsize=4096)
def cudnn_major(build: Build, context: Context) -> str | None:
    for name in context.nvidia_libraries(build):
        if name.startswith("nvidia-cudnn"):
            return next((clause.version.split(".")[0] for clause in context.required(build, name)[0].specifier), None)
    return next((match[1] for match in map(_CUDNN.match, build.libraries) if match), None)


def _borrowed(build: Build, framework: Build, context: Context) -> Iterator[Finding]:
    """Yield what keeps a build that loads the system's CUDA from taking a framework's libraries instead."""
    if not build.cuda or not framework.cuda:
        return
    wanted, offered = cudnn_major(build, context), cudnn_major(framework, context)
    nvcc = context.target.nvcc
    if build.cuda.major != framework.cuda.major and not (nvcc and nvcc.major == build.cuda.major):
        library, theirs = f"CUDA {build.cuda.major}", f"CUDA {framework.cuda.major}"
    elif wanted and offered and wanted != offered:
        library, theirs = f"cuDNN {wanted}", f"cuDNN {offered}"
    else:
        if build.cuda.major == framework.cuda.major and not _lends(framework, build, context) and not nvcc:
            message = f"whether {describe(framework)} brings the libraries that {build} loads is not known"
            yield unknown(message, f"Install CUDA {build.cuda.major}, and pass --nvcc.", build, framework)
        return
    message = f"{build} loads {library} and {describe(framework)} brings {theirs}"
    fix = f"Install {library} on the system, or use releases that agree."
    names = (build.name, framework.name)
    yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, fix, build.origin, names, avoided=True)
    yield unknown(f"whether the system has {library} for {build} is not known", fix, build, framework)


def _needs_system_cuda(build: Build, context: Context) -> bool:
    own = context.package(build).cuda_from == "system" and not build.extra
    if own and build.is_prebuilt:
        own = not any(name.startswith("nvidia-cublas") for name in context.nvidia_libraries(build))
    return own and build.cuda is not None and context.uses_nvidia()


def check_build(build: Build, context: Context) -> Iterator[Finding]:
    nvcc = context.target.nvcc
    if _needs_system_cuda(build, context) and build.cuda and nvcc and nvcc.major != build.cuda.major:
        message = f"{build} loads CUDA {build.cuda.major} libraries, and the installed toolkit is {nvcc}"
        fix = f"Use a build for CUDA {nvcc.major}."
        yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, fix, build.origin, (build.name,), avoided=True)


def check_stack(stack: Stack, context: Context) -> Iterator[Finding]:
    for build in stack.builds:
        if not _needs_system_cuda(build, context) or not build.cuda:
            continue
        major, nvcc, cudnn = build.cuda.major, context.target.nvcc, cudnn_major(build, context)
        what = f"{build} loads CUDA {major}{f' and cuDNN {cudnn}' if cudnn else ''} from the system"
        lender = next((other for other in stack.builds if _lends(other, build, context)), None)
        if lender:
            message = f"{what}, or from {lender.name}'s wheels if {lender.name} is imported first"
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "note", message, "", build.origin, (build.name,))
        elif nvcc is None:
            yield unknown(what, f"Install CUDA {major}, and pass --nvcc.", build, missing="nvcc")
        elif nvcc.major != major:
            yield from (finding._replace(severity="error") for finding in check_build(build, context))
        elif cudnn:
            yield unknown(what, f"Run `envpin doctor` to look for cuDNN {cudnn}.", build, missing="cudnn")


def _lends(other: Build, build: Build, context: Context) -> bool:
    """Tell whether `other` brings NVIDIA's wheels for the CUDA that `build` loads. Old frameworks link theirs in."""
    if other is build or context.package(other).kind != "framework" or _needs_system_cuda(other, context):
        return False
    brings = any(name.startswith("nvidia-cudnn") for name in context.nvidia_libraries(other))
    return bool(brings and other.cuda and build.cuda and other.cuda.major == build.cuda.major)
