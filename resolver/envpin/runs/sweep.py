"""Find by real installs the newest release of each library that passes its small use beside a framework."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.images.report import CheckResult
from envpin.images.smoke import SmokeOptions, smoke_venv
from envpin.install.sync import sync
from envpin.lock.engine import LockJob
from envpin.matrix import trials
from envpin.matrix.cells import CellSettings
from envpin.matrix.schema import FORMAT
from envpin.matrix.store import Matrix, read_document
from envpin.matrix.targets import make_target
from envpin.matrix.trials import FAILED, FAILED_OTHERWISE, PASSED, TOLD_NOTHING, Trial, series_of
from envpin.model import PYPI, Stack, Target
from envpin.model.finding import errors_in
from envpin.model.requirements import parse_stored
from envpin.model.spans import within
from envpin.project.model import Project
from envpin.runs import clock
from envpin.runs.outcomes import blame
from envpin.runs.record import with_layer, writing
from envpin.runs.result import parse_result
from envpin.runs.scratch import scratch
from envpin.runs.scrub import one_line
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from envpin.util import toml_text
from envpin.util.errors import EnvpinError, InputError, OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside

_NEWEST = Options(pypi_only=True, prefer="newest", explain=False)
_BY_PERIOD = Options(pypi_only=True, prefer="newest", explain=False, dating="auto")
_WRAPPER = re.compile(r"Failed to import \S+ because of the following error \(look up to see its traceback\): ")
_HEAD = "# Written by `envpin matrix bounds` from real runs. Do not edit."


class Series(NamedTuple):
    """The last release of one minor of a framework, and the libraries to try beside it, dependencies first."""

    framework: str
    version: Version
    libraries: tuple[str, ...]

    @property
    def pin(self) -> str:
        return f"{self.framework}=={self.version}"


def all_series(matrix: Matrix, settings: CellSettings) -> list[Series]:
    """Return what `bounds` in cells.toml asks for, oldest first."""
    found: list[Series] = []
    for wanted, libraries in settings.bounds:
        builds = (build for build in matrix.package_named(wanted.name).builds if not build.yanked)
        usable = (build for build in builds if build.index == PYPI and build.platform in (settings.platform, "any"))
        versions = sorted({build.version for build in usable if within(build.version, str(wanted.specifier))})
        last = {series_of(version): version for version in versions}
        found += (Series(wanted.name, version, libraries) for version in last.values())
    return found


class Candidates:
    """The releases of the libraries that the matrix allows beside one series, whatever their own trials showed."""

    def __init__(self, series: Series, matrix: Matrix, platform: str) -> None:
        self.series, self.matrix = series, matrix
        target = make_target(matrix, "cpu", platform=platform)
        self.target: Target = resolve([parse_stored(series.pin)], target, matrix, _NEWEST).target
        self._views: dict[str, Matrix] = {}

    def view(self, name: str) -> Matrix:
        """Return the matrix without the bounds that this library's trials gave."""
        if name not in self._views:
            rules = trials.bounds(name, self.matrix.package_named(name).trials)
            self._views[name] = self.matrix.as_recorded({}, [f"{name}:{rule['id']}" for rule in rules])
        return self._views[name]

    def tried(self, name: str) -> dict[Version, str]:
        own = (trial for trial in self.matrix.package_named(name).trials if trial.framework == self.series.framework)
        return {trial.release: trial.outcome for trial in own if trial.beside == str(self.series.version)}

    def newest(self, name: str, span: str = "") -> Version | None:
        """Return the newest allowed release in a range, apart from those whose trial told nothing."""
        silent = [f"!={release}" for release, outcome in self.tried(name).items() if outcome == TOLD_NOTHING]
        stack = self.stack([name + ",".join(filter(None, (span, *silent)))], self.view(name))
        build = stack and stack.get(name)
        return build.version if build else None

    def stack(self, requirements: Sequence[str], view: Matrix) -> Stack | None:
        return resolve([*map(Requirement, (self.series.pin, *requirements))], self.target, view, _NEWEST).stack

    def next_trial(self, name: str) -> Version | None:
        """Return the release to try next: the newest, and after its failure one between the last pass and that."""
        tried, newest = self.tried(name), self.newest(name)
        if newest is None or tried.get(newest) == PASSED:
            return None
        if newest not in tried:
            return newest
        good = max(
            (release for release, outcome in tried.items() if outcome == PASSED and release < newest), default=None
        )
        later = {release: outcome for release, outcome in tried.items() if good is None or release > good}
        # A release that is broken in itself says nothing of its neighbours, if the framework explains a later failure.
        decisive = FAILED if FAILED in later.values() else FAILED_OTHERWISE
        bad = min(release for release, outcome in later.items() if outcome == decisive)
        floor = (f">{good}," if good else "") + "".join(f"!={release}," for release in later if release < bad)
        between = [release for release in self._releases(name) if within(release, f"{floor}<{bad}")]
        for place in (*self._likely(name, between, good), len(between) // 2, 0) if between else ():
            if release := self.newest(name, f"{floor}<={between[place]}"):
                return release
        return None

    def _releases(self, name: str) -> list[Version]:
        return list(dict.fromkeys(build.version for build in self.matrix.package_named(name).builds))

    def _likely(self, name: str, between: Sequence[Version], good: Version | None) -> Iterator[int]:
        """Yield the places next to the bounds that other series have, since a bound seldom moves far."""
        others = [trial for trial in self.matrix.package_named(name).trials if trial.framework == self.series.framework]
        earlier = (trial for trial in others if Version(trial.beside) < self.series.version and trial.outcome == PASSED)
        if (last := max((trial.release for trial in earlier), default=None)) in between:
            yield between.index(last)
        elif good and good == last:
            yield len(between) - 1


def longest_untried_first(every: Sequence[Series], matrix: Matrix) -> list[Series]:
    """Return the series in the order in which a limited budget should be spent."""

    def last_tried(series: Series) -> str:
        made = (trial for name in series.libraries for trial in matrix.package_named(name).trials)
        return max(
            (t.when for t in made if (t.framework, t.beside) == (series.framework, str(series.version))), default=""
        )

    return sorted(every, key=last_tried)


@dataclass
class Sweep:
    """The trials beside one series. All libraries share an environment, and one that fails is bisected alone."""

    series: Series
    matrix: Matrix
    platform: str
    layer: Path
    progress: Callable[[str], None]
    made: list[tuple[str, Trial]] = field(default_factory=list)

    def run(self) -> list[tuple[str, Trial]]:
        alone: set[str] = set()
        with scratch() as directory:
            while True:
                candidates = Candidates(self.series, with_layer(self.matrix, self.layer), self.platform)
                waiting = {name: release for name in self.series.libraries if (release := candidates.next_trial(name))}
                if not waiting:
                    return self.made
                together = self._together(waiting, alone, candidates)
                told = self._try(together, candidates, directory)
                for name, trial in told.items():
                    if trial.outcome == PASSED or len(told) == 1:
                        self._keep(name, trial)
                # The others may have failed through the first, which they use.
                alone.update([name for name, trial in told.items() if trial.outcome != PASSED][:1])

    def _together(self, waiting: Mapping[str, Version], alone: set[str], candidates: Candidates) -> dict[str, Version]:
        """Return the first library that waits, and the others that can be installed with it."""
        first, *others = waiting
        chosen = {first: waiting[first]}
        for name in () if first in alone else (name for name in others if name not in alone):
            more = {**chosen, name: waiting[name]}
            if candidates.stack([f"{name}=={release}" for name, release in more.items()], candidates.view(first)):
                chosen = more
        return chosen

    def _try(self, releases: Mapping[str, Version], candidates: Candidates, directory: Path) -> dict[str, Trial]:
        pins = [f"{name}=={release}" for name, release in releases.items()]
        self.progress(f"{self.series.pin}: trying {' '.join(pins)}")
        view, project = candidates.view(next(iter(releases))), Project.from_requirements([self.series.pin, *pins])
        head = Trial("", self.series.framework, str(self.series.version), TOLD_NOTHING, clock.now())
        try:
            made = LockJob(project, candidates.target, view, _BY_PERIOD, directory, upgrade=True).run()
            if made.lock is None:
                raise EnvpinError("; ".join(finding.message for finding in errors_in(made.resolution.findings)))
            python = sync(directory, directory / "venv", matrix=view)
            only = [f"import:{self.series.framework}", *(f"use:{name}" for name in releases)]
            result = parse_result(smoke_venv(python, SmokeOptions(only=only[len(releases) == 1 :])).to_json())
        except (InputError, OutsideError):
            raise
        except EnvpinError as error:
            self.progress(f"{self.series.pin}: {one_line(error.message)}")
            head = head._replace(summary=one_line(error.message))
            return {name: head._replace(version=str(release)) for name, release in releases.items()}
        shown = (name for name in result.packages if not view.named_in("nvidia_libraries", name))
        head = head._replace(
            python=result.python,
            platform=result.platform,
            checks=result.checks_hash,
            packages=" ".join(f"{name}=={result.packages[name]}" for name in shown),
        )
        checks = {check.name.removeprefix("use:"): check for check in result.checks}
        return {name: self._told(head._replace(version=str(releases[name])), checks[name]) for name in releases}

    def _told(self, trial: Trial, check: CheckResult) -> Trial:
        if check.status == "passed":
            return trial._replace(outcome=PASSED)
        trial = trial._replace(summary=one_line(_WRAPPER.sub("", check.detail)))
        if check.status != "failed" or not blame(check, self.matrix).counts:
            return trial
        # A traceback names the framework, in a message, a path or a line of code, if that is at fault.
        is_named = re.search(rf"(?i)\b(py)?{self.series.framework}\b(?!-)", f"{check.output} {check.detail}")
        return trial._replace(outcome=FAILED if is_named else FAILED_OTHERWISE)

    def _keep(self, name: str, trial: Trial) -> None:
        self.progress(f"{self.series.pin}: {name} {trial.version} {trial.outcome} {trial.summary}".strip())
        self.made.append((name, trial))
        with writing(self.layer):
            path = inside(self.layer, f"{trials.DIRECTORY}/{name}.toml")
            rows = read_document(path, trials.DIRECTORY).get("trial", ()) if path.exists() else ()
            kept = trials.telling(trials.latest([*(Trial(**row) for row in rows), trial]))
            tables = (toml_text.table("[[trial]]", toml_text.present(each._asdict())) for each in kept)
            write_atomic(path, "\n".join([toml_text.table(_HEAD, {"format": FORMAT}), *tables]))
