"""Between a set that passes and one that fails, find the package, and then its first bad version."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from envpin.matrix.store import Matrix
from envpin.model.evidence import Record, split_key
from envpin.model.spans import parse_version
from envpin.runs import bench, clock
from envpin.runs.learned import VERDICTS, BisectResult, rule_for, write_rule
from envpin.runs.record import add_records, writing
from envpin.runs.result import INSTALL
from envpin.util.errors import EnvpinError


class Prober(Protocol):
    def passes(self, changes: Mapping[str, str]) -> bool | None: ...

    def releases(self, name: str) -> list[Version]: ...


class Bisection:
    """One search between two runs. Each probe is the failed set with a change, so the bound rests on what was run."""

    def __init__(self, passing: Record, failure: Record, prober: Prober, progress: Callable[[str], None]) -> None:
        self._passing, self._failure, self._prober, self._progress = passing, failure, prober, progress
        self._good, self._bad = (dict(map(split_key, record.packages)) for record in (passing, failure))
        self._seen: dict[tuple[tuple[str, str], ...], bool | None] = {}

    def run(self) -> BisectResult:
        if self._failure.failed[0] == INSTALL:
            raise EnvpinError("that set failed to install, so no check can be repeated", "Its log names the package.")
        if self._probe({}) is not False:
            raise EnvpinError(f"{self._failure.failed[0]} does not fail the same way here", "Run the cell again.")
        name = self._culprit()
        last_good, first_bad = self._boundary(name)
        if first_bad != self._bad[name] and self._prober.passes({name: first_bad}) is not False:
            raise EnvpinError(f"{name} {first_bad} failed once and not again", "The check is flaky; no bound was made.")
        tried = {dict(changes)[name]: passed for changes, passed in self._seen.items() if [*dict(changes)] == [name]}
        tried[self._bad[name]] = False
        in_order = {version: tried[version] for version in sorted(tried, key=parse_version)}
        return BisectResult(
            name, last_good, first_bad, self._owner(name), self._failure, self._passing, clock.now(), in_order
        )

    def _probe(self, changes: Mapping[str, str]) -> bool | None:
        key = tuple(sorted(changes.items()))
        if key not in self._seen:
            self._seen[key] = self._prober.passes(changes)
            what = ", ".join(f"{name} {version}" for name, version in key) or "the failed set as it is"
            self._progress(f"{what}: {self._failure.failed[0]} {VERDICTS[self._seen[key]]}")
        return self._seen[key]

    def _mended_by(self, names: Sequence[str]) -> bool:
        return bool(self._probe({name: self._good[name] for name in names}))

    def _culprit(self) -> str:
        """Return the package whose good version mends the set. Halve the differences, then try them one by one."""
        in_stack = {split_key(key)[0] for key in self._failure.stack}
        differing = [name for name, version in self._good.items() if self._bad.get(name) != version]
        suspects = everyone = sorted(differing, key=lambda name: (name in in_stack, name))
        while len(suspects) > 1:
            halves = (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :])
            if (half := next((half for half in halves if self._mended_by(half)), None)) is None:
                break
            suspects = half
        name = next((name for name in dict.fromkeys((*suspects, *everyone)) if self._mended_by([name])), None)
        if name is None:
            message = f"no one package explains it; the sets differ in {', '.join(everyone) or 'nothing'}"
            raise EnvpinError(message, "Name a passing run that is nearer to the failed one.")
        if name not in self._bad:
            hint = f"Add {name} to the requirements, or give the package that needs it a rule."
            raise EnvpinError(f"the failed set lacks {name}, and passes once that is installed", hint)
        return name

    def _boundary(self, name: str) -> tuple[str, str]:
        """Return the last good and the first bad version, both really tried. Releases that tell nothing are skipped."""
        good, bad = parse_version(self._good[name]), parse_version(self._bad[name])
        if good.public == bad.public:
            raise EnvpinError(f"{name} {good} passes and {bad} fails", "No range of versions tells these builds apart.")
        low, high = sorted(parse_version(version.public) for version in (good, bad))
        tag = f"+{bad.local}" if bad.local else ""
        between = [f"{version}{tag}" for version in self._prober.releases(name) if low < version < high]
        line = [self._good[name], *(between if good < bad else between[::-1]), self._bad[name]]
        while len(line) > 2:
            middle = len(line) // 2
            passed = self._probe({name: line[middle]})
            if passed is None:
                del line[middle]
            else:
                line = line[middle:] if passed else line[: middle + 1]
        return line[0], line[1]

    def _owner(self, culprit: str) -> str:
        """Return the package that gets the rule: the failed check's, else the framework, else the culprit itself."""
        check = self._failure.failed[0].removeprefix("import:").partition(":")[0]
        stack = [split_key(key)[0] for key in self._failure.stack]
        named = [name for name in stack if check == name or check.startswith(f"{name}-")]
        return next((name for name in (*named, stack[0]) if name != culprit), culprit)


def learn_bound(
    passing: Record, failure: Record, matrix: Matrix, layer: Path, progress: Callable[[str], None]
) -> dict[str, str]:
    """Bisect between two runs, write the bound and both records into `layer`, and return what was found."""
    with bench.open_bench(failure, matrix) as environment:
        found = Bisection(passing, failure, environment, progress).run()
    with writing(layer):
        add_records(layer, [passing, failure])
        path = write_rule(layer, found.owner, rule_for(found, matrix))
    fields = {key: getattr(found, key) for key in ("package", "last_good", "first_bad", "owner", "trail")}
    return {"cell": failure.cell, **fields, "file": str(path)}
