"""Find repairs by trying them: lock, install the difference, check. A repair is kept only if it helped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple

from packaging.version import Version

from envpin.host.environment import Environment, find_environment
from envpin.install.sync import BuildError, VenvSync
from envpin.install.venv import MissingPython
from envpin.lock.engine import LockJob
from envpin.lock.plan import is_gpu_code
from envpin.lockfile.model import Lock, LockResult, Repair
from envpin.matrix.modules import Modules
from envpin.model import Cause
from envpin.model.finding import errors_in
from envpin.model.period import days_after
from envpin.model.requirements import name_of
from envpin.runs.scrub import one_line
from envpin.start.advice import trying
from envpin.start.check import Outcomes, StartCheck
from envpin.start.offers import Offers
from envpin.start.outcome import Fault, Outcome
from envpin.util.errors import EnvpinError, OutsideError

_STEPS = (-120, 120, -365, 365, -730, -1460)
"""The days by which the period is moved, in search of one in which the probe gets further."""
_CLOSE_DAYS = 14
_LONGEST_CHAIN = 4
_MOST_BOUNDS = 3


class _BudgetSpent(Exception):
    pass


@dataclass
class Trial:
    """A lock, and what is known so far of how the project fares under it."""

    result: LockResult
    outcomes: Outcomes = field(default_factory=dict)
    is_whole: bool = False
    """Whether every probe has run."""

    @property
    def lock(self) -> Lock:
        assert self.result.lock
        return self.result.lock


class _Dated(NamedTuple):
    day: str
    trial: Trial


class RepairSearch:
    """The search. `best` is written to the lock's directory whenever it changes."""

    def __init__(self, job: LockJob, syncing: VenvSync, check: StartCheck, first: Trial, budget: int) -> None:
        self._job, self._syncing, self._check, self._budget = job, syncing, check, budget
        self._say, self._offers, self._modules = syncing.say, Offers(job, check), Modules(job.matrix)
        self.best, self.trials = first, 0
        self._installed: str | None = first.lock.hash
        self._seen = {first.lock.hash: first}
        self._broken: set[str] = set()
        """The locks that do not install."""
        self.rejected: dict[str, list[str]] = {}
        """For each error, the pins that were tried in vain, and why."""
        self._why = ""
        self._searched: set[tuple[str, str]] = set()

    def run(self) -> bool:
        """Repair what can be, and leave `best` installed, even after an interrupt. False: the budget ran out."""
        try:
            while self._improve():
                pass
        except _BudgetSpent:
            self._restore()
            return False
        except BaseException:
            with suppress(EnvpinError, OSError):
                self._restore()
            raise
        self._restore()
        return True

    def _improve(self) -> bool:
        """Keep the first repair that helps. Each error gets one search of each kind."""
        for way, goal in self._attempts():
            if (way, goal.line) not in self._searched:
                self._searched.add((way, goal.line))
                if better := self._by_pins(self.best, goal, goal) if way == "pins" else self._by_date(goal):
                    new = (repair for repair in better.lock.repairs if repair not in self.best.lock.repairs)
                    self._say(f"Kept: {'; '.join(map(str, new))}")
                    self.best = replace(better, result=self._job.write(better.result))
                    return True
        return False

    def _attempts(self) -> Iterator[tuple[str, Outcome]]:
        """Pins are cheap, so every main fault gets those before any gets a search by date."""
        curable = [outcome for outcome in self.best.outcomes.values() if outcome.fault.is_curable]
        main = [outcome for outcome in curable if outcome.probe.is_main]
        yield from (("pins", outcome) for outcome in main)
        if self._job.options.dating == "auto":
            yield from (("date", outcome) for outcome in main if self._may_be_dated(outcome))
        yield from (("pins", outcome) for outcome in curable if outcome.probe.is_repaired)

    def _may_be_dated(self, outcome: Outcome) -> bool:
        """No day helps where the project itself imports a distribution that no lock has."""
        is_absent = outcome.line.startswith("ModuleNotFoundError") and "." not in outcome.line
        return not (is_absent and outcome.frames and outcome.frames[-1].is_own) and not outcome.is_own_syntax

    def _restore(self) -> None:
        if self._installed != self.best.lock.hash:
            self._syncing.restore(self.best.lock)
            self._installed = self.best.lock.hash

    def _environment(self, trial: Trial) -> Environment:
        if self._installed != trial.lock.hash:
            self._installed = None
            replace(self._syncing, say=self._detail).install(trial.lock, rebuild=False)
            self._installed = trial.lock.hash
        return find_environment(self._syncing.venv.path)

    def _detail(self, text: str) -> None:
        self._say(f"  {text.strip()}")

    def _try(self, base: Trial, repair: Repair, cause: Outcome, kept: Lock | None) -> Trial | None:
        """Return the trial of one more repair, with the pins of `kept` where they fit; or None if it cannot be made."""
        repair = repair._replace(check=one_line(cause.probe.name, 100), error=one_line(cause.line))
        earlier = [other for other in base.lock.repairs if not (other.as_of and repair.as_of)]
        if self.trials >= self._budget:
            raise _BudgetSpent
        self._say(trying(repair))
        try:
            result = replace(self._job, upgrade=False, progress=self._detail).draft(kept, [*earlier, repair])
            if result.lock is None or result.lock.hash in self._broken:
                self._why = "".join(error.message for error in errors_in(result.resolution.findings)[:1])
                return None
            # That a lock which was never written had other pins is no news.
            told = (
                note for note in result.resolution.findings if (note.cause, note.severity) != (Cause.EVIDENCE, "note")
            )
            result = replace(result, resolution=replace(result.resolution, findings=tuple(told)))
            assert result.lock
            if seen := self._seen.get(result.lock.hash):
                return replace(seen, result=result)
            self.trials += 1
            self._broken.add(result.lock.hash)
            self._environment(trial := Trial(result))
        except EnvpinError as error:
            if isinstance(error, OutsideError) and not isinstance(error, MissingPython):
                raise
            self._why = (
                f"{error.package} does not build: {error.line}" if isinstance(error, BuildError) else error.message
            )
            return None
        self._broken.remove(trial.lock.hash)
        self._seen[trial.lock.hash] = trial
        return trial

    def _outcome(self, trial: Trial, goal: Outcome) -> Outcome:
        if goal.probe not in trial.outcomes:
            trial.outcomes.update(self._check.run(self._environment(trial), [goal.probe]))
        return trial.outcomes[goal.probe]

    def _obstacle(self, trial: Trial, goal: Outcome) -> Outcome | None:
        """Return what keeps a trial from being better than `best`: the goal itself, or a probe that got worse."""
        if not _is_further(now := self._outcome(trial, goal), goal):
            return now
        if not trial.is_whole:
            trial.outcomes, trial.is_whole = self._check.run(self._environment(trial)), True
        weighed = (old for old in self.best.outcomes.values() if old.probe.is_main or not goal.probe.is_main)
        pairs = ((trial.outcomes.get(old.probe), old) for old in weighed)
        return next((new for new, old in pairs if new and _is_worse(new, old)), None)

    def _by_pins(self, base: Trial, fault: Outcome, goal: Outcome, length: int = 1) -> Trial | None:
        """Try the repairs that `fault` suggests. One that only brings another error is kept if that can be repaired."""
        for repair in self._offers.of(fault, base.lock, self._environment(base)):
            kept = (
                base.lock
                if not repair.python
                else replace(base.lock, target={**base.lock.target, "python": repair.python})
            )
            if trial := self._try(base, repair, fault, kept):
                if (obstacle := self._obstacle(trial, goal)) is None:
                    return trial
                is_new = obstacle.line not in (fault.line, goal.line) and obstacle.fault.is_curable
                if is_new and length < _LONGEST_CHAIN and (better := self._by_pins(trial, obstacle, goal, length + 1)):
                    return better
                self._why = f"then {obstacle.probe.name} fails: {obstacle.line}"
            verdict = f"{repair}, but {one_line(self._why, 200) or 'it does not install'}"
            self._say(f"Not kept: {verdict}")
            self.rejected.setdefault(fault.line, []).append(verdict)
        return None

    def _by_date(self, goal: Outcome) -> Trial | None:
        """Find a day on which the probe gets further, close in on the change, and name the release if possible."""
        lock, today, matrix = self.best.lock, date.today().isoformat(), self._job.matrix
        start = today if lock.period in ("", "now") else lock.period
        stack = replace(lock, packages=tuple(package for package in lock.packages if is_gpu_code(package.name, matrix)))
        # Another framework is gigabytes, so the stack moves only if the error has to do with it.
        may_move_stack = stack.packages and any(map(stack.get, self._suspects(goal)))
        for kept in (stack, None) if may_move_stack else (stack,):
            for day in dict.fromkeys(min(days_after(start, step), today) for step in _STEPS):
                trial = None if day == start else self._on_day(day, goal, kept)
                if trial and self._has_passed(trial, goal):
                    with suppress(_BudgetSpent):
                        if better := self._close_in(_Dated(day, trial), _Dated(start, self.best), goal, kept):
                            return better
                    if better := self._settled(trial, goal):
                        return better
        self.rejected.setdefault(goal.line, []).append("moved the period back and forth, but no day helped")
        return None

    def _on_day(self, day: str, goal: Outcome, kept: Lock | None) -> Trial | None:
        return self._try(self.best, Repair(as_of="now" if day == date.today().isoformat() else day), goal, kept)

    def _has_passed(self, trial: Trial, goal: Outcome) -> bool:
        return _is_further(self._outcome(trial, goal), goal)

    def _settled(self, trial: Trial, goal: Outcome) -> Trial | None:
        """Return a trial that gets further, with what else it breaks repaired."""
        obstacle = self._obstacle(trial, goal)
        return (
            trial
            if obstacle is None
            else self._by_pins(trial, obstacle, goal, 2)
            if obstacle.fault.is_curable
            else None
        )

    def _close_in(self, good: _Dated, bad: _Dated, goal: Outcome, kept: Lock | None) -> Trial | None:
        """Halve the days between two locks until few releases differ, and bound those in the project's own period."""
        while abs(gap := (date.fromisoformat(bad.day) - date.fromisoformat(good.day)).days) > 1:
            if len(_differences(good.trial.lock, bad.trial.lock)) <= (1 if abs(gap) > _CLOSE_DAYS else _MOST_BOUNDS):
                break
            if not (trial := self._on_day(day := days_after(good.day, gap // 2), goal, kept)):
                break
            good, bad = (_Dated(day, trial), bad) if self._has_passed(trial, goal) else (good, _Dated(day, trial))
        bounds, suspects = _differences(good.trial.lock, bad.trial.lock), self._suspects(goal)
        likely = sorted(bounds, key=lambda bound: name_of(bound) not in suspects)
        for bound in likely if len(likely) <= _MOST_BOUNDS else likely[:1]:
            repair = self._offers.from_pins([bound], self.best.lock)
            trial = self._try(self.best, repair, goal, self.best.lock) if repair else None
            if trial and self._has_passed(trial, goal) and (better := self._settled(trial, goal)):
                return better
        return self._settled(good.trial, goal)

    def _suspects(self, outcome: Outcome) -> set[str]:
        """Return the distributions that an error passes through or names."""
        words = [frame.library for frame in outcome.frames] + outcome.line.replace("'", " ").split()
        modules = {word.partition(".")[0] for word in words if word.partition(".")[0].isidentifier()}
        return {
            name
            for module in modules
            for name in self._modules.providers(module) or [name_of(module.strip("_") or "x")]
        }


def _differences(good: Lock, bad: Lock) -> Sequence[str]:
    """Return, for each package that differs, the requirement that `good` meets and `bad` does not."""
    bounds = []
    for package in (package for package in good.packages if package.files):
        other = bad.get(package.name)
        if other is None:
            bounds.append(package.name)
        elif other.files and (own := Version(package.version).public) != (theirs := Version(other.version).public):
            bounds.append(f"{package.name}<={own}" if Version(own) < Version(theirs) else f"{package.name}>={own}")
    return bounds


def _is_further(new: Outcome, old: Outcome) -> bool:
    """Tell whether a probe passes, or now stops later in the project's code, or for something that is no package's."""
    if new.gets_through:
        return True
    if old.line in (new.line, *new.behind) or new.fault is Fault.SKIPPED:
        return False
    is_outside = new.fault.is_undecided or new.fault in (Fault.FILE, Fault.SYSTEM)
    return new.position > old.position or (is_outside and new.position == old.position)


def _is_worse(new: Outcome, old: Outcome) -> bool:
    if new.gets_through or Fault.SKIPPED in (new.fault, old.fault) or new.line == old.line:
        return False
    return old.gets_through or new.position < old.position or (old.fault.is_undecided and new.position == old.position)
