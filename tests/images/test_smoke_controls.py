"""A failed check is laid on the set only when neither the machine nor the check itself explains it."""

import shutil
import subprocess
from itertools import product

import pytest
from smoke import control, nvcc
from smoke.check import Arch
from smoke.elf import Code

from envpin import model
from images.test_smoke_kernels import by_name, env, gcc, install, linux_with_gcc  # noqa: F401
from stand_in.drivers import build_driver

pytestmark = linux_with_gcc
CUDA_TORCH = {"torch/__init__.py": "", "torch/lib/libtorch_cuda.so": ""}


@pytest.fixture
def smoke(cli, env, tmp_path, monkeypatch):  # noqa: F811
    """Run one check beside the stand-in driver."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_driver(tmp_path / "driver")))
    return lambda name, *flags: by_name(cli("smoke", "--venv", env, "--only", name, *flags, "--json"))[name]


@pytest.mark.parametrize(
    ("fault", "said"), [("", ""), ("busy", "error 46"), ("full", "1 MiB free"), ("wrong", "not 42")]
)
def test_a_bare_kernel_tells_a_sick_machine_from_a_bad_set(smoke, write, monkeypatch, fault, said):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    path = (
        write({"mine.py": "NEEDS_GPU = True\ndef check(device): raise RuntimeError('never seen before')"}) / "mine.py"
    )
    check = smoke("file:mine", "--check", path)
    assert (check["status"], check["inconclusive"], said in check["detail"]) == ("failed", bool(fault), True)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_the_bare_kernel_is_valid_ptx(tmp_path):
    (tmp_path / "control.ptx").write_bytes(control.PTX)
    subprocess.run(["ptxas", "-arch=sm_80", "control.ptx", "-o", "control.cubin"], cwd=tmp_path, check=True)
    assert b"answer" in (tmp_path / "control.cubin").read_bytes()


@pytest.mark.parametrize(("own", "excused"), [("int cudnn_9;", True), ("", False)])
def test_a_stray_library_excuses_only_what_passes_without_it(smoke, env, tmp_path, monkeypatch, own, excused):  # noqa: F811
    files = {"torch/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/_C.so')", "torch/libcudnn.so.9": ""}
    site = install(env, "torch", files)
    (tmp_path / "stray").mkdir()
    for folder, source in ((site / "torch", own), (tmp_path / "stray", "")):
        gcc(folder / "libcudnn.so.9", source, "-Wl,-soname,libcudnn.so.9")
    needs = "extern int cudnn_9; int *version = &cudnn_9;"
    gcc(site / "torch/_C.so", needs, site / "torch/libcudnn.so.9", "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "stray"), prepend=":")
    check = smoke("import:torch")
    assert (check["status"], check["inconclusive"], "LD_LIBRARY_PATH" in check["detail"]) == (
        "failed",
        excused,
        excused,
    )


@pytest.mark.parametrize(
    ("files", "ours"),
    [
        ({"torchvision/__init__.py": ""}, True),
        ({"torchvision/__init__.py": "", "torchvision/ops.py": ""}, True),
        ({"torchvision/__init__.py": "", "torchvision/ops.py": "from torch import gone"}, False),
        ({"torchvision/__init__.py": "", "torchvision/ops.py": "import absent"}, False),
    ],
)
def test_a_name_that_only_the_check_asks_for_is_no_fault_of_the_set(smoke, env, files, ours):  # noqa: F811
    install(env, "torch", CUDA_TORCH)
    install(env, "torchvision", files)
    check = smoke("torchvision")
    assert (check["status"], check["inconclusive"]) == ("failed", ours)


TENSORFLOW = {"tensorflow/__init__.py": "", "tensorflow/python/platform/build_info.py": "[('cuda_version', '12.5.1')]"}


@pytest.mark.parametrize(
    ("name", "packages", "status"),
    [
        ("jax", {"torch": CUDA_TORCH, "jax": {}}, "not-run"),
        ("jax", {"torch": CUDA_TORCH, "jax": {}, "jax-cuda12-plugin": {}}, "failed"),
        ("jax", {"jax": {}}, "failed"),
        ("tensorflow", {"torch": CUDA_TORCH, "tensorflow": TENSORFLOW}, "not-run"),
        ("matmul", {"torch": {}, "jax": {}, "jax-cuda12-plugin": {}}, "not-run"),
        ("matmul", {"torch": {}, "jax": {}}, "failed"),
    ],
)
def test_a_framework_for_the_cpu_is_left_out_beside_one_for_the_gpu(smoke, env, name, packages, status):  # noqa: F811
    for package, files in packages.items():
        install(env, package, files)
    assert smoke(name)["status"] == status


@pytest.mark.parametrize(
    ("said", "status"), [("Windows not yet supported for torch.compile", "not-run"), ("dtype not supported", "failed")]
)
def test_torch_compile_is_not_run_where_torch_lacks_it(smoke, env, said, status):  # noqa: F811
    source = f"__version__ = '2.0.1'\ndef compile(*_, **__): raise RuntimeError({said!r})"
    install(env, "torch", {"torch/__init__.py": source})
    assert smoke("torch-compile:cpu")["status"] == status


def test_flashinfer_without_nvcc_fails(smoke, env, monkeypatch, tmp_path):  # noqa: F811
    install(env, "flashinfer-python", {}, ["torch"])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    check = smoke("flashinfer-toolchain")
    assert (check["status"], "needs nvcc" in check["detail"]) == ("failed", True)


def test_the_kernels_and_the_judge_agree_on_which_code_runs_where(matrix):
    archs = matrix.cuda.architectures
    for code, gpu, suffix, ptx in product(archs, archs, ("", "a", "f"), (False, True)):
        if suffix and code.major < 9:
            continue
        judged = (matrix.cuda.runs_ptx if ptx else matrix.cuda.runs_cubin)(model.Arch(*code[:2], suffix), gpu)
        assert Code(ptx, Arch(*code[:2]), suffix).runs_on(Arch(*gpu[:2])) == judged, (code, suffix, ptx, gpu)


def test_an_extension_links_with_the_libraries_of_the_toolkit_behind_a_wrapper(tmp_path, monkeypatch):
    wrapper = tmp_path / "bin/nvcc"
    wrapper.parent.mkdir()
    wrapper.write_text("""#!/bin/sh\necho '#$ LIBRARIES=  "-L/a kit/lib/stubs" "-L/a kit/lib"' >&2\n""")
    wrapper.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("LIBRARY_PATH", "/own")
    assert nvcc.library_path() == "/own:/a kit/lib"
