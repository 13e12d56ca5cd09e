"""Lock a project for a target."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from envpin.index.availability import Listing
from envpin.index.settings import read_settings
from envpin.index.urls import public_url
from envpin.lock import notes
from envpin.lock.assemble import assemble
from envpin.lock.choose import Chooser
from envpin.lock.fingerprint import digest, request_of
from envpin.lock.inputs import Inputs, link_line
from envpin.lock.loop import ASSUMED_GLIBC, Search
from envpin.lock.request import LockRequest, drop_conda_strangers, drop_foreign_tags, first_wish, python_tiers
from envpin.lock.source_builds import SourceBuilds
from envpin.lock.sources import Sources, gather
from envpin.lock.uv_resolver import UvRequest, UvResolver
from envpin.lockfile import store
from envpin.lockfile.model import Change, Lock, LockResult, merged
from envpin.matrix.store import Matrix
from envpin.model import Cause, Finding, PartialVersion, Resolution, Target
from envpin.model.finding import by_severity
from envpin.model.tags import cuda_of_variant, python_fits
from envpin.project.links import parse_link
from envpin.project.model import Dependency, Project
from envpin.solve.options import Options
from envpin.solve.order import members
from envpin.util.errors import OutsideError
from envpin.uv.process import Progress, Uv, scratch


def lock_project(
    project: Project,
    target: Target,
    matrix: Matrix,
    options: Options,
    out_dir: Path | None,
    *,
    relax: bool = False,
    upgrade: bool | Collection[str] = False,
    progress: Progress | None = None,
    no_build: bool = False,
) -> LockResult:
    """Write a lock into `out_dir`, whose old pins are kept except those that `upgrade` names, or all if it is True.

    With no solution, the result has no lock and nothing is written. A fault of an index raises `OutsideError`.
    `progress` is told of each build script before it runs, and `no_build` forbids them.
    """
    old = None
    if out_dir is not None:
        store.check_writable(out_dir)
        old = store.read_lock(out_dir) if upgrade is not True and store.holds_lock(out_dir) else None
    if old and not isinstance(upgrade, bool):
        old = replace(old, packages=tuple(package for package in old.packages if package.name not in upgrade))
    settings = read_settings()
    sources = gather(project, settings, matrix)
    locker = _Locker(project, target, sources, options, relax, old, progress or (lambda _: None), no_build)
    with scratch(settings) as uv:
        result = locker.lock(uv, out_dir or project.root or Path.cwd(), _kept(project, old, upgrade))
    if result.lock is None or out_dir is None:
        return result
    return replace(result, files=store.write_lock(result.lock, out_dir))


def _kept(project: Project, old: Lock | None, upgrade: bool | Collection[str]) -> dict[str, str]:
    """The versions to keep where they fit: the old lock's, or else those of the project's own lock."""
    if upgrade is True:
        return {}
    versions = {one.name: one.version for one in old.packages if one.files} if old else project.preferences
    return {name: version for name, version in versions.items() if version and name not in (upgrade or ())}


@dataclass
class _Locker:
    project: Project
    given: Target
    sources: Sources
    options: Options
    relax: bool
    old: Lock | None
    say: Progress
    no_build: bool

    def __post_init__(self) -> None:
        platform = self.given.platform or next((gpu.platform for gpu in self.given.gpus if gpu.platform), "linux")
        self.matrix, self.target = self.sources.matrix, replace(self.given, platform=platform)
        self.as_of = self.options.as_of.isoformat() if self.options.as_of else ""
        self.listing = Listing(self.sources, self.target.wheel_platform or platform, self.as_of)
        self.inputs = Inputs.of(self.project)
        self.changes: list[Change] = []

    def lock(self, uv: Uv, out: Path, kept: dict[str, str]) -> LockResult:
        request = request_of(self.project, self.given, self.matrix, self.options, self.relax)
        fingerprint = digest(self.project, self.inputs, request)
        chooser = Chooser(self.sources, self.relax, self._cuda(), kept)
        if refusal := self._check_python() or self._check_pins(chooser):
            return LockResult(refusal)
        self._link_unindexed(chooser)
        if self.inputs.repositories:
            self.say("Fetching git requirements")
            self.inputs.fetch_repositories(uv.folder, self.old, self.as_of)
        self.sources.drop_unreachable(allowed=self.options.pypi_only)
        search = self._search(uv, chooser)
        found = search.run()
        if isinstance(found, Resolution):
            self._blame_missing_indexes(search.lessons.absent)
            return LockResult(replace(found, findings=(*found.findings, *self._left_out())))
        found = replace(found, changes=merged([*self.changes, *found.changes]))
        lock = assemble(found, self.project, self.sources, [*self.inputs.dependencies, *self.inputs.links], out)
        resolution = notes.resolution(found, lock, search, self.given, self.old)
        resolution = replace(resolution, findings=by_severity((*resolution.findings, *self._left_out())))
        if resolution.evidence < self.options.min_evidence:
            message = f"with its indirect dependencies, the set's evidence is only {resolution.evidence}"
            weak = Finding(Cause.EVIDENCE, "error", message, "Lower --min-evidence.")
            return LockResult(replace(resolution, stack=None, findings=(weak, *resolution.findings)))
        return LockResult(resolution, replace(lock, request=request, inputs=fingerprint))

    def _wish(self) -> LockRequest:
        return first_wish(self.project, self.inputs, self.target, self.matrix, self.options)

    def _cuda(self) -> PartialVersion | None:
        cuda = (cuda_of_variant(self.sources.torch.variant) if self.sources.torch else "") or self.project.cuda
        return PartialVersion.parse(cuda) if cuda and self.target.nvidia else None

    def _check_python(self) -> Resolution | None:
        wanted, python = self.project.requires_python, self.given.python
        if python is None or python_fits(wanted, python, any_patch=True):
            return None
        if self.relax:
            self.changes.append(Change("requires-python", wanted, f"=={python}", "--python asks for it"))
            return None
        message, fix = f"the project requires Python {wanted}, not {python}", "Give another --python, or pass --relax."
        return Resolution(None, self.target, (Finding(Cause.PYTHON_UNSUPPORTED, "error", message, fix),))

    def _check_pins(self, chooser: Chooser) -> Resolution | None:
        """Pins that cannot run on the GPU are worth hearing of before any host that cannot be reached."""
        if self.relax or not (self.inputs.repositories or self.sources.others):
            return None
        choice = chooser.choose(self._wish())
        return chooser.refusal(choice) if choice.resolution.stack is None else None

    def _link_unindexed(self, chooser: Chooser) -> None:
        """A package such as detectron2 is on no index, and the matrix has the URL of each release."""
        named = {one.name for one in self.inputs.dependencies} - {link.name for link in self.project.links}
        packages = filter(None, map(self.matrix.package, named))
        rows = (row for package in packages if package.compiles for rows in package.versions.values() for row in rows)
        stack = chooser.choose(self._wish()).resolution.stack if any("url" in row for row in rows) else None
        for build in stack.builds if stack else ():
            if build.url and build.name in named and (link := parse_link(build.pin, "the matrix", Path())):
                self.inputs.dependencies.append(Dependency(Requirement(f"{build.name}=={build.version}")))
                self.inputs.follow(link)

    def _search(self, uv: Uv, chooser: Chooser) -> Search:
        drop_conda_strangers(self.inputs, self.listing, self.relax)
        wish, changes = drop_foreign_tags(self._wish(), self.listing) if self.relax else (self._wish(), [])
        self.changes += changes
        if not (wish.target.python or wish.python):
            chooser.python_tiers = self._python_tiers(wish)
        uv_resolver = UvResolver(uv, self.project, self.listing, self.inputs, self.say, no_build=self.no_build)
        job = UvRequest(
            python=self.matrix.pythons[0],
            platform=self.listing.platform,
            glibc=ASSUMED_GLIBC,
            requirements=(),
            links=sorted(map(link_line, self.inputs.links)),
            excludes=[package.name for package, _ in self.inputs.trees],
            preferences=chooser.kept,
            as_of=self.as_of,
        )
        builds = SourceBuilds(self.inputs, uv_resolver, bool(self.project.cuda_sources))
        return Search(wish, job, chooser, uv_resolver, builds, self.say)

    def _python_tiers(self, wish: LockRequest) -> list[list[PartialVersion]]:
        """The old lock's Python, then by the wheels of the pins. The solver knows those of GPU packages."""
        gpu = {one.name for one in wish.covered() if members(one.name, self.matrix)[0].kind != "plain"}
        others = [one for one in wish.requirements if one.name not in gpu]
        tiers = python_tiers(wish.options.pythons, others, self.listing)
        same_day = self.old is not None and self.old.request.get("as-of", "") == self.as_of
        return [[PartialVersion.parse(self.old.python)], *tiers] if self.old and same_day else tiers

    def _blame_missing_indexes(self, absent: Sequence[str]) -> None:
        """Without one of its indexes, a project that does not lock may be perfectly sound."""
        if absent and self.sources.dropped:
            hosts = "; ".join(
                f"{public_url(url)} cannot be reached: {why}" for url, why in self.sources.dropped.items()
            )
            hint = "Lock where that index is reachable, or pass --relax to use the releases that PyPI has."
            raise OutsideError(f"PyPI lacks the {absent[0]} that the project asks for, and {hosts}", hint)

    def _left_out(self) -> Iterator[Finding]:
        for text in self.inputs.left_out:
            yield Finding(Cause.EXCLUDED, "warning", f"left out {text}")
        for url, why in self.sources.dropped.items():
            yield Finding(Cause.NETWORK, "warning", f"locked without {public_url(url)}, which cannot be reached: {why}")
