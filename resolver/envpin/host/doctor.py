"""Judge a machine and an environment together."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from envpin.compat.context import TORCH, Context, unknown
from envpin.compat.judge import Judge
from envpin.compat.overlaps import INSTALL_ORDER
from envpin.compat.verdict import conclude, of_alternatives
from envpin.host import machine as this_machine
from envpin.host.binaries import InstalledTorch, kernel_findings, link_findings, read_binaries
from envpin.host.devices import CUDA_VARIABLE, amd_variables
from envpin.host.environment import Environment, binaries_under, installed_packages
from envpin.host.inventory import Inventory, take_inventory
from envpin.host.loader import libcuda_findings, missing_libraries, shadows, wheel_libraries
from envpin.host.machine import Machine, detect_machine, detect_system, identify
from envpin.host.overlaps import find_overlaps
from envpin.host.probe import timeout
from envpin.host.repair import Commands, fewest_changes
from envpin.host.toolchain import cuda_home
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Cause, Finding, Severity, Target, Verdict
from envpin.model.finding import errors_in
from envpin.solve.check import check
from envpin.solve.search import GaveUp

_MANUAL = "https://docs.nvidia.com/deploy/nvidia-smi"


@dataclass(frozen=True)
class Checkup:
    verdict: Verdict
    environment: Environment
    inventory: Inventory
    machine: Machine | None
    """`None` when the user named the GPU, and nothing was detected."""
    repair: str | None

    def to_json(self) -> dict[str, object]:
        environment = {
            **self.verdict.target.to_json(),
            "prefix": str(self.environment.prefix),
            "kind": self.environment.kind,
            "packages": self.inventory.versions,
            "binaries": [binary.to_json() for found in self.inventory.binaries.values() for binary in found],
            **(self.machine.to_json() if self.machine else {}),
        }
        return {**self.verdict.to_json(), "environment": environment, "repair": self.repair}


def examine(environment: Environment, stated: Target, matrix: Matrix, loose: Sequence[Path] = ()) -> Checkup:
    """Judge an environment. `stated` overrides what is detected, and `loose` are paths with binaries of no package."""
    machine = None if stated.gpus else detect_machine(environment, every_tool=True)
    own = Target(python=environment.python, platform=detect_system(this_machine.ROOT).platform)
    target = stated.over(machine.target(matrix, environment) if machine else own)
    inventory = take_inventory(installed_packages(environment), Context(target, matrix))
    for path in loose:
        inventory.binaries[str(path)] = read_binaries(list(binaries_under(path)), target.python)

    needs_gpu = any(build.cuda or build.gfx for build in (*inventory.listed.values(), *inventory.read.values()))
    about_machine = list(_machine_findings(machine, matrix, needs_gpu=needs_gpu)) if machine else []
    if machine and not machine.devices and not errors_in(about_machine):
        target = replace(target, gpus=make_target(matrix, "cpu").gpus)
    judge = Judge(target, matrix)
    verdict = _check(inventory, target, matrix)
    wheels = wheel_libraries(inventory.packages, environment)
    about_binaries = list(_binary_findings(inventory, environment, set(wheels), judge))
    shadowing = shadows(wheels, inventory.packages)
    overlaps = list(find_overlaps(inventory.packages, judge.context))

    findings = [*about_machine, *verdict.findings, *about_binaries, *shadowing.values()]
    findings += (overlap.finding for overlap in overlaps)
    commands = Commands(environment, inventory, judge.context)
    if harmful := [directory for directory, finding in shadowing.items() if finding.severity == "error"]:
        commands.drop_from_library_path(harmful)
    if clashes := [overlap for overlap in overlaps if overlap.remove]:
        commands.separate(clashes)
    try:
        _mend_packages(commands, verdict, about_binaries, inventory, judge.context)
    except GaveUp as error:
        findings.append(error.as_warning())
    return Checkup(conclude(verdict, findings), environment, inventory, machine, " && ".join(commands.steps) or None)


def _check(inventory: Inventory, target: Target, matrix: Matrix) -> Verdict:
    """Return the verdict on the versions, without the open questions that the files on disk are read for."""
    pins, read = list(inventory.pins.values()), list(inventory.read.values())
    verdict = check(pins, target, matrix, exact=True, complete=True, extra_builds=read)

    def settled_by_the_files(finding: Finding) -> bool:
        names = finding.packages
        symbols_are_read = finding.is_unknown and names[1:] == (TORCH,) and names[0] in inventory.binaries
        return symbols_are_read or finding.missing == INSTALL_ORDER

    return replace(verdict, findings=tuple(found for found in verdict.findings if not settled_by_the_files(found)))


def _binary_findings(
    inventory: Inventory, environment: Environment, wheels: set[str], judge: Judge
) -> Iterator[Finding]:
    torch = InstalledTorch(inventory.packages[TORCH]) if TORCH in inventory.packages else None
    for name in sorted(inventory.read.keys() - inventory.binaries.keys()):
        build = inventory.read[name]
        if any(recipe.get("nvcc") != "optional" for recipe in judge.context.package(build).compiles):
            yield unknown(f"no compiled GPU code was found in {build}", "Try to import it, or rebuild it.", build)
    for owner, binaries in inventory.binaries.items():
        if owner == TORCH:
            continue
        package = inventory.packages.get(owner)
        provided = wheels | {path.name for path in (package.binaries if package else ())}
        yield from link_findings(binaries, owner, torch)
        for binary in binaries:
            yield from missing_libraries(binary, owner, provided, environment, this_machine.ROOT)
        yield from _kernels(inventory, owner, judge)


def _kernels(inventory: Inventory, owner: str, judge: Judge) -> Iterator[Finding]:
    """Return the findings on a package's kernels. A wheel may ship a binary for each GPU generation, and load one."""
    with_code = [binary for binary in inventory.binaries[owner] if binary.cubin or binary.ptx or binary.fault]
    findings = [list(kernel_findings(binary, owner, judge)) for binary in with_code]
    package = inventory.packages.get(owner)
    return of_alternatives(findings) if package and package.from_index else chain(*findings)


def _mend_packages(
    commands: Commands, verdict: Verdict, about_binaries: Sequence[Finding], inventory: Inventory, context: Context
) -> None:
    stale = {error.packages[0] for error in errors_in(about_binaries) if error.cause is not Cause.PACKAGE_MISSING}
    if change := fewest_changes(errors_in(verdict.findings), inventory, context):
        commands.change(change)
        if any(build.name == TORCH for build in change.builds):
            stale |= {name for name, found in inventory.binaries.items() if any(binary.uses_torch for binary in found)}
    replaced = {build.name for build in change.builds} if change else set()
    for name in sorted((stale - replaced) & inventory.packages.keys()):
        commands.rebuild(inventory.packages[name])


def _machine_findings(machine: Machine, matrix: Matrix, *, needs_gpu: bool) -> Iterator[Finding]:
    """Yield the machine's faults. Having no GPU is an error if `needs_gpu`: the environment holds a GPU build."""
    report = machine.nvidia
    if not report.devices and (machine.system.nvidia_on_bus or not machine.amd.devices):
        expected = needs_gpu or machine.system.nvidia_on_bus or report.fault != "absent"
        yield _driver_finding(machine, "error" if expected else "warning")
    elif not machine.devices:
        yield _all_hidden(machine)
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


def _all_hidden(machine: Machine) -> Finding:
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
