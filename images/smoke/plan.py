"""The checks that apply to what is installed."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Callable, Iterator, Sequence

from smoke import environment, extension, frameworks, jittor_ops, kernels, linkage, nvcc, torch_ops, triton_ops
from smoke.check import Arch, Check, NotRun, on_each
from smoke.installed import present
from smoke.subjects import cpu_helpers, modules_of, needs_torch, subjects
from smoke.uses import run_use, uses

# Name, kernel, and the packages that it needs. "a|b" is either.
_OPERATIONS: tuple[tuple[str, Callable[[str], str], str], ...] = (
    ("elementwise", torch_ops.elementwise, "torch"),
    ("matmul", torch_ops.matmul, "torch"),
    ("convolution", torch_ops.convolution, "torch"),
    ("attention", torch_ops.attention, "torch"),
    ("triton", triton_ops.launch, "torch triton|pytorch-triton|triton-windows"),
    ("torch-compile", torch_ops.compiled, "torch"),
    ("torchvision", frameworks.torchvision_nms, "torch torchvision"),
    ("xformers", frameworks.xformers_attention, "torch xformers"),
    ("flash-attn", frameworks.flash_attention, "torch flash-attn"),
    ("transformers", frameworks.transformers_model, "torch transformers"),
    ("vllm", frameworks.vllm_operator, "torch vllm"),
    ("jax", frameworks.jax_matmul, "jax"),
    ("cupy", frameworks.cupy_matmul, "cupy|cupy-cuda*"),
    ("tensorflow", frameworks.tensorflow_convolution, "tensorflow|tensorflow-gpu"),
    ("onnxruntime", frameworks.onnxruntime_matmul, "onnxruntime|onnxruntime-gpu"),
    ("jittor", frameworks.jittor_unique, "jittor"),
)
_TRITON = ("triton", "pytorch-triton", "triton-windows")


def _installation(has_gpu: bool) -> Iterator[Check]:
    for distribution in sorted(subjects(), key=lambda each: (each.name != "torch", each.name)):
        if modules_of(distribution):
            name = distribution.name
            yield Check(f"import:{name}", environment.imports, (name, has_gpu), uses_torch=needs_torch(distribution))
    yield Check("pip-check", environment.pip_check, uses_torch=False)
    yield Check("libraries", linkage.libraries, uses_torch=False)
    if present("torch"):
        yield Check("symbols", linkage.symbols, uses_torch=False)
        if present("numpy"):
            yield Check("numpy-bridge", environment.numpy_bridge)
        if present("setuptools"):
            yield Check("extension-builder", extension.builder_imports)
    if present(*_TRITON) and sys.platform == "linux":
        yield Check("triton-toolchain", triton_ops.launcher_toolchain, uses_torch=False)
    if present("flashinfer-python") and not present("flashinfer-jit-cache*"):
        yield Check("flashinfer-toolchain", nvcc.flashinfer_toolchain, uses_torch=False)


def _offline_on_cpu(code: str) -> str:
    os.environ.update(HF_HUB_OFFLINE="1", YOLO_OFFLINE="true", YOLO_CONFIG_DIR=os.getcwd(), JAX_PLATFORMS="cpu")
    return run_use(code)


def _small_uses() -> Iterator[Check]:
    for use in uses("smoke").values():
        if use.applies:
            name = use.imports[0] if "*" in use.package else use.package
            on_torch = "torch" in use.needs or any("torch" in each.requires for each in subjects() if each.name == name)
            yield Check(f"use:{name}", _offline_on_cpu, (use.code,), uses_torch=on_torch)


def _for_architecture(arch: Arch) -> Iterator[Check]:
    if not present("jittor") or {each.name for each in subjects()} != {"jittor"}:
        yield Check(f"kernels:{arch.sm}", kernels.present_for, (arch,), arch=arch)
    if present("jittor"):
        yield Check(f"jittor-compile:{arch.sm}", jittor_ops.compile_for, (arch,), arch=arch, uses_torch=False)
    if present(*_TRITON):
        yield Check(f"triton-compile:{arch.sm}", triton_ops.compile_for, (arch,), arch=arch)
    if present("torch"):
        yield Check(f"extension-compile:{arch.sm}", extension.compile_for, (arch,), arch=arch)


def _operations(devices: tuple[str, ...], on_gpu: bool) -> Iterator[Check]:
    suffix = "" if on_gpu else ":cpu"
    for name, kernel, needs in _OPERATIONS:
        if all(present(*either.split("|")) for either in needs.split()):
            check = Check(name + suffix, on_each, (kernel, devices), on_gpu, uses_torch="torch" in needs.split())
            yield _unless_for_cpu(check, needs.replace("|", " ").split()[0]) if on_gpu else check
    if present("torch"):
        check = Check("all-reduce" + suffix, torch_ops.all_reduce, (devices if on_gpu else devices * 2,), on_gpu)
        yield _unless_for_cpu(check, "torch") if on_gpu else check


def _left_out(framework: str) -> str:
    raise NotRun(f"this {framework} is installed for the CPU, beside another framework for the GPU")


def _unless_for_cpu(check: Check, framework: str) -> Check:
    if framework not in cpu_helpers():
        return check
    return replace(check, function=_left_out, arguments=(framework,), uses_torch=False)


def _extension_launches(gpus: Sequence[Arch]) -> Iterator[Check]:
    kinds = sorted(set(gpus))
    if not kinds:
        yield Check("extension", extension.launch, ((),), needs_gpu=True)
    for arch in kinds:
        devices = tuple(f"cuda:{index}" for index, own in enumerate(gpus) if own == arch)
        name = "extension" if len(kinds) == 1 else f"extension:{arch.sm}"
        yield Check(name, extension.launch, (devices,), needs_gpu=True, arch=arch)


def devices_of(gpus: Sequence[Arch]) -> tuple[str, ...]:
    return tuple(f"cuda:{index}" for index in range(len(gpus)))


def plan(archs: Sequence[Arch], gpus: Sequence[Arch]) -> list[Check]:
    """`archs` are the targets, and `gpus` the architecture of each visible device."""
    checks = list(_installation(bool(gpus)))
    for arch in archs:
        checks += _for_architecture(arch)
    checks += _operations(("cpu",), on_gpu=False)
    checks += _small_uses()
    checks += _operations(devices_of(gpus), on_gpu=True)
    if present("torch"):
        checks += (_unless_for_cpu(check, "torch") for check in _extension_launches(gpus))
    return checks
