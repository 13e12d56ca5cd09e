"""One real operation for each installed framework. Each takes a device: `cpu` or `cuda:N`."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

from smoke.check import Arch, Inconclusive, NotRun, compare, index_of, require
from smoke.environment import WANTS_DRIVER
from smoke.installed import present
from smoke.torch_ops import TOLERANCE, attention_inputs, attention_reference, current, need_capability, place

_LEFT = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
_RIGHT = [[1.0, -1.0], [2.0, 0.5], [-3.0, 2.0]]
_PRODUCT = [[-4.0, 6.0], [-4.0, 10.5]]
_RECTIFIED = [[0.0, 6.0], [0.0, 10.5]]


def torchvision_nms(device: str) -> str:
    import torch
    from torchvision.ops import nms

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], device=device)
    compare("kept boxes", nms(boxes, torch.tensor([0.8, 0.9, 0.7], device=device), 0.5), [1, 2])
    return "nms"


def _check_attention(function: Any, device: str) -> None:
    """For functions that take (batch, tokens, heads, width)."""
    precision = "float32" if device == "cpu" else "float16"
    inputs = attention_inputs()
    got = function(*(place(tensor.transpose(1, 2).contiguous(), device, precision) for tensor in inputs))
    compare("attention", got.transpose(1, 2), attention_reference(*inputs), TOLERANCE[precision])


def _stand_in(*inputs: Any) -> Any:
    return attention_reference(*(tensor.transpose(1, 2) for tensor in inputs)).transpose(1, 2)


def xformers_attention(device: str) -> str:
    import xformers
    from xformers.ops import memory_efficient_attention

    # xformers only warns when its library does not load.
    fault = getattr(getattr(xformers, "_cpp_lib", None), "_cpp_library_load_exception", None)
    require(fault is None, f"its compiled library did not load: {fault}")
    if device == "cpu":
        _check_attention(_stand_in, device)
        return "its library loads; it has no CPU kernel, so a stand-in ran"
    with current(device):
        _check_attention(memory_efficient_attention, device)
    return "memory_efficient_attention"


def flash_attention(device: str) -> str:
    import flash_attn

    function = getattr(flash_attn, "flash_attn_func", None)
    if function is None:
        raise NotRun("this release has no flash_attn_func")
    _check_attention(_stand_in if device == "cpu" else function, device)
    return "its library loads; it has no CPU kernel, so a stand-in ran" if device == "cpu" else "flash_attn_func"


def transformers_model(device: str) -> str:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import torch
    from transformers import AutoModelForCausalLM, GPT2Config

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = AutoModelForCausalLM.from_config(config).eval()
    tokens = torch.arange(1, 9)[None]
    expected = model.double()(tokens).logits
    logits = model.float().to(device)(tokens.to(device)).logits
    compare("logits", logits, expected, TOLERANCE["float32"])
    logits.sum().backward()
    return "a tiny GPT-2, forward and backward"


def _rms_norm_stand_in(target: Any, source: Any, weight: Any, epsilon: float) -> None:
    target.copy_(source * weight * (source.square().mean(-1, keepdim=True) + epsilon).rsqrt())


def _vllm_operators() -> Any:
    """Return the module with vllm's kernels, which has had three places."""
    if importlib.util.find_spec("vllm._custom_ops"):
        # That module only logs a library that fails to load, and without NVML it looks for the wrong one.
        for library in filter(importlib.util.find_spec, ("vllm._C", "vllm._C_stable_libtorch")):
            importlib.import_module(library)
        return importlib.import_module("vllm._custom_ops")
    if importlib.util.find_spec("vllm._C"):
        return importlib.import_module("vllm._C").ops
    return importlib.import_module("vllm.layernorm_ops")


def vllm_operator(device: str) -> str:
    need_capability(device, Arch(7, 0), "vllm")
    import torch

    on_cpu = device == "cpu"
    try:
        rms_norm = _vllm_operators().rms_norm
    except ImportError as error:
        if on_cpu and WANTS_DRIVER.search(str(error)):
            raise NotRun(f"its operators load only beside a driver: {error}") from error
        raise
    values = attention_inputs()[0][0, 0]
    source = place(values, device, "float32" if on_cpu else "float16")
    target = torch.zeros_like(source)
    with current(device):
        (_rms_norm_stand_in if on_cpu else rms_norm)(target, source, torch.ones_like(source[0]), 1e-6)
    compare("rms_norm", target, values / (values * values).mean(-1, keepdim=True).sqrt(), TOLERANCE["float16"])
    return "it has rms_norm, but no CPU kernel, so a stand-in ran" if on_cpu else "rms_norm"


def jax_matmul(device: str) -> str:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import numpy

    where = jax.devices("cpu")[0] if device == "cpu" else jax.devices("gpu")[index_of(device)]
    left, right = (jax.device_put(numpy.array(rows, "float32"), where) for rows in (_LEFT, _RIGHT))
    compare("relu(a @ b)", jax.jit(lambda a, b: jax.nn.relu(a @ b))(left, right), _RECTIFIED)
    return "jit of a matmul"


def _check_arrays(module: Any) -> None:
    product = module.array(_LEFT, "float32") @ module.array(_RIGHT, "float32")
    compare("a @ b", product, _PRODUCT)
    compare("maximum", module.maximum(product, 0), _RECTIFIED)


def cupy_matmul(device: str) -> str:
    import cupy
    import numpy

    if device == "cpu":
        _check_arrays(numpy)
        return "it has no CPU kernel, so NumPy stood in"
    with cupy.cuda.Device(index_of(device)):
        _check_arrays(cupy)
    return "cuBLAS, and a kernel compiled by NVRTC"


def tensorflow_convolution(device: str) -> str:
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    import tensorflow

    if device != "cpu" and not tensorflow.config.list_physical_devices("GPU") and not present("nvidia-cuda-nvcc*"):
        raise Inconclusive("it lists no GPU, and takes CUDA from the system; install tensorflow[and-cuda]")
    tensorflow.config.set_soft_device_placement(False)
    name = "CPU:0" if device == "cpu" else f"GPU:{index_of(device)}"
    with tensorflow.device(name):
        product = tensorflow.nn.relu(tensorflow.matmul(_LEFT, _RIGHT))
        sums = tensorflow.nn.conv2d(tensorflow.ones((1, 4, 4, 2)), tensorflow.ones((3, 3, 2, 1)), 1, "VALID")
    require(product.device.endswith(name), f"it ran on {product.device}")
    compare("relu(a @ b)", product.numpy(), _RECTIFIED)
    compare("convolution", sums.numpy(), [18] * 4)
    return "matmul and convolution"


def _field(number: int, *parts: bytes) -> bytes:
    """A protobuf field of under 128 bytes."""
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def _onnx_model() -> bytes:
    """c = MatMul(a, b) on floats, IR version 7 and opset 13, written out so that `onnx` is not needed."""
    floats = _field(2, _field(1, b"\x08\x01"))
    node = _field(1, _field(1, b"a"), _field(1, b"b"), _field(2, b"c"), _field(4, b"MatMul"))
    ends = [_field(number, _field(1, name), floats) for number, name in ((11, b"a"), (11, b"b"), (12, b"c"))]
    return b"\x08\x07" + _field(7, node, _field(2, b"smoke"), *ends) + _field(8, b"\x10\x0d")


def onnxruntime_matmul(device: str) -> str:
    import numpy
    import onnxruntime

    provider, options = "CPUExecutionProvider", {}
    if device != "cpu":
        if not present("onnxruntime*-gpu"):
            raise NotRun("this is the CPU package; onnxruntime-gpu has the CUDA provider")
        provider, options = "CUDAExecutionProvider", {"device_id": index_of(device)}
        getattr(onnxruntime, "preload_dlls", lambda: None)()
    session = onnxruntime.InferenceSession(_onnx_model(), providers=[(provider, options)])
    session.disable_fallback()
    require(provider in session.get_providers(), f"{provider} did not load, and it fell back to the CPU")
    inputs = {"a": numpy.array(_LEFT, "float32"), "b": numpy.array(_RIGHT, "float32")}
    compare("a @ b", session.run(None, inputs)[0], _PRODUCT)
    return provider


def jittor_unique(device: str) -> str:
    """`unique` uses Thrust, which Jittor's own self-test leaves out."""
    if device not in ("cpu", "cuda:0"):
        return "left out: Jittor uses one device a process"
    import jittor

    jittor.flags.use_cuda = int(device != "cpu")
    compare("a @ b", jittor.matmul(jittor.array(_LEFT), jittor.array(_RIGHT)).numpy(), _PRODUCT)
    compare("unique", jittor.unique(jittor.array([3, 1, 3, 2, 1])).numpy(), [1, 2, 3])
    return "matmul and unique"
