"""What to tell the user about a lock that was made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from envpin.lock.assemble import glibc_floor
from envpin.lock.loop import ASSUMED_GLIBC, Found, Search
from envpin.lockfile.model import Change, Lock
from envpin.model import Cause, Finding, Level, PartialVersion, Resolution, Target
from envpin.model.finding import by_severity
from envpin.project.requirement import is_capped
from envpin.uv.errors import UvFailure

_PINS_THAT_DATE_A_PROJECT = 3


def resolution(found: Found, lock: Lock, search: Search, given: Target, old: Lock | None) -> Resolution:
    """The judge's view of what was locked, with the solver's reasons for choosing it."""
    choice, verdict = found.round.choice, found.verdict
    explained = found.round.explained
    reasons = [finding for finding in explained.findings if finding.held_back_by == "matrix"]
    findings = [
        *map(change_finding, lock.changes),
        *choice.notes,
        *verdict.findings,
        *_source_packages(lock, search),
        *_this_machine(lock, search),
        *(_kept(lock, old) if old else _held_by_glibc(found, search)),
        *_older_than_its_world(lock, search),
        *search.lessons.notes,
        *(() if lock.changes else reasons),
    ]
    return replace(
        explained,
        stack=verdict.stack,
        target=replace(explained.target, cuda=given.cuda),
        findings=by_severity(findings),
        assumed=tuple(_assumed(lock, given, explained.target)),
        evidence=verdict.evidence or Level.DECLARED,
        min_driver=PartialVersion.parse(lock.min_driver) if lock.min_driver else None,
        install=(),
    )


def change_finding(change: Change) -> Finding:
    before, after = (text.removeprefix("==") or "any version" for text in (change.before, change.after))
    message = f"moved {change.name} from {before} to {after}: {change.reason}"
    return Finding(Cause.RELAXED, "warning", message, packages=(change.name,))


def _assumed(lock: Lock, given: Target, filled: Target) -> Iterator[str]:
    if given.platform is None:
        yield f"{'Linux x86_64' if filled.platform == 'linux' else filled.platform} (--platform)"
    if given.python is None:
        yield f"Python {lock.python} (--python)"
    if given.driver is None and lock.min_driver:
        yield f"driver {lock.min_driver} or later (--driver)"
    if given.glibc is None and (floor := glibc_floor(lock.wheels)):
        yield f"glibc {floor[0]} or later, for {floor[1]} (--glibc)"


def _source_packages(lock: Lock, search: Search) -> Iterator[Finding]:
    built = [package for package in lock.isolated_builds if package.kind == "source" and not package.direct]
    offers = search.uv_resolver.listing.offers([Requirement(f"{one.name}=={one.version}") for one in built])
    for package, offer in zip(built, offers, strict=True):
        if offer.pythons:
            message = f"{package.name} {package.version} has wheels, but none for this target, so it must be compiled"
            fix = f"It has wheels for Python {', '.join(offer.pythons)}. If you pin it, --relax can move the pin."
            yield Finding(Cause.SOURCE_BUILD, "warning", message, fix, packages=(package.name,))
    for packages, how in ((lock.isolated_builds, "from source"), (lock.torch_builds, "against the locked torch")):
        if packages:
            yield Finding(Cause.SOURCE_BUILD, "note", f"sync builds {how}: {', '.join(one.name for one in packages)}")


def _this_machine(lock: Lock, search: Search) -> Iterator[Finding]:
    sources = search.uv_resolver.sources
    local = [package.name for package in lock.packages if package.files and package.files[0].url.startswith("file:")]
    if local:
        message = f"{', '.join(local[:5])}{' and others' * (len(local) > 5)} came from this machine's disk"
        yield Finding(Cause.EXCLUDED, "warning", message, "Another machine needs the same files at the same paths.")
    unused = ["wheel directories"] * bool(sources.on_this_disk and not local) + [
        "constraints"
    ] * sources.settings.constrained
    if unused:
        message = f"this machine's own {' and '.join(unused)} were not used, so that the lock works elsewhere"
        yield Finding(Cause.EXCLUDED, "note", message)
    if search.uv_resolver.undated:
        yield Finding(Cause.EXCLUDED, "note", "an extra index gives no upload times, so --as-of does not limit it")


def _older_than_its_world(lock: Lock, search: Search) -> Iterator[Finding]:
    """Old packages seldom cap their dependencies, and often break under the new ones."""
    moved = {change.name for change in lock.changes}
    pinned = {one.name for one in search.wish.requirements if is_capped(one)} - moved
    years = {one.name: int(one.files[0].uploaded[:4]) for one in lock.packages if one.files and one.files[0].uploaded}
    newest_pin = max((year for name, year in years.items() if name in pinned), default=None)
    if len(pinned) >= _PINS_THAT_DATE_A_PROJECT and newest_pin and max(years.values()) - newest_pin >= 2:
        message = f"the project's pins date from {newest_pin} or before, and other packages from {max(years.values())}"
        fix = "If something fails to import, lock with --as-of git, or --as-of DATE."
        yield Finding(Cause.EXCLUDED, "note", message, fix)


def _kept(lock: Lock, old: Lock) -> Iterator[Finding]:
    pairs = ((old.get(package.name), package) for package in lock.packages)
    moved = [f"{new.name} {was.version} to {new.version}" for was, new in pairs if was and was.version != new.version]
    message = "the old lock's pins were kept" + (f", except {', '.join(moved)}" if moved else "")
    yield Finding(Cause.EVIDENCE, "note", message, "Pass --upgrade to choose afresh.")


def _held_by_glibc(found: Found, search: Search) -> Iterator[Finding]:
    """uv steps back to an older release without a word, so ask it again for a newer glibc."""
    job = found.round.job
    if not (search.wish.options.explain and job.platform.startswith("linux") and job.glibc.below(ASSUMED_GLIBC)):
        return
    newer = search.uv_resolver.compile(replace(job, glibc=ASSUMED_GLIBC))
    held = [
        f"{name} {found.packages[name].version} ({package.version} needs {floor[0]})"
        for name, package in ({} if isinstance(newer, UvFailure) else newer).items()
        if name in found.packages and package.version != found.packages[name].version
        if (floor := glibc_floor([package])) and job.glibc.below(floor[0])
    ]
    if held:
        yield Finding(Cause.GLIBC_TOO_OLD, "note", f"glibc {job.glibc} holds back {', '.join(held)}")
