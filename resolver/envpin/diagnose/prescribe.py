"""Find the pins for a diagnosis, from the first source that has any: docs/diagnose.md gives the order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import Requirement

from envpin.compat.context import Context
from envpin.diagnose.decide import Decision, Match
from envpin.diagnose.drift import Drift, Lookup
from envpin.diagnose.installation import Installation
from envpin.diagnose.libraries import library_remedy
from envpin.diagnose.missing import MissingName, missing_names
from envpin.diagnose.remedy import Remedies, Remedy, smallest, spell
from envpin.diagnose.scan import Scan, message_at
from envpin.diagnose.stated import stated_requirements
from envpin.model import Cause, Verdict
from envpin.model.finding import errors_in
from envpin.model.requirements import name_of
from envpin.names.table import Libraries
from envpin.solve.repair import Repair

if TYPE_CHECKING:
    from envpin.names.online import OnlineLibraries

_UPGRADE = re.compile(r"(?i)upgrade|update|\s-U\b|latest")
_OF_VERSIONS = (Cause.PACKAGE_VERSION_CONFLICT, Cause.PACKAGE_MISSING)


class Explained(NamedTuple):
    drift: Drift
    line: str


class Prescription(NamedTuple):
    remedy: Remedy = Remedy()
    explained: Explained | None = None
    """What the libraries' histories say, if that replaces the signature's finding."""
    others: Sequence[str] = ()
    """The pins of each other way out."""
    refused: Sequence[str] = ()
    """The ways out for which there is no stack on this machine."""


class Prescriber:
    def __init__(
        self,
        found: Scan,
        verdict: Verdict,
        installation: Installation,
        libraries: Libraries,
        context: Context,
        online: OnlineLibraries | None = None,
    ) -> None:
        self._found, self._verdict, self._here, self._context = found, verdict, installation, context
        self._libraries, self._online = libraries, online
        self._remedies = Remedies(installation, verdict.stack, libraries, context)
        self._lookup = Lookup(libraries, installation, context.target.python, online)

    def prescribe(self, decision: Decision, matches: Sequence[Match]) -> Prescription:
        agreeing = [match for match in matches if match.signature.cause == decision.cause and match.role != "harmless"]
        refused: list[str] = []
        for prescription in self._in_order(decision, agreeing):
            refused += prescription.refused
            if prescription.remedy.command or prescription.explained:
                return prescription._replace(refused=refused)
        return Prescription(refused=refused)

    def _in_order(self, decision: Decision, agreeing: Sequence[Match]) -> Iterator[Prescription]:
        line = decision.match.occurrence.line if decision.match else ""
        known = dict.fromkeys(way for match in agreeing for way in match.signature.pins)
        yield self._choose([(list(way), None) for way in known], in_order=True)
        if decision.cause in _OF_VERSIONS:
            yield self._choose([(self._stated(agreeing, line), None)])
        missing = [name for name in missing_names(self._found.excerpt) if _may_decide(name, decision)]
        if not known:
            yield self._from_history(sorted(missing, key=lambda name: name.line != line), decision)
        if decision.cause is None:
            yield self._from_the_message(line or (self._found.unrecognised.line if self._found.unrecognised else ""))
        if decision.judged and (repair := self._remedies.repair(errors=errors_in(self._verdict.findings))):
            yield Prescription(self._remedies.remedy(repair))
        if decision.judged and decision.judged.advised:
            yield self._choose([([Requirement(decision.judged.advised[0])], None)])
        if decision.cause == Cause.CUDA_LIBRARY_MISMATCH:
            yield Prescription(library_remedy(line, self._remedies.known.values(), self._here, self._context))
        if decision.cause == Cause.PACKAGE_MISSING:
            yield self._choose([([Requirement(name)], None) for name in self._providers(missing)][:1])

    def _from_the_message(self, line: str) -> Prescription:
        """Explain an error that no signature settles by the requirement that it states, if it does."""
        # Without a dot, a comparison may be about anything: "datasets > 1".
        wanted = [need for need in self._stated((), line) if not need.specifier or "." in str(need.specifier)]
        chosen = self._choose([(wanted, None)])
        if not chosen.remedy.command:
            return chosen
        is_upgrade = wanted[0].specifier or wanted[0].name in self._here.present or _UPGRADE.search(line)
        cause = Cause.PACKAGE_VERSION_CONFLICT if is_upgrade else Cause.PACKAGE_MISSING
        return chosen._replace(explained=Explained(Drift(cause, "A library says what it needs.", ""), line))

    def _from_history(self, missing: Sequence[MissingName], decision: Decision) -> Prescription:
        drifts = [Explained(drift, name.line) for name in missing if (drift := self._lookup.explain(name))]
        # A name that a release lacks outweighs the errors that follow from it.
        explained = min(drifts, key=lambda found: not found.drift.moves, default=None)
        is_settled = decision.judged or (decision.match and decision.match.role == "cause")
        if not explained or (is_settled and not explained.drift.moves):
            return Prescription()
        if explained.drift.is_damaged:
            return Prescription(self._remedies.reinstall(explained.drift.library), explained)
        ways = [([move.requirement], move.days) for move in explained.drift.moves]
        return self._choose(ways)._replace(explained=explained)

    def _choose(self, ways: Sequence[tuple[list[Requirement], int | None]], *, in_order: bool = False) -> Prescription:
        ways = [way for way in ways if self._remedies.would_change(way[0])]
        repairs: list[tuple[Repair, int | None]] = []
        possible: list[tuple[str, Repair | None]] = []
        refused = []
        for wanted, days in ways:
            # A way that can only be larger than one already found is worth telling, but not a search.
            if repairs and (in_order or (repairs[0][0].cost <= (1, 0) and days is None)):
                possible.append((" ".join(map(spell, wanted)), None))
            elif repair := self._remedies.repair(wanted):
                repairs.append((repair, days))
                possible.append((" ".join(map(spell, wanted)), repair))
            else:
                refused.append(" ".join(map(spell, wanted)))
        if not (best := smallest(repairs)):
            return Prescription(refused=refused)
        return Prescription(
            self._remedies.remedy(best), None, [pins for pins, repair in possible if repair is not best], refused
        )

    def _stated(self, matches: Sequence[Match], line: str) -> list[Requirement]:
        lines = dict.fromkeys([line, *(match.occurrence.line for match in matches)])
        stated = (stated_requirements(message_at(self._found.excerpt, line), self._is_known) for line in lines if line)
        return next(filter(None, stated), [])

    def _is_known(self, name: str) -> bool:
        """Tell whether a name from a log may be offered: a stranger may own any other."""
        if name in self._libraries or self._libraries.modules.knows(name) or name in self._here.packages:
            return True
        return bool(self._online and name in self._here.present and self._online.files(name))

    def _providers(self, missing: Sequence[MissingName]) -> Iterator[str]:
        for name in missing:
            providers = self._libraries.modules.providers(name.owner) if name.kind == "module" else ()
            if providers and self._here.present.isdisjoint(map(name_of, providers)):
                yield providers[0]


def _may_decide(missing: MissingName, decision: Decision) -> bool:
    """Tell whether a missing name can be the fault: it is not, beside a surer cause such as a broken binary."""
    if decision.cause is None or decision.cause in _OF_VERSIONS:
        return True
    match = decision.match
    is_a_guess = match and match.role in ("symptom", "hint") and not decision.judged
    return bool(match and is_a_guess and (match.occurrence.line == missing.line or decision.cause == Cause.USER_CODE))
