"""Read how a probe ended, and tell whether another lock could cure that."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from envpin.diagnose.diagnosis import diagnose, name_cause
from envpin.diagnose.missing import missing_names
from envpin.matrix.store import Matrix
from envpin.model import Cause
from envpin.project.code import is_standard
from envpin.start.child import Entry, exit_text
from envpin.start.outcome import Fault, Frame, Outcome, frames_in
from envpin.start.probes import Probe
from envpin.util.errors import OutsideError
from envpin.util.redact import redact

_ERROR = re.compile(r"(?m)^(?:[\w.]+\.)?(\w*(?:Error|Exception|Exit)\b.*)$")
_ARGUMENTS = re.compile(r"(?:argparse|optparse|click/core|docopt\w*|fire/core|tyro/\w+|absl/flags/\w+)\.py$")
_OFFLINE = re.compile(
    r"gaierror|URLError|ConnectionError|Network is unreachable|OfflineMode|LocalEntryNotFound|HF_HUB_OFFLINE"
)
_NO_GPU = re.compile(r"libcuda\.so|libnvidia-ml\.so|0 active drivers|Unable to initialize backend|Invalid device id")
_UNSET = re.compile(
    r"(?i)env(?:ironment)? var(?:iable)?s?\b.{0,80}\b(?:not (?:found|set|defined)|must be set|required)"
)
_OF_THE_SYSTEM = (
    *(Cause.SYSTEM_LIBRARY_MISSING, Cause.TOOLCHAIN_MISSING, Cause.DRIVER_NOT_LOADED),
    *(Cause.HARDWARE_FAULT, Cause.OUT_OF_MEMORY),
)
_NEVER_A_RELEASE = ("NameError", "ZeroDivisionError", "IndentationError", "TabError", "UnboundLocalError")


@dataclass(frozen=True)
class FaultReader:
    root: Path
    matrix: Matrix
    own_modules: Collection[str]
    """The top-level names under which the project's code may be imported."""
    has_gpu: bool

    def outcome(self, probe: Probe, entry: Entry) -> Outcome:
        printed = redact(entry["output"])
        if "skipped" in entry:
            return Outcome(probe, Fault.SKIPPED, redact(entry["skipped"]))
        if "ended" in entry:
            frames = frames_in(printed, self.root)
            is_own = probe.kind in ("file", "verify") and not any(frame.library for frame in frames)
            # A compiled module that the project loads shows as a frame of the import system.
            is_own &= not (frames and frames[-1].path.startswith("<frozen importlib"))
            return Outcome(probe, Fault.PROJECT if is_own else Fault.PACKAGES, entry["ended"], printed, frames)
        if entry.get("code"):
            line = "".join(_ERROR.findall(printed)[-1:]) or exit_text("the command", entry["code"])
            return self._judged(probe, line[:600], printed)
        outcomes = []
        for error in entry.get("errors", ()):
            # A program that exits has printed its reason.
            text = printed * error["line"].startswith("SystemExit") + redact(error["text"])
            outcomes.append(self._judged(probe, redact(error["line"]), text, error["steps"]))
        # What follows a stop may only be its result, unless it is a fault of the packages.
        stops = [outcome for outcome in outcomes if outcome.fault is not Fault.NONE]
        curable = (outcome for outcome in stops if outcome.fault.is_curable and missing_names(outcome.text))
        if told := next(curable, None):
            return told._replace(behind=tuple(stop.line for stop in stops[: stops.index(told)]))
        return stops[0] if stops else Outcome(probe)

    def _judged(self, probe: Probe, line: str, text: str, steps: int = 0) -> Outcome:
        frames = frames_in(text, self.root)
        return Outcome(probe, self._fault(probe, line, text, frames), line, text, frames, steps)

    def _fault(self, probe: Probe, line: str, text: str, frames: tuple[Frame, ...]) -> Fault:
        kind, last = line.partition(":")[0], text[text.rfind('File "') :]
        if probe.kind == "file" and (
            any(_ARGUMENTS.search(frame.path.replace("\\", "/")) for frame in frames)
            if kind == "SystemExit"
            else kind in ("IndexError", "ValueError") and "argv" in last
        ):
            return Fault.NONE  # It got as far as its command line.
        missing = missing_names(text)
        cause = name_cause(text, self.matrix)
        if cause == Cause.DISK:
            raise OutsideError(f"the disk is full: {line}", "Free some space and run again.")
        if not self.has_gpu and (cause in (Cause.DRIVER_NOT_LOADED, Cause.CPU_ONLY_BUILD) or _NO_GPU.search(line)):
            return Fault.GPU
        if not missing and (cause == Cause.NETWORK or _OFFLINE.search(text)):
            return Fault.NETWORK
        if probe.kind != "verify" and (
            kind == "EOFError" or (kind == "KeyError" and "__getitem__" in last and "os" in last) or _UNSET.search(line)
        ):
            return Fault.INPUT
        if cause == Cause.SYSTEM_LIBRARY_MISSING and diagnose([text], self.matrix).pins:
            return Fault.PACKAGES  # Another release brings the library with it.
        is_program_missing = kind == "FileNotFoundError" and "in _execute_child" in last
        if cause in _OF_THE_SYSTEM or is_program_missing:
            return Fault.SYSTEM
        top = missing[-1].owner.partition(".")[0] if missing else ""
        if kind == "SyntaxError" or cause == Cause.PYTHON_UNSUPPORTED or is_standard(top):
            return Fault.PYTHON
        in_own_code = bool(frames) and frames[-1].is_own
        is_library_call = any(frame.library for frame in frames)
        is_at_import = any(frame.library for frame in frames) and "<module>" in text[text.rfind("-packages") :]
        if (
            kind in ("FileNotFoundError", "NotADirectoryError")
            and not is_at_import
            and probe.kind in ("file", "verify")
        ):
            return Fault.FILE
        if probe.kind in ("import", "use", "kernel") or is_library_call:
            return Fault.PACKAGES
        if top in self.own_modules or (in_own_code and kind in _NEVER_A_RELEASE):
            return Fault.PROJECT
        is_about_packages = (
            missing or kind in ("ImportError", "AttributeError", "TypeError") or "version" in text.lower()
        )
        return Fault.PACKAGES if is_about_packages or cause not in (None, Cause.USER_CODE) else Fault.PROJECT
