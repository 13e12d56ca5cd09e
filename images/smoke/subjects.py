"""Which of the installed packages the checks speak of."""

from __future__ import annotations

import re
from functools import lru_cache

from smoke.installed import Distribution, distributions, matches, present
from smoke.uses import uses

FRAMEWORKS = ("torch", "triton", "jax", "tensorflow", "cupy*", "jittor")

# These ship their kernels in the wheel, so a build without any is a CPU build.
WITH_KERNELS = ("torch", "torchvision", "xformers", "flash-attn", "onnxruntime-gpu")
_SUPPORT = ("jax-cuda*", "jaxlib")


def _on_a_framework(distribution: Distribution) -> bool:
    return any(matches(name, FRAMEWORKS) for name in distribution.requires)


def subjects() -> list[Distribution]:
    """The packages of uses.ini, those compiled here, and those on a framework that nothing else pulled in.

    A package that only came as a dependency is checked through its parent, which may never load it on this GPU.
    What an editable project requires counts as asked for.
    """
    everything = distributions().values()
    pulled_in = {name for distribution in everything if not distribution.source for name in distribution.requires}
    return [
        distribution
        for distribution in everything
        if matches(distribution.name, (*uses("smoke"), *_SUPPORT))
        or (distribution.name not in pulled_in and (_on_a_framework(distribution) or distribution.compiled_here))
    ]


def modules_of(distribution: Distribution) -> list[str]:
    if matches(distribution.name, _SUPPORT):
        return []
    listed = next((use.imports for name, use in uses("smoke").items() if matches(distribution.name, [name])), [])
    return listed or distribution.modules


def needs_torch(distribution: Distribution) -> bool:
    """Whether torch is loaded first. An extension that was compiled here seldom declares that it needs it."""
    return distribution.name == "torch" or "torch" in distribution.requires or distribution.compiled_here


def _reaches_gpus(framework: str) -> bool:
    """Tell from the installed files whether a framework came with what it needs for NVIDIA's GPUs."""
    own = distributions()[framework]
    if framework == "torch":
        return any("torch_cuda" in name for name in own.files)
    if framework == "jax":
        jaxlib = distributions().get("jaxlib")
        return present("jax-cuda*") or bool(jaxlib and "cuda" in jaxlib.version)
    # Only TensorFlow's CUDA extra brings both, of one major. Without them it would need a toolkit on the system.
    config = own.info.parent / "tensorflow/python/platform/build_info.py"
    built = re.search(r"cuda_version\W+(\d+)\.", config.read_text(encoding="utf-8")) if config.is_file() else None
    majors = {
        each.version.split(".")[0] for name, each in distributions().items() if name.startswith("nvidia-cuda-nvcc")
    }
    return bool(built and built[1] in majors)


@lru_cache(maxsize=None)
def cpu_helpers() -> list[str]:
    """Return the frameworks that were installed for the CPU, beside another that is there for the GPU."""
    installed = [name for name in ("torch", "jax", "tensorflow") if present(name)]
    for_cpu = [name for name in installed if not _reaches_gpus(name)]
    return for_cpu if for_cpu != installed or present("cupy*", "onnxruntime*-gpu") else []
