"""Pick the one cause, from the signatures that a log shows and the judge's errors. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from envpin.diagnose.phrases import Phrase
from envpin.diagnose.scan import LogLevel, Occurrence, Scan, is_own_code
from envpin.diagnose.signatures import CODE_FAULTS, Signature
from envpin.model import Arch, Cause, Finding

# What can make an arbitrary line of a package raise.
_IMPORT_CAUSES = (Cause.PACKAGE_VERSION_CONFLICT, Cause.PYTHON_UNSUPPORTED, Cause.TORCH_ABI_MISMATCH)


class Match(NamedTuple):
    signature: Signature
    occurrence: Occurrence
    role: str
    """The signature's role, or `warning` where the program printed it as one and went on."""


class StackFacts(NamedTuple):
    """What the versions alone say."""

    errors: tuple[Finding, ...] = ()
    cleared: frozenset[str] = frozenset()
    """Packages whose build is known, and sound on the machine as far as it is known."""
    platform: str | None = None
    installed: frozenset[str] = frozenset()
    oldest_gpu: Arch | None = None
    observed: frozenset[str] = frozenset()


class Decision(NamedTuple):
    cause: str | None = None
    match: Match | None = None
    """The signature whose line decided; without a cause, the one that came nearest."""
    judged: Finding | None = None
    """The judge's error that decided, or that agrees."""
    certain: bool = True


def find_matches(scan: Scan, signatures: Sequence[Signature], judged: StackFacts) -> list[Match]:
    """Return the signatures that a log shows, in its order. On one line, that with the most conditions is first."""
    matches = list(_hints(scan, signatures, judged))
    for signature in (signature for signature in signatures if signature.role != "hint"):
        seen = [scan.occurrences[phrase] for phrase in signature.phrases if phrase in scan.occurrences]
        weakest = LogLevel.ERROR if signature.role == "symptom" and not signature.cause else LogLevel.WARNING
        seen = [occurrence for occurrence in seen if occurrence.level >= weakest and _in_frame(signature, occurrence)]
        if seen and _applies(signature, scan, judged):
            occurrence = min(seen, key=lambda occurrence: (-occurrence.level, occurrence.place))
            matches.append(Match(signature, occurrence, _role(signature, occurrence)))
    line_starts: dict[str, tuple[int, int]] = {}
    for match in sorted(matches, key=lambda match: match.occurrence.place):
        line_starts.setdefault(match.occurrence.line, match.occurrence.place)
    return sorted(
        matches,
        key=lambda match: (line_starts[match.occurrence.line], -match.signature.conditions, match.occurrence.place),
    )


def _hints(scan: Scan, signatures: Sequence[Signature], judged: StackFacts) -> Iterator[Match]:
    """For each unknown exception, or without one for each other failure, the first hint that its message fits."""
    hints = [signature for signature in signatures if signature.role == "hint" and _applies(signature, scan, judged)]
    for occurrence, message in scan.exceptions or scan.complaints:
        for hint in hints:
            if _in_frame(hint, occurrence) and any(Phrase(text).is_in(message) for text in hint.phrases):
                yield Match(hint, occurrence, "hint")
                break


def _in_frame(signature: Signature, occurrence: Occurrence) -> bool:
    frame = occurrence.frame
    tests = (is_own_code(frame) if pattern == "own" else fnmatch(f"/{frame}", pattern) for pattern in signature.frame)
    return not signature.frame or any(tests)


def _applies(signature: Signature, scan: Scan, judged: StackFacts) -> bool:
    return (
        (not signature.beside or any(phrase in scan.occurrences for phrase in signature.beside))
        and not any(phrase in scan.occurrences for phrase in signature.without)
        and (not signature.platform or judged.platform in signature.platform)
        and (not signature.installed or not judged.installed.isdisjoint(signature.installed))
        and (not signature.gpu_below or (judged.oldest_gpu or signature.gpu_below) < signature.gpu_below)
        and signature.when <= judged.observed
        and (not signature.cleared or signature.cleared in judged.cleared)
        and not any(signature.unless in error.packages and error.cause == signature.cause for error in judged.errors)
    )


def _role(signature: Signature, occurrence: Occurrence) -> str:
    survived = occurrence.level is LogLevel.WARNING
    return "warning" if survived and signature.role in ("cause", "symptom") else signature.role


def decide(matches: Sequence[Match], judged: StackFacts, unrecognised: Occurrence | None) -> Decision:
    causes, symptoms, hints, warnings, wrappers = (
        [match for match in matches if match.role == role]
        for role in ("cause", "symptom", "hint", "warning", "wrapper")
    )
    if causes:
        return _from_causes(causes, symptoms, judged)
    if symptoms:
        decision = _from_symptoms(symptoms, warnings, judged)
        return decision if decision.cause else _from_hints(hints, warnings, judged) or decision
    if unrecognised:
        return _from_hints(hints, warnings, judged) or _from_frame(unrecognised.frame, judged)
    decision = _without_an_exception(wrappers, warnings, judged)
    return decision if decision.match else _from_hints(hints, warnings, judged) or decision


def _from_causes(causes: Sequence[Match], symptoms: Sequence[Match], judged: StackFacts) -> Decision:
    """Decide for the first cause, unless the program got past that line and then raised for a fault of its own."""
    # Plain exceptions are left out: a failed import that was only printed brings about a NameError later.
    sure = (match for match in symptoms if not match.signature.maybe and match.signature.cause != Cause.USER_CODE)
    raised = next((match for match in (*causes, *sure) if match.occurrence.raised), causes[0])
    survived = causes[0].signature.cause not in CODE_FAULTS and raised.signature.cause in CODE_FAULTS
    first = raised if survived else causes[0]
    return _explain(first, (), judged) or _by_line(first, judged)


def _from_hints(hints: Sequence[Match], warnings: Sequence[Match], judged: StackFacts) -> Decision | None:
    for hint in hints:
        if decision := _explain(hint, warnings, judged):
            return decision._replace(certain=False)
        if hint.signature.cause:
            return Decision(hint.signature.cause, hint, certain=False)
    return None


def _without_an_exception(wrappers: Sequence[Match], warnings: Sequence[Match], judged: StackFacts) -> Decision:
    for wrapper in wrappers:
        if decision := _explain(wrapper, warnings, judged):
            return decision
    if wrappers:
        nearest = max(wrappers, key=lambda match: (match.signature.conditions, bool(match.signature.maybe)))
        return Decision(match=nearest)
    if warnings:
        decisions = [_by_line(warning, judged) for warning in warnings]
        return next((decision for decision in decisions if decision.judged), decisions[0])
    return Decision(judged.errors[0].cause.value, judged=judged.errors[0]) if judged.errors else Decision()


def _by_line(match: Match, judged: StackFacts) -> Decision:
    agreeing = next((error for error in judged.errors if error.cause.value == match.signature.cause), None)
    return Decision(match.signature.cause, match, agreeing, certain=bool(agreeing) or not match.signature.maybe)


def _from_symptoms(symptoms: Sequence[Match], warnings: Sequence[Match], judged: StackFacts) -> Decision:
    """Decide by the best symptom: one with a single cause, else one with a likeliest cause, else any."""
    ranked = sorted(
        symptoms,
        key=lambda match: (not match.signature.cause, bool(match.signature.maybe), -match.signature.conditions),
    )
    best = ranked[0]
    if best.signature.cause:
        return _explain(best, warnings, judged) or _by_line(best, judged)
    explained = (_explain(symptom, warnings, judged) for symptom in ranked)
    return next(filter(None, explained), Decision(match=best))


def _explain(match: Match, warnings: Sequence[Match], judged: StackFacts) -> Decision | None:
    """Decide for a warning in the log, or an error of the judge, that can bring `match` about."""
    possible = (match.signature.cause, *match.signature.maybe)
    for warning in warnings:
        if warning.signature.cause in possible:
            return _by_line(warning, judged)
    for cause in possible:
        for error in judged.errors:
            if error.cause.value == cause:
                return Decision(cause, match, error)
    return None


def _from_frame(frame: str, judged: StackFacts) -> Decision:
    """Decide for an error of the judge if an unknown exception arose while importing a package that it names."""
    for error in judged.errors:
        inside = any(f"-packages/{name.replace('-', '_')}/" in frame.lower() for name in error.packages)
        if inside and error.cause in _IMPORT_CAUSES and frame.endswith("__init__.py"):
            return Decision(error.cause.value, judged=error, certain=False)
    return Decision()
