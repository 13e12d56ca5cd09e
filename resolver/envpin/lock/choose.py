"""Choose the GPU stack, keeping as many of the project's preferences as will fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.index.urls import public_url
from envpin.lock.relax import relax
from envpin.lock.request import LockRequest
from envpin.lock.sources import Sources
from envpin.lockfile.model import Change
from envpin.model import PYPI, Cause, Finding, PartialVersion, Resolution, Stack
from envpin.model.finding import by_severity
from envpin.project.requirement import exact_version
from envpin.util.errors import OutsideError


class Choice(NamedTuple):
    resolution: Resolution
    wish: LockRequest
    """As it was finally asked."""
    changes: Sequence[Change] = ()
    notes: Sequence[Finding] = ()


@dataclass
class Chooser:
    sources: Sources
    may_relax: bool
    cuda: PartialVersion | None = None
    """The CUDA that the project's authors used."""
    kept: Mapping[str, str] = field(default_factory=dict)
    """The versions of the old lock."""
    caps: dict[str, str] = field(default_factory=dict)
    """The versions that uv found for indirect dependencies. Newer ones would push their dependents back."""
    python_tiers: Sequence[Sequence[PartialVersion]] = ()
    """Ever wider sets of Pythons, the narrowest being those with wheels of the most pins."""
    _outage: OutsideError | None = None

    def choose(self, wish: LockRequest) -> Choice:
        if self._outage is None:
            choice = self._choose(wish)
            self._outage = self._check_indexes(choice.resolution.stack)
            if self._outage is None:
                return choice
        choice = self._choose(wish.with_options(pypi_only=True))
        if choice.resolution.stack is None:
            why = "".join(f": {finding.message}" for finding in choice.resolution.findings[:1])
            raise OutsideError(f"{self._outage.message}, and no build on PyPI fits{why}", self._outage.hint)
        message = f"{self._outage.message}; PyPI's builds were used instead"
        return choice._replace(notes=[Finding(Cause.NETWORK, "warning", message, self._outage.hint), *choice.notes])

    def refusal(self, choice: Choice, rejected: Sequence[Finding] = ()) -> Resolution:
        """Why a choice has no stack, and what would help."""
        resolution = choice.wish.resolve(explain=choice.wish.options.explain)
        findings = [*rejected, *resolution.findings]
        if not self.may_relax and any(one.specifier for one in choice.wish.requirements):
            fix = "Pass --relax to move the fewest pins by the least. Your files are not changed."
            findings.append(Finding(Cause.RELAXED, "note", "the project's pins were kept as they are", fix))
        return replace(resolution, findings=by_severity(findings))

    def _check_indexes(self, stack: Stack | None) -> OutsideError | None:
        for build in stack.builds if stack else ():
            url = None if build.url or build.name in self.sources.routes else self.sources.url_of(build)
            if url and (why := self.sources.failure_of(url, build.name)):
                hint = f"Check the network, or name a mirror in ENVPIN_{build.index.upper()}_INDEX."
                message = f"cannot reach {public_url(url)}, the index of {build} ({why})"
                return OutsideError(message, hint if build.index.isidentifier() else "Check the network.")
        return None

    def _choose(self, wish: LockRequest) -> Choice:
        wish, notes = self._untagged(wish) if wish.options.pypi_only else (wish, [])
        choice = self._preferred(wish)
        if choice.resolution.stack is None and self.may_relax and (relaxed := relax(wish)):
            choice = self._preferred(relaxed[0])._replace(changes=relaxed[1])
        return choice._replace(notes=[*notes, *choice.notes])

    def _untagged(self, wish: LockRequest) -> tuple[LockRequest, list[Finding]]:
        """`torch==2.2.2+cu121` is PyPI's 2.2.2 by another name. In an outage, any variant of that release may serve."""
        notes = []
        for requirement in (*wish.covered(), *wish.constraints):
            pin, package = exact_version(requirement), wish.matrix.package(requirement.name)
            if not (pin and "+" in pin and package):
                continue
            release, _, tag = pin.partition("+")
            builds = package.builds_of(Version(release), wish.target.wheel_platform)
            variants = [build.variant for build in builds if build.index == PYPI]
            if tag in variants or (variants and self._outage):
                wish = wish.with_range(requirement.name, f"=={release}")
                same = tag in variants
                made = f"is made for {tag} too" if same else f"is made for {variants[0]} instead"
                message = f"{requirement.name} {pin} comes from PyPI as {release}, which {made}"
                notes.append(Finding(Cause.RELAXED, "note" if same else "warning", message, packages=(package.name,)))
        return wish, notes

    def _preferred(self, wish: LockRequest) -> Choice:
        cudas = [self.cuda, None] if self.cuda and not (wish.target.cuda or wish.options.pypi_only) else [None]
        allowed = wish.options.pythons
        tiers = [tuple(python for python in tier if python in allowed) for tier in self.python_tiers]
        tiers = [allowed] if wish.python or wish.target.python else list(dict.fromkeys(filter(None, [*tiers, allowed])))
        for held, pythons, cuda in product(self._holds(wish), tiers, cudas):
            attempt = wish.with_options(pythons=pythons, constraints=(*wish.options.constraints, *held))
            attempt = replace(attempt, target=replace(wish.target, cuda=cuda or wish.target.cuda))
            resolution = attempt.resolve()
            if resolution.stack is not None:
                break
        notes = []
        if resolution.stack and self.cuda and (used := resolution.stack.cuda) and not used.agrees(self.cuda):
            notes.append(Finding(Cause.EXCLUDED, "note", f"the project names CUDA {self.cuda}; the lock has {used}"))
        return Choice(resolution, attempt, notes=notes)

    def _holds(self, wish: LockRequest) -> Iterator[list[Requirement]]:
        """Old pins and caps, then fewer and fewer. An old pin that the project now rules out is not even tried."""
        kept = [
            Requirement(f"{name}=={version}")
            for name, version in self.kept.items()
            if name in wish.matrix.names and wish.range_of(name).contains(version, prereleases=True)
        ]
        caps = [Requirement(f"{name}<={Version(version).public}") for name, version in self.caps.items()]
        if kept:
            yield [*kept, *caps]
            gpu = [pin for pin in kept if (package := wish.matrix.package(pin.name)) and package.kind != "plain"]
            if gpu and gpu != kept:
                yield [*gpu, *caps]
        if caps:
            yield caps
        yield []
