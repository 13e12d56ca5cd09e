"""The operating system: platform, glibc, container, and what the kernel knows of NVIDIA's hardware."""

from __future__ import annotations

import os
import platform
import re
import sys
from pathlib import Path
from typing import NamedTuple

from envpin.host.probe import list_dir, partial_version, read_head
from envpin.model import PartialVersion

_NVIDIA_PCI_VENDOR = "0x10de"
_DISPLAY_PCI_CLASS = "0x03"


class System(NamedTuple):
    platform: str | None
    glibc: PartialVersion | None = None
    container: str = ""
    kernel_module: PartialVersion | None = None
    """The version of the NVIDIA module that is loaded now."""
    nvidia_on_bus: bool = False


def detect_system(root: Path) -> System:
    if sys.platform in ("win32", "darwin"):
        return System("windows" if sys.platform == "win32" else "macos")
    module = re.search(r" (\d{3}\.\d+(?:\.\d+)?) ", read_head(root / "proc/driver/nvidia/version"))
    return System(
        _linux(root), _glibc(), _container(root), partial_version(module[1]) if module else None, _on_bus(root)
    )


def _linux(root: Path) -> str | None:
    if platform.machine() == "aarch64":
        return "linux-aarch64"
    if platform.machine() != "x86_64":
        return None
    return "wsl" if "microsoft" in read_head(root / "proc/sys/kernel/osrelease").lower() else "linux"


def _glibc() -> PartialVersion | None:
    try:
        return partial_version((os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2])
    except (ValueError, OSError):
        return None


def _container(root: Path) -> str:
    signs = {
        "kubernetes": "KUBERNETES_SERVICE_HOST" in os.environ,
        "apptainer": (root / ".singularity.d").exists(),
        "podman": (root / "run/.containerenv").exists(),
        "docker": (root / ".dockerenv").exists(),
    }
    return next((name for name, seen in signs.items() if seen), os.environ.get("container", ""))  # noqa: SIM112


def _on_bus(root: Path) -> bool:
    return any(
        read_head(device / "vendor").strip() == _NVIDIA_PCI_VENDOR
        and read_head(device / "class").startswith(_DISPLAY_PCI_CLASS)
        for device in list_dir(root / "sys/bus/pci/devices")
    )
