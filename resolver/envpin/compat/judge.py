"""The one judge. It reads no network, clock or terminal, and every command takes its verdicts from it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import permutations

from envpin.compat import abi, arch, driver, install, libraries, requirements, rules, toolchain, vendor
from envpin.compat.context import Context
from envpin.compat.records import recorded_findings
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, Stack, Target
from envpin.model.finding import by_severity, errors_in

_BUILD_CHECKS = (
    install.check_build,
    vendor.check_build,
    rules.check_build,
    arch.check_build,
    driver.check_build,
    toolchain.check_build,
    libraries.check_build,
)
_WITHOUT_GPU_CODE = (install.check_build, rules.check_build)
_PAIR_CHECKS = (
    install.check_pair,
    abi.check_pair,
    rules.check_pair,
    toolchain.check_pair,
    libraries.check_pair,
)
_STACK_CHECKS = (vendor.check_stack, requirements.check_stack, libraries.check_stack)


class Judge:
    """The judge for one target, in parts that a search can ask about one build or one pair at a time."""

    def __init__(self, target: Target, matrix: Matrix, requested: Iterable[str] = ()) -> None:
        self.context = Context(target, matrix)
        self.requested = frozenset(requested)
        self._by_build: dict[Build, list[Finding]] = {}
        self._by_pair: dict[tuple[Build, Build], list[Finding]] = {}

    def machine(self) -> list[Finding]:
        """Faults that no choice of packages can mend."""
        return list(driver.machine(self.context))

    def check_build(self, build: Build) -> list[Finding]:
        if build not in self._by_build:
            families = _WITHOUT_GPU_CODE if self.context.package(build).is_inert else _BUILD_CHECKS
            findings = [finding for family in families for finding in family(build, self.context)]
            if self.context.package(build).optional and build.name not in self.requested:
                findings = [_as_limit(finding) for finding in findings if not finding.missing]
            self._by_build[build] = findings
        return self._by_build[build]

    def hardware_error(self, build: Build) -> Finding | None:
        """A quick look for the errors that rule out most builds. `check_build` finds them too."""
        package = self.context.package(build)
        if not package.optional and package.kind != "plain":
            for family in (vendor.check_build, driver.check_build, arch.check_build):
                for finding in family(build, self.context):
                    if finding.severity == "error":
                        return finding
        return None

    def check_pair(self, build: Build, other: Build) -> list[Finding]:
        """What `build` holds against `other`. The reverse is a separate question."""
        if (build, other) not in self._by_pair:
            findings = list(requirements.check_pair(build, other, self.context))
            if other.name not in self.requested and other.name not in self.context.matrix.names:
                findings = [_as_bystander(finding) for finding in findings]
            findings += (finding for family in _PAIR_CHECKS for finding in family(build, other, self.context))
            self._by_pair[build, other] = findings
        return self._by_pair[build, other]

    def stated_error(self, build: Build, other: Build) -> Finding | None:
        """Return one of the errors that rule out most pairs, quickly. `check_pair` finds them too."""
        for family in (requirements.check_pair, install.check_pair, rules.check_pair):
            for finding in family(build, other, self.context):
                if finding.severity == "error":
                    return finding
        return None

    def check_stack(self, stack: Stack) -> list[Finding]:
        """What only the whole stack shows."""
        context = self.context
        findings = [finding for family in _STACK_CHECKS for finding in family(stack, context)]
        if toolchain.compiles_something(stack, context):
            for build, other in permutations(self._known(stack), 2):
                findings += errors_in(rules.when_compiling(build, other, context))
        return findings + recorded_findings(stack, context.target, context.matrix)

    def stack(self, stack: Stack) -> list[Finding]:
        findings = self.machine()
        for build in stack.builds:
            findings += self.check_build(build)
        for build in self._known(stack):
            findings += (
                found for other in stack.builds if other is not build for found in self.check_pair(build, other)
            )
        return list(by_severity(findings + self.check_stack(stack)))

    def _known(self, stack: Stack) -> list[Build]:
        return [build for build in stack.builds if build.name in self.context.matrix.names]


def _as_limit(finding: Finding) -> Finding:
    """An optional package that cannot use the hardware limits the stack without breaking it."""
    if finding.is_unknown:
        return finding._replace(severity="note", avoided=False)
    if finding.severity == "error" and finding.cause not in install.INSTALL_CAUSES:
        return finding._replace(severity="warning", avoided=False)
    return finding


def _as_bystander(finding: Finding) -> Finding:
    """In an environment that exists, a stray version of an ordinary package is for `pip check` to fail on."""
    return finding._replace(severity="warning") if finding.cause is Cause.PACKAGE_VERSION_CONFLICT else finding


def judge(stack: Stack, target: Target, matrix: Matrix) -> list[Finding]:
    """Every finding, errors first."""
    return Judge(target, matrix, stack.requested).stack(stack)
