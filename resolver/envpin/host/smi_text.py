"""Read nvidia-smi's output: the table, `-L`, `-q` and CSV. `diagnose` reads pasted copies with the same patterns."""

from __future__ import annotations

import re

from envpin.host.devices import GpuDevice
from envpin.host.probe import partial_version
from envpin.model import PartialVersion

# The number after "NVIDIA-SMI" is the tool's own, and can differ from the driver's. Branch 610 renamed the label.
DRIVER = re.compile(r"(?:Driver|KMD) Version {0,80}: {0,3}(\d{3}\.\d{1,3}(?:\.\d{1,3})?)")
TABLE_ROW = re.compile(
    r"\| {1,4}(\d{1,2}) {1,3}([A-Za-z][^|\n]{1,40}?) {1,40}"
    r"(?:On|Off|N/A|WDDM|TCC|MCDM) {0,3}\| {0,4}(?:[0-9A-Fa-f]{4,8}:|N/A)"
)
_LISTED_GPU = re.compile(r"GPU (\d{1,4}) ?: (.+?) \(UUID: ([^)]*)\)")
_LISTED_MIG = re.compile(r"MIG .*\(UUID: ([^)]*)\)")
_INDEX = re.compile(r"[0-9]{1,4}")
_CAPABILITY = re.compile(r"\d{1,2}\.\d")


def parse_csv(text: str, fields: list[str]) -> tuple[PartialVersion | None, list[GpuDevice]]:
    """Read the driver and GPUs from `--query-gpu=FIELDS --format=csv,noheader`, skipping warnings between rows."""
    driver, devices = None, []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) != len(fields):
            continue
        row = dict(zip(fields, cells, strict=True))
        if _INDEX.fullmatch(row["index"]) and not row["name"].startswith("["):
            capability = row.get("compute_cap", "")
            devices.append(
                GpuDevice(int(row["index"]), row["name"], capability if _CAPABILITY.fullmatch(capability) else "")
            )
            driver = driver or partial_version(row["driver_version"])
    return driver, devices


def parse_table(text: str) -> tuple[PartialVersion | None, list[GpuDevice]]:
    """Read the driver and GPUs from plain `nvidia-smi`, which cuts long names short."""
    driver = DRIVER.search(text)
    devices = [GpuDevice(int(number), name) for number, name in TABLE_ROW.findall(text)]
    return partial_version(driver[1]) if driver else None, devices


def parse_list(text: str) -> list[GpuDevice]:
    """Read the GPUs from `nvidia-smi -L`, where MIG instances follow their GPU."""
    devices: list[GpuDevice] = []
    for line in map(str.strip, text.splitlines()):
        if gpu := _LISTED_GPU.match(line):
            devices.append(GpuDevice(int(gpu[1]), gpu[2], uuid=gpu[3]))
        elif devices and (instance := _LISTED_MIG.match(line)):
            devices[-1] = devices[-1]._replace(mig=(*(devices[-1].mig or ()), instance[1]))
    return devices
