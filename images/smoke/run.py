"""Run the checks, and gather what an evidence record needs."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest.mock import patch

from smoke import control, custom, hardware, jittor_ops, nvcc
from smoke.check import Arch, Check, Failed
from smoke.digest import checks_hash
from smoke.installed import distributions, matches, present
from smoke.isolate import Isolator
from smoke.plan import devices_of, plan
from smoke.subjects import subjects


@dataclass(frozen=True)
class Request:
    archs: tuple[Arch, ...] = ()
    """The visible GPUs' own are always added."""
    files: tuple[Path, ...] = ()
    only: tuple[str, ...] = ()
    require_gpu: bool = False
    timeout: float = 600
    start: str = field(default_factory=os.getcwd)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A directory for the run. Compilers' caches start empty in it, so that an old result cannot pass for a new one."""
    before = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="smoke-") as name:
        os.environ.update(TRITON_CACHE_DIR=f"{name}/triton", TORCHINDUCTOR_CACHE_DIR=f"{name}/inductor")
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        if sys.dont_write_bytecode or not os.access(sysconfig.get_path("purelib"), os.W_OK):
            os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{name}/bytecode")
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.chdir(name)
        try:
            yield Path(name)
        finally:
            os.chdir(before)


def _look_at_hardware(isolator: Isolator) -> dict[str, Any]:
    result = isolator.run(Check("hardware", hardware.probe, uses_torch=False))
    if result["status"] != "passed":
        return {"gpus": [], "driver": None, "absent": f"the driver did not answer: {result['detail']}"}
    seen: dict[str, Any] = json.loads(result["detail"])
    return seen


def _choose(request: Request, archs: list[Arch], gpus: list[Arch]) -> list[Check]:
    if not subjects() and not request.files:
        raise Failed(f"{sys.executable} has no GPU package to check")
    checks = plan(archs, gpus) if subjects() else []
    for path in request.files:
        checks += custom.checks_in(path, request.start, devices_of(gpus))
    for pattern in request.only:
        if not any(matches(check.name, [pattern]) for check in checks):
            raise Failed(f"no check is named {pattern}; there are: {' '.join(check.name for check in checks)}")
    return [check for check in checks if matches(check.name, request.only or ["*"])]


def _without_gpu(reason: str, required: bool) -> dict[str, Any]:
    result = {"status": "not-run", "detail": f"needs a GPU ({reason})", "seconds": 0.0}
    return {**result, "status": "failed", "inconclusive": True} if required else result


def _excuse(check: Check, isolator: Isolator, devices: int) -> str:
    """Return why a check's failure is the machine's doing, or nothing if the controls do not show that."""
    if check.needs_gpu:
        bare = isolator.run(Check("control", control.bare_kernel, (devices,), uses_torch=False))
        if bare["status"] != "passed":
            return f"a bare kernel fails on this machine too: {bare['detail']}"
    cleaned = control.without_stray_libraries()
    with patch.dict(os.environ, cleaned):
        if cleaned and isolator.run(check)["status"] == "passed":
            return f"it passes without the libraries that {' and '.join(cleaned)} puts before the set's own"
    return ""


def _machine() -> dict[str, Any]:
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    return {
        "date": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "python": platform.python_version(),
        "platform": "linux-aarch64" if (system, platform.machine()) == ("linux", "aarch64") else system,
        "glibc": platform.libc_ver()[1] or None,
        "nvcc": nvcc.version(),
        "packages": {name: distribution.version for name, distribution in sorted(distributions().items())},
    }


def run(request: Request, announce: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
    results = []
    with _scratch() as directory:
        isolator = Isolator(directory, request.timeout)
        seen = _look_at_hardware(Isolator(directory, max(request.timeout, 120)))
        gpus = [Arch.parse(gpu["arch"]) for gpu in seen["gpus"]]
        if present("jittor"):
            jittor_ops.configure(bool(gpus))
        archs = sorted({*request.archs, *gpus})
        for check in _choose(request, archs, gpus):
            blocked = check.needs_gpu and not gpus
            outcome = _without_gpu(seen["absent"], request.require_gpu) if blocked else isolator.run(check)
            if outcome["status"] == "failed" and not outcome["inconclusive"]:
                excuse = _excuse(check, Isolator(directory, request.timeout), len(gpus))
                outcome.update({"detail": f"{outcome['detail']} ({excuse})", "inconclusive": True} if excuse else {})
            if check.name == "import:torch" and outcome["status"] == "passed" and not gpus:
                isolator.share_torch_import()
            arch = check.arch and str(check.arch)
            results.append({"name": check.name, "needs_gpu": check.needs_gpu, "arch": arch, **outcome})
            announce(results[-1])
    return {
        "schema": 1,
        "checks": results,
        "checks_hash": checks_hash(request.files),
        "partial": bool(request.only),
        "archs": [str(arch) for arch in archs],
        "hardware": seen["gpus"],
        "driver": seen["driver"],
        **({"stand_in": True} if seen.get("stand_in") else {}),
        **_machine(),
    }
