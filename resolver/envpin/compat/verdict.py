"""From findings to a verdict. Every command concludes here, so that the same findings give the same answer."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envpin.compat.judge import Judge
from envpin.compat.overlaps import INSTALL_ORDER
from envpin.model import Cause, Finding, Verdict
from envpin.model.finding import by_severity, errors_in
from envpin.model.requirements import parse_stored
from envpin.model.spans import within

CHECKED_BY_INSTALLERS = ("glibc",)
"""An installer refuses a wheel for a newer glibc, so not knowing it is an assumption that leaves the verdict alone."""
_DEMANDED = ("driver", "nvcc", "gcc", "msvc")


def conclude(verdict: Verdict, findings: Iterable[Finding]) -> Verdict:
    """Return `verdict` with these findings, errors first, and with the word that follows from them."""
    kept = list(map(_as_assumption, findings))
    if errors_in(kept):
        # What is unknown about a broken set no longer matters, unless it would outlast any change of versions.
        kept = [found for found in kept if found.cause is not Cause.NOT_JUDGED or found.missing == INSTALL_ORDER]
        return replace(verdict, verdict="broken", findings=by_severity(kept))
    unknown = any(finding.is_unknown for finding in kept)
    return replace(verdict, verdict="unknown" if unknown else "works", findings=by_severity(kept))


def for_chosen_stack(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings for a stack that envpin chose. That names the driver and compilers, so none is missing."""
    return [_as_assumption(finding) for finding in findings if finding.missing not in _DEMANDED]


def _as_assumption(finding: Finding) -> Finding:
    return finding._replace(severity="note") if finding.missing in CHECKED_BY_INSTALLERS else finding


def of_alternatives(groups: Sequence[Sequence[Finding]]) -> Iterator[Finding]:
    """Yield the findings for binaries of which a package loads only one: an error stands only if each has one."""
    one_serves = not all(map(errors_in, groups))
    for finding in (finding for group in groups for finding in group):
        uncertain = one_serves and finding.severity == "error"
        yield finding._replace(cause=Cause.NOT_JUDGED, severity="warning") if uncertain else finding


def with_usable_fix(finding: Finding, judge: Judge) -> Finding:
    """Return a finding with another fix, if its own asks for versions that the judge would refuse on this target."""
    need = parse_stored(finding.advised[0]) if finding.advised else None
    package = judge.context.matrix.package(need.name) if need else None
    if not (finding.advised and need and package and package.versions):
        return finding
    public = re.sub(r"\+[\w.]+", "", str(need.specifier))
    releases = [release for release in package.versions if within(release, public)]
    builds = (build for release in releases for build in package.builds_of(release))
    # The matrix lists every release only of the packages with GPU code.
    if (package.kind == "plain" and not releases) or not all(errors_in(judge.check_build(build)) for build in builds):
        return finding
    return finding._replace(fix=f"The matrix has no {need} that runs on this machine. {finding.advised[1]}")
