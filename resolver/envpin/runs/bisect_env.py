"""A virtual environment that holds a failed set, in which versions are swapped and the failed check is run again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags
from packaging.version import Version

from envpin.host import interpreters
from envpin.images.smoke import SmokeOptions, smoke_venv
from envpin.index.settings import read_settings
from envpin.lock.sources import gather
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.evidence import ANY_ARCH, Record, split_key
from envpin.project.model import Project
from envpin.runs.causes import blame
from envpin.runs.result import parse_result
from envpin.runs.scratch import scratch
from envpin.util.errors import EnvpinError, InputError, OutsideError
from envpin.uv import process


class BisectEnv:
    def __init__(self, failure: Record, matrix: Matrix, uv: process.Uv, venv: Path) -> None:
        self._failure, self._matrix, self._uv, self._venv = failure, matrix, uv, venv
        self._pins = dict(map(split_key, failure.packages))
        self._sources = gather(Project(), uv.settings, matrix)

    def passes(self, changes: Mapping[str, str]) -> bool | None:
        """Tell whether the check passes with `changes`. `None` if they do not install, or it fails in another way."""
        restored = self._pip("sync", self._pins)
        if not restored.ok:
            raise EnvpinError(f"cannot install the failed set from an index: {restored.error}", "Bisect it by hand.")
        if changes and not self._pip("install", changes).ok:
            return None
        failure = self._failure
        options = SmokeOptions([arch for arch in failure.archs if arch != ANY_ARCH], only=failure.failed[:1])
        try:
            (check,) = (result := parse_result(smoke_venv(self._venv, options).to_json())).checks
        except InputError:
            return None  # These versions have no such check.
        if failure.gpu and failure.archs[0] not in (device.arch for device in result.devices):
            raise InputError(f"that run failed on a {failure.gpu}, and none is here", "Bisect on such a machine.")
        if failure.nvcc not in ("", result.nvcc):
            raise InputError(f"that run failed beside nvcc {failure.nvcc}", "Set CUDA_HOME to that toolkit.")
        if check.status != "failed":
            return check.status == "passed" or None
        cause, counts = blame(check, self._matrix)
        return False if counts and cause == failure.cause else None

    def releases(self, name: str) -> list[Version]:
        """Return the releases on the index with a wheel for this Python and platform, oldest first."""
        files = self._sources.files(name)
        if files is None:
            raise OutsideError(f"the index did not list the releases of {name}", "Check the network and run again.")
        python = PartialVersion.parse(self._failure.python)
        usable = {*cpython_tags(python.parts[:2]), *compatible_tags(python.parts[:2])}
        wheels = (file for file in files if file.wheel and file.wheel.tags & usable and file.allows(python))
        return sorted({file.version for file in wheels if not (file.yanked or file.version.is_prerelease)})

    def _pip(self, verb: str, pins: Mapping[str, str]) -> process.UvOutput:
        lines = "".join(f"{name}=={version}\n" for name, version in pins.items())
        file = self._uv.write("pins.txt", lines)
        arguments = ["pip", verb, "--python", str(self._venv), *([file] if verb == "sync" else ["-r", file])]
        self._sources.require_answers(pins, lambda index, name: False)
        arguments += self._uv.private_cache if self._sources.hold_tokens else []
        outcome = self._uv.run(arguments, self._indexes(pins))
        if not outcome.ok:
            process.raise_if_outside(outcome)
        return outcome

    def _indexes(self, pins: Mapping[str, str]) -> dict[str, object]:
        default = {"index-url": self._sources.default.url} if self._sources.default else {}
        urls = (self._sources.tagged_url(name, version.partition("+")[2]) for name, version in pins.items())
        tagged = sorted(set(filter(None, urls)))
        others = [index.url for index in self._sources.others if index.role != "links"]
        # Every version is exact, and a maker's index may hold stale copies of PyPI's packages.
        strategy = {"index-strategy": "unsafe-first-match"} if tagged else {}
        return {**default, "extra-index-url": [*others, *tagged], **strategy}


@contextmanager
def open_bisect_env(failure: Record, matrix: Matrix) -> Iterator[BisectEnv]:
    python = next(interpreters.installed(failure.python), None)
    with scratch() as directory, process.scratch(read_settings()) as uv:
        made = uv.run(["venv", "--python", str(python.path if python else failure.python), str(directory / "venv")])
        if not made.ok:
            raise OutsideError(f"cannot get Python {failure.python}: {made.error}", "Install it and run again.")
        yield BisectEnv(failure, matrix, uv, directory / "venv")
