"""Run the smoke kernels of images/smoke in an environment or an image."""

from __future__ import annotations

import io
import json
import os
import runpy
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envpin.images.faults import outside_fault
from envpin.images.report import SmokeReport
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import read_text
from envpin.util.paths import bundled
from envpin.util.process import running

if TYPE_CHECKING:
    from envpin.images.engine import Engine

_INSIDE = "envpin-smoke"


@dataclass(frozen=True)
class SmokeOptions:
    archs: Sequence[str] = ()
    """Targets such as `8.0`. The visible GPUs' are always added; an image's own are the default."""
    files: Sequence[Path] = ()
    """Checks of the caller's own."""
    only: Sequence[str] = ()
    """Patterns for the names of the checks to run."""
    require_gpu: bool = False
    timeout: float = 600

    def arguments(self, files: Sequence[str]) -> list[str]:
        repeated = {"arch": self.archs, "check": files, "only": self.only}
        flags = [f"--{flag}={value}" for flag, values in repeated.items() for value in values]
        return ["--json", f"--timeout={self.timeout}", *flags, *(["--require-gpu"] if self.require_gpu else [])]


def _kernels() -> Path:
    return bundled("images") / "smoke"


def checks_hash(files: Sequence[Path] = ()) -> str:
    """The hash that a run would report now."""
    return str(runpy.run_path(str(_kernels() / "digest.py"))["checks_hash"](files))


def _report(code: int, stdout: str, stderr: str, **facts: Any) -> SmokeReport:
    if code == 130:
        raise KeyboardInterrupt
    last = (stdout.strip().splitlines() or [""])[-1]
    if code in (0, 1) and last.startswith('{"schema"'):
        try:
            return SmokeReport.from_json({**json.loads(last), **facts})
        except ValueError as error:
            stderr += f"\ntheir report is damaged: {error}"
    said = (stderr.strip().splitlines() or [f"exit code {code}"])[-1].removeprefix("error: ")
    if code == 2:
        raise InputError(said, "See `envpin smoke --help`.")
    hint = "They need Python 3.7 or later, and room in the temporary directory."
    raise outside_fault(stderr) or OutsideError(f"the smoke kernels did not finish: {said}", hint)


def refuse_empty(files: Sequence[Path]) -> None:
    for path in files:
        if not read_text(path).strip():
            raise InputError(f"{path} is empty, so it would pass whatever happened", "Define check(device) in it.")


def python_of(venv: Path) -> Path:
    """The interpreter of a virtual or conda environment. It is not resolved, or it would leave its environment."""
    for path in (venv, *(venv / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))):
        if path.is_file() and os.access(path, os.X_OK):
            return path.absolute()
    raise InputError(f"{venv} is not a Python environment", "Name the directory that holds bin/python.")


def smoke_venv(venv: Path, options: SmokeOptions, progress: Callable[[str], None] = lambda _: None) -> SmokeReport:
    python, lines = python_of(venv), []
    refuse_empty(options.files)
    command = [str(python), str(_kernels()), *options.arguments([str(path.absolute()) for path in options.files])]
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    with tempfile.TemporaryFile() as stdout:
        with running(command, stdout=stdout, stderr=subprocess.PIPE, env=variables) as process:
            for line in process.stderr or ():
                lines.append(line.decode(errors="replace").rstrip())
                progress(lines[-1])
        stdout.seek(0)
        return _report(process.returncode, stdout.read().decode(errors="replace"), "\n".join(lines), image=None)


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        folders = {str(parent) for name in files for parent in Path(name).parents} - {"."}
        for folder in sorted(folders):
            member = tarfile.TarInfo(folder.replace(os.sep, "/"))
            member.type, member.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def smoke_image(
    engine: Engine, tag: str, options: SmokeOptions, progress: Callable[[str], None] = lambda _: None
) -> SmokeReport:
    """Smoke an image. The kernels are copied into the container, so any image with Python will do."""
    refuse_empty(options.files)
    image = engine.image(tag)
    options = replace(options, archs=options.archs or image.labels.get("envpin.archs", "").split())
    own = {f"{_INSIDE}/smoke/{path.name}": path.read_bytes() for path in _kernels().iterdir() if path.is_file()}
    extra = {f"{_INSIDE}/{number}/{path.name}": path.read_bytes() for number, path in enumerate(options.files)}
    command = ["python3", f"/tmp/{_INSIDE}/smoke", *options.arguments([f"/tmp/{name}" for name in extra])]
    done = engine.run(image.id, command, _archive(own | extra), progress)
    facts = {
        "tag": tag,
        "id": image.id,
        "size": image.size,
        "lock": image.labels.get("envpin.lock"),
        "base": image.labels.get("org.opencontainers.image.base.name"),
        "no_gpu": done.no_gpu or None,
    }
    return _report(done.code, done.stdout, done.stderr, image=facts)
