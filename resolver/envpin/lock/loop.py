"""The loop: the solver chooses, uv completes, the judge verifies, and each failure teaches the next round."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.bounds import bounds
from envpin.lock.choose import Choice, Chooser
from envpin.lock.fallbacks import Lessons
from envpin.lock.plan import Plan, plan
from envpin.lock.relax import UvRelaxer
from envpin.lock.request import LOCAL_EXTENSION, LockRequest
from envpin.lock.source_builds import SourceBuilds
from envpin.lock.uv_resolver import UvRequest, UvResolver, UvResult
from envpin.lock.verify import torch_bounds, verify
from envpin.lockfile.model import Change
from envpin.model import Cause, Finding, PartialVersion, Resolution, Stack, Verdict
from envpin.model.finding import errors_in
from envpin.model.requirements import name_of
from envpin.uv import errors
from envpin.uv.errors import UvFailure
from envpin.uv.process import Progress

MOST_ROUNDS = 40
ASSUMED_GLIBC = PartialVersion.parse("2.35")
"""Where the target's is unknown. The lock then states the floor that its wheels really have."""


@dataclass(frozen=True)
class Round:
    choice: Choice
    stack: Stack
    plan: Plan
    job: UvRequest

    @cached_property
    def explained(self) -> Resolution:
        """With the reasons why it is not newer. Under bounds of our own, those would read as the user's."""
        wish = self.choice.wish
        held = wish.options.constraints or wish.learned
        return wish.resolve(explain=True) if wish.options.explain and not held else self.choice.resolution


@dataclass(frozen=True)
class Found:
    round: Round
    packages: UvResult
    verdict: Verdict
    changes: Sequence[Change]


@dataclass
class Search:
    wish: LockRequest
    base: UvRequest
    """What is the same in every round."""
    chooser: Chooser
    uv_resolver: UvResolver
    builds: SourceBuilds
    say: Progress

    def __post_init__(self) -> None:
        self.matrix = self.wish.matrix
        self.lessons = Lessons(self.uv_resolver, self.wish)
        self._indirect: list[str] = []
        self._excused: set[str] = set()
        self._loosened: list[Change] = []
        self._rejected: Sequence[Finding] = ()
        self._last: tuple[UvRequest, UvResult] | None = None

    def run(self) -> Found | Resolution:
        """A resolution, without a stack, if there is no lock."""
        stuck: tuple[Round, UvFailure] | None = None  # The best stack that uv refused, while others are tried.
        for _ in range(MOST_ROUNDS):
            choice = self.chooser.choose(self._wish())
            if choice.resolution.stack is not None:
                round_ = self._round(choice, choice.resolution.stack)
                result = self._compile(round_)
                if not isinstance(result, UvFailure):
                    stuck, before = None, self._rejected
                    if found := self._examine(round_, result):
                        return found
                    if self._rejected is not before and self._rejected == before:
                        break
                    continue
                stuck = stuck if stuck and not self.lessons.has_remedied else (round_, result)
                if self.lessons.learn(round_.job, round_.stack, result):
                    continue
            elif self._excuse_optional():
                continue
            if stuck is None:
                return self.chooser.refusal(choice, self._rejected)
            if failure := self._give_way(*stuck):
                return self._no_lock(stuck[0], failure, choice)
            stuck = None
        if stuck:
            return self._no_lock(*stuck, choice)
        gave_up = Finding(Cause.PACKAGE_VERSION_CONFLICT, "error", "no set that uv can complete passed the judge")
        return replace(choice.resolution, stack=None, findings=(*self._rejected, gave_up), install=())

    def _wish(self) -> LockRequest:
        names = [*self._indirect, *(["torch"] if self.builds.wants_torch else [])]
        listed = {one.name for one in self.wish.requirements}
        if self.builds.own_cuda and "torch" in {*listed, *names}:
            names.append(LOCAL_EXTENSION)
        more = [Requirement(name) for name in dict.fromkeys(names) if name not in listed]
        wish = replace(self.wish, requirements=[*self.wish.requirements, *more], learned=list(self.lessons.constraints))
        return wish.with_options(pythons=self.lessons.pythons)

    def _round(self, choice: Choice, stack: Stack) -> Round:
        target, own = choice.resolution.target, choice.wish.requirements[: len(self.wish.requirements)]
        assert target.python is not None
        linked = self.builds.linked
        installed = replace(stack, builds=tuple(build for build in stack.builds if build.name not in linked))
        made = plan([one for one in own if one.name not in linked], installed, target, self.uv_resolver.sources)
        self.builds.foresee(installed)
        learned = [*self.lessons.optional, *map(Requirement, self.lessons.routes)]
        floors = [build.glibc for build in stack.builds if build.glibc]
        day = choice.wish.options.as_of
        moved = day.isoformat() if day and day.isoformat() != self.base.as_of else ""
        needs = (name_of(text) for build in stack.builds for text in (build.name, *build.requires))
        late = sorted({*filter(self._is_gpu_code, needs), *self.lessons.late}) if moved else []
        job = replace(
            self.base,
            python=self.lessons.full_python(target.python),
            glibc=target.glibc or max([ASSUMED_GLIBC, *floors]),
            requirements=[*made.requirements, *self.builds.tools(stack, own), *learned],
            constraints=[*choice.wish.constraints, *made.pins, *made.bounds, *self.lessons.bounds],
            routes={**self.lessons.routes, **made.routes},
            only_binary=sorted(self.lessons.only_binary),
            later=dict.fromkeys(late, moved),
        )
        return Round(choice, stack, made, job)

    def _is_gpu_code(self, name: str) -> bool:
        package = self.matrix.package(name)
        return package.kind != "plain" if package else self.matrix.named_in("nvidia_libraries", name)

    def _compile(self, round_: Round) -> UvResult | UvFailure:
        if self._last and _still_answers(*self._last, round_.job):
            return self._last[1]
        gpu = [str(build) for build in round_.stack.builds if self._is_gpu_code(build.name)][:3]
        self.say(f"Resolving for Python {round_.job.python}" + (f" with {', '.join(gpu)}" if gpu else ""))
        result = self.uv_resolver.compile(round_.job, lambda: round_.explained)
        if isinstance(result, UvFailure):
            self.uv_resolver.require_answers(round_.job, errors.absent(result), missing=True)
        self._last = None if isinstance(result, UvFailure) else (round_.job, result)
        return result

    def _examine(self, round_: Round, packages: UvResult) -> Found | None:
        """None if the result is rejected, or shows something more to ask for."""
        news = self._note_indirect(round_, packages, filter(self._is_gpu_code, packages))
        if news or self.lessons.prefer_wheels(round_.job, packages) or self.builds.inspect(packages):
            return None
        if self.lessons.keep_pkg_resources(packages, self.builds.importing_pkg_resources(packages)):
            return None
        target = round_.choice.resolution.target
        packages = self.builds.complete(self.uv_resolver.attribute(round_.job, packages), round_.job.python)
        verdict = verify(packages.values(), target, self.matrix, round_.stack, own_cuda=self.builds.own_cuda)
        if not errors_in(verdict.findings):
            return Found(round_, packages, verdict, [*self._loosened, *round_.choice.changes])
        self._last, self._rejected = None, errors_in(verdict.findings)
        self._learn_from_the_judge(round_, packages, verdict.stack or round_.stack)
        return None

    def _learn_from_the_judge(self, round_: Round, packages: UvResult, judged: Stack) -> None:
        """Let the solver choose what was involved. If it already does, rule out the least important release."""
        involved = [name for error in self._rejected for name in error.packages if name in packages]
        news = self._note_indirect(round_, packages, involved)
        limits = [bound.requirement for bound in bounds(judged, round_.choice.resolution.target, self.matrix)]
        limits += torch_bounds(packages.values())
        broken = [one for one in limits if one.name in packages and packages[one.name].version not in one.specifier]
        movable = [name for name in involved if name not in self.builds.linked]
        if broken:
            self.lessons.bound(broken)
        elif movable and not news:
            name = max(movable, key=lambda name: (not self._is_gpu_code(name), name not in round_.stack.requested))
            self.lessons.bound([Requirement(f"{name}!={packages[name].version}")])

    def _note_indirect(self, round_: Round, packages: UvResult, names: Iterable[str]) -> bool:
        """Ask the solver for these too. It would give jax its GPU extra, which a package that only imports it lacks."""
        asked = {*(one.name for one in round_.choice.wish.requirements), *round_.stack.packages, *self.builds.linked}
        # The solver has weighed an optional package that the stack requires, and left it out as of no use here.
        required = {name_of(text) for build in round_.stack.builds for text in build.requires}
        asked |= self._excused | set(filter(self.matrix.is_optional, required))
        known = filter(None, map(self.matrix.package, dict.fromkeys(name for name in names if name not in asked)))
        news = [package.name for package in known if not package.gpu_extras]
        self._indirect += news
        self.chooser.caps.update({name: packages[name].version for name in news if packages[name].version})
        return bool(news)

    def _excuse_optional(self) -> bool:
        """Asking for an optional package made its limits errors, which they are not for a project that never did."""
        excused = set(filter(self.matrix.is_optional, self._indirect))
        self._excused |= excused
        self._indirect = [name for name in self._indirect if name not in excused]
        return bool(excused)

    def _no_lock(self, round_: Round, failure: UvFailure, last: Choice) -> Resolution:
        """uv's proof, and why no other stack would do. The proof calls every constraint the project's."""
        about_the_search = (Cause.NO_SUCH_BUILD, Cause.EXCLUDED)
        demanded = last.resolution.stack is None and self.lessons.was_demanded
        findings = [
            one for one in errors_in(last.resolution.findings) if demanded and one.cause not in about_the_search
        ]
        findings.append(errors.as_finding(failure, self.chooser.may_relax))
        own = {one.name for one in self.wish.requirements if one.specifier}
        ours = [one for one in (*round_.plan.pins, *round_.plan.bounds) if one.name not in own]
        if named := errors.mentioned(failure, {one.name for one in ours}):
            limits = ", ".join(dict.fromkeys(str(one) for one in ours if one.name in named))
            message = f"envpin added {limits} for this target, and found no other choice that fits"
            findings.append(Finding(Cause.EXCLUDED, "note", message, "`envpin resolve` tells why."))
        return replace(round_.choice.resolution, stack=None, findings=tuple(findings), install=())

    def _give_way(self, round_: Round, failure: UvFailure) -> UvFailure | None:
        """No stack suits the other packages. Move their pins if that is allowed; else return the failure to report."""
        if self.lessons.take_back_wheels_only(self.chooser.may_relax):
            return None
        wish, fixed = round_.choice.wish, {build.name for build in round_.stack.builds if self._is_gpu_code(build.name)}
        ranges = {name: wish.range_of(name) for name in {one.name for one in (*wish.requirements, *wish.constraints)}}
        ranges = {name: ranges[name] for name in sorted(ranges) if ranges[name] and name not in fixed}
        changes: list[Change] | UvFailure = failure
        if self.chooser.may_relax:
            self.say("Looking for the fewest pins to move")
            changes = UvRelaxer(self.uv_resolver, round_.job, ranges, round_.plan.bounds).changes(failure)
        if isinstance(changes, UvFailure) or not changes:
            return None if self.lessons.take_back_wheels_only(False) else self.lessons.unbuilt or failure
        for change in changes:
            self._loosened.append(change._replace(before=str(self.wish.range_of(change.name))))
            self.wish = self.wish.with_range(change.name, change.after)
        self.lessons.forget_conflicts()
        return None


def _still_answers(before: UvRequest, packages: UvResult, job: UvRequest) -> bool:
    """Whether the last result meets a job that only asks for more, which spares a run of uv."""
    if replace(job, requirements=(), constraints=()) != replace(before, requirements=(), constraints=()):
        return False
    added = [one for one in job.requirements if one not in before.requirements]
    if any(one not in job.requirements for one in before.requirements):
        return False
    if any(one.name not in packages or one.extras or one.url for one in added):
        return False
    limits = [one for one in (*added, *job.constraints) if one.name in packages and one not in before.constraints]
    return all(one.specifier.contains(Version(packages[one.name].version or "0"), prereleases=True) for one in limits)
