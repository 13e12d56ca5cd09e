"""Ask NVIDIA's and AMD's drivers for their GPUs, and tell which of them a program will see."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from envpin.host.probe import ProbeResult, list_dir, partial_version, read_head, run_probe
from envpin.model import PartialVersion

DriverFault = Literal["absent", "not-loaded", "mismatch", "timeout", "denied", "failed"]
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"

# nvmlReturn_t. nvidia-smi passes these on as its exit code, but its words are read first.
_FAULTS: dict[int, DriverFault] = {4: "denied", 9: "not-loaded", 12: "absent", 17: "denied", 18: "mismatch"}
_SMI_WORDS: dict[str, DriverFault] = {
    "version mismatch": "mismatch",
    "couldn't communicate": "not-loaded",
    "driver not loaded": "not-loaded",
    "couldn't find libnvidia-ml": "absent",
    "insufficient permissions": "denied",
    "access blocked": "denied",
}
_FIELDS = ["index", "name", "driver_version", "compute_cap"]

# `diagnose` reads pasted copies of nvidia-smi's table and `-q` with these two patterns.
# The number after "NVIDIA-SMI" is the tool's own, and can differ from the driver's. Branch 610 renamed the label.
SMI_DRIVER = re.compile(r"(?:Driver|KMD) Version {0,80}: {0,3}(\d{3}\.\d{1,3}(?:\.\d{1,3})?)")
SMI_TABLE_ROW = re.compile(
    r"\| {1,4}(\d{1,2}) {1,3}([A-Za-z][^|\n]{1,40}?) {1,40}"
    r"(?:On|Off|N/A|WDDM|TCC|MCDM) {0,3}\| {0,4}(?:[0-9A-Fa-f]{4,8}:|N/A)"
)
_LISTED_GPU = re.compile(r"GPU (\d{1,4}) ?: (.+?) \(UUID: ([^)]*)\)")
_LISTED_MIG = re.compile(r"MIG .*\(UUID: ([^)]*)\)")
_INDEX = re.compile(r"[0-9]{1,4}")
_CAPABILITY = re.compile(r"\d{1,2}\.\d")

_KFD_TARGET = re.compile(r"^gfx_target_version (\d+)$", re.MULTILINE)
_GFX_OVERRIDE = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})")
_ROCMINFO_AGENT = re.compile(r"^ *Name: +(gfx[0-9a-f]+) *$", re.MULTILINE)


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
    """Return the devices that a variable like CUDA_VISIBLE_DEVICES leaves. A bad entry ends the list, as in CUDA.

    CUDA numbers GPUs fastest first and NVML by bus. Where they may differ, a number keeps every GPU.
    """
    setting = os.environ.get(variable)
    if setting is None:
        return tuple(devices)
    are_amd = all(device.capability.startswith("gfx") for device in devices)
    by_bus = are_amd or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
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


def detect_nvidia() -> GpuReport:
    """Ask NVIDIA's driver for its GPUs: through NVML, and failing that through nvidia-smi."""
    nvml = _query_nvml()
    if nvml.devices or nvml.fault == "timeout":
        return nvml
    smi = _query_smi()
    return smi if smi.devices or nvml.fault == "absent" else nvml


def _query_nvml() -> GpuReport:
    module = find_spec("pynvml")
    if not module or not module.origin:
        return GpuReport("NVML", fault="absent")
    script = Path(__file__).with_name("nvml_query.py")
    reply = run_probe([sys.executable, "-I", "-S", str(script), os.path.dirname(module.origin)])
    if reply.code is None:
        return GpuReport("NVML", fault="timeout")
    try:
        answer = json.loads(reply.text.strip().rpartition("\n")[2])
    except ValueError:
        return GpuReport("NVML", fault="failed", detail=f"the query ended with status {reply.code}")
    if "error" in answer:
        return GpuReport("NVML", fault=_FAULTS.get(answer["code"], "failed"), detail=answer["error"])
    devices = tuple(
        GpuDevice(
            row["index"], row["name"], row["capability"], row["uuid"], None if row["mig"] is None else (*row["mig"],)
        )
        for row in answer["devices"]
        if "error" not in row
    )
    lost = "; ".join(row["error"] for row in answer["devices"] if "error" in row)
    return GpuReport("NVML", partial_version(answer["driver"]), devices, None if devices else "failed", lost)


def _find_smi() -> str | None:
    """Return the path of nvidia-smi, which WSL and old Windows drivers keep off the PATH."""
    elsewhere = ["/usr/lib/wsl/lib", os.path.expandvars(r"%ProgramFiles%\NVIDIA Corporation\NVSMI")]
    return shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=os.pathsep.join(elsewhere))


def _query_smi() -> GpuReport:
    program = _find_smi()
    if not program:
        return GpuReport("nvidia-smi", fault="absent")
    # Driver 470 rejects compute_cap, and some wrappers offer the table alone.
    for fields in (_FIELDS, _FIELDS[:-1], None):
        query = [f"--query-gpu={','.join(fields)}", "--format=csv,noheader"] if fields else []
        reply = run_probe([program, *query])
        if reply.code is None:
            return GpuReport("nvidia-smi", fault="timeout")
        driver, devices = parse_csv(reply.text, fields) if fields else parse_table(reply.text)
        if devices:
            return GpuReport("nvidia-smi", driver, _with_listing(program, devices))
        if fault := _fault(reply):
            break
    detail = " ".join(reply.text.split())[:200]
    return GpuReport("nvidia-smi", fault=fault or "failed", detail=detail)


def _fault(reply: ProbeResult) -> DriverFault | None:
    said = reply.text.lower()
    return next((kind for words, kind in _SMI_WORDS.items() if words in said), _FAULTS.get(reply.code or 0))


def _with_listing(program: str, devices: list[GpuDevice]) -> tuple[GpuDevice, ...]:
    """Add the UUIDs, the MIG instances and the uncut names."""
    listed = {device.number: device for device in parse_list(run_probe([program, "-L"]).text)}
    return tuple(listed.get(device.number, device)._replace(capability=device.capability) for device in devices)


def parse_csv(text: str, fields: list[str]) -> tuple[PartialVersion | None, list[GpuDevice]]:
    """Read the driver and GPUs from `--query-gpu=FIELDS --format=csv,noheader`, skipping warnings between rows."""
    driver, devices = None, []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) != len(fields):
            continue
        row = dict(zip(fields, cells, strict=True))
        if _INDEX.fullmatch(row["index"]) and not row["name"].startswith("["):
            capability = _CAPABILITY.fullmatch(row.get("compute_cap", ""))
            devices.append(GpuDevice(int(row["index"]), row["name"], capability[0] if capability else ""))
            driver = driver or partial_version(row["driver_version"])
    return driver, devices


def parse_table(text: str) -> tuple[PartialVersion | None, list[GpuDevice]]:
    """Read the driver and GPUs from plain `nvidia-smi`, which cuts long names short."""
    driver = SMI_DRIVER.search(text)
    devices = [GpuDevice(int(number), name) for number, name in SMI_TABLE_ROW.findall(text)]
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


def detect_amd(root: Path) -> GpuReport:
    """Find AMD's GPUs: in the kernel's KFD topology, and failing that (as under WSL) through rocminfo."""
    nodes = sorted(list_dir(root / "sys/class/kfd/kfd/topology/nodes"), key=lambda node: node.name.zfill(6))
    versions = [int(version) for node in nodes for version in _KFD_TARGET.findall(read_head(node / "properties"))]
    tool, targets = "KFD", [_gfx(version) for version in versions if version]
    if not targets and (program := shutil.which("rocminfo")):
        tool, targets = "rocminfo", _ROCMINFO_AGENT.findall(run_probe([program]).text)
    # The runtime then loads code for the stated target on every GPU, whatever the kernel says.
    if override := _GFX_OVERRIDE.fullmatch(os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")):
        targets = [_gfx(int("".join(part.zfill(2) for part in override.groups())))] * len(targets)
    devices = tuple(GpuDevice(number, target, target) for number, target in enumerate(targets))
    return GpuReport(tool, devices=devices, fault=None if devices else "absent")


def _gfx(version: int) -> str:
    """Return the name of a KFD version: 90010 is gfx90a, with the minor and the stepping in hex."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
