"""GPUs as a driver reports them, and which of them a program will see."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from envpin.model import PartialVersion

DriverFault = Literal["absent", "not-loaded", "mismatch", "timeout", "denied", "failed"]
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"


class GpuDevice(NamedTuple):
    number: int
    name: str
    capability: str = ""
    """`8.6` or `gfx942`; empty if the driver is too old to say."""
    uuid: str = ""
    mig: tuple[str, ...] | None = None
    """The UUIDs of its instances, if MIG mode is on."""


class GpuReport(NamedTuple):
    """What one tool said about the GPUs."""

    tool: str
    driver: PartialVersion | None = None
    devices: tuple[GpuDevice, ...] = ()
    fault: DriverFault | None = None
    detail: str = ""
    """The tool's own words for the trouble, or for a GPU that did not answer."""


def visible(devices: Sequence[GpuDevice], variable: str) -> tuple[GpuDevice, ...]:
    """The devices that `variable`, such as CUDA_VISIBLE_DEVICES, leaves. A bad entry ends the list, as it does in CUDA.

    CUDA numbers GPUs fastest first and NVML by bus. Where they may differ, a number keeps every GPU.
    """
    setting = os.environ.get(variable)
    if setting is None:
        return tuple(devices)
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or all(
        device.capability.startswith("gfx") for device in devices
    )
    numbers_are_sure = by_bus or len({device.name for device in devices}) == 1
    chosen: list[GpuDevice] = []
    for entry in map(str.strip, setting.split(",")):
        named = _named(entry, devices)
        if not named:
            break
        chosen += devices if entry.isdecimal() and not numbers_are_sure else named
    return tuple(dict.fromkeys(chosen))


def amd_variables() -> tuple[str, str]:
    """The variables that hide AMD's GPUs, in the order in which they apply. HIP also answers to CUDA's."""
    return "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else CUDA_VARIABLE


def _named(entry: str, devices: Sequence[GpuDevice]) -> list[GpuDevice]:
    if entry.isdecimal() and len(entry) < 5:
        return list(devices[int(entry) : int(entry) + 1])
    if not entry.startswith(("GPU-", "MIG-")):
        return []
    # Before driver 470 an instance was named after its GPU: MIG-GPU-<uuid>/<gpu instance>/<compute instance>.
    prefix = entry.removeprefix("MIG-").partition("/")[0] if entry.startswith("MIG-GPU-") else entry
    known = [
        device for device in devices if any(uuid.startswith(prefix) for uuid in (device.uuid, *(device.mig or ())))
    ]
    return known or [device for device in devices if not device.uuid]
