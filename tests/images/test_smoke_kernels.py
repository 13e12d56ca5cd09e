"""The smoke program, run for real in small environments with no GPU package but those that a test invents."""

import ast
import json
import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path
from xml.etree import ElementTree

import pytest
from smoke import hardware, plan
from smoke.check import Arch, Failed, NotRun, compare, on_each
from smoke.elf import Code
from smoke.kernels import verdict

from envpin.images.smoke import checks_hash
from envpin.util.paths import bundled

linux_with_gcc = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
no_gpu = pytest.mark.skipif(bool(hardware.look()["gpus"]), reason="describes a machine without a GPU")

DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, device ? "Second" : "First"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : device * 6; return 0; }
"""


@pytest.fixture
def env(tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    return tmp_path / "env"


def install(env, name, files, requires=()):
    (site,) = env.rglob("site-packages") if os.name == "nt" else env.glob("lib/*/site-packages")
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
    (info / "METADATA").write_text("\n".join(lines))
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-any\n")
    (info / "RECORD").write_text("".join(f"{path},,\n" for path in files))
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    return site


def gcc(output, source, *flags):
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", *map(str, flags)]
    subprocess.run([*command, "-o", output], input=source, text=True, check=True)


def by_name(result):
    return {check["name"]: check for check in result.json["checks"]}


def test_the_kernels_import_nothing_from_envpin_and_parse_as_python_3_7():
    files = list(bundled("images").rglob("*.py"))
    assert len(files) > 15
    for path in files:
        tree = ast.parse(path.read_text(), feature_version=(3, 7))
        modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        modules += [name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names]
        assert not [module for module in modules if module.startswith("envpin")], path


@pytest.mark.parametrize("got", [[1, 2.1], [1, float("nan")], [1], [], [1, 2, 3]])
def test_wrong_numbers_fail(got):
    compare("right", [[1.00001], [2]], [1, 2])
    with pytest.raises(Failed):
        compare("wrong", got, [1, 2])


def test_a_kernel_that_skipped_one_device_has_not_passed():
    def kernel(device):
        if device == "cuda:1":
            raise NotRun("too old")
        return "fine"

    with pytest.raises(NotRun, match="cuda:1: too old"):
        on_each(kernel, ("cuda:0", "cuda:1"))


@pytest.mark.parametrize(
    ("code", "gpu", "outcome"),
    [
        (Code(False, Arch(8, 0)), Arch(8, 9), None),
        (Code(False, Arch(8, 6)), Arch(8, 0), Failed),
        (Code(False, Arch(8, 0)), Arch(9, 0), Failed),
        (Code(False, Arch(10, 0), "a"), Arch(10, 3), Failed),
        (Code(False, Arch(10, 0), "f"), Arch(10, 3), None),
        (Code(True, Arch(9, 0), "a"), Arch(12, 0), Failed),
        (Code(True, Arch(9, 0)), Arch(12, 0), NotRun),
        (Code(True, Arch(9, 0)), Arch(8, 0), Failed),
    ],
)
def test_which_code_serves_which_gpu(code, gpu, outcome):
    if outcome is None:
        assert verdict({"torch": {code}}, gpu) == "machine code in torch"
    else:
        with pytest.raises(outcome):
            verdict({"torch": {code}}, gpu)


def test_a_cpu_build_fails_for_any_gpu():
    with pytest.raises(Failed, match="torchvision is a build without CUDA kernels"):
        verdict({"torch": {Code(False, Arch(8, 0))}, "torchvision": set()}, Arch(8, 0))


def test_gpu_checks_cover_every_device(monkeypatch):
    monkeypatch.setattr(plan, "present", lambda *names: bool({"torch", "triton"} & set(names)))
    checks = {check.name: check for check in plan.plan([Arch(8, 0)], [Arch(8, 0), Arch(9, 0), Arch(8, 0)])}
    assert checks["triton"].arguments[1] == checks["all-reduce"].arguments[0] == ("cuda:0", "cuda:1", "cuda:2")
    assert checks["extension:sm_80"].arguments == (("cuda:0", "cuda:2"),)
    assert checks["extension:sm_90"].arguments == (("cuda:1",),)


@no_gpu
def test_crashes_hangs_and_skips_stay_in_their_own_process(cli, env, write, tmp_path):
    root = write(
        {
            "aborts.py": "import os\nprint('last words', flush=True)\nos.abort()",
            "exits.py": "import sys\nsys.exit(4)",
            "skips.py": "import unittest\nraise unittest.SkipTest('not <here> \\x1b')",
            "device.py": "def check(device):\n    return f'saw {device}'",
        }
    )
    flags = [f"--check={path}" for path in sorted(root.glob("*.py"))]
    result = cli("smoke", "--venv", env, *flags, "--json", "--junit", tmp_path / "out.xml")
    checks = by_name(result)
    assert result.code == 1
    assert {name: check["status"] for name, check in checks.items()} == {
        "file:aborts": "failed",
        "file:device:cpu": "passed",
        "file:device": "not-run",
        "file:exits": "failed",
        "file:skips": "not-run",
    }
    assert "last words" in checks["file:aborts"]["detail"]
    assert checks["file:device"]["needs_gpu"]
    assert result.json["checks_hash"] == checks_hash(sorted(root.glob("*.py"))) != checks_hash()
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("5", "2", "2")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_timeout_ends_the_check_with_its_children(cli, env, write, tmp_path):
    start = "import pathlib, subprocess, time\nchild = subprocess.Popen(['sleep', '99'])\n"
    root = write(
        {"hangs.py": f"{start}pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(child.pid))\nchild.wait()"}
    )
    check = by_name(cli("smoke", "--venv", env, "--check", root / "hangs.py", "--timeout", "3", "--json"))["file:hangs"]
    assert (check["status"], check["inconclusive"], check["detail"]) == ("failed", True, "timed out after 3 s")
    time.sleep(0.2)
    state = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


@no_gpu
def test_require_gpu_turns_not_run_into_failed(cli, env, write):
    path = write({"mine.py": "NEEDS_GPU = True\ndef check(device): pass"}) / "mine.py"
    assert cli("smoke", "--venv", env, "--check", path).code == 0
    result = cli("smoke", "--venv", env, "--check", path, "--require-gpu", "--json")
    assert (result.code, by_name(result)["file:mine"]["status"]) == (1, "failed")


@linux_with_gcc
def test_a_fault_on_the_second_device_is_found(cli, env, write, tmp_path, monkeypatch):
    """With a stand-in for the driver's library that shows two devices."""
    gcc(tmp_path / "libcuda.so.1", DRIVER)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    path = write({"mine.py": "NEEDS_GPU = True\ndef check(device):\n    assert device == 'cuda:0'"}) / "mine.py"
    result = cli("smoke", "--venv", env, "--check", path, "--json")
    assert result.json["hardware"] == [{"name": "First", "arch": "8.0"}, {"name": "Second", "arch": "8.6"}]
    assert by_name(result)["file:mine"]["detail"].startswith("cuda:1: AssertionError")
    assert result.json["evidence"] == {"8.0": None, "8.6": None}


@linux_with_gcc
def test_broken_installations_fail(cli, env, tmp_path):
    site = install(env, "torch", {"torch/__init__.py": "", "torch/lib/libc10.so": ""})
    files = {"my_ops/__init__.py": "raise ImportError('boom')", "my_ops/_C.so": ""}
    install(env, "my-ops", files, ["torch>=2"])
    gcc(site / "torch/lib/libc10.so", "void _ZN3c103oldEv(void) {}", "-Wl,-soname,libc10.so")
    gcc(tmp_path / "cudart.so", "", "-Wl,-soname,libcudart.so.7")
    source = "void _ZN3c103oldEv(void), _ZN3c103newEv(void); void f(void) { _ZN3c103oldEv(); _ZN3c103newEv(); }"
    gcc(site / "my_ops/_C.so", source, site / "torch/lib/libc10.so", tmp_path / "cudart.so")
    names = ("import:my-ops", "pip-check", "libraries", "symbols")
    checks = by_name(cli("smoke", "--venv", env, *(f"--only={name}" for name in names), "--json"))
    assert [checks[name]["status"] for name in names] == ["failed"] * 4
    assert "boom" in checks["import:my-ops"]["detail"]
    assert "torch>=2" in checks["pip-check"]["detail"]
    assert "libcudart.so.7" in checks["libraries"]["detail"]
    assert "needs 1, such as _ZN3c103newEv" in checks["symbols"]["detail"]


@linux_with_gcc
@pytest.mark.parametrize(
    ("module", "library", "status"),
    [("nccl", "libnccl.so.1", "passed"), ("cudnn", "libcudnn.so.1", "passed"), ("core", "libnccl.so.1", "failed")],
)
def test_a_binding_that_loads_on_request_may_lack_its_library(cli, env, tmp_path, module, library, status):
    site = install(env, "cupy-cuda12x", {f"cupy/{module}.abi3.so": ""})
    gcc(tmp_path / "absent.so", "void f(void) {}", f"-Wl,-soname,{library}")
    gcc(site / f"cupy/{module}.abi3.so", "void f(void); void g(void) { f(); }", tmp_path / "absent.so")
    check = by_name(cli("smoke", "--venv", env, "--only=libraries", "--json"))["libraries"]
    assert check["status"] == status and library in check["detail"]


@linux_with_gcc
@pytest.mark.parametrize(("source", "status"), [("int f;", "passed"), ("extern int g; int *f = &g;", "failed")])
def test_a_library_of_operators_must_link_but_need_not_be_a_module(cli, env, source, status):
    site = install(env, "torch", {"torch/__init__.py": "", "torch/lib/libc10.so": ""})
    install(env, "ops", {"ops.so": ""}, ["torch"])
    gcc(site / "torch/lib/libc10.so", "", "-Wl,-soname,libc10.so")
    gcc(site / "ops.so", source, site / "torch/lib/libc10.so", f"-Wl,-rpath,{site / 'torch/lib'}")
    assert by_name(cli("smoke", "--venv", env, "--only=import:ops", "--json"))["import:ops"]["status"] == status


def test_the_directory_runs_by_itself(write):
    path = write({"fine.py": "print('noise')"}) / "fine.py"
    command = [sys.executable, bundled("images") / "smoke", "--check", path, "--only", "file:*", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [check["status"] for check in report["checks"]] == ["passed"]
    assert report["partial"]
    assert {"date", "python", "platform", "packages", "hardware", "driver"} <= report.keys()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "has no GPU package"),
        (("--check", "absent.py"), "cannot read absent.py"),
        (("--check", "bad.py"), "bad.py"),
        (("--check", "fine.py", "--only", "nope"), "no check is named nope"),
        (("--check", "empty.py"), "is empty"),
        (("--timeout", "0"), "not a time"),
        (("--gpu", "mi300x"), "NVIDIA"),
        (("--venv", "nowhere"), "not a Python environment"),
    ],
)
def test_bad_input(cli, env, write, monkeypatch, flags, said):
    monkeypatch.chdir(write({"bad.py": "def (", "fine.py": "pass", "empty.py": ""}))
    result = cli("smoke", "--venv", env, *flags)
    assert (result.code, result.out) == (2, "")
    assert said in result.err
