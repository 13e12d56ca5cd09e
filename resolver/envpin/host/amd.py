"""Find AMD's GPUs: in the kernel's KFD topology, and failing that (as under WSL) through rocminfo."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from envpin.host.devices import GpuDevice, GpuReport
from envpin.host.probe import list_dir, read_head, run_probe

_TARGET = re.compile(r"^gfx_target_version (\d+)$", re.MULTILINE)
_OVERRIDE = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})")
_AGENT = re.compile(r"^ *Name: +(gfx[0-9a-f]+) *$", re.MULTILINE)


def detect_amd(root: Path) -> GpuReport:
    nodes = sorted(list_dir(root / "sys/class/kfd/kfd/topology/nodes"), key=lambda node: node.name.zfill(6))
    versions = [int(version) for node in nodes for version in _TARGET.findall(read_head(node / "properties"))]
    tool, targets = "KFD", [_gfx(version) for version in versions if version]
    if not targets and (program := shutil.which("rocminfo")):
        tool, targets = "rocminfo", _AGENT.findall(run_probe([program]).text)
    # The runtime then loads code for the stated target on every GPU, whatever the kernel says.
    if override := _OVERRIDE.fullmatch(os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")):
        targets = [_gfx(int("".join(part.zfill(2) for part in override.groups())))] * len(targets)
    devices = tuple(GpuDevice(number, target, target) for number, target in enumerate(targets))
    return GpuReport(tool, devices=devices, fault=None if devices else "absent")


def _gfx(version: int) -> str:
    """Return the name of a KFD version: 90010 is gfx90a, with the minor and the stepping in hex."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
