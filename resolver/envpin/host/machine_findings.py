"""What is wrong with the machine itself, or worth knowing about it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from envpin.compat.context import unknown
from envpin.host.devices import CUDA_VARIABLE, amd_variables
from envpin.host.loader import libcuda_findings
from envpin.host.machine import Machine, identify
from envpin.host.probe import timeout
from envpin.host.toolchain import cuda_home
from envpin.matrix.store import Matrix
from envpin.model import Cause, Finding, Severity

_MANUAL = "https://docs.nvidia.com/deploy/nvidia-smi"


def machine_findings(machine: Machine, matrix: Matrix, *, needs_gpu: bool) -> Iterator[Finding]:
    """Yield the machine's faults. Having no GPU is an error if `needs_gpu`: the environment holds a GPU build."""
    report = machine.nvidia
    if not report.devices and not machine.devices and not (machine.amd.devices and not machine.system.nvidia_on_bus):
        expected = needs_gpu or machine.system.nvidia_on_bus or report.fault != "absent"
        yield _driver_finding(machine, "error" if expected else "warning")
    elif not machine.devices:
        yield _hidden(machine)
    if report.devices and report.detail:
        message = f"not every GPU answers: {report.detail}"
        yield Finding(Cause.HARDWARE_FAULT, "warning", message, "Look for Xid lines in `dmesg`, and reboot.", _MANUAL)
    yield from _about_devices(machine, matrix)
    if report.driver and machine.devices:
        yield from libcuda_findings(report.driver, machine.devices)
    if cuda_home() and not any(tool.kind == "nvcc" and tool.chosen for tool in machine.tools):
        message = f"CUDA_HOME is {cuda_home()}, which holds no working bin/nvcc, so extensions cannot be built"
        yield Finding(Cause.TOOLCHAIN_MISSING, "warning", message, "Unset it, or point it at a CUDA toolkit.")


def _driver_finding(machine: Machine, severity: Severity) -> Finding:
    report, system = machine.nvidia, machine.system
    said = f' ({report.tool} says "{report.detail}")' if report.detail and report.fault != "absent" else ""
    if report.fault == "timeout":
        message = f"{report.tool} gave no answer in {timeout():g} s: the driver hangs, or is slow to start"
        fix = "Look for Xid lines in `dmesg`, and reboot. If it is only slow, raise ENVPIN_PROBE_TIMEOUT."
    elif report.fault == "mismatch":
        loaded = f" {system.kernel_module}" if system.kernel_module else ""
        message = f"driver/library version mismatch: the libraries are not those of the loaded module{loaded}{said}"
        fix = "Reboot, so that the updated kernel module is loaded."
    elif report.fault == "denied":
        message, fix = f"access to the GPU is denied{said}", "Check the permissions of /dev/nvidia*, or ask for a GPU."
    elif report.fault == "failed":
        message, fix = f"the NVIDIA driver shows no GPU{said}", _how_to_get_a_driver(machine)
    else:
        hardware = "an NVIDIA GPU is on the bus, but " if system.nvidia_on_bus else ""
        message, fix = f"{hardware}no NVIDIA driver is loaded{said}", _how_to_get_a_driver(machine)
    return Finding(Cause.DRIVER_NOT_LOADED, severity, message, fix, _MANUAL)


def _how_to_get_a_driver(machine: Machine) -> str:
    system = machine.system
    if system.container:
        flag = {"apptainer": "--nv", "kubernetes": "a nvidia.com/gpu limit", "podman": "--device nvidia.com/gpu=all"}
        how = f"Start the container with {flag.get(system.container, '--gpus all')}, on a host with a driver."
    elif system.platform == "wsl":
        how = "Install NVIDIA's driver in Windows, not inside WSL."
    else:
        how = "Install NVIDIA's driver and reboot."
    return f"{how} To judge the environment for another machine, pass --gpu NAME, or --gpu cpu."


def _hidden(machine: Machine) -> Finding:
    names = (CUDA_VARIABLE,) if machine.nvidia.devices else amd_variables()
    settings = " and ".join(f"{name}={os.environ[name]!r}" for name in names if name in os.environ)
    count = len(machine.nvidia.devices or machine.amd.devices)
    fix = f"Unset it, or name GPUs from 0 to {count - 1}."
    return Finding(Cause.DRIVER_NOT_LOADED, "error", f"{settings} hides every GPU", fix)


def _about_devices(machine: Machine, matrix: Matrix) -> Iterator[Finding]:
    for device in machine.devices:
        if device.mig == ():
            message = f"GPU {device.number} is in MIG mode and has no instance, so CUDA cannot use it"
            unusable = all(other.mig == () for other in machine.devices)
            fix = "Create an instance with `nvidia-smi mig -cgi PROFILE -C`, or turn MIG off."
            yield Finding(Cause.DRIVER_NOT_LOADED, "error" if unusable else "warning", message, fix, _MANUAL)
        if not identify(device.name, device.capability, matrix):
            message = f"the matrix lacks the {device.name}, and this driver does not report its compute capability"
            yield unknown(message, "Pass it, as in --gpu sm_75.")
