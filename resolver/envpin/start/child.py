"""Run probes in the project's environment, through `images/start`, and outlast whatever they do."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

from envpin.host.environment import Environment
from envpin.model import PartialVersion
from envpin.start.probes import Probe
from envpin.util.errors import OutsideError
from envpin.util.files import to_text
from envpin.util.paths import bundled
from envpin.util.process import running

TIMEOUT_SECONDS = 300
IDLE_SECONDS = 30
OLDEST_PYTHON = PartialVersion.parse("3.7")
_LOG_BYTES = 20_000
_MOST_PRINTED = 100_000_000
Entry = dict[str, Any]
"""A line of the child's report, with `output` for what it printed meanwhile; or with `ended`, if it gave none."""


class _Hung(Exception):
    pass


@dataclass(frozen=True)
class Child:
    environment: Environment
    root: Path
    timeout: float | None
    """For each probe. Unless it is given, a probe that does nothing for a while is taken to hang too."""
    say: Callable[[str], None]
    variables: Mapping[str, str] = field(default_factory=dict)
    _stop: Event = field(default_factory=Event)

    def survey(self, dependencies: Sequence[str], imported: Sequence[str]) -> Entry:
        [entry] = self._process({"survey": dependencies, "imported": imported}, [Probe("import", "")])
        if "ended" in entry:
            said = "".join(entry["output"].strip().splitlines()[-1:])
            hint = f"The start check needs Python {OLDEST_PYTHON} or later, and room in the temporary directory."
            raise OutsideError(f"the start check did not begin: {entry['ended']}. {said}".strip(), hint)
        return entry

    def run(self, probes: Sequence[Probe]) -> dict[Probe, Entry]:
        """Return each probe's entry. The project's files and its dependencies are tried side by side."""
        files = [probe for probe in probes if probe.kind == "file"]
        libraries = [probe for probe in probes if probe.kind not in ("file", "verify")]
        with ThreadPoolExecutor(1) as pool:
            try:
                beside = pool.submit(dict, self._in_turn(libraries))
                entries = {**dict(self._in_turn(files)), **beside.result()}
            except BaseException:
                self._stop.set()
                raise
        entries.update(self._in_turn([probe for probe in probes if probe.kind == "verify"]))
        return {probe: entries[probe] for probe in probes}

    def _in_turn(self, probes: Sequence[Probe]) -> Iterator[tuple[Probe, Entry]]:
        """These share a process, so a fault that may be an earlier probe's doing is tried afresh."""
        waiting = list(probes)
        while waiting:
            entries = self._process({"probes": [probe._asdict() for probe in waiting]}, waiting)
            for number, entry in enumerate(entries):
                if number and (entry.get("spoiled") or entry.get("crashed")):
                    break
                yield waiting.pop(0), entry

    def _process(self, job: Mapping[str, object], probes: Sequence[Probe]) -> list[Entry]:
        with tempfile.TemporaryDirectory(prefix="envpin-") as name:
            folder, ended = Path(name), ""
            report, log = folder / "report", folder / "log"
            report.touch()
            (folder / "job").write_text(json.dumps({**job, "root": str(self.root), "report": str(report)}))
            command = [self.environment.executable, bundled("images") / "start", folder / "job"]
            options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "start_new_session": True}
            with log.open("wb") as out, ExitStack() as cleanup:
                try:
                    with running(command, stdout=out, cwd=self.root, env=self._variables(), **options) as process:
                        cleanup.callback(_end_group, process.pid)
                        self._watch(process, report, log, probes)
                except _Hung as hung:
                    ended = str(hung)
            entries: list[Entry] = [json.loads(line) for line in report.read_bytes().split(b"\n")[:-1]]
            if len(entries) < len(probes) and not (entries and entries[-1].get("spoiled")):
                why = ended or exit_text("the interpreter", process.returncode)
                entries.append({"ended": why, "crashed": not ended, "printed": log.stat().st_size})
            with log.open("rb") as stream:
                for entry in entries:
                    stream.seek(max(stream.tell(), entry["printed"] - _LOG_BYTES))
                    entry["output"] = to_text(stream.read(max(0, entry["printed"] - stream.tell())))
            return entries

    def _variables(self) -> dict[str, str]:
        """Return the variables of a shell in which the environment is active."""
        kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        path = os.pathsep.join([str(self.environment.executable.parent), *os.get_exec_path()])
        quiet = dict.fromkeys(("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "HF_HUB_OFFLINE"), "1")
        return {**kept, **quiet, **self.variables, "PATH": path, "VIRTUAL_ENV": str(self.environment.prefix)}

    def _watch(self, process: subprocess.Popen[Any], report: Path, log: Path, probes: Sequence[Probe]) -> None:
        """Wait for the process to end, and raise `_Hung` if one probe takes too long."""
        limit, done, began, worked, work = self.timeout or TIMEOUT_SECONDS, -1, 0.0, 0.0, 0.0
        while not self._stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                return
            now, count = time.monotonic(), min(report.read_bytes().count(b"\n"), len(probes) - 1)
            if count != done:
                done, began, worked = count, now, now
                self.say(f"  {probes[done].name}")
            if now - worked > 1 and abs((used := _cpu_seconds(process.pid)) - work) > 0.3:
                worked, work = now, used
            if now - began > limit:
                raise _Hung(f"it did not end within {limit:g} seconds")
            if now - worked > IDLE_SECONDS and not self.timeout and probes[done].kind != "verify":
                raise _Hung(f"it did not end, and did nothing for {IDLE_SECONDS} seconds")
            if log.stat().st_size > _MOST_PRINTED:
                raise _Hung(f"it did not end, and printed over {_MOST_PRINTED // 10**6} MB")
        raise KeyboardInterrupt


def _end_group(leader: int) -> None:
    """End what the project left running. Windows has no such groups."""
    with suppress(OSError, AttributeError):
        os.killpg(leader, signal.SIGKILL)


def exit_text(who: str, code: int) -> str:
    with suppress(ValueError):
        return f"{who} crashed with {signal.Signals(-code).name}"
    return f"{who} exited with code {code}"


def _cpu_seconds(pid: int) -> float:
    import psutil

    total = 0.0
    with suppress(psutil.Error):
        for process in (top := psutil.Process(pid), *top.children(recursive=True)):
            total += sum(process.cpu_times()[:4])
    return total
