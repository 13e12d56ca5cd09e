"""The one judge. It reads no network, clock or terminal, and every command takes its verdicts from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, permutations, product

from envpin.compat import abi, arch, driver, forward, grounds, install, libraries, requirements, rules, toolchain
from envpin.compat.context import NUMPY, TORCH, Context, describe, unknown
from envpin.compat.records import recorded_findings, without_settled
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Build, Cause, Finding, PartialVersion, Stack, Target
from envpin.model.finding import by_severity, errors_in
from envpin.model.requirements import name_of
from envpin.model.tags import cuda_of_variant

_BuildCheck = Callable[[Build, Context], Iterable[Finding]]

_BUILD_CHECKS = (
    install.check_build,
    arch.check_vendor,
    rules.check_build,
    arch.check_kernels,
    driver.check_build,
    toolchain.check_build,
    libraries.check_build,
)
_WITHOUT_GPU_CODE = (install.check_build, rules.check_build)
_PAIR_CHECKS = (
    requirements.check_pair,
    install.check_pair,
    abi.check_pair,
    rules.check_pair,
    toolchain.check_pair,
    libraries.check_pair,
)
"""`Judge.concerns` must hold for each pair of which one of these can find something."""
_STATED_PAIR_CHECKS = (requirements.check_pair, install.check_pair, rules.check_pair)
_DERIVED_PAIR_CHECKS = tuple(check for check in _PAIR_CHECKS if check not in _STATED_PAIR_CHECKS)
_OUT_OF_REACH = (Cause.DRIVER_TOO_OLD, Cause.CPU_ONLY_BUILD)
_STACK_CHECKS = (arch.check_stack, requirements.check_stack, libraries.check_stack)


@lru_cache(maxsize=128)
def _shared(check: _BuildCheck, target: Target, matrix: Matrix) -> Callable[[Build], list[Finding]]:
    """Return a check that sees only part of a target, and remembers its findings for all that have that part."""
    context = Context(target, matrix)
    return lru_cache(maxsize=8192)(lambda build: list(check(build, context)))


@lru_cache(maxsize=32)
def _shared_fit(target: Target, matrix: Matrix) -> Callable[[Build, Build], bool]:
    """Return a test of whether a build has nothing against another, on every machine with this Python and platform.

    That is so for most pairs. The hardware can bear on a pair only through a rule or a framework, so those never pass.
    """
    context = Context(target, matrix)

    @lru_cache(maxsize=131072)
    def fits(build: Build, other: Build) -> bool:
        is_framework = other.name == TORCH or context.package(other).kind == "framework"
        if is_framework or other.name in context.package(build).rules_on:
            return False
        return not any(any(check(build, other, context)) for check in _PAIR_CHECKS)

    return fits


class Judge:
    """The judge for one target, in parts that a search can ask about one build or one pair at a time."""

    def __init__(self, target: Target, matrix: Matrix, requested: Iterable[str] = ()) -> None:
        machines = forward.as_programs_see(target, matrix)
        oldest = min(filter(None, (machine.driver for machine in machines)), default=None)
        self.context = Context(target if oldest == target.driver else replace(target, driver=oldest), matrix)
        self._target = target
        self._contexts = [self.context] if machines == [target] else [Context(part, matrix) for part in machines]
        """One for each driver. What any of them finds holds for the whole target."""
        self.requested = frozenset(requested)
        self._by_build: dict[Build, list[Finding]] = {}
        self._by_pair: dict[tuple[Build, Build], list[Finding]] = {}
        self._peers: dict[Build, set[str]] = {}
        self._fits_anywhere = _shared_fit(Target(python=target.python, platform=target.platform), matrix)
        gpus, drivers = [Target(target.gpus)], [Target(m.gpus, m.driver, platform=m.platform) for m in machines]
        parts = {arch.check_vendor: gpus, arch.check_kernels: gpus, driver.check_build: drivers}
        self._hardware: dict[_BuildCheck, list[Callable[[Build], list[Finding]]]] = {
            check: [_shared(check, part, matrix) for part in targets] for check, targets in parts.items()
        }

    def machine(self) -> list[Finding]:
        """Return the faults that no choice of packages can mend."""
        target, matrix = self._target, self.context.matrix
        kernels = [Context(machine, matrix) for machine in target.by_driver()] if target.compat else []
        findings = [finding for context in (*kernels, *self._contexts) for finding in driver.machine(context)]
        return [*findings, *forward.check_machine(target, matrix)]

    def check_build(self, build: Build) -> list[Finding]:
        if build not in self._by_build:
            package, findings = self.context.package(build), list[Finding]()
            for check in _WITHOUT_GPU_CODE if package.is_inert else _BUILD_CHECKS:
                for shared in self._hardware.get(check, ()):
                    findings += shared(build)
                for context in () if check in self._hardware else self._contexts:
                    findings += check(build, context)
            if package.falls_back:
                findings = [told for finding in findings for told in _as_fallback(finding, build, self.context)]
            if package.optional and build.name not in self.requested:
                findings = [_as_limit(finding) for finding in findings if not finding.missing]
            self._by_build[build] = list(map(_as_doubt, findings)) if build.indirect else findings
        return self._by_build[build]

    def hardware_error(self, build: Build) -> Finding | None:
        """Return the first of `check_build`'s errors about the GPU or the driver, which rule out most builds."""
        package = self.context.package(build)
        if not (package.optional or package.is_inert or package.falls_back):
            for check in chain.from_iterable(self._hardware.values()):
                for finding in check(build):
                    if finding.severity == "error":
                        return finding
        return None

    def peers(self, build: Build) -> set[str]:
        """Return the packages that a build has a say in by name."""
        if build not in self._peers:
            stated = *self.context.mentioned(build), *map(name_of, build.checks), *self.context.package(build).rules_on
            self._peers[build] = {TORCH, *stated, *((NUMPY,) if build.numpy_abi else ())}
        return self._peers[build]

    def concerns(self, build: Build, other: Build) -> bool:
        """Return whether `build` can hold anything against `other`. Most pairs have nothing to do with each other."""
        context = self.context
        if other.name in self.peers(build) or not context.share_a_python(build, other):
            return True
        return bool(build.cuda or context.nvidia_libraries(build)) and self._has_gpu_code(other)

    def concerned(self, builds: Sequence[Build], places: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Yield the pairs of places for which `concerns` holds, with the first among `places`, without trying all."""
        context, named, gpu_code = self.context, dict[str, list[int]](), []
        by_pythons: dict[object, list[int]] = {}
        for place, build in enumerate(builds):
            named.setdefault(build.name, []).append(place)
            by_pythons.setdefault((build.pythons, build.requires_python), []).append(place)
            gpu_code += [place] if self._has_gpu_code(build) else []
        for place in places:
            build = builds[place]
            others = [other for name in self.peers(build) & named.keys() for other in named[name]]
            others += gpu_code if build.cuda or context.nvidia_libraries(build) else ()
            apart = (own for own in by_pythons.values() if not context.share_a_python(build, builds[own[0]]))
            yield from ((place, other) for other in chain(others, *apart) if other != place)

    def _has_gpu_code(self, build: Build) -> bool:
        context = self.context
        return context.package(build).kind != "plain" or context.matrix.named_in("nvidia_libraries", build.name)

    def check_pair(self, build: Build, other: Build) -> list[Finding]:
        """Return what `build` holds against `other`. The reverse is a separate question."""
        if (findings := self._by_pair.get((build, other))) is None:
            unlisted = other.name not in self.context.matrix.names
            if not (unlisted or self.concerns(build, other)) or self._fits_anywhere(build, other):
                return []
            if unlisted and not self.concerns(build, other):
                return []
            unlisted &= other.name not in self.requested
            findings = self._by_pair[build, other] = [
                _as_stray(finding) if unlisted and check is requirements.check_pair else finding
                for check, context in product(_PAIR_CHECKS, self._contexts)
                for finding in check(build, other, context)
            ]
        return findings

    def ranges(self, build: Build, name: str) -> Iterator[tuple[str, Finding | None]]:
        """Yield ranges outside which `check_pair` is sure to object, with the kind of finding (`None` for an error).

        Most pairs fail on one of these, and testing a range is far quicker than wording a finding.
        """
        context = self.context
        if (build.checks or name in context.mentioned(build)) and not context.matrix.named_in("nvidia_libraries", name):
            needs = *context.required(build, name), *context.checked(build, name)
            yield from ((str(need.specifier), None) for need in needs)
        if name == NUMPY and (bound := abi.numpy_bound(build)):
            yield bound.removeprefix(NUMPY), None
        if name == TORCH and (torch := abi.built_for(build)):
            yield str(torch.specifier), None
        if name in context.package(build).rules_on:
            yield from (span for machine in self._contexts for span in rules.ranges(build, name, machine))

    def check_proposal(self, first: Build, second: Build) -> Iterator[Finding]:
        """Yield what speaks against installing two of the matrix's builds together, the quickest to find first.

        That is `check_pair` both ways, and what is no fault once they are installed: a split of indexes or of
        CUDA minors, or ranges of a third package that exclude each other.
        """
        both = (first, second), (second, first)
        pairs = [pair for pair in both if self.concerns(*pair) and not self._fits_anywhere(*pair)]
        for checks in (_STATED_PAIR_CHECKS, _DERIVED_PAIR_CHECKS) if pairs else ():
            for build, other in pairs:
                for check, context in product(checks, self._contexts):
                    yield from check(build, other, context)
        yield from requirements.check_shared(first, second, self.context)
        for build, other in both:
            yield from _split_indexes(build, other, self.context)
            yield from _other_cuda(build, other, self.context)

    def check_stack(self, stack: Stack) -> list[Finding]:
        """Return what only the whole stack shows."""
        context = self.context
        findings = [finding for check in _STACK_CHECKS for finding in check(stack, context)]
        if toolchain.compiles_something(stack, context):
            for build, other in permutations(self._known(stack), 2):
                findings += errors_in(rules.when_compiling(build, other, context))
        return findings + [found for m in self._contexts for found in recorded_findings(stack, m.target, m.matrix)]

    def stack(self, stack: Stack) -> list[Finding]:
        findings = self.machine()
        for build in stack.builds:
            findings += self.check_build(build)
        for build in self._known(stack):
            for other in stack.builds:
                if other is not build:
                    findings += self.check_pair(build, other)
        return list(by_severity(self.grounded(stack, findings + self.check_stack(stack))))

    def grounded(self, stack: Stack, findings: Iterable[Finding]) -> list[Finding]:
        """Return a stack's findings with an unknown where `works` has no ground, and none that a record answers."""
        findings = (finding for finding in findings if not (finding.unless and stack.get(finding.unless)))
        return without_settled([*findings, *grounds.check_stack(stack, self.context)], stack, self.context)

    def _known(self, stack: Stack) -> list[Build]:
        return [build for build in stack.builds if build.name in self.context.matrix.names]


def _split_indexes(build: Build, leader: Build, context: Context) -> Iterator[Finding]:
    """One command installs packages that are released together only if they come from one index."""
    package = context.package(build)
    if package.follows != leader.name:
        return
    if package.cpu_is_enough(build) and build.variant == "cpu" and not build.version.local:
        return
    if build.index != leader.index or (build.index != PYPI and build.variant != leader.variant):
        message = f"{describe(build)} and {describe(leader)} come from different indexes"
        yield Finding(Cause.EXCLUDED, "error", message, "Use one variant for both.", "", (build.name, leader.name))


def _other_cuda(build: Build, torch: Build, context: Context) -> Iterator[Finding]:
    """A publisher who builds for each CUDA has tried a wheel only beside the torch for that one."""
    if build.tag is None or torch.name != TORCH or not (build.torch or context.package(build).kind == "extension"):
        return
    cuda = cuda_of_variant(build.variant)
    if cuda and torch.cuda and not torch.cuda.agrees(PartialVersion.parse(cuda)):
        message = f"{describe(build)} is made for a torch with CUDA {cuda}, not for {describe(torch)}"
        yield Finding(Cause.EXCLUDED, "error", message, "Use one variant for both.", "", (build.name, torch.name))


def _as_limit(finding: Finding) -> Finding:
    """An optional package that cannot use the hardware limits the stack without breaking it."""
    if finding.is_unknown:
        return finding._replace(severity="note", avoided=False)
    if finding.severity == "error" and finding.cause not in install.INSTALL_CAUSES:
        fix = finding.fix if finding.rule else "This matters only if your code uses that package."
        return finding._replace(severity="warning", avoided=False, fix=fix)
    return finding


def _as_fallback(finding: Finding, build: Build, context: Context) -> Iterator[Finding]:
    """A package that goes on without a GPU that it cannot reach is slow, and not broken. Missing kernels do stop it."""
    is_other_vendor = finding.cause is Cause.ARCH_NOT_IN_BUILD and not context.target.nvidia
    if finding.severity != "error" or not (is_other_vendor or finding.cause in _OUT_OF_REACH):
        yield finding
        return
    package, is_avoidable = context.package(build), finding.cause is Cause.DRIVER_TOO_OLD
    message = f"{finding.message}. It falls back to {package.falls_back}"
    yield finding._replace(severity="warning", message=message, avoided=is_avoidable)
    if is_avoidable and not package.cpu_is_enough(build):
        yield unknown(f"whether {build} is any use without the GPU is not known", finding.fix, build)


def _as_doubt(finding: Finding) -> Finding:
    """Large packages depend on kernels for particular GPUs, and call them only there. No rule says so of this one."""
    if finding.severity != "error" or finding.cause in install.INSTALL_CAUSES:
        return finding
    message = f"{finding.message}. It is an indirect dependency, and whether it is ever called is not known"
    return finding._replace(cause=Cause.NOT_JUDGED, severity="warning", message=message, fix="Try the project there.")


def _as_stray(finding: Finding) -> Finding:
    """In an environment that exists, a stray version of an ordinary package is for `pip check` to fail on."""
    return finding._replace(severity="warning") if finding.cause is Cause.PACKAGE_VERSION_CONFLICT else finding


def judge(stack: Stack, target: Target, matrix: Matrix) -> list[Finding]:
    """Return every finding, errors first."""
    return Judge(target, matrix, stack.requested).stack(stack)
