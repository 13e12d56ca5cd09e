"""The GPU side of the checks, in real environments, against a stand-in driver. It shows our own mistakes, no more.

ENVPIN_TEST_PLAN=1 takes every cell of tonight's plan, and a set for each check that the plan lacks.
"""

import json
import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from smoke import hardware
from smoke.elf import Library

from envpin.images.smoke import SmokeOptions, smoke_venv
from envpin.matrix.cells import load_settings
from envpin.matrix.store import Matrix
from envpin.model.cell import Cell
from envpin.runs import clock
from envpin.runs.cells import CellResolver
from envpin.runs.execute import lock_cell
from envpin.runs.outcomes import records_of
from envpin.runs.plan import Planner
from envpin.runs.result import parse_result
from envpin.runs.runners import VenvRunner
from envpin.runs.sessions import BUDGET
from envpin.util.errors import InputError
from stand_in.drivers import HERE, build_driver

pytestmark = [
    pytest.mark.network,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64") or bool(hardware.look()["gpus"]),
        reason="needs Linux x86_64 without a GPU",
    ),
]

ALWAYS = ["torch-2.0.1_vllm-0.2.1.post1_py3.11"]
BEYOND_THE_PLAN = [
    "torch-2.14.0_vllm-0.35.0_py3.12",
    "torch-2.10.0_xformers-0.0.35_py3.12",
    "torch-2.3.0_vllm-0.5.0_py3.11",
    "jax.cuda13-0.12.1_py3.12",
    "cupy-cuda12x.ctk-14.3.0_py3.12",
    "tensorflow.and-cuda-2.21.0_py3.12",
    "torch-2.7.1_onnxruntime-gpu-1.23.2_py3.12",
]
# Where a call that is right stops for want of a device.
NEEDS_A_DEVICE = {
    "triton": r"softmax: element \d+ is 0, not",  # Compiled, loaded and launched. The stand-in computes nothing.
    "xformers": r"No operator found for `memory_efficient_attention_forward`.*device=cpu",
    "vllm": r"CUDA|CPU' backend|rms_norm: element \d+ is 0, not",
    "cupy": r"cudaError",
    "tensorflow": r"GPU:0",
    "onnxruntime": r"CUDA failure|CUDAExecutionProvider did not load",
}


def cells():
    if not os.environ.get("ENVPIN_TEST_PLAN"):
        return ALWAYS
    matrix = Matrix.load()
    planned = [each.resolved.cell for each in Planner(matrix, load_settings(matrix), clock.now()).plan(BUDGET)]
    # A variant from PyTorch's index has the same Python code as PyPI's build of that release.
    on_pypi = [
        cell._replace(pins=tuple(pin._replace(version=pin.version.partition("+")[0]) for pin in cell.pins))
        for cell in planned
    ]
    # But PyPI's build may be for a CUDA that the cell's other packages cannot stand beside.
    resolver, fitting = CellResolver(matrix, load_settings(matrix, ["a100"])), []
    for cell in on_pypi:
        with suppress(InputError):
            fitting.append(resolver.resolve(cell).cell)
    return sorted({*(cell.id for cell in fitting), *ALWAYS, *BEYOND_THE_PLAN})


def linked_functions(venv):
    """The functions of the driver that the set's libraries need, or that Triton's launcher may."""
    names = {
        name
        for path in venv.glob("lib/*/site-packages/**/*.so")
        if "libcuda.so.1" in (library := Library(path)).needed()
        for name in library.symbols(defined=False)
    }
    for header in venv.glob("lib/*/site-packages/triton/**/cuda.h"):
        names.update(re.findall(r"\bcu[A-Z]\w+", header.read_text()))
    return [name for name in names if re.fullmatch(r"cu[A-Z]\w+", name)]


@pytest.mark.parametrize("name", cells())
def test_each_gpu_check_gets_as_far_as_the_device(cli, name, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR", os.path.expanduser("~/.cache/uv")))
    # Here torch.compile builds for the CPU, and would first spend minutes on trying its vector instructions.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "0")
    matrix, work = Matrix.load(), tmp_path / "work"
    runner = VenvRunner(matrix, "", 10**12)
    _, locked = lock_cell(CellResolver(matrix, load_settings(matrix, ["a100"])), runner, Cell.parse(name), work)
    try:
        with runner.installed(locked, print):
            driver = build_driver(tmp_path / "driver", linked_functions(work / "venv"))
            for variable in ("LD_LIBRARY_PATH", "LIBRARY_PATH", "TRITON_LIBCUDA_PATH"):
                monkeypatch.setenv(variable, str(driver))
            (site,) = work.glob("venv/lib/*/site-packages")
            shutil.copy(HERE / "on_the_cpu.py", site)
            (site / "on_the_cpu.pth").write_text("import on_the_cpu\n")
            report = smoke_venv(work / "venv", SmokeOptions(), print)
    finally:
        shutil.rmtree(work)

    on_gpu = [check for check in report.checks if check.needs_gpu and check.status != "not-run"]
    stopped = [check for check in report.failed if re.search(NEEDS_A_DEVICE.get(check.name, "(?!)"), check.detail)]
    assert (
        on_gpu and [(check.name, check.detail, check.output) for check in report.failed if check not in stopped] == []
    )
    assert [check.detail for check in stopped if check.inconclusive] == []

    document = report.to_json()
    (tmp_path / "result.json").write_text(json.dumps(document))
    recorded = cli("matrix", "record", tmp_path / "result.json", "--into", tmp_path / "overlay", "--json").json
    assert (recorded["added"], document["evidence"], (tmp_path / "overlay").exists()) == ([], {"8.0": None}, False)

    # What the recorder would make of it, had the device done its part.
    result = parse_result({**document, "stand_in": False})
    whole = [check._replace(status="passed") if check.status == "failed" else check for check in result.checks]
    (record,) = records_of(replace(result, checks=tuple(whole)), matrix)
    assert (record.outcome, record.archs, record.driver) == ("ran", ("8.0",), "595.1.1")
