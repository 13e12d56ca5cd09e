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
from envpin.project.model import exact_version
from envpin.util.errors import OutsideError


class Choice(NamedTuple):
    resolution: Resolution
    request: LockRequest
    """The request as it was finally asked."""
    changes: Sequence[Change] = ()
    notes: Sequence[Finding] = ()
    outage: OutsideError | None = None
    """Why only PyPI's builds were on offer, if another index was down."""


@dataclass(frozen=True)
class Chooser:
    sources: Sources
    may_relax: bool
    cuda: PartialVersion | None = None
    """The CUDA that the project's authors used."""
    kept: Mapping[str, str] = field(default_factory=dict)
    """The versions of the old lock."""
    python_tiers: Sequence[Sequence[PartialVersion]] = ()
    """Ever wider sets of Pythons, the narrowest being those with wheels of the most pins."""

    def choose(
        self, request: LockRequest, found: Mapping[str, str] | None = None, outage: OutsideError | None = None
    ) -> Choice:
        """Return the best stack, from PyPI's builds alone if its own index is down, or was in an earlier round.

        `found` has uv's versions of indirect dependencies. Newer ones would push their dependents back.
        """
        caps = [Requirement(f"{name}<={Version(text).public}") for name, text in (found or {}).items() if text]
        if outage is None:
            choice = self._choose(request, caps, in_outage=False)
            if (outage := self._check_indexes(choice.resolution.stack)) is None:
                return choice
        choice = self._choose(request.with_options(pypi_only=True), caps, in_outage=True)
        if choice.resolution.stack is None:
            why = "".join(f": {finding.message}" for finding in choice.resolution.findings[:1])
            raise OutsideError(f"{outage.message}, and no build on PyPI fits{why}", outage.hint)
        warning = Finding(Cause.NETWORK, "warning", f"{outage.message}; PyPI's builds were used instead", outage.hint)
        return choice._replace(notes=[warning, *choice.notes], outage=outage)

    def refusal(self, choice: Choice, rejected: Sequence[Finding] = ()) -> Resolution:
        """Return why a choice has no stack, and what would help."""
        resolution = choice.request.resolve(explain=choice.request.options.explain)
        findings = [*rejected, *resolution.findings]
        if not self.may_relax and any(requirement.specifier for requirement in choice.request.requirements):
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

    def _choose(self, request: LockRequest, caps: list[Requirement], *, in_outage: bool) -> Choice:
        request, notes = self._untagged(request, in_outage) if request.options.pypi_only else (request, [])
        choice = self._preferred(request, caps)
        if choice.resolution.stack is None and self.may_relax and (relaxed := relax(request)):
            choice = self._preferred(relaxed[0], caps)._replace(changes=relaxed[1])
        return choice._replace(notes=[*notes, *choice.notes])

    def _untagged(self, request: LockRequest, in_outage: bool) -> tuple[LockRequest, list[Finding]]:
        """Drop the local tags that name PyPI's build, as `2.2.2+cu121` does. In an outage, any variant may serve."""
        notes = []
        for requirement in (*request.covered(), *request.constraints):
            pin, package = exact_version(requirement), request.matrix.package(requirement.name)
            if not (pin and "+" in pin and package):
                continue
            release, _, tag = pin.partition("+")
            builds = package.builds_of(Version(release), request.target.wheel_platform)
            variants = [build.variant for build in builds if build.index == PYPI]
            if tag in variants or (variants and in_outage):
                request = request.with_range(requirement.name, f"=={release}")
                same = tag in variants
                made = f"is made for {tag} too" if same else f"is made for {variants[0]} instead"
                message = f"{requirement.name} {pin} comes from PyPI as {release}, which {made}"
                notes.append(Finding(Cause.RELAXED, "note" if same else "warning", message, packages=(package.name,)))
        return request, notes

    def _preferred(self, request: LockRequest, caps: list[Requirement]) -> Choice:
        """Return the first choice that has a stack, giving up the authors' CUDA, then Pythons, then old pins."""
        cudas = [self.cuda, None] if self.cuda and not (request.target.cuda or request.options.pypi_only) else [None]
        allowed = request.options.pythons
        tiers = [tuple(python for python in tier if python in allowed) for tier in self.python_tiers]
        tiers = (
            [allowed]
            if request.python or request.target.python
            else list(dict.fromkeys(filter(None, [*tiers, allowed])))
        )
        for held, pythons, cuda in product(self._pin_sets(request, caps), tiers, cudas):
            attempt = request.with_options(pythons=pythons, constraints=(*request.options.constraints, *held))
            attempt = replace(attempt, target=replace(request.target, cuda=cuda or request.target.cuda))
            resolution = attempt.resolve()
            if resolution.stack is not None:
                break
        notes = []
        if resolution.stack and self.cuda and (used := resolution.stack.cuda) and not used.agrees(self.cuda):
            notes.append(Finding(Cause.EXCLUDED, "note", f"the project names CUDA {self.cuda}; the lock has {used}"))
        return Choice(resolution, attempt, notes=notes)

    def _pin_sets(self, request: LockRequest, caps: list[Requirement]) -> Iterator[list[Requirement]]:
        """Yield the sets of old pins and caps to try, strictest first, without pins that the project rules out."""
        kept = [
            Requirement(f"{name}=={version}")
            for name, version in self.kept.items()
            if name in request.matrix.names and request.range_of(name).contains(version, prereleases=True)
        ]
        if kept:
            yield [*kept, *caps]
            gpu = [pin for pin in kept if (package := request.matrix.package(pin.name)) and package.kind != "plain"]
            if gpu and gpu != kept:
                yield [*gpu, *caps]
        if caps:
            yield caps
        yield []
