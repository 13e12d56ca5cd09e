"""This machine, as a target."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from envpin.host.amd import detect_amd
from envpin.host.devices import CUDA_VARIABLE, GpuDevice, GpuReport, amd_variables, visible
from envpin.host.environment import Environment, find_environment
from envpin.host.nvidia import detect_nvidia
from envpin.host.system import System, detect_system
from envpin.host.toolchain import Tool, find_tools
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Arch, Gpu, Target
from envpin.util.errors import InputError

ROOT = Path("/")


@dataclass(frozen=True)
class Machine:
    system: System
    nvidia: GpuReport
    amd: GpuReport
    tools: tuple[Tool, ...]

    @property
    def all_devices(self) -> tuple[GpuDevice, ...]:
        return (*self.nvidia.devices, *self.amd.devices)

    @property
    def devices(self) -> tuple[GpuDevice, ...]:
        """The GPUs that a program will see. NVIDIA's come first, since AMD's is often only the CPU's own graphics."""
        if self.nvidia.devices:
            return visible(self.nvidia.devices, CUDA_VARIABLE)
        if self.system.nvidia_on_bus:
            return ()
        return reduce(visible, amd_variables(), self.amd.devices)

    def target(self, matrix: Matrix, environment: Environment) -> Target:
        gpus = dict.fromkeys(
            gpu for device in self.devices if (gpu := identify(device.name, device.capability, matrix))
        )
        chosen: dict[str, Any] = {tool.kind: tool.version for tool in self.tools if tool.chosen}
        return Target(
            gpus=tuple(gpus),
            driver=None if any(gpu.integrated for gpu in gpus) else self.nvidia.driver,
            python=environment.python,
            platform=self.system.platform,
            glibc=self.system.glibc,
            **chosen,
        )

    def to_json(self) -> dict[str, object]:
        devices = [{**device._asdict(), "visible": device in self.devices} for device in self.all_devices]
        tools = [{**tool._asdict(), "version": str(tool.version)} for tool in self.tools]
        return {"container": self.system.container or None, "devices": devices, "tools": tools}


def detect_machine(environment: Environment, *, every_tool: bool = False) -> Machine:
    prefix = None if environment.kind == "system" else environment.prefix
    with ThreadPoolExecutor(2) as pool:
        nvidia, amd = pool.submit(detect_nvidia), pool.submit(detect_amd, ROOT)
        tools = find_tools(ROOT, prefix, every=every_tool)
        return Machine(detect_system(ROOT), nvidia.result(), amd.result(), tools)


def detect_target(matrix: Matrix) -> Target:
    """The GPUs, driver, platform, glibc, active Python, nvcc and compiler. `gpus` is empty when none answers."""
    environment = find_environment()
    return detect_machine(environment).target(matrix, environment)


def identify(name: str, capability: str, matrix: Matrix) -> Gpu | None:
    """The GPU of that name. The driver's capability wins over the table, and serves for unknown names."""
    if capability.startswith("gfx"):
        return look_up(capability, matrix) or Gpu(name, "amd", gfx=capability)
    listed = None if name.endswith("...") else look_up(name, matrix)
    if not capability:
        return listed
    arch = Arch.parse(capability)
    if listed and listed.sm == arch:
        return listed
    return (look_up(arch.sm, matrix) or Gpu(name, sm=arch))._replace(name=name)


def look_up(name: str, matrix: Matrix) -> Gpu | None:
    try:
        return make_target(matrix, gpu=[name]).gpus[0]
    except InputError:
        return None
