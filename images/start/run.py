"""Run a job's probes in turn, and append a JSON line to its report as each ends. Stop if one spoils the process."""

from __future__ import annotations

import ast
import faulthandler
import importlib
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Sequence

from smoke import hardware
from smoke.check import Failed, Inconclusive, NotRun, is_own_mistake

from start import sandbox
from start.script import Script
from start.survey import run_surveyed, survey

_OURS = (os.path.dirname(__file__), "<frozen importlib", os.path.dirname(importlib.__file__ or ""), ast.__file__)
_MOST_ERRORS = 6
_BASE_PATH: list[str] = []


class _Enough(KeyboardInterrupt):
    """Ends the walk through a script, whatever its `try` statements catch."""


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    walked = traceback.walk_tb(error.__traceback__)
    return [(frame, line) for frame, line in walked if not frame.f_code.co_filename.startswith(_OURS)]


def _is_own(path: str, root: str) -> bool:
    return path.startswith(root + os.sep) and not path.startswith(sys.prefix + os.sep)


def _describe(error: BaseException, steps: int = 0, told: Sequence[BaseException] = ()) -> dict[str, Any]:
    """`told` has the earlier errors, during whose handling this one was met."""
    chain: list[BaseException] = []
    link: BaseException | None = error.__cause__ if isinstance(error, Failed) and error.__cause__ else error
    while link is not None and link not in chain and not (chain and link in told):
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    parts = []
    for link in reversed(chain):
        stack = traceback.StackSummary.extract(iter(_frames(link))).format()
        parts += ["Traceback (most recent call last):\n", *stack, *traceback.format_exception_only(type(link), link)]
    said = " ".join(str(chain[0]).split())
    return {"text": "".join(parts)[-30_000:], "line": f"{type(chain[0]).__name__}: {said}"[:600], "steps": steps}


def _set_path(root: str, folders: list[str]) -> None:
    """Put `folders` first on the search path, and forget the project's modules that were found on another."""
    os.chdir(root)
    if sys.path != [*folders, *_BASE_PATH]:
        sys.path[:] = [*folders, *_BASE_PATH]
        _forget_own_modules(root)


def _forget_own_modules(root: str) -> None:
    for name, module in reversed(list(sys.modules.items())):
        facts = vars(module) if type(module) is ModuleType else {}
        with suppress(Exception):
            if _is_own(str(facts.get("__file__") or next(iter(facts.get("__path__", ())), "")), root):
                del sys.modules[name]


class _RootFinder:
    """Finds the checkout itself as a package, whose folder's name need not be one that Python allows."""

    def __init__(self, name: str, root: str) -> None:
        self._name, self._root = name, root

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != self._name:
            return None
        init = os.path.join(self._root, "__init__.py")
        spec = spec_from_file_location(name, init) if os.path.isfile(init) else ModuleSpec(name, None)
        assert spec
        spec.submodule_search_locations = [self._root]
        return spec


class _ProjectProbe:
    """One of the project's files. Past a fault that may lie with this machine, the later imports are still tried."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._entered: set[str] = set()
        self._script: Script | None = None
        self._raised: list[BaseException] = []
        self.errors: list[dict[str, Any]] = []
        self.is_clean = True
        """False once the fault may be an earlier probe's doing, or may have left a library half imported."""

    def run(self, path: str, module: str, role: str, *search: str) -> None:
        file = os.path.join(self._root, *path.split("/"))
        folders = (os.path.normpath(os.path.join(self._root, folder)) for folder in search if folder != "..")
        _set_path(self._root, list(folders))
        sys.meta_path[:] = (finder for finder in sys.meta_path if not isinstance(finder, _RootFinder))
        if ".." in search:
            sys.meta_path.insert(0, _RootFinder(module.partition(".")[0], self._root))
        sys.argv[:] = [file]
        with suppress(_Enough):
            try:
                package = module if role == "import" else module.rpartition(".")[0]
                if package:
                    importlib.import_module(package)
                if role != "import":
                    self._resolve(file, module, package, is_main=role == "main")
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._note(error)
                if role != "import" and package and self._script is None:  # It was the package that stopped.
                    self._resolve(file, module, package, is_main=role == "main")

    def _resolve(self, file: str, name: str, package: str, is_main: bool) -> None:
        # Not `__main__`, under which some decorators start the program.
        module = sys.modules["_entry"] = ModuleType("_entry")
        vars(module).update(__file__=file, __package__=package or None)
        self._entered.add(file)
        script = self._script = Script(file, vars(module), self._note)
        script.is_main = is_main
        script.may_define = lambda: name not in sys.modules  # A registry refuses a class for the second time.
        script.resolve(script.body)

    def _note(self, error: BaseException) -> None:
        described = _describe(error, self._script.steps if self._script else 0, self._raised)
        self._raised.append(error)
        if all(described["line"] != earlier["line"] for earlier in self.errors):
            self.errors.append(described)
        frames = _frames(error)
        # A missing top-level module is missing in any process, while a submodule may be that of a namesake.
        is_absent = isinstance(error, ModuleNotFoundError) and "." not in (error.name or ".")
        is_in_own_code = all(_is_own(frame.f_code.co_filename, self._root) for frame, _ in frames)
        self.is_clean &= is_absent and is_in_own_code
        is_plain = isinstance(error, (ModuleNotFoundError, AttributeError, SyntaxError, NameError, TypeError))
        if is_plain or "cannot import name" in str(error) or len(self.errors) >= _MOST_ERRORS:
            raise _Enough
        for frame, line in reversed(frames):
            file = frame.f_code.co_filename
            if frame.f_code.co_name == "<module>" and _is_own(file, self._root) and file not in self._entered:
                self._entered.add(file)
                script = Script(file, frame.f_globals, self._note)
                script.may_define = lambda: False
                script.resolve([statement for statement in script.body if statement.lineno > line])


def _outcome(probe: dict[str, Any], root: str) -> dict[str, Any]:
    kind, arguments = probe["kind"], probe["arguments"]
    if kind == "verify":
        return {"code": subprocess.call(probe["subject"], shell=True, cwd=root)}
    if kind == "file":
        own = _ProjectProbe(root)
        own.run(probe["subject"], *arguments)
        if own.errors:
            _forget_own_modules(root)
        return {"errors": own.errors, "spoiled": not own.is_clean}
    _set_path(root, [])
    try:
        run_surveyed(kind, probe["subject"], arguments)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, (NotRun, Inconclusive)) or (kind != "import" and is_own_mistake(error)):
            return {"skipped": str(error)}
        return {"errors": [_describe(error)], "spoiled": True}
    return {}


def main(job_file: str) -> None:
    job = json.loads(Path(job_file).read_text(encoding="utf-8"))
    is_offline = sandbox.leave_network()
    sandbox.end_with_parent()
    sandbox.cache_bytecode_only_in_environment()
    _BASE_PATH[:] = sys.path
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    own_pid, log = os.getpid(), os.dup(1)

    def report(entry: dict[str, Any]) -> None:
        if os.getpid() != own_pid:  # The project forked.
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        with open(job["report"], "a", encoding="utf-8") as stream:
            stream.write(json.dumps({**entry, "printed": os.fstat(log).st_size}) + "\n")

    if "survey" in job:
        gpus = [gpu["arch"] for gpu in hardware.look()["gpus"]]
        report({"probes": list(survey(job["survey"], job["imported"], gpus)), "gpus": gpus, "offline": is_offline})
    for probe in job.get("probes", ()):
        outcome = _outcome(probe, job["root"])
        report(outcome)
        if outcome.get("spoiled"):
            break
    # A framework's threads and exit handlers can hang long after the answer is known.
    os._exit(0)
