"""While an extension is built, tell its setup.py that the target GPU is present.

Many scripts ask torch for a GPU, and without one they stop, or quietly build for the CPU alone.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from typing import Any, NamedTuple


class _Properties(NamedTuple):
    major: int
    minor: int


def _pretend(cuda: Any) -> None:
    found = re.findall(r"(\d+)\.(\d)", os.environ["TORCH_CUDA_ARCH_LIST"])
    capabilities = [(int(major), int(minor)) for major, minor in found]
    cuda.is_available = lambda: True
    cuda.current_device = lambda: 0
    cuda.device_count = lambda: len(capabilities)
    cuda.get_device_capability = lambda device=None: capabilities[device if isinstance(device, int) else 0]
    cuda.get_device_properties = lambda device=None: _Properties(*cuda.get_device_capability(device))


class _AfterExtensionBuilder:
    """Acts once torch.utils.cpp_extension has been imported, so that torch itself starts up undeceived."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch.utils.cpp_extension":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_then_pretend(module: Any) -> None:
            execute(module)
            _pretend(sys.modules["torch.cuda"])

        spec.loader.exec_module = execute_then_pretend
        return spec


if re.search(r"\d\.\d", os.environ.get("TORCH_CUDA_ARCH_LIST", "")):
    sys.meta_path.insert(0, _AfterExtensionBuilder())
