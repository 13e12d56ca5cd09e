"""The checks that follow from what is installed: a dependency's import, a library's use, and the quick kernels."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any, Callable, Iterator, Sequence

from smoke.check import Arch
from smoke.environment import _load as load
from smoke.installed import Distribution, distributions, normalise
from smoke.plan import plan
from smoke.subjects import modules_of, needs_torch
from smoke.uses import run_use, uses

# The smoke checks that take seconds, each with the module that it speaks of.
_ON_CPU = {"numpy-bridge": "torch", "matmul:cpu": "torch"}
_ON_GPU = dict.fromkeys(("numpy-bridge", "elementwise", "matmul", "convolution", "attention"), "torch")
for _name in ("torchvision", "xformers", "transformers", "jax", "tensorflow", "onnxruntime"):
    _ON_CPU[f"{_name}:cpu"] = _ON_GPU[_name] = _name
_ON_GPU.update({"flash-attn": "flash_attn", "cupy": "cupy"})


def _modules(distribution: Distribution, imported: Sequence[str]) -> list[str]:
    """Return the modules that stand for a distribution. Many also ship strays, such as `examples`."""
    modules = modules_of(distribution)
    own = [name for name in modules if name.partition(".")[0] in imported]
    return own or [name for name in modules if normalise(name) in distribution.name] or modules[:1]


def survey(dependencies: Sequence[str], imported: Sequence[str], gpus: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the probes for these direct dependencies, and for the top-level modules that the project imports."""
    tops = set(imported)
    for distribution in filter(None, map(distributions().get, dependencies)):
        modules = _modules(distribution, imported)
        tops.update(name.partition(".")[0] for name in modules)
        if modules:
            first = ["torch"] if needs_torch(distribution) and "torch" in distributions() else []
            about = [name.partition(".")[0] for name in modules]
            yield {"kind": "import", "subject": distribution.name, "arguments": [*first, *modules], "about": about}
    installed = {module for distribution in distributions().values() for module in distribution.modules}
    for module in sorted(_small_uses().keys() & tops & installed):
        yield {"kind": "use", "subject": module, "about": [module]}
    for name in _smoke_checks(tuple(gpus)):
        top = (_ON_GPU if gpus else _ON_CPU).get(name)
        if top and (top in tops or top == "torch"):
            yield {"kind": "kernel" if gpus else "use", "subject": name, "arguments": list(gpus), "about": [top]}


def _small_uses() -> dict[str, Callable[[], object]]:
    """Return the uses by top-level module. The frameworks' own are the smoke kernels."""
    return {use.imports[0]: partial(run_use, use.code) for use in uses("start").values() if use.applies}


@lru_cache(maxsize=None)
def _smoke_checks(gpus: tuple[str, ...]) -> dict[str, Callable[[], object]]:
    checks = plan([], [Arch.parse(gpu) for gpu in gpus])
    return {check.name: partial(check.function, *check.arguments) for check in checks}


def run_surveyed(kind: str, subject: str, arguments: Sequence[str]) -> None:
    if kind == "import":
        for module in arguments:
            load(module)
    else:
        (_small_uses().get(subject) or _smoke_checks(tuple(arguments))[subject])()
