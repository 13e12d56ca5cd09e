"""What a result proves: one record for each group of architectures that fared alike."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envpin.matrix.store import Matrix
from envpin.model.cell import Cell, Pin
from envpin.model.evidence import ANY_ARCH, Record, shows_kernels, split_key
from envpin.runs.causes import OF_THE_HARDWARE, UNNAMED, blame, machine_fault
from envpin.runs.limits import without_known_limits
from envpin.runs.result import INSTALL, Check, Result, digest
from envpin.runs.scrub import one_line, scrub

_LOG_CHARACTERS = 3000
_RUN_NVCC = ("extension", "extension-compile", "jittor", "jittor-compile", "file", INSTALL)
"""The kinds of check whose outcome may be the toolkit's doing."""


class Inconclusive(Exception):
    """The run says nothing for or against its set. The message tells why."""


class OwnCheckFailed(Inconclusive):
    """A user's check failed, and no signature lays that on the versions. Trying again would not help."""


def records_of(result: Result, matrix: Matrix) -> list[Record]:
    if result.stand_in:
        raise Inconclusive("it ran against a stand-in for the driver")
    if result.partial:
        raise Inconclusive("only some of the checks were run")
    result = without_known_limits(result, matrix)
    for check in result.failures:
        cause, counts = blame(check, matrix)
        if not counts or (check.name == "pip-check" and not result.cell):
            known = machine_fault(f"{check.output}\n{check.detail}", matrix)
            if check.name.startswith("file:") and not (check.inconclusive or known) and cause == UNNAMED:
                raise OwnCheckFailed(f"{check.name}: {one_line(check.detail, 200)} (this counts against no set)")
            why = one_line(check.detail, 200) + (known and f" ({known})")
            raise Inconclusive(f"{check.name} failed for a reason outside the set: {why}")
    head = _head(result, matrix)
    general = [check for check in result.failures if not check.arch and not check.needs_gpu]
    records = _general_failure(head, general, result, matrix) if general else _by_architecture(head, result, matrix)
    if not records:
        skipped = [f"{check.name}: {check.detail}" for check in result.checks if check.status == "not-run"]
        raise Inconclusive(f"too few checks ran to speak for any architecture. {one_line(''.join(skipped[:1]), 200)}")
    return records


def _head(result: Result, matrix: Matrix) -> Record:
    """What all the records of a run share."""
    stack = result.stack or tuple(f"{name}=={result.packages[name]}" for name in _judged(result, matrix))
    pins = {**result.packages, **{split_key(key)[0]: key.partition("==")[2] for key in stack}}
    packages = tuple(sorted(f"{name}=={version}" for name, version in pins.items()))
    cell = result.cell or Cell((Pin(*split_key(stack[0])),), result.python, result.platform)
    return Record(
        run=result.run,
        cell=cell.id,
        when=result.when,
        lock=result.lock or digest([result.python, result.platform, packages]),
        python=result.python,
        platform=result.platform,
        packages=packages,
        stack=stack,
        archs=(),
        passed=(),
        checks=result.checks_hash,
        runner=result.runner,
        base=result.base,
        nvcc=result.nvcc,
    )


def _judged(result: Result, matrix: Matrix) -> list[str]:
    """In an environment that no cell describes: what the matrix knows and what was checked, frameworks first."""
    checked = {check.name.removeprefix("import:") for check in result.failures}
    kinds = {name: package.kind for name in result.packages if (package := matrix.package(name))}
    if not kinds:
        raise Inconclusive("it holds no package that the matrix knows")
    names = kinds.keys() | (checked & result.packages.keys())
    return sorted(names, key=lambda name: (name != "torch", kinds.get(name) != "framework", name))


def _general_failure(head: Record, failures: Sequence[Check], result: Result, matrix: Matrix) -> list[Record]:
    record = _filled(head, [check for check in result.checks if not check.arch and not check.needs_gpu], matrix)
    if not (result.devices and result.driver) or blame(failures[0], matrix).cause not in OF_THE_HARDWARE:
        return [record._replace(archs=(ANY_ARCH,))]
    names = {device.arch: device.name or device.arch for device in result.devices}
    return [record._replace(archs=(arch,), gpu=name, driver=result.driver) for arch, name in names.items()]


def _by_architecture(head: Record, result: Result, matrix: Matrix) -> list[Record]:
    imports = [check.status for check in result.checks if check.name.startswith("import:")]
    if set(imports) != {"passed"}:
        return []
    records: list[Record] = []
    without_gpu = defaultdict(list)
    for arch in result.archs:
        own = [check for check in result.checks if check.arch == arch and not check.needs_gpu]
        failed = tuple(check.name.partition(":")[0] for check in own if check.status == "failed")
        if not failed and any(device.arch == arch for device in result.devices) and _any_ran(result):
            records += _on_gpu(head, arch, result, matrix)
        elif failed or shows_kernels({check.name: check.status for check in own}):
            without_gpu[failed].append(arch)
    for archs in without_gpu.values():
        checks = [check for check in result.checks if check.arch in ("", *archs) and not check.needs_gpu]
        records.append(_filled(head._replace(archs=tuple(archs)), checks, matrix))
    return records


def _any_ran(result: Result) -> bool:
    return any(map(_ran_on_gpu, result.checks))


def _ran_on_gpu(check: Check) -> bool:
    """A user's own check may never touch the GPU, so its pass proves nothing."""
    return check.needs_gpu and (check.status == "failed" or (check.status == "passed" and check.name[:5] != "file:"))


def _on_gpu(head: Record, arch: str, result: Result, matrix: Matrix) -> Iterator[Record]:
    """Nothing if a check failed on another kind of GPU, since it may never have reached this one."""
    checks = [check for check in result.checks if check.arch in ("", arch)]
    ran = list(filter(_ran_on_gpu, checks))
    if ran and all(_failed_on(check, result) == {arch} for check in ran if check.status == "failed"):
        name = next(device.name for device in result.devices if device.arch == arch)
        yield _filled(head._replace(archs=(arch,), gpu=name, driver=result.driver), checks, matrix)


def _failed_on(check: Check, result: Result) -> set[str]:
    """The architectures that a failure may be due to. A check names the device that it stopped at."""
    named = re.match(r"cuda:(\d{1,3}):", check.detail)
    devices = result.devices[int(named[1]) :][:1] if named else result.devices
    return {check.arch} if check.arch else {device.arch for device in devices}


def _filled(record: Record, checks: Sequence[Check], matrix: Matrix) -> Record:
    def named(status: str) -> tuple[str, ...]:
        return tuple(check.name for check in checks if check.status == status)

    record = record._replace(passed=named("passed"), failed=named("failed"), not_run=named("not-run"))
    first = next((check for check in checks if check.status == "failed"), None)
    deciding = record.failed[:1] or record.passed
    if not any(name.partition(":")[0] in _RUN_NVCC and not name.endswith(":cpu") for name in deciding):
        record = record._replace(nvcc="")
    if first is None:
        return record
    return record._replace(
        cause=blame(first, matrix).cause,
        summary=one_line(f"{first.name}: {first.detail}"),
        log=scrub(first.output or first.detail).strip()[-_LOG_CHARACTERS:],
    )
