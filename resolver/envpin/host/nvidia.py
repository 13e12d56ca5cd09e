"""Ask NVIDIA's driver for its GPUs: through NVML, and failing that through nvidia-smi."""

from __future__ import annotations

import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from envpin.host import smi_text
from envpin.host.devices import DriverFault, GpuDevice, GpuReport
from envpin.host.probe import ProbeResult, partial_version, run_probe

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


def detect_nvidia() -> GpuReport:
    nvml = query_nvml()
    if nvml.devices or nvml.fault == "timeout":
        return nvml
    smi = query_smi()
    return smi if smi.devices or nvml.fault == "absent" else nvml


def query_nvml() -> GpuReport:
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


def query_smi() -> GpuReport:
    program = _find_smi()
    if not program:
        return GpuReport("nvidia-smi", fault="absent")
    # Driver 470 rejects compute_cap, and some wrappers offer the table alone.
    for fields in (_FIELDS, _FIELDS[:-1], None):
        reply = run_probe(
            [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"] if fields else [program]
        )
        if reply.code is None:
            return GpuReport("nvidia-smi", fault="timeout")
        driver, devices = smi_text.parse_csv(reply.text, fields) if fields else smi_text.parse_table(reply.text)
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
    listed = {device.number: device for device in smi_text.parse_list(run_probe([program, "-L"]).text)}
    return tuple(listed.get(device.number, device)._replace(capability=device.capability) for device in devices)
