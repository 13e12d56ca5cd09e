"""The trials in `trials/`: a library's small use, run beside one release of a framework. Their failures are bounds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from packaging.version import Version

from envpin.matrix.rows import Row
from envpin.model import Cause
from envpin.model.spans import parse_version

DIRECTORY = "trials"
PASSED, FAILED, FAILED_OTHERWISE, TOLD_NOTHING = OUTCOMES = ("passed", "failed", "failed-otherwise", "told-nothing")
_DOUBT = {"cause": Cause.NOT_JUDGED.value, "severity": "warning", "avoided": True}


class Trial(NamedTuple):
    """docs/evidence.md describes each field."""

    version: str
    framework: str
    beside: str
    outcome: str
    when: str
    python: str = ""
    platform: str = ""
    checks: str = ""
    summary: str = ""
    packages: str = ""

    @property
    def release(self) -> Version:
        return parse_version(self.version)

    @property
    def series(self) -> str:
        return series_of(parse_version(self.beside))


def series_of(version: Version) -> str:
    return f"{version.major}.{version.minor}"


def latest(trials: Iterable[Trial]) -> list[Trial]:
    """Return the last trial of each release beside each series of a framework, by series and then by release."""
    last = {(trial.framework, trial.series, trial.release): trial for trial in sorted(trials, key=lambda t: t.when)}
    return [last[key] for key in sorted(last)]


def telling(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials without those that lie between two passes or two failures, and so change no answer."""
    runs = (list(run) for _, run in groupby(trials, lambda trial: (trial.framework, trial.beside, trial.outcome)))
    return [
        trial for run in runs for trial in run if trial in (run[0], run[-1]) or trial.outcome not in (PASSED, FAILED)
    ]


def bounds(name: str, trials: Sequence[Trial]) -> Iterator[Row]:
    """Yield a rule for each unbroken run of failures. One that no other trial follows covers later releases too."""
    for (framework, series), group in groupby(trials, lambda trial: (trial.framework, trial.series)):
        told = [trial for trial in group if trial.outcome != TOLD_NOTHING]
        passes = [trial.version for trial in told if trial.outcome == PASSED]
        runs = [list(run) for _, run in groupby(told, lambda trial: trial.outcome)]
        for run, following in zip(runs, [*runs[1:], []], strict=False):
            first, last = run[0], run[-1]
            if first.outcome == PASSED:
                continue
            end = f",<{following[0].version}" if following else ""
            end = f",<={last.version}" if following and following[0].outcome == PASSED else end
            tried = first.version if first is last else f"{first.version} to {last.version}"
            yield {
                "id": f"tried-{first.version}-{framework}-{series}",
                "versions": f">={first.version}{end}",
                "when": {"package": f"{framework}=={series}.*"},
                "cause": Cause.PACKAGE_VERSION_CONFLICT.value,
                "message": f'real runs of {tried} failed beside {framework} {first.beside}: "{first.summary}"',
                "fix": (f"Install {name} {passes[-1]}, or use" if passes else "Use") + f" another {framework}.",
                "source": f"{DIRECTORY}/{name}.toml, {first.when[:10]}",
                **(_DOUBT if first.outcome == FAILED_OTHERWISE else {}),
            }
