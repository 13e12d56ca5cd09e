"""A copy of the driver's CUDA library that LD_LIBRARY_PATH puts first. NVML answers as if it were not there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envpin.host.devices import GpuDevice
from envpin.host.probe import path_list
from envpin.model import Cause, Finding, PartialVersion

_NAME = "libcuda.so.1"
_VERSIONED = re.compile(r"libcuda\.so\.([0-9]{3}(?:\.[0-9]{1,3}){1,2})")
_SOURCE = "https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html"


def libcuda_findings(driver: PartialVersion, devices: Sequence[GpuDevice]) -> Iterator[Finding]:
    directory = next((place for place in path_list("LD_LIBRARY_PATH") if os.path.isfile(place / _NAME)), None)
    if directory is None:
        return
    library, fix = Path(os.path.realpath(directory / _NAME)), f"Take {directory} out of LD_LIBRARY_PATH."
    if library.parent.name == "stubs":
        message = f"LD_LIBRARY_PATH puts the toolkit's stub {library} ahead of the driver, so CUDA finds no GPU"
        yield Finding(Cause.DRIVER_NOT_LOADED, "error", message, fix, str(library))
    elif (match := _VERSIONED.fullmatch(library.name)) and not (version := PartialVersion.parse(match[1])).agrees(
        driver
    ):
        found = f"LD_LIBRARY_PATH puts libcuda {version} ahead of that of driver {driver}"
        if version.below(driver):
            message = f"{found}, and CUDA refuses an older one (error 803)"
            yield Finding(Cause.DRIVER_NOT_LOADED, "error", message, fix, _SOURCE)
        elif any("GeForce" in device.name for device in devices):
            message = f"{found}, and forward compatibility does not cover GeForce GPUs (error 804)"
            yield Finding(Cause.DRIVER_NOT_LOADED, "error", message, fix, _SOURCE)
        else:
            message = f"{found}; the set was judged without this forward compatibility"
            advice = f"If NVIDIA supports the pair on this GPU, pass --driver {version}."
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, advice, _SOURCE)
