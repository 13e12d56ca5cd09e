"""Judge a machine and an environment together."""

from __future__ import annotations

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
from envpin.host.environment import Environment
from envpin.host.inventory import Inventory, take_inventory
from envpin.host.loader import missing_libraries, shadows, wheel_libraries
from envpin.host.machine import Machine, detect_machine
from envpin.host.machine_findings import machine_findings
from envpin.host.overlaps import Overlap, find_overlaps
from envpin.host.packages import binaries_under, installed_packages
from envpin.host.repair import Commands, fewest_changes
from envpin.host.system import detect_system
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Cause, Finding, Target, Verdict
from envpin.model.finding import errors_in
from envpin.solve.check import check
from envpin.solve.search import GaveUp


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
    about_machine = list(machine_findings(machine, matrix, needs_gpu=needs_gpu)) if machine else []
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
    try:
        _mend_packages(commands, verdict, about_binaries, overlaps, inventory, judge.context)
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
        findings = list(link_findings(binaries, owner, torch))
        for binary in binaries:
            findings += missing_libraries(binary, owner, provided, environment, this_machine.ROOT)
        yield from findings
        yield from _kernels(inventory, owner, judge)


def _kernels(inventory: Inventory, owner: str, judge: Judge) -> Iterator[Finding]:
    """Return the findings on a package's kernels. A wheel may ship a binary for each GPU generation, and load one."""
    with_code = [binary for binary in inventory.binaries[owner] if binary.cubin or binary.ptx or binary.fault]
    findings = [list(kernel_findings(binary, owner, judge)) for binary in with_code]
    package = inventory.packages.get(owner)
    return of_alternatives(findings) if package and package.from_index else chain(*findings)


def _mend_packages(
    commands: Commands,
    verdict: Verdict,
    about_binaries: Sequence[Finding],
    overlaps: Sequence[Overlap],
    inventory: Inventory,
    context: Context,
) -> None:
    if clashes := [overlap for overlap in overlaps if overlap.remove]:
        commands.separate(clashes)
    stale = {error.packages[0] for error in errors_in(about_binaries) if error.cause is not Cause.PACKAGE_MISSING}
    if change := fewest_changes(errors_in(verdict.findings), inventory, context):
        commands.change(change)
        if any(build.name == TORCH for build in change.builds):
            stale |= {name for name, found in inventory.binaries.items() if any(binary.uses_torch for binary in found)}
    replaced = {build.name for build in change.builds} if change else set()
    for name in sorted((stale - replaced) & inventory.packages.keys()):
        commands.rebuild(inventory.packages[name])
