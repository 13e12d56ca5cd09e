"""Print what NVML knows as JSON. Runs in a child process, because a sick driver can block any call for good.

The argument is the directory that holds pynvml.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any


def _optional(nvml: Any, call: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML call that may fail: old drivers lack some functions, and most GPUs lack MIG."""
    try:
        return call(*arguments)
    except nvml.NVMLError:
        return None


def _mig_instances(nvml: Any, handle: object) -> list[str] | None:
    mode = _optional(nvml, nvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
        return None
    slots = range(_optional(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    instances = [_optional(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots]
    return [_optional(nvml, nvml.nvmlDeviceGetUUID, instance) or "" for instance in instances if instance]


def _device(nvml: Any, index: int) -> dict[str, object]:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        name = nvml.nvmlDeviceGetName(handle)
    except nvml.NVMLError as error:
        return {"error": f"GPU {index}: {error}"}
    capability = _optional(nvml, nvml.nvmlDeviceGetCudaComputeCapability, handle)
    return {
        "index": index,
        "name": name,
        "uuid": _optional(nvml, nvml.nvmlDeviceGetUUID, handle) or "",
        "capability": "{}.{}".format(*capability) if capability else "",
        "mig": _mig_instances(nvml, handle),
    }


def query() -> dict[str, object]:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        devices = [_device(nvml, index) for index in range(nvml.nvmlDeviceGetCount())]
        return {"driver": nvml.nvmlSystemGetDriverVersion(), "devices": devices}
    except nvml.NVMLError as error:
        return {"code": error.value, "error": str(error)}


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    print(json.dumps(query()))
