"""Judge pins: `broken` only if every reading is, `works` only if every reading was judged and does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.bounds import bounds_of
from envpin.compat.context import Context, describe, needs_flag, unknown
from envpin.compat.install import INSTALL_CAUSES
from envpin.compat.records import evidence_level
from envpin.matrix.store import Matrix
from envpin.model import Build, Cause, Finding, Stack, Target, Verdict
from envpin.model.finding import by_severity, errors_in
from envpin.model.requirements import name_of
from envpin.solve import notes
from envpin.solve.matching import platforms_of
from envpin.solve.order import members
from envpin.solve.pinned import Pinned

_CHECKED_BY_INSTALLERS = ("glibc",)
"""An installer refuses a wheel for a newer glibc, so not knowing it is an assumption and no doubt."""
_FAR_FUTURE = Version("99999")
"""What an installer may pick of a package whose releases the matrix does not list."""


class _Outcome(NamedTuple):
    verdict: Literal["works", "broken", "unknown"]
    target: Target
    stack: Stack
    findings: tuple[Finding, ...]
    exists: bool
    """False where some pinned build is not made for the platform, which is then not what the user means."""


def check(
    pins: Sequence[Requirement],
    target: Target,
    matrix: Matrix,
    *,
    exact: bool = False,
    complete: bool = False,
    extra_builds: Sequence[Build] = (),
) -> Verdict:
    """With `exact`, `==1.7` is 1.7.0. With `complete`, the pins are a whole environment, and none was "asked for".

    Each of `extra_builds` joins the set, as the only reading of its name.
    """
    outcomes = [
        _outcome(Pinned(pins, replace(target, platform=platform), matrix, exact, complete, extra_builds))
        for platform in platforms_of(target)
    ]
    first, *others = [outcome for outcome in outcomes if outcome.exists] or outcomes[:1]
    verdict, findings = first.verdict, list(first.findings)
    if differing := [other for other in others if other.verdict != first.verdict]:
        verdict = "unknown"
        findings = [_possible(finding, f"on {first.target.platform}") for finding in findings]
        findings += [
            _possible(error, f"on {other.target.platform}")
            for other in differing
            for error in errors_in(other.findings)[:1]
        ]
        told = ", ".join(f"{outcome.verdict} on {outcome.target.platform}" for outcome in (first, *differing))
        findings.insert(0, needs_flag("platform", f"the verdict depends on the platform: {told}"))
    level = evidence_level(first.stack, target if others else first.target, matrix) if first.stack.builds else None
    assumed = _assumed(target, [first, *others], matrix)
    return Verdict(verdict, target, by_severity(findings), assumed, level, first.stack)


def _possible(finding: Finding, where: str) -> Finding:
    """An error of only some readings."""
    if finding.severity != "error":
        return finding
    return finding._replace(severity="warning", message=f"{where}: {finding.message}")


def _assumed(target: Target, outcomes: Sequence[_Outcome], matrix: Matrix) -> tuple[str, ...]:
    builds, context = outcomes[0].stack.builds, Context(target, matrix)
    assumed = []
    if target.platform is None:
        assumed.append(f"any of {', '.join(str(outcome.target.platform) for outcome in outcomes)} (--platform)")
    common = [python for python in sorted(matrix.pythons) if all(python in context.pythons(build) for build in builds)]
    if target.python is None and builds and common:
        assumed.append(f"Python {' to '.join(map(str, dict.fromkeys((common[0], common[-1]))))} (--python)")
    if target.glibc is None and (floors := [build.glibc for build in builds if build.glibc]):
        assumed.append(f"glibc {max(floors)} or later (--glibc)")
    return tuple(assumed)


def _outcome(pinned: Pinned) -> _Outcome:
    sound = pinned.sound_reading()
    builds = pinned.likeliest_reading() if sound is None else sound
    stack, findings = pinned.stack(builds), pinned.findings(builds)
    loose = {name for name, domain in pinned.domains.items() if len(domain) > 1}
    if sound is not None and errors_in(findings) and pinned.may_escape(builds, errors_in(findings)):
        findings = [_possible(finding, "in one reading") for finding in by_severity(findings)]
        findings.append(unknown("the pins can be read in several ways", "Pin exact versions."))
    findings += pinned.notes
    verdict: Literal["works", "broken", "unknown"] = "broken"
    if errors_in(findings):
        findings = [finding for finding in findings if finding.cause is not Cause.NOT_JUDGED]
    else:
        findings += (doubt for name in sorted(loose) if (doubt := _other_reading(name, builds, pinned)))
        findings += [*_left_out(stack, pinned), *notes.source_builds(stack, pinned.context)]
        findings = [it._replace(severity="note") if it.missing in _CHECKED_BY_INSTALLERS else it for it in findings]
        verdict = "unknown" if any(finding.is_unknown for finding in findings) else "works"
    exists = all(_made_here(build, pinned.context) for build in builds)
    return _Outcome(verdict, pinned.target, stack, by_severity(findings), exists)


def _made_here(build: Build, context: Context) -> bool:
    """False also for a stand-in whose tag the matrix has on another platform."""
    if build.confirmed or build.source:
        return build.platform in (context.target.wheel_platform, "any", "source")
    others = context.package(build).builds_of(Version(build.version.public))
    return not any(build.version.local in (other.version.local, other.variant) for other in others)


def _other_reading(name: str, builds: Sequence[Build], pinned: Pinned) -> Finding | None:
    """The first fault or doubt of any reading of a loose pin."""

    def meant(name: str) -> list[Build]:
        # An installer takes PyPI's build of a package that is only implied.
        builds = pinned.domains[name]
        return [build for build in builds if not build.version.local] or builds if name in pinned.implied else builds

    own = (finding for build in meant(name) for finding in pinned.own(build))
    pairs = (pair for other in pinned.domains if other != name for pair in product(meant(name), meant(other)))
    between = (finding for pair in pairs for finding in pinned.between(*pair))
    rest = [build for build in builds if build not in pinned.domains[name]]
    whole = (finding for build in meant(name) for finding in pinned.judge.check_stack(pinned.stack([*rest, build])))
    for finding in chain(own, between, whole):
        if finding.cause in INSTALL_CAUSES and len(finding.packages) > 1:
            continue  # No installer would pick that pair.
        if finding.severity == "error" or (finding.is_unknown and not finding.missing):
            message = f"{name} is not pinned to one build, and not every reading works: {finding.message}"
            return unknown(message, f"Pin {name} exactly, with its +cuXXX tag if it has one.")
        if finding.is_unknown and finding.missing not in _CHECKED_BY_INSTALLERS:
            return finding
    return None


def _left_out(stack: Stack, pinned: Pinned) -> Iterator[Finding]:
    """What the pins do not say, and an installer would decide."""
    context = pinned.context
    if all(context.package(build).kind == "plain" for build in stack.builds):
        yield unknown("the set has no GPU package that the matrix knows", "Add its framework, as in torch==2.5.1.")
    yield from notes.unjudged_dependencies(stack, context)
    for bound in (bound for build in stack.builds for bound in bounds_of(build, context)):
        name, owner = name_of(bound.requirement.name), bound.owner
        if name in pinned.listed:
            continue
        message = f"{describe(owner)} needs {bound.requirement}, which its metadata does not say"
        finding = unknown(message, f"Add '{bound.requirement}' to the pins.", owner)
        needs = [need for build in stack.builds for need in context.required(build, name)]
        releases = [release for member in members(name, pinned.matrix) for release in member.versions] or [_FAR_FUTURE]
        picked = next((it for it in releases if all(need.specifier.contains(it) for need in needs)), None)
        if bound.pull and not bound.build and not needs:
            yield finding
        elif not pinned.complete and picked and not bound.requirement.specifier.contains(picked):
            yield finding if needs and not bound.build else finding._replace(severity="note")
