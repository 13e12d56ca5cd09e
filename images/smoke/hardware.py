"""Ask the driver what is here. A framework's own answer would hide a GPU that the framework cannot use."""

from __future__ import annotations

import ctypes
import json
import sys
from typing import Any

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_NO_DEVICE = 100
_WINDOWS = sys.platform == "win32"


def _device(cuda: ctypes.CDLL, index: int) -> dict[str, Any]:
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(handle), index)
    cuda.cuDeviceGetName(name, len(name), handle)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, handle)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, handle)
    return {"name": name.value.decode(errors="replace"), "arch": f"{major.value}.{minor.value}"}


def _driver_version() -> str | None:
    try:
        nvml = ctypes.CDLL("nvml.dll" if _WINDOWS else "libnvidia-ml.so.1")
    except OSError:
        return None
    version = ctypes.create_string_buffer(96)
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version)):
        return None
    return version.value.decode()


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if _WINDOWS else "libcuda.so.1")


def look() -> dict[str, Any]:
    """`gpus`, `driver`, and in `absent` the reason why there is no GPU."""
    try:
        cuda = driver_library()
    except OSError:
        return {"gpus": [], "driver": None, "absent": "no NVIDIA driver"}
    count = ctypes.c_int()
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    gpus = [_device(cuda, index) for index in range(count.value)]
    absent = "no visible device" if status in (0, _NO_DEVICE) else f"the driver did not start: CUDA error {status}"
    marked = {"stand_in": True} if hasattr(cuda, "envpin_stand_in") else {}  # Tests' drivers, which prove nothing.
    return {"gpus": gpus, "driver": _driver_version(), "absent": "" if gpus else absent, **marked}


def probe() -> str:
    return json.dumps(look())
