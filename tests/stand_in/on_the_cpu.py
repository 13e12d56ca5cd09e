"""Loaded into a real environment: what a check sends to `cuda:N` stays on the CPU.

NVIDIA's runtime refuses any driver but NVIDIA's, so torch and jax cannot go through the stand-in driver as Triton does.
This lets a check's own code run to its end, or up to an operator that exists only for CUDA.
"""

import contextlib
import importlib.util
import sys
import types


def _is_a_check(frame):
    return frame.f_globals.get("__name__", "").startswith("smoke.")


def _for_checks(owner, name, replacement):
    """Replace an attribute as the checks see it. Libraries keep the real one, which Dynamo looks into."""
    real = getattr(owner, name)

    class Chooser:
        def __get__(self, instance, kind):
            chosen = replacement if _is_a_check(sys._getframe(1)) else real
            return chosen if isinstance(owner, types.ModuleType) or instance is None else chosen.__get__(instance, kind)

        def __set__(self, instance, value):
            nonlocal real
            real = value

    if isinstance(owner, types.ModuleType):
        owner.__class__ = type("module", (type(owner),), {name: Chooser()})
    else:
        setattr(owner, name, Chooser())


def _inductor(config):
    if hasattr(config, "cpp_cache_precompile_headers"):  # They take longer than the one kernel that is built.
        config.cpp_cache_precompile_headers = False


def _torch(torch):
    def on_the_cpu(function):
        def cpu(value):
            if value is torch.float16:  # Older releases have no half precision on the CPU.
                return torch.float32
            return "cpu" if isinstance(value, str) and value.startswith("cuda:") else value

        return lambda *given, **named: function(*map(cpu, given), **{key: cpu(named[key]) for key in named})

    @contextlib.contextmanager
    def device(name):
        torch.cuda.is_available = lambda: True
        torch.cuda.current_stream = lambda device=None: types.SimpleNamespace(cuda_stream=0)
        yield

    for owner, name in ((torch, "tensor"), (torch, "full"), (torch.Tensor, "to")):
        _for_checks(owner, name, on_the_cpu(getattr(owner, name)))
    torch.nn.Module.to = on_the_cpu(torch.nn.Module.to)
    _for_checks(torch.cuda, "device", device)
    torch.cuda.get_device_capability = lambda device=None: (8, 0)
    torch.cuda.set_device = lambda device: None
    torch.cuda.current_device = lambda: 0
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    torch.backends.cudnn.is_acceptable = lambda tensor: True
    start = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend, *given, **named: start("gloo", *given, **named)


def _jax(jax):
    jax.config.update("jax_platforms", "cpu")
    real = jax.devices
    _for_checks(jax, "devices", lambda kind: real("cpu") * 2)


class _AfterImport:
    def find_spec(self, name, path=None, target=None):
        patch = {"torch": _torch, "torch._inductor.config": _inductor, "jax": _jax}.get(name)
        if patch is None:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), patch(module))
        return spec


sys.meta_path.insert(0, _AfterImport())
