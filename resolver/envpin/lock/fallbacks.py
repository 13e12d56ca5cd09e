"""What to try next after a round of the lock loop. `FALLBACKS`, at the end, has the order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envpin.compat.bounds import bounds
from envpin.compat.context import TORCH
from envpin.harvest.confirm import Miss
from envpin.lock.plan import is_gpu_code, undeclared_needs
from envpin.lock.relax import UvRelaxer
from envpin.lock.request import LockRequest, with_ranges
from envpin.lock.state import Attempt, Completed, LockContext, LockState, NoStack, Refused, Round
from envpin.lock.verify import torch_bounds
from envpin.matrix import build_tools
from envpin.model import Build, Cause, Finding, PartialVersion
from envpin.model.finding import errors_in
from envpin.model.period import NOW, Period, days_after
from envpin.model.requirements import is_capped, name_of
from envpin.model.tags import later_patches, python_fits
from envpin.period.history import first_day
from envpin.project.build_needs import requirements_among
from envpin.util.log import slow_step
from envpin.uv.errors import UvFailure

_MOST_STEPS_BACK = 12
_MOST_STEPS_ON = 4
_FIRST_STEP_DAYS = 90


class Retry(NamedTuple):
    state: LockState
    reason: str


def _listed(items: Iterable[object]) -> str:
    return ", ".join(sorted(map(str, items)))


def drop_optional_packages(state: LockState, round_: NoStack, context: LockContext) -> Retry | None:
    """Stop asking for an optional indirect dependency: its limits are errors only for a project that lists it."""
    dropped = set(filter(context.matrix.is_optional, state.indirect))
    if not dropped:
        return None
    indirect = {name: version for name, version in state.indirect.items() if name not in dropped}
    state = replace(state, indirect=indirect, dropped_optional=state.dropped_optional | dropped)
    return Retry(state, f"the project did not ask for {_listed(dropped)}")


# These remove an obstacle and keep the stack. They clear `refused`, since the next failure is the one to report.


def tolerate_indirect(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Keep an indirect dependency that was read on demand and rejected, once no other release of it is left."""
    asked = {wanted.name for wanted in state.request.requirements} | context.inputs.linked
    alone = {error.packages[0] for error in state.rejected if len(error.packages) == 1}
    if not (names := alone - asked - context.matrix.names - state.tolerated):
        return None
    bounds, excluded = (
        tuple(need for need in needs if need.name not in names) for needs in (state.bounds, state.excluded)
    )
    state = replace(
        state, tolerated=state.tolerated | names, bounds=bounds, excluded=excluded, rejected=(), refused=None
    )
    return Retry(state, f"no release of {_listed(names)} fits, and the project did not ask for it")


def drop_pkg_resources(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    if not round_.failure.mentioned(requirement.name for requirement in state.setuptools or ()):
        return None
    return Retry(replace(state, setuptools=(), refused=None), "the setuptools that envpin added conflicts")


def later_python_patch(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    stated, python = state.request.target.python, round_.attempt.uv_request.python
    if stated and len(stated.parts) > 2:
        return None
    minor, current = python.first(2), python.parts[2] if len(python.parts) > 2 else 0
    unmet = [wanted for wanted in round_.failure.pythons if f"{minor}.{current}" not in wanted]
    for version in later_patches(python):
        if any(version in wanted for wanted in unmet):
            patches = {**state.patches, minor: PartialVersion.parse(version)}
            return Retry(replace(state, patches=patches, refused=None), f"a package needs Python {version}")
    return None


def later_releases(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Move the day of each package that has no fitting release by then: to the first that fits, or else by a step."""
    failure, request, listing = round_.failure, round_.attempt.uv_request, context.uv.listing
    # A date that the user states gives way only to the GPU packages that `--relax` has moved past it.
    if listing.as_of == round_.attempt.choice.resolution.period.day or failure.is_build:
        return None
    days = {}
    for name in {*failure.too_late, *failure.without_wheels, *failure.absent, *failure.mentioned(state.only_binary)}:
        last_day, steps = request.period.last_day(name), state.steps.get(name, 0)
        if last_day == NOW:
            continue
        if is_gpu_code(name, context.matrix) and name not in context.matrix.names:
            days[name] = NOW if steps else max(last_day, *(build.uploaded for build in round_.attempt.stack.builds))
            continue
        releases, python = listing.history(name), str(request.python.first(2))
        own = [wanted.specifier for wanted in (*request.requirements, *request.constraints) if wanted.name == name]
        spans = [*(demand.specifier for demand in failure.demands(name)), *own] or [SpecifierSet()]
        firsts = [day for span in spans if (day := first_day(releases, span, python)) > last_day]
        uploads = [release.uploaded or NOW for release in releases if (release.uploaded or NOW) > last_day]
        if firsts and steps < _MOST_STEPS_ON:
            days[name] = min(firsts)
        elif failure.demands(name) and releases and steps < _MOST_STEPS_ON and name not in failure.too_late:
            continue  # The range that is asked for had come out, so the date is not what hides it.
        elif uploads or (name in failure.too_late and not releases):
            step = days_after(last_day, _FIRST_STEP_DAYS << steps) if steps < _MOST_STEPS_ON else NOW
            days[name] = max(step, min(uploads, default=NOW))
    if not days:
        return None
    steps_now = {**state.steps, **{name: state.steps.get(name, 0) + 1 for name in days}}
    state = replace(state, period=state.period.with_later(days), steps=steps_now, refused=None)
    return Retry(state, f"it needs a later {_listed(days)}")


def use_gpu_index(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Take a dependency from its GPU package's own index, if only that has it here, as with Triton for ROCm."""
    failure, routes = round_.failure, round_.attempt.uv_request.routes
    for name in sorted({*failure.absent, *failure.without_wheels} - routes.keys()):
        for owner, url in routes.items():
            if failure.depends(owner, name) and context.uv.listing.files(name, url):
                state = replace(state, routes={**state.routes, name: url}, refused=None)
                return Retry(state, f"only the index of {owner} has {name}")
    return None


def use_this_disk(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Take a package from this machine's own wheel directories, which serve nothing that an index has."""
    for name in sorted(set(round_.failure.absent) - round_.attempt.uv_request.routes.keys() - context.matrix.names):
        if url := context.uv.sources.on_disk(name):
            state = replace(state, routes={**state.routes, name: url}, refused=None)
            return Retry(state, f"only this machine has {name}")
    return None


def wheels_after_failed_build(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    name = round_.failure.unbuilt.name if round_.failure.unbuilt else ""
    if not name or name in state.tried_binary or not context.uv.listing.offer(Requirement(name)).pythons:
        return None
    state = replace(_wheels_only(state, {name}), unbuilt=round_.failure, refused=None)
    return Retry(state, f"{name} did not build, and has releases with wheels")


def _wheels_only(state: LockState, names: set[str]) -> LockState:
    return replace(state, only_binary=state.only_binary | names, tried_binary=state.tried_binary | names)


# These step to another Python or stack.


def another_python(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    request, failure = state.request, round_.failure
    if request.target.python or request.python:
        return None
    wanted = failure.pythons
    for name in failure.mentioned(state.only_binary):
        asked = [demand.specifier for demand in failure.demands(name)] or [request.range_of(name)]
        served = context.uv.listing.offer(Requirement(f"{name}{asked[0]}")).pythons
        wanted += [SpecifierSet(f"=={python}.*") for python in served]
    others = [python for python in state.pythons if not python.agrees(round_.attempt.uv_request.python)]
    fitting = tuple(python for python in others if any(python_fits(str(span), python) for span in wanted))
    return Retry(replace(state, pythons=fitting), f"a package needs Python {_listed(fitting)}") if fitting else None


def drop_gpu_extra(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Go without an extra that envpin added and that cannot be installed, where the system's CUDA can serve."""
    failure = round_.failure
    asked = {wanted.name for wanted in state.request.requirements if wanted.extras}
    for build in round_.attempt.stack.builds if failure.absent or failure.without_wheels else ():
        is_ours = build.extra and build.name not in asked and context.matrix.package_of(build).cuda_from == "system"
        if is_ours and f"{build.name}[{build.extra}]" in failure.text:
            message = f"left out the extra {build.extra} of {build}: {failure.first_reason}"
            note = Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, "Install its CUDA and cuDNN on the system.")
            state = replace(state, bare=state.bare | {build.name}, amendments=(*state.amendments, note), refused=None)
            return Retry(state, message)
    return None


def another_stack(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Rule out the releases that the index lacks, or that no package in uv's proof would accept."""
    for build in _blamed(state, round_):
        if build.name in round_.failure.absent and (missing := _not_on_index(build, round_, context)):
            return _exclude(state, build, missing, f"the index lacks {build}")
        if demands := [
            demand for demand in round_.failure.demands(build.name) if build.version not in demand.specifier
        ]:
            public = [
                SpecifierSet(",".join(str(clause).partition("+")[0] for clause in demand.specifier))
                for demand in demands
            ]
            releases = context.matrix.package_of(build).versions
            unwanted = [release for release in releases if not any(release in span for span in public)]
            message = f"not {build}: {demands[0].dependent} depends on {build.name}{demands[0].specifier}"
            note = Finding(Cause.PACKAGE_VERSION_CONFLICT, "note", message, packages=(build.name,))
            state = replace(state, demanded=True, notes=(*state.notes, note))
            return _exclude(state, build, unwanted or [build.version], message)
    return None


def previous_release(state: LockState, round_: Refused, context: LockContext) -> Retry | None:
    """Step a GPU package back, where the conflict is over its own dependency, such as torch's SymPy."""
    for build in _blamed(state, round_) if len(state.bounds + state.excluded) < _MOST_STEPS_BACK else ():
        if is_gpu_code(build.name, context.matrix):
            note = Finding(Cause.EXCLUDED, "note", f"not {build}: {round_.failure.first_reason}")
            state = replace(state, notes=(*state.notes, note))
            return _exclude(state, build, [Version(build.version.public)], note.message)
    return None


def _blamed(state: LockState, round_: Refused) -> list[Build]:
    """Return the builds of the stack that uv's proof names, except those that are ruled out already."""
    limits = (*state.bounds, *state.excluded)
    return [
        build
        for build in round_.attempt.stack.builds
        if round_.failure.mentioned([build.name])
        and all(build.version in limit.specifier for limit in limits if limit.name == build.name)
    ]


def _not_on_index(build: Build, round_: Refused, context: LockContext) -> list[Version]:
    url = round_.attempt.uv_request.routes.get(build.name)
    files = context.uv.listing.files(build.name, url)
    if files is None:
        return []
    listed, builds = {str(file.version) for file in files}, context.matrix.package_of(build).builds
    versions = {other.version for other in builds if context.uv.sources.url_of(other) == url}
    missing = sorted(version for version in versions if str(version) not in listed)
    return missing if build.version in missing else []


def _exclude(state: LockState, build: Build, versions: Sequence[Version], reason: str) -> Retry:
    requirement = Requirement(build.name + ",".join(f"!={version}" for version in versions))
    return Retry(replace(state, excluded=(*state.excluded, requirement)), reason)


# No stack suits the other packages, so these give something up, and start again from the best stack.


def loosen_inferred(state: LockState, round_: Round, context: LockContext) -> Retry | None:
    """Let what came from an import or a README give way: first its range, and then the package itself."""
    inferred = {need.name: need.origin for need in context.inputs.dependencies if need.inferred}
    listed = [wanted for wanted in state.request.requirements if wanted.name in inferred]
    if state.refused:
        failure = state.unbuilt or state.refused.failure
        blamed, why = [wanted for wanted in listed if failure.mentioned([wanted.name])], failure.first_reason
    else:
        blamed = _impossible(state.request, [wanted for wanted in listed if wanted in state.request.covered()])
        why = "no set for this machine has it"
    ranged = [wanted for wanted in blamed if wanted.specifier]
    dropped = (
        [] if ranged else [wanted for wanted in blamed if context.matrix.package_named(wanted.name).kind != "framework"]
    )
    if not (ranged or dropped):
        return None
    notes = (
        Finding(
            Cause.RELAXED,
            "warning",
            f"{'left out' if dropped else 'did not keep to'} {wanted}, from {inferred[wanted.name]}: {why}",
            packages=(wanted.name,),
        )
        for wanted in ranged or dropped
    )
    kept = [wanted for wanted in state.request.requirements if wanted not in dropped]
    request = replace(state.request, requirements=with_ranges(kept, {wanted.name: "" for wanted in ranged}))
    state = replace(state, request=request, amendments=(*state.amendments, *notes), unbuilt=None)
    return _restart(state, f"the dependency files do not ask for {_listed(ranged or dropped)}")


def _impossible(request: LockRequest, inferred: Sequence[Requirement]) -> list[Requirement]:
    """Return those of `inferred` that do not fit beside the others, frameworks being the first to be kept."""
    kept, blamed = [wanted for wanted in request.requirements if wanted not in inferred], []
    if not inferred or not replace(request, requirements=kept).is_possible():
        return []
    for wanted in sorted(inferred, key=lambda wanted: request.matrix.package_named(wanted.name).kind != "framework"):
        if replace(request, requirements=[*kept, wanted]).is_possible():
            kept.append(wanted)
        else:
            blamed.append(wanted)
    return blamed


def leave_period(state: LockState, round_: Round, context: LockContext) -> Retry | None:
    """Give up the companions' days, and then the period itself. What fails after that is no fault of a date."""
    if not state.period.limits_anything or context.uv.listing.as_of or not (state.refused or state.rejected):
        return None
    period = replace(state.period, earlier={}) if state.anchors and state.period.as_of else Period()
    state = replace(
        state, period=period, bounds=(), floors=(), rejected=(), indirect={}, anchors=(), takes_companions=False
    )
    return _restart(state, f"no set fits the {'companions of the old releases' if period.as_of else 'period'}")


def allow_unpinned_source(state: LockState, round_: Round, context: LockContext) -> Retry | None:
    """Let source serve after all, except where `--relax` may move the package's own pin to a wheel."""
    pinned = {requirement.name for requirement in state.request.requirements if is_capped(requirement)}
    return _allow_source(state, pinned) if context.chooser.may_relax else None


def relax_other_pins(state: LockState, round_: Round, context: LockContext) -> Retry | None:
    if not (state.refused and context.chooser.may_relax):
        return None
    attempt, asked = state.refused.attempt, state.refused.attempt.choice.request
    fixed = {name for name in attempt.stack.packages if is_gpu_code(name, context.matrix)}
    names = sorted({requirement.name for requirement in (*asked.requirements, *asked.constraints)} - fixed)
    ranges = {name: specifier for name in names if (specifier := asked.range_of(name))}
    context.say("Looking for the fewest pins to move")
    relaxer = UvRelaxer(context.uv, attempt.uv_request, ranges, attempt.plan.bounds)
    changes = relaxer.changes(state.refused.failure)
    if isinstance(changes, UvFailure) and (followers := _chosen_for(ranges, attempt, context)):
        changes = relaxer.without_pins(followers).changes(state.refused.failure)
    if isinstance(changes, UvFailure) or not changes:
        return None
    for change in changes:
        moved = (*state.changes, change._replace(before=str(state.request.range_of(change.name))))
        state = replace(state, changes=moved, request=state.request.with_range(change.name, change.after))
    state = replace(state, period=state.request.options.period, steps={}, anchors=(), takes_companions=True)
    return _restart(state, f"moved {_listed(change.name + change.after for change in changes)}")


def _chosen_for(pinned: Collection[str], attempt: Attempt, context: LockContext) -> set[str]:
    """Return the packages that the solver chose to suit some pins, and would choose anew if those moved."""
    owners = [build for build in attempt.stack.builds if build.name in pinned]
    needed = {name for build in owners for name in context.matrix.package_of(build).requirements_of(build)}
    return {name for name in needed & attempt.stack.packages.keys() if not attempt.choice.request.range_of(name)}


def allow_any_source(state: LockState, round_: Round, context: LockContext) -> Retry | None:
    return _allow_source(state, set())


def _allow_source(state: LockState, kept: set[str]) -> Retry | None:
    """Take back wheels-only, except for `kept` and for what has already failed to build."""
    kept = kept | {state.unbuilt.unbuilt.name} if state.unbuilt and state.unbuilt.unbuilt else kept
    if not state.refused or state.only_binary <= kept:
        return None
    reason = f"no set has wheels of {_listed(state.only_binary - kept)}"
    return _restart(replace(state, only_binary=state.only_binary & kept), reason)


def _restart(state: LockState, reason: str) -> Retry:
    return Retry(replace(state, excluded=(), pythons=state.request.options.pythons, notes=(), refused=None), reason)


# uv gave a result, and these find in it something more to ask for.


def choose_indirect_gpu_packages(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    found = _indirect(state, round_, [name for name in round_.resolved if is_gpu_code(name, context.matrix)])
    if not found:
        return None
    return Retry(replace(state, indirect={**state.indirect, **found}), f"{_listed(found)} came in indirectly")


def _indirect(state: LockState, round_: Completed, names: Iterable[str]) -> dict[str, str]:
    """Return those of uv's packages that the solver could choose, and was not yet asked for, with their versions."""
    matrix, attempt = round_.context.matrix, round_.attempt
    asked = {requirement.name for requirement in attempt.choice.request.requirements}
    asked |= {*attempt.stack.packages, *round_.context.inputs.linked, *state.dropped_optional}
    # The solver has weighed an optional package that the stack requires, and left it out as of no use here.
    asked.update(
        filter(matrix.is_optional, (name_of(text) for build in attempt.stack.builds for text in build.requires))
    )
    packages = filter(None, (matrix.package(name) for name in names if name not in asked))
    # The solver would give jax its GPU extra, which a package that only imports it lacks.
    kinds = {package.name: package.kind for package in packages if not package.gpu_extras}
    # A library that is years old, as numba 0.53 is, is uv's way round a cap on NumPy, and no limit for the solver.
    free = {
        name
        for name, kind in kinds.items()
        if kind not in ("framework", "extension") and round_.in_time.is_years_old(name)
    }
    return {name: "" if name in free else round_.resolved[name].version for name in kinds}


def drop_second_providers(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Leave out a package that was added for a module, if a dependency has brought another that holds it."""
    inferred = [need for need in context.inputs.dependencies if need.inferred]
    asked = {wanted.name for wanted in state.request.requirements}
    second = {
        need.name
        for need in inferred
        if need.name in asked and (round_.resolved.keys() - asked).intersection(need.alternatives)
    }
    if not second:
        return None
    kept = [wanted for wanted in state.request.requirements if wanted.name not in second]
    return Retry(replace(state, request=replace(state.request, requirements=kept)), f"{_listed(second)} has a twin")


def add_undeclared(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Add what a locked package cannot start without, and does not ask for."""
    versions = {name: package.version for name, package in round_.resolved.items()}
    listed = {*(wanted.name for wanted in state.request.requirements), *context.uv.project.excludes}
    added = list(dict(undeclared_needs(versions, listed | context.inputs.linked, context.matrix)).items())
    if not added:
        return None
    request = replace(state.request, requirements=[*state.request.requirements, *(need for need, _ in added)])
    state = replace(state, request=request, amendments=(*state.amendments, *(note for _, note in added)))
    return Retry(state, f"a package needs {_listed(need for need, _ in added)}, and does not say so")


def take_companions(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Take what goes with an old release from that release's time, as far as it has wheels for this Python."""
    if state.request.options.dating != "auto" or not state.period.later or not state.takes_companions:
        return None
    resolved, period = round_.in_time, round_.attempt.uv_request.period
    anchors = [
        f"{name} {resolved.packages[name].version}" for name in resolved.anchors if resolved.has_companions(name)
    ]
    if set(anchors) <= set(state.anchors):
        return None
    earlier = {**state.period.earlier}
    earlier.update({name: min(day, earlier.get(name, NOW)) for name, day in resolved.companions().items()})
    moving = [name for name, package in resolved.packages.items() if package.uploaded > earlier.get(name, NOW)]
    binary = [name for name in moving if not round_.resolved[name].files[0].name.endswith("-none-any.whl")]
    with slow_step(context.say, f"Looking for the companions of {_listed(anchors)}"):
        context.uv.listing.offers([Requirement(name) for name in binary])
    firsts = {name: first_day(context.uv.listing.history(name), SpecifierSet(), resolved.python) for name in binary}
    moved = replace(period, earlier=earlier).with_later(firsts)
    if all(resolved.packages[name].uploaded <= moved.last_day(name) for name in moving):
        return None
    period = replace(state.period, earlier=earlier).with_later(firsts)
    # The rest was chosen for this Python, and the companions' days depend on it.
    pythons = (round_.attempt.uv_request.python.first(2),)
    state = replace(state, period=period, anchors=tuple(dict.fromkeys((*state.anchors, *anchors))), pythons=pythons)
    return Retry(state, f"the companions of {_listed(anchors)} are from a later time")


def stop_retreat(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Bound a package that uv took years back, or to a placeholder, so that the conflict behind that is met or told."""
    held = {*context.chooser.kept, *(floor.name for floor in state.floors)}
    floors = [floor for floor in round_.in_time.retreats() if floor.name not in held]
    return (
        Retry(replace(state, floors=(*state.floors, *floors)), f"it retreated below {_listed(floors)}")
        if floors
        else None
    )


def prefer_wheels(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Ask for wheels of a release that has them only for other Pythons or a newer glibc. It rarely builds here."""
    exempt = {*context.uv.project.no_binary, *state.tried_binary}
    sources = [package for package in round_.resolved.values() if package.kind == "source" and not package.direct]
    pins = [Requirement(f"{package.name}=={package.version}") for package in sources if package.name not in exempt]
    offers = zip(pins, context.uv.listing.offers(pins), strict=True) if ":all:" not in exempt else ()
    names = {pin.name for pin, offer in offers if offer.pythons}
    return Retry(_wheels_only(state, names), f"{_listed(names)} has wheels for other targets") if names else None


def add_build_requirements(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Lock what the source packages that are built in the locked environment need there."""
    needed, own_cuda = list(state.build_requires), state.own_cuda
    for name, facts in context.uv.source_facts(round_.resolved).items():
        own_cuda |= facts.compiles_cuda and name not in context.matrix.names
        needed += requirements_among((*facts.build_needs, *facts.build_requires) if facts.build_needs else ())
    if (set(needed), own_cuda) == (set(state.build_requires), state.own_cuda):
        return None
    state = replace(state, build_requires=tuple(dict.fromkeys(needed)), own_cuda=own_cuda)
    return Retry(state, f"a source package is built against {_listed(state.build_requires)}")


def keep_pkg_resources(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Add a setuptools that still has pkg_resources, which old packages import without asking for it."""
    facts, packages = build_tools.pkg_resources_facts(context.matrix), round_.resolved
    if state.setuptools is not None or not facts:
        return None
    pinned = {requirement.name for requirement in state.request.requirements if is_capped(requirement)}
    files = [file for name in pinned & packages.keys() - context.matrix.names for file in packages[name].files]
    is_old = ("torch" in packages or state.anchors) and any(
        file.uploaded and file.uploaded < facts["before"] for file in files
    )
    imported = any(source.imports_pkg_resources for source in context.uv.source_facts(packages).values())
    wanted = Requirement(facts["requirement"])
    if not (is_old or imported) or (wanted.name in packages and packages[wanted.name].version in wanted.specifier):
        return None
    return Retry(replace(state, setuptools=(wanted,)), "an old package may import pkg_resources")


def avoid_unfit_wheels(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Do without a publisher's wheel that cannot be read, or that is not what the matrix declared."""
    misses = [found for found in round_.published.values() if isinstance(found, Miss)]
    for build in () if misses else round_.published:
        errors = [error for error in errors_in(round_.verdict.findings) if build.name in error.packages]
        unfit = [(error.cause, error.message) for error in errors if {*error.packages} <= {build.name, TORCH}]
        glibc, allowed = round_.reading.rows[build.name].get("glibc"), round_.attempt.uv_request.glibc
        if glibc and allowed.below(PartialVersion.parse(glibc)):
            unfit.append((Cause.GLIBC_TOO_OLD, f"{build} needs glibc {glibc}, and the lock is for {allowed}"))
        for cause, why in unfit[:1]:
            misses.append(context.confirmer.miss([build], cause, f"did not take the wheel of {build.index}: {why}"))
    return Retry(replace(state.without(misses), reusable=None), misses[0].finding.message) if misses else None


def avoid_rejected(state: LockState, round_: Completed, context: LockContext) -> Retry | None:
    """Let the solver choose what the judge rejected. If it already does, rule out the least important release."""
    rejected, packages, stack = tuple(errors_in(round_.verdict.findings)), round_.packages, round_.attempt.stack
    if not rejected or rejected == state.rejected:
        return None
    involved = [name for error in rejected for name in error.packages if name in round_.resolved]
    found = _indirect(state, round_, involved)
    # The solver sees a package that the matrix lacks only as an exact pin, and then steps aside for it at once.
    unlisted = [
        Requirement(f"{name}=={packages[name].version}") for name in involved if name not in context.matrix.names
    ]
    pins = [pin for pin in unlisted if pin not in state.excluded]
    judged = bounds(round_.verdict.stack or stack, round_.attempt.choice.resolution.target, context.matrix)
    limits = [*(bound.requirement for bound in judged), *torch_bounds(packages.values())]
    broken = [
        limit for limit in limits if limit.name in packages and packages[limit.name].version not in limit.specifier
    ]
    movable = [name for name in involved if name not in context.inputs.linked]
    if pins and not broken:
        return Retry(
            replace(state, excluded=(*state.excluded, *pins), reusable=None), f"the judge rejected {_listed(pins)}"
        )
    if movable and not (broken or found):
        name = max(movable, key=lambda name: (not is_gpu_code(name, context.matrix), name not in stack.requested))
        broken = [Requirement(f"{name}!={packages[name].version}")]
    if not (broken or found):
        return None
    state = replace(state, indirect={**state.indirect, **found}, bounds=(*state.bounds, *broken))
    return Retry(replace(state, rejected=rejected, reusable=None), f"the judge rejected it: {rejected[0].message}")


Fallback = Callable[[LockState, Any, LockContext], Retry | None]

FALLBACKS: tuple[tuple[type | tuple[type, ...], Fallback], ...] = (
    (NoStack, drop_optional_packages),
    (Refused, tolerate_indirect),
    (Refused, drop_pkg_resources),
    (Refused, later_python_patch),
    (Refused, later_releases),
    (Refused, use_gpu_index),
    (Refused, use_this_disk),
    (Refused, wheels_after_failed_build),
    (Refused, another_python),
    (Refused, drop_gpu_extra),
    (Refused, another_stack),
    (Refused, previous_release),
    ((NoStack, Refused), allow_unpinned_source),
    ((NoStack, Refused), loosen_inferred),
    ((NoStack, Refused), leave_period),
    ((NoStack, Refused), relax_other_pins),
    ((NoStack, Refused), allow_any_source),
    (Completed, drop_second_providers),
    (Completed, choose_indirect_gpu_packages),
    (Completed, add_undeclared),
    (Completed, take_companions),
    (Completed, stop_retreat),
    (Completed, prefer_wheels),
    (Completed, add_build_requirements),
    (Completed, keep_pkg_resources),
    (Completed, avoid_unfit_wheels),
    (Completed, avoid_rejected),
)
"""Each fallback, after the kind of round that it answers. The first that applies makes the next round's state."""
