"""What real runs say about a stack: how far it is proven, and whether it is known to fail."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from envpin.compat.context import NUMPY, Context
from envpin.compat.toolchain import toolchain_for
from envpin.matrix.evidence_index import EvidenceIndex, index_of
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, Level, PartialVersion, Stack, Target
from envpin.model.evidence import ANY_ARCH, StandingFailure, arch_key, build_key, split_key

Accept = Callable[[str, str], bool]


class PassingSet(NamedTuple):
    python: PartialVersion
    packages: dict[str, str]
    """The versions of the packages that the matrix knows."""
    level: Level


def evidence_level(stack: Stack, target: Target, matrix: Matrix) -> Level:
    """Return `built` or `ran` if passing records cover the stack on every GPU, else the level of its weakest build."""
    index = index_of(matrix)
    sets = _holding(stack, target, index)
    if sets and (toolchain := toolchain_for(stack, target, matrix)):
        for nvcc in (nvcc for nvcc in index.toolkits if nvcc != str(toolchain.nvcc)):
            sets &= ~index.having(f"nvcc {nvcc}")
    if sets and all(sets & built for built in _built_for(target, index)):
        return _level(sets, target, index)
    return min((build.level for build in stack.builds), default=Level.DECLARED)


def passing_sets(
    names: Collection[str], target: Target, matrix: Matrix, accept: Accept | None = None
) -> Iterator[PassingSet]:
    """The proven sets that hold all of `names` and fit the target, newest first by `names` in the order given.

    `accept(name, version)` passes over the sets with an unwanted version of one of `names`, without reading them.
    """
    index = index_of(matrix)
    fitting = _on_machine(target, index)
    for built in _built_for(target, index):
        fitting &= built
    pythons = list(dict.fromkeys([*map(str, matrix.pythons), *index.pythons]))
    for sets in _newest_first(fitting, list(names), index, accept):
        seen = set()
        for python in pythons:
            for bit, _, pins in index.members(sets & index.having(f"python {python}")):
                known = tuple(pair for pair in map(split_key, pins.split()) if pair[0] in matrix.names)
                level = _level(bit, target, index)
                if (python, known, level) not in seen:
                    seen.add((python, known, level))
                    yield PassingSet(PartialVersion.parse(python), dict(known), level)


def without_settled(findings: Iterable[Finding], stack: Stack, context: Context) -> list[Finding]:
    """Return the findings, less the unknowns that a passing run of their packages and the frameworks has answered."""

    def is_settled(finding: Finding) -> bool:
        index, target = index_of(context.matrix), context.target
        sets = _on_machine(target, index)
        for build in stack.builds:
            if context.package(build).kind == "framework":
                sets &= index.having(build_key(build))
            elif build.name in finding.packages:
                sets &= index.having(build_key(build)) & _loading(build, stack, context)
        return bool(sets) and all(sets & built for built in _built_for(target, index))

    return [finding for finding in findings if not (finding.settled_by_run and is_settled(finding))]


def _loading(build: Build, stack: Stack, context: Context) -> int:
    """Return the passing sets that imported a build, or something of the stack that may depend on it.

    Any other only installed it, for a package that this stack lacks and that may never have loaded it.
    """
    index, users, sets = index_of(context.matrix), [build], 0
    users += [other for other in stack.builds if other.name not in context.matrix.names]
    for user in users:
        users += [other for other in stack.builds if other not in users and context.required(other, user.name)]
        sets |= index.having(build_key(user)) & index.having(f"imported {user.name}")
    return sets


def recorded_findings(stack: Stack, target: Target, matrix: Matrix) -> list[Finding]:
    """The repeated failures of sets that the stack holds whole; else a warning if it is a near miss of one."""
    index = index_of(matrix)
    if not index.has_failures:
        return []
    keys = [build_key(build) for build in stack.builds]
    held = frozenset(keys)
    failures = [failure for key in keys for failure in index.failures_under(key)]
    exact = (_finding(failure, stack, target, index) for failure in failures if held.issuperset(failure.stack))
    found = list(filter(None, exact))
    is_told = any(not failure.outsiders and held.issuperset(failure.stack) for failure in failures) and found
    return found if is_told else [*found, *islice(_near_misses(failures, stack, target, matrix), 1)]


def _near_misses(
    failures: Sequence[StandingFailure], stack: Stack, target: Target, matrix: Matrix
) -> Iterator[Finding]:
    """Yield a warning if the stack's GPU builds have only ever failed together, beside other ordinary packages."""
    if not failures:
        return
    index = index_of(matrix)
    plain = {build.name for build in stack.builds if matrix.package_of(build).kind == "plain"}
    core = Stack(tuple(build for build in stack.builds if build.name not in plain))
    passed = _holding(core, target, index)
    if not core.builds or (passed and all(passed & built for built in _built_for(target, index))):
        return
    keys = set(map(build_key, core.builds))
    for failure in failures:
        if all(key in keys or split_key(key)[0] in plain for key in failure.stack):
            finding = _finding(failure, stack, target, index)
            names = tuple(split_key(key)[0] for key in failure.stack if key in keys)
            if finding and finding.severity == "error" and names:
                message = f"a set with the same {' and '.join(names)} has never passed: {finding.message}"
                yield finding._replace(severity="warning", message=message, packages=names, avoided=True)


def _on_machine(target: Target, index: EvidenceIndex) -> int:
    """Return the passing sets for the target's platform and Python: none, if it states no platform."""
    sets = index.having(f"platform {target.wheel_platform}")
    return sets & index.having(f"python {target.python.first(2)}") if target.python else sets


def _holding(stack: Stack, target: Target, index: EvidenceIndex) -> int:
    sets = _on_machine(target, index) if stack.builds and target.python else 0
    for build in stack.builds:
        sets = sets and sets & index.having(build_key(build))
    return sets


def _built_for(target: Target, index: EvidenceIndex) -> list[int]:
    return [index.having(f"built {arch_key(gpu)}") for gpu in target.gpus if gpu.vendor != "cpu"]


def _ran_on(arch: str, target: Target, index: EvidenceIndex) -> int:
    """Return the sets that ran on an architecture with the target's driver or an older one, or any if it has none."""
    sets = 0
    for driver in index.drivers.get(arch, ()):
        if target.driver is None or not target.driver.below(PartialVersion.parse(driver)):
            sets |= index.having(f"ran {arch} {driver}")
    return sets


def _level(sets: int, target: Target, index: EvidenceIndex) -> Level:
    """Return the level of sets that are known to be built. Runs on Linux do not count for WSL, whose driver differs."""
    ran = target.gpus and all(sets & _ran_on(arch_key(gpu), target, index) for gpu in target.gpus)
    return Level.RAN if ran and target.platform != "wsl" else Level.BUILT


def _newest_first(sets: int, names: Sequence[str], index: EvidenceIndex, accept: Accept | None) -> Iterator[int]:
    if not names:
        yield from _by_numpy(sets, index)
        return
    name = names[0]
    for version in index.versions.get(name, ()):
        holding = sets & (index.having(f"{name}=={version}") | index.having(f"elsewhere {name}=={version}"))
        if holding and (accept is None or accept(name, version)):
            yield from _newest_first(holding, names[1:], index, accept)


def _by_numpy(sets: int, index: EvidenceIndex) -> Iterator[int]:
    """Yield the sets in groups, newest NumPy first."""
    for version in index.versions.get(NUMPY, ()):
        if holding := sets & index.having(f"{NUMPY}=={version}"):
            sets ^= holding
            yield holding
    yield sets


def _finding(failure: StandingFailure, stack: Stack, target: Target, index: EvidenceIndex) -> Finding | None:
    stated = {"python": target.python and str(target.python.first(2)), "platform": target.wheel_platform}
    if failure.nvcc:
        stated["nvcc"] = _toolkit(target, failure.nvcc)
    if any(value not in (None, getattr(failure, field)) for field, value in stated.items()):
        return None
    if failure.arch != ANY_ARCH and failure.arch not in map(arch_key, target.gpus):
        return None
    finding = _quoted(failure)
    if failure.outsiders:
        is_newer = failure.driver and target.driver and PartialVersion.parse(failure.driver).major < target.driver.major
        fix = "Nobody has confirmed that. `envpin smoke` shows whether it happens to you."
        return None if is_newer else finding._replace(severity="warning", fix=fix)
    if missing := next((field for field, value in stated.items() if value is None), ""):
        fix = f"Give --{missing} to learn whether this applies."
        return finding._replace(cause=Cause.NOT_JUDGED, severity="warning", fix=fix, missing=missing)
    if not failure.driver or (target.driver and target.driver.major <= PartialVersion.parse(failure.driver).major):
        return finding
    if _holding(stack, target, index) & _ran_on(failure.arch, target, index):
        return None
    return finding._replace(severity="warning", message=f"{finding.message} (no newer driver was tried)", avoided=True)


def _toolkit(target: Target, failed: str) -> str | None:
    """Return the target's toolkit, or None if it is too partial to tell from the one that failed."""
    if target.nvcc is None or (len(target.nvcc.parts) == 1 and target.nvcc.agrees(PartialVersion.parse(failed))):
        return None
    return str(target.nvcc.first(2))


def _quoted(failure: StandingFailure) -> Finding:
    builds = sorted(map(split_key, failure.stack))
    where = f"Python {failure.python}, {failure.platform}" + (f", nvcc {failure.nvcc}" if failure.nvcc else "")
    if failure.arch != ANY_ARCH:
        where += f", architecture {failure.arch}" + (f", driver {failure.driver}" if failure.driver else "")
    runs = f"a run by {failure.outsiders}" if failure.outsiders else f"{failure.times} real runs"
    return Finding(
        Cause(failure.cause),
        "error",
        f"{' + '.join(f'{name} {version}' for name, version in builds)} failed {runs} ({where}), "
        f'last on {failure.when[:10]}: "{failure.summary}"',
        "Choose another version of one of these; `envpin resolve` steps around the set.",
        f"run {failure.run} of cell {failure.cell} (`envpin matrix list --failed` shows it)",
        packages=tuple(name for name, _ in builds),
    )
