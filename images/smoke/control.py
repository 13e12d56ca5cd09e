"""Controls for a failed check: trials that tell a sick machine from a bad set."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path

from smoke.check import Failed, require
from smoke.hardware import driver_library
from smoke.installed import distributions

PTX = b""".version 6.0
.target sm_30
.address_size 64
.visible .entry answer(.param .u64 target) {
  .reg .b32 %r;
  .reg .b64 %p;
  ld.param.u64 %p, [target];
  mov.u32 %r, 42;
  st.u32 [%p], %r;
  ret;
}
"""
_ROOM = 1 << 30
"""Less free memory than this, and cuBLAS or cuDNN may fail to start."""
_CUDA_LIBRARY = re.compile(r"lib(cu|nv|nccl|torch|c10)")


def bare_kernel(count: int) -> str:
    """Run a kernel on each device through the driver alone, with none of the packages under test."""
    cuda = driver_library()

    def call(function: str, *arguments: object) -> None:
        status = getattr(cuda, function)(*arguments)
        if status:
            raise Failed(f"{function} gave CUDA error {status}")

    call("cuInit", 0)
    for index in range(count):
        device, answer = ctypes.c_int(), ctypes.c_int()
        context, module, kernel = (ctypes.c_void_p() for _ in range(3))
        memory, free, total = ctypes.c_uint64(), ctypes.c_size_t(), ctypes.c_size_t()
        call("cuDeviceGet", ctypes.byref(device), index)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxSetCurrent", context)
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        require(free.value >= min(_ROOM, total.value // 2), f"cuda:{index} has only {free.value >> 20} MiB free")
        call("cuModuleLoadData", ctypes.byref(module), PTX)
        call("cuModuleGetFunction", ctypes.byref(kernel), module, b"answer")
        call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(4))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        call("cuMemcpyDtoH_v2", ctypes.byref(answer), memory, ctypes.c_size_t(4))
        require(answer.value == 42, f"cuda:{index} computed {answer.value}, not 42")
    return f"{count} devices ran it"


def without_stray_libraries() -> dict[str, str]:
    """Return the loader's variables that need a change so that they hide none of the set's own CUDA libraries."""
    if not any(os.environ.get(variable) for variable in ("LD_LIBRARY_PATH", "LD_PRELOAD")):
        return {}
    shipped = {
        path.name for each in distributions().values() for path in each.libraries if _CUDA_LIBRARY.match(path.name)
    }

    def is_stray(entry: str) -> bool:
        place = Path(entry).resolve()
        names = os.listdir(place) if place.is_dir() and os.access(place, os.R_OK) else [place.name, Path(entry).name]
        return Path(sys.prefix).resolve() not in place.parents and not shipped.isdisjoint(names)

    changed = {}
    for variable in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        entries = [entry for entry in os.environ.get(variable, "").split(":") if entry]
        kept = [entry for entry in entries if not is_stray(entry)]
        if kept != entries:
            changed[variable] = ":".join(kept)
    return changed
