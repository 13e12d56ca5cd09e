"""torch's own kernels. Each takes a device, and compares with double precision on the CPU."""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
import re
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from smoke.check import Arch, Inconclusive, NotRun, compare, describe, release, require

# float32 allows for TF32, which cuDNN uses by default.
TOLERANCE = {"float32": 5e-3, "float16": 1e-2, "bfloat16": 5e-2}


def sample(*shape: int, seed: int = 0) -> Any:
    import torch

    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def capability(device: str) -> Arch | None:
    import torch

    return None if device == "cpu" else Arch(*torch.cuda.get_device_capability(device))


def need_capability(device: str, floor: Arch, what: str) -> None:
    arch = capability(device)
    if arch and arch < floor:
        raise NotRun(f"{what} needs {floor.sm}, and this is {arch.sm}")


def current(device: str) -> Any:
    """Triton and some extensions launch on the current device, wherever the tensors are."""
    import torch

    return nullcontext() if device == "cpu" else torch.cuda.device(device)


def precisions(device: str) -> list[str]:
    arch = capability(device)
    if arch is None:
        return ["float32"]
    return ["float32", "float16", "bfloat16"] if arch >= Arch(8, 0) else ["float32", "float16"]


def place(tensor: Any, device: str, precision: str = "float32") -> Any:
    import torch

    return tensor.detach().to(getattr(torch, precision)).to(device)


def elementwise(device: str) -> str:
    values = sample(4096)
    placed = place(values, device)
    expected = [math.tanh(value) * 2 + value * value for value in values.tolist()]
    compare("tanh(x) * 2 + x * x", placed.tanh() * 2 + placed * placed, expected)
    compare("sum", placed.abs().sum(), math.fsum(map(abs, values.tolist())))
    return "4096 elements"


def matmul(device: str) -> str:
    left, right, bias = sample(64, 128), sample(128, 32, seed=1), sample(32, seed=2)
    expected = (left[:, :, None] * right[None]).sum(1)
    for precision in precisions(device):
        a, b, c = (place(tensor, device, precision) for tensor in (left, right, bias))
        compare(f"{precision} matmul", a @ b, expected, TOLERANCE[precision])
        compare(f"{precision} addmm", c.addmm(a, b), expected + bias, TOLERANCE[precision])
    return ", ".join(precisions(device))


def _convolve(image: Any, weight: Any) -> list[Any]:
    import torch

    image, weight = image.requires_grad_(), weight.requires_grad_()
    output = torch.nn.functional.conv2d(image, weight, padding=1)
    (output * output).mean().backward()
    return [output, image.grad, weight.grad]


def convolution(device: str) -> str:
    import torch

    image, weight = sample(2, 8, 16, 16), sample(8, 8, 3, 3, seed=1)
    if device != "cpu":
        require(torch.backends.cudnn.is_acceptable(place(image, device)), "torch will not use cuDNN")
    got = _convolve(place(image, device), place(weight, device))
    expected = _convolve(image, weight)
    for position, what in enumerate(("forward", "input gradient", "weight gradient")):
        compare(what, got[position], expected[position], TOLERANCE["float32"])
    return "forward and backward" + ("" if device == "cpu" else f", cuDNN {torch.backends.cudnn.version()}")


def attention_inputs() -> list[Any]:
    """Query, key and value, as (batch, heads, tokens, width)."""
    return [sample(1, 2, 32, 64, seed=seed) for seed in range(3)]


def attention_reference(query: Any, key: Any, value: Any) -> Any:
    return (query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1])).softmax(-1) @ value


def attention(device: str) -> str:
    import torch

    fused = getattr(torch.nn.functional, "scaled_dot_product_attention", None)
    inputs = attention_inputs()
    for precision in precisions(device):
        got = (fused or attention_reference)(*(place(tensor, device, precision) for tensor in inputs))
        compare(f"{precision} attention", got, attention_reference(*inputs), TOLERANCE[precision])
    return ("fused, " if fused else "unfused, ") + ", ".join(precisions(device))


def _to_compile(values: Any) -> Any:
    return (values.sin() * 2 + values).softmax(-1)


def compiled(device: str) -> str:
    """On the CPU it stops short of Inductor's C++ back end, which says nothing of the GPU's."""
    import torch

    if release(torch.__version__) < (2, 0):
        raise NotRun("torch.compile came with torch 2.0")
    if device != "cpu" and not importlib.util.find_spec("triton"):
        raise NotRun("torch.compile needs Triton, which is not installed")
    need_capability(device, Arch(7, 0), "torch.compile")
    backend = "aot_eager" if device == "cpu" else "inductor"
    try:
        function = torch.compile(_to_compile, backend=backend, fullgraph=True)
    except RuntimeError as error:
        if re.search(r"not (yet )?supported", str(error)) and re.search("Python|Windows", str(error)):
            raise NotRun(str(error)) from error
        raise
    importlib.import_module("torch._inductor.compile_fx")
    # Each device compiles anew, and Dynamo allows one function only so many compilations.
    importlib.import_module("torch._dynamo").reset()
    values = sample(8, 128)
    compare("compiled function", function(place(values, device)), _to_compile(values))
    return backend


def _reduce_as(rank: int, devices: tuple[str, ...], store: str) -> None:
    import torch
    import torch.distributed as distributed

    device, size = devices[rank], len(devices)
    if device != "cpu":
        torch.cuda.set_device(device)
    distributed.init_process_group("gloo" if device == "cpu" else "nccl", store, rank=rank, world_size=size)
    values = torch.full((1024,), rank + 1.0, device=device)
    distributed.all_reduce(values)
    compare(f"all-reduce on rank {rank}", values, [size * (size + 1) / 2] * 1024)
    distributed.destroy_process_group()


def all_reduce(devices: tuple[str, ...]) -> str:
    """One process a device: NCCL on GPUs, Gloo on the CPU."""
    import torch

    if sys.platform != "linux" or not torch.distributed.is_available():
        raise NotRun("NCCL exists only in Linux builds with torch.distributed")
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo")
    on_cpu = devices[0] == "cpu"

    def reduce(ranks: tuple[str, ...]) -> None:
        store = Path(tempfile.mkdtemp(dir="."), "store").resolve().as_uri()
        method = "fork" if on_cpu else "spawn"
        torch.multiprocessing.start_processes(_reduce_as, (ranks, store), nprocs=len(ranks), start_method=method)

    try:
        reduce(devices)
    except Exception as error:
        if on_cpu or len(devices) == 1:
            raise
        for device in devices:
            reduce((device,))
        raise Inconclusive(f"NCCL works on each GPU alone, and not between them: {describe(error)}") from None
    return f"{'Gloo' if on_cpu else 'NCCL'}, {len(devices)} rank(s)"
