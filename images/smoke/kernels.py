"""Whether the installed binaries hold code that a GPU of some architecture can run."""

from __future__ import annotations

import pickle
import re
from pathlib import Path

from smoke.check import Arch, NotRun, require
from smoke.elf import Code, Library
from smoke.installed import Distribution, distributions, matches, present
from smoke.subjects import WITH_KERNELS, cpu_helpers, subjects

_NVIDIA = ("nvidia-cublas*", "nvidia-cudnn-cu*")


def torch_code() -> set[Code]:
    """torch's own list. Its library also holds a few kernels for GPUs that the rest was not compiled for."""
    import torch

    flags = torch._C._cuda_getArchFlags() if torch.version.cuda else ""
    found = re.findall(r"(sm|compute)_(\d+)([af]?)", flags or "")
    return {Code(kind == "compute", Arch(*divmod(int(number), 10)), suffix) for kind, number, suffix in found}


def _code_of(distribution: Distribution) -> set[Code]:
    if distribution.name == "torch":
        return torch_code()
    return {code for path in distribution.libraries for code in Library(path).gpu_code()}


def _inventory() -> dict[str, set[Code]]:
    """Read once a run: the working directory is the run's own."""
    saved = Path("gpu-code.pickle")
    if not saved.exists():
        nvidia = [distribution for name, distribution in distributions().items() if matches(name, _NVIDIA)]
        saved.write_bytes(pickle.dumps({each.name: _code_of(each) for each in [*subjects(), *nvidia]}))
    inventory: dict[str, set[Code]] = pickle.loads(saved.read_bytes())
    return inventory


def verdict(inventory: dict[str, set[Code]], arch: Arch) -> str:
    faults, by_ptx, native = [], [], []
    for name, codes in inventory.items():
        usable = [code for code in codes if code.runs_on(arch)]
        if any(not code.ptx for code in usable):
            native.append(name)
        elif usable:
            by_ptx.append(name)
        elif codes:
            faults.append(f"{name} has only {' '.join(map(str, sorted(codes)))}")
        elif name in WITH_KERNELS:
            faults.append(f"{name} is a build without CUDA kernels")
    require(not faults, f"no kernels for {arch.sm}: " + "; ".join(faults))
    if by_ptx:
        raise NotRun(f"only PTX for {arch.sm} in {', '.join(by_ptx)}; only a driver can tell whether that runs")
    if not native:
        raise NotRun("no installed package holds compiled GPU code")
    return f"machine code in {', '.join(native)}"


def present_for(arch: Arch) -> str:
    inventory = _inventory()
    if "torch" in cpu_helpers():
        inventory = {name: codes for name, codes in inventory.items() if codes or name not in ("torch", "torchvision")}
    if present("jax") and not present("torch") and "jax" not in cpu_helpers():
        require(present("jax-cuda*") or inventory.get("jaxlib"), "jax has no CUDA plugin; install jax[cuda12]")
    if not any(distribution.libraries for distribution in subjects()):
        inventory = {name: codes for name, codes in inventory.items() if codes or name == "torch"}
    return verdict(inventory, arch)
