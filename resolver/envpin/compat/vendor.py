"""Whether a build is for the target's kind of accelerator."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from envpin.compat.context import Context, describe, needs_flag, unknown
from envpin.model import PYPI, Build, Cause, Finding, Gpu, Stack

_VARIANT_VENDORS = {"cu": "nvidia", "rocm": "amd", "xpu": "intel", "npu": "ascend"}


@cache
def _variant_vendors(variant: str) -> tuple[str, ...]:
    return tuple(vendor for prefix, vendor in _VARIANT_VENDORS.items() if variant.startswith(prefix))


def vendors_of(build: Build, context: Context) -> tuple[str, ...]:
    return _variant_vendors(build.variant) or context.package(build).vendors


def check_build(build: Build, context: Context) -> Iterator[Finding]:
    if context.package(build).kind == "plain":
        return
    if not context.target.gpus:
        yield needs_flag("gpu", "no GPU was named, so no build was judged against one", build)
    for gpu in context.target.gpus:
        yield from _on(gpu, build, context)


def _on(gpu: Gpu, build: Build, context: Context) -> Iterator[Finding]:
    package, names = context.package(build), (build.name,)
    runs_on_cpu = package.kind == "framework" or package.follows or package.optional or "cpu" in package.vendors
    if gpu.vendor == "cpu" or gpu.vendor in context.matrix.settings.get("backends", {}):
        if runs_on_cpu or build.variant == "cpu" or package.cpu_is_enough:
            return
    elif build.variant == "cpu":
        if not package.cpu_is_enough:
            where = f"PyPI's {build} for {build.platform}" if build.index == PYPI else str(build)
            message = f"{where} has no GPU code, so it cannot use {gpu}"
            fix = f"Run `envpin resolve {build.name}` with the same flags for a GPU build."
            yield Finding(Cause.CPU_ONLY_BUILD, "error", message, fix, build.origin, names)
        return
    vendors = vendors_of(build, context)
    if gpu.vendor not in vendors:
        message = f"{describe(build)} is built for {' and '.join(vendors)} GPUs, not for {gpu}"
        fix = f"Run `envpin resolve {build.name}` with the same flags to see whether another build fits."
        yield Finding(Cause.ARCH_NOT_IN_BUILD, "error", message, fix, build.origin, names)
    elif gpu.gfx and build.gfx is not None and gpu.gfx not in build.gfx:
        message = f"{describe(build)} has no kernels for {gpu}: it has {' '.join(build.gfx)}"
        yield Finding(Cause.ARCH_NOT_IN_BUILD, "error", message, "Use another ROCm build.", build.origin, names)
    elif gpu.gfx and build.gfx is None and package.kind == "framework":
        message = f"the AMD targets of {describe(build)} are not known"
        yield unknown(message, "Run `envpin smoke` on the machine.", build)


def check_stack(stack: Stack, context: Context) -> Iterator[Finding]:
    backends = context.matrix.settings.get("backends", {})
    frameworks = [build for build in stack.builds if context.package(build).kind == "framework"]
    for gpu in context.target.gpus:
        if frameworks and gpu.vendor in backends and not stack.get(backends[gpu.vendor]):
            message = f"{frameworks[0]} reaches {gpu} only through {backends[gpu.vendor]}"
            yield Finding(Cause.CPU_ONLY_BUILD, "error", message, f"Add {backends[gpu.vendor]}.", "matrix.toml")
