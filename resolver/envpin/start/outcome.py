"""How a probe ended, whose fault that is, and what a whole start check showed."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from envpin.images.report import CheckResult
from envpin.model import Finding
from envpin.start.probes import Probe
from envpin.util.paths import bundled

StartVerdict = Literal["starts", "fails", "unknown"]
_FRAME = re.compile(r'(?m)^ *File "([^"\n]+)", line (\d+)')


class Fault(Enum):
    NONE = "none"
    SKIPPED = "skipped"
    """The probe does not apply to this release."""
    # The probe needs something that the check does not give it.
    GPU = "gpu"
    NETWORK = "network"
    INPUT = "input"
    # No version cures these.
    SYSTEM = "system"
    FILE = "file"
    PROJECT = "project"
    # Another lock may cure these.
    PYTHON = "python"
    PACKAGES = "packages"

    @property
    def is_undecided(self) -> bool:
        return self in (Fault.GPU, Fault.NETWORK, Fault.INPUT)

    @property
    def is_curable(self) -> bool:
        return self in (Fault.PYTHON, Fault.PACKAGES)


class Frame(NamedTuple):
    path: str
    """Relative to the project, if it is the project's."""
    line: int
    is_own: bool

    @property
    def library(self) -> str:
        """The top-level module of an installed package."""
        found = re.search(r"-packages[\\/](\w+)", self.path)
        return found[1] if found else ""


def frames_in(text: str, root: Path) -> tuple[Frame, ...]:
    """Return the frames of the last traceback or stack dump in a text, the innermost last."""
    before, order, last = re.split(
        r"(?s)\(most recent call (last|first)\):(?!.*\(most recent call )|\Z", text, maxsplit=1
    )
    frames, ours = [], str(bundled("images"))
    for path, line in (frame for frame in _FRAME.findall(last or before) if not frame[0].startswith(ours)):
        whole = root / path
        is_own = (
            whole.is_relative_to(root) and not path.startswith("<") and "-packages" not in str(whole)[len(str(root)) :]
        )
        frames.append(Frame(os.path.relpath(whole, root) if is_own else path, int(line), is_own))
    return tuple(reversed(frames) if order == "first" else frames)


class Outcome(NamedTuple):
    probe: Probe
    fault: Fault = Fault.NONE
    line: str = ""
    """The error, or why the probe did not run."""
    text: str = ""
    frames: tuple[Frame, ...] = ()
    steps: int = 0
    """How many of a script's statements were reached."""
    behind: tuple[str, ...] = ()
    """The errors that came before this one, past which the imports were tried all the same."""
    passes_on_cpu: bool = False
    """It asks for a GPU, and passes once it is told to do without."""

    @property
    def status(self) -> Literal["passed", "failed", "not-run"]:
        if self.fault is Fault.NONE:
            return "passed"
        return "not-run" if self.fault is Fault.SKIPPED or self.fault.is_undecided else "failed"

    @property
    def gets_through(self) -> bool:
        """Whether it passes, if only on the CPU."""
        return self.fault is Fault.NONE or self.passes_on_cpu

    @property
    def position(self) -> tuple[int, ...]:
        """How far into the project's code it got. Of two outcomes of a probe, the greater got further."""
        return self.steps, *(frame.line for frame in self.frames if frame.is_own)

    @property
    def place(self) -> str:
        """The last line of the project that ran."""
        return next((f"{frame.path}:{frame.line}" for frame in reversed(self.frames) if frame.is_own), "")

    @property
    def is_own_syntax(self) -> bool:
        return self.line.startswith("SyntaxError") and bool(self.frames) and self.frames[-1].is_own

    def as_check(self) -> CheckResult:
        probe, output = self.probe, self.text[-4000:] if self.status == "failed" else ""
        return CheckResult(probe.name, probe.kind == "kernel", self.status, self.line, output=output)


@dataclass(frozen=True)
class StartReport:
    verdict: StartVerdict
    checks: tuple[CheckResult, ...]
    findings: tuple[Finding, ...]
    starts: tuple[str, ...]
    """The project's files that start."""

    def to_json(self) -> dict[str, object]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "starts": list(self.starts),
            "checks": [check._asdict() for check in self.checks],
            "findings": [finding.to_json() for finding in self.findings],
        }
