"""Explain a log: its signatures and the judge together give one cause, and the findings around it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import Requirement

from envpin.compat.compiling import differs_from, is_ahead_of_driver
from envpin.compat.context import TORCH
from envpin.compat.stand_ins import local_extension
from envpin.diagnose.decide import Decision, Match, StackFacts, decide, find_matches
from envpin.diagnose.pasted import PastedEnvironment, read_environment
from envpin.diagnose.scan import Scan, scan
from envpin.diagnose.signatures import CODE_FAULTS, OUTSIDE_FAULTS, load_signatures
from envpin.matrix.store import Matrix
from envpin.model import Cause, Finding, PartialVersion, Target, Verdict
from envpin.model.finding import by_severity, errors_in
from envpin.model.tags import cuda_of_variant
from envpin.solve.check import check
from envpin.solve.pinned import Unversioned

_BUILDS_AN_EXTENSION = re.compile(
    r"Error building extension|Error compiling objects for extension|DTORCH_EXTENSION_NAME|ninja: build stopped"
    r"|nvcc(?:\.exe)?' failed with exit|errors? detected in the compilation of"
)
_ANY_MACHINE = Target()


@dataclass(frozen=True)
class Diagnosis:
    cause: str | None
    certain: bool
    """False where the error has several causes and this is only the likeliest."""
    line: str | None
    """The line that decided, or the one that came nearest."""
    findings: tuple[Finding, ...]
    environment: PastedEnvironment

    @property
    def verdict(self) -> Literal["broken", "not-environment", "unknown"]:
        if self.cause is None:
            return "unknown"
        return "not-environment" if self.cause in CODE_FAULTS | OUTSIDE_FAULTS else "broken"

    def to_json(self) -> dict[str, object]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "cause": self.cause,
            "certain": self.certain,
            "line": self.line,
            "findings": [finding.to_json() for finding in self.findings],
            "environment": self.environment.to_json(),
        }


def diagnose(
    pieces: Iterable[str], matrix: Matrix, target: Target = _ANY_MACHINE, pins: Sequence[Requirement] = ()
) -> Diagnosis:
    """Explain the log that `pieces` make up. `target` and `pins` override what it shows of the environment."""
    signatures = load_signatures(matrix)
    found = scan(pieces, signatures)
    environment = read_environment(found.excerpt, target, pins, matrix)
    verdict = _judge(environment, found.excerpt, matrix)
    judged = StackFacts(
        errors=tuple(errors_in(verdict.findings)),
        cleared=_cleared(verdict),
        platform=environment.target.platform,
        installed=frozenset(environment.pins),
        oldest_gpu=min((gpu.sm for gpu in environment.target.gpus if gpu.sm), default=None),
        observed=_observed(environment, matrix),
    )
    matches = find_matches(found, signatures, judged)
    decision = decide(matches, judged, found.unrecognised)
    findings = [*_main_findings(decision, found), *_other_findings(decision, matches, verdict)]
    nearest = decision.match.occurrence if decision.match else found.unrecognised
    certain = decision.certain and decision.cause is not None
    return Diagnosis(decision.cause, certain, nearest.line if nearest else None, by_severity(findings), environment)


def _judge(environment: PastedEnvironment, text: str, matrix: Matrix) -> Verdict:
    pins, target = environment.pins, environment.target
    compiles = TORCH in pins and _BUILDS_AN_EXTENSION.search(text)
    if TORCH in pins and "+" in str(pins[TORCH].specifier):
        target = replace(target, cuda=None)
    stated = [pin if pin.specifier else Unversioned(str(pin)) for pin in pins.values()]
    return check(stated, target, matrix, extra_builds=[local_extension(matrix, "the extension")] if compiles else [])


def _observed(environment: PastedEnvironment, matrix: Matrix) -> frozenset[str]:
    """Return the names for a signature's `when` that hold. They are no faults, but tell a symptom's causes apart."""
    target, torch = environment.target, environment.pins.get(TORCH)
    variant = str(torch.specifier).partition("+")[2] if torch else ""
    cuda = cuda_of_variant(variant)
    holding = {
        "cpu-torch": variant == "cpu",
        "toolkit-differs": differs_from(PartialVersion.parse(cuda) if cuda else None, target),
        "driver-behind-toolkit": is_ahead_of_driver(target, matrix),
    }
    return frozenset(name for name, holds in holding.items() if holds)


def _cleared(verdict: Verdict) -> frozenset[str]:
    concerns = (finding for finding in verdict.findings if finding.severity != "note" and finding.missing != "driver")
    concerned = {name for finding in concerns for name in finding.packages}
    loose = any(finding.is_unknown and not finding.packages and not finding.missing for finding in verdict.findings)
    builds = verdict.stack.builds if verdict.stack and verdict.target.gpus and not loose else ()
    return frozenset(build.name for build in builds if build.confirmed and build.name not in concerned)


def _main_findings(decision: Decision, found: Scan) -> Iterator[Finding]:
    match = decision.match
    if match and decision.judged and match.role in ("symptom", "wrapper", "hint"):
        # The judge names the package at fault, which a symptom cannot.
        yield decision.judged._replace(message=f"{decision.judged.message}. The log says: {match.occurrence.line}")
        return
    if match:
        signature = match.signature
        prefix = "" if decision.certain else "Most likely: "
        message = f"{prefix}{signature.message} The log says: {match.occurrence.line}"
        cause = Cause(decision.cause) if decision.cause else Cause.NOT_JUDGED
        yield Finding(cause, "error" if decision.cause else "warning", message, signature.fix, signature.source)
    if decision.judged:
        yield decision.judged
    elif not match:
        what = f"this error is not one that envpin knows: {found.unrecognised.line}" if found.unrecognised else ""
        fix = "Paste the whole output with that of `python -m torch.utils.collect_env`, or run `envpin doctor` there."
        yield Finding(Cause.NOT_JUDGED, "warning", what or "the text holds no error that envpin knows", fix)


def _other_findings(decision: Decision, matches: Sequence[Match], verdict: Verdict) -> Iterator[Finding]:
    """Yield what else the log and the versions show: as errors only if the environment is to blame anyway."""
    blamed = decision.cause is not None and decision.cause not in CODE_FAULTS | OUTSIDE_FAULTS
    for finding in (finding for finding in verdict.findings if finding is not decision.judged):
        if finding.severity == "error" and not blamed:
            yield finding._replace(severity="warning", message=f"not shown to be the cause, but: {finding.message}")
        elif finding.severity != "note" and finding.cause is not Cause.NOT_JUDGED:
            yield finding
    told = {decision.cause}
    for signature, occurrence, role in matches:
        if role in ("cause", "warning", "harmless") and signature.cause not in told:
            told.add(signature.cause)
            message = f"{signature.message} The log also says: {occurrence.line}"
            severity: Literal["note", "warning"] = "note" if role == "harmless" else "warning"
            yield Finding(Cause(signature.cause), severity, message, signature.fix, signature.source)


def name_cause(text: str, matrix: Matrix) -> str | None:
    """Return the cause of a log's first real error from the signatures alone, or None if none settles it."""
    signatures = load_signatures(matrix)
    found = scan([text], signatures)
    decision = decide(find_matches(found, signatures, StackFacts()), StackFacts(), found.unrecognised)
    return decision.cause or None
