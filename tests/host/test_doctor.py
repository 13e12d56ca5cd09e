"""Environments made of metadata and small compiled libraries. test_real_environments.py installs real ones."""

import base64
import hashlib
import json
import shutil
import subprocess

import pytest

from host.fakes import compile_library, write

NVCC = shutil.which("nvcc")
A100 = ("--gpu", "a100", "--driver", "550")


def files_of(venv):
    return {path: path.stat().st_mtime_ns for path in venv.path.rglob("*")}


def test_a_sound_environment_works(venv, doctor):
    venv.add_torch()
    venv.add("numpy", "1.26.4")
    answer = doctor(*A100)
    assert (answer["verdict"], answer["repair"]) == ("works", None)
    assert answer["environment"]["packages"]["torch"] == "2.1.2"


def test_the_repair_changes_numpy_alone_and_nothing_is_touched(venv, doctor):
    venv.add_torch()
    venv.add("torchvision", "0.16.2")
    venv.add("numpy", "2.0.0")
    before = files_of(venv)
    answer = doctor(*A100)
    assert set(answer["causes"]) == {"numpy-abi"}
    assert answer["repair"].endswith("python -m pip install numpy==1.26.4")
    assert files_of(venv) == before


@pytest.mark.parametrize("budget", ["smallest_change.MAX_TRIALS", "search.MAX_STEPS"])
def test_a_search_for_a_repair_that_gives_up_says_so(venv, doctor, monkeypatch, budget):
    venv.add_torch()
    venv.add("numpy", "2.0.0")
    monkeypatch.setattr(f"envpin.solve.{budget}", 0)
    answer = doctor(*A100)
    assert (answer["verdict"], answer["repair"]) == ("broken", None)
    assert "gave up" in answer["said"]


def test_a_repair_beyond_the_small_sets_still_spares_what_it_can(venv, doctor, monkeypatch):
    venv.add_torch()
    venv.add("torchvision", "0.17.2")
    venv.add("numpy", "2.0.0")
    monkeypatch.setattr("envpin.solve.repair._MAX_SMALL_SETS", 0)
    assert doctor(*A100)["repair"].endswith("install torchvision==0.16.2 numpy==1.26.4")


def test_the_repair_prefers_another_variant_of_the_same_torch(venv, doctor):
    venv.add_torch("2.8.0", "cu128", "12.8")
    answer = doctor("--gpu", "gtx1080", "--driver", "550")
    assert answer["causes"] == ["arch-not-in-build"]
    assert "install torch==2.8.0+cu126 --extra-index-url" in answer["repair"]


def test_the_repair_moves_the_follower_and_keeps_torch(venv, doctor):
    venv.add_torch()
    venv.add("torchvision", "0.17.2")
    assert doctor(*A100)["repair"].endswith("install torchvision==0.16.2")


def test_a_conda_build_is_not_taken_for_pypis(venv, doctor, tmp_path):
    (venv.path / "pyvenv.cfg").unlink()
    write(venv.path / "conda-meta/python-3.11.5-h1_0.json", "{}")
    venv.add_torch(INSTALLER="conda")
    write(venv.site / "torch/version.py", "__version__ = '2.1.2'\ncuda = None\n")
    answer = doctor(*A100, "--venv", venv.path)
    assert (answer["environment"]["kind"], answer["environment"]["python"]) == ("conda", "3.11.5")
    assert answer["causes"] == ["cpu-only-build"]
    write(venv.site / "torch/version.py", "__version__ = '2.1.2'\ncuda = '12.1'\n")
    assert doctor(*A100)["verdict"] == "unknown"
    venv.add("numpy", "2.0.0")
    assert doctor(*A100)["repair"].endswith("install numpy==1.26.4")


def test_an_editable_extension_is_held_against_torchs_symbols(venv, doctor, tmp_path):
    venv.add_torch()
    compile_library(venv.site / "torch/lib/libc10.so", "void _ZN3c104keptEv(void) {}")
    venv.add(
        "own-ops",
        "0.1",
        **{"direct_url.json": json.dumps({"url": (tmp_path / "src").as_uri(), "dir_info": {"editable": True}})},
    )
    calling = "void {0}(void); void f(void) {{ {0}(); }}".format
    compile_library(tmp_path / "src/ops.cpython-311-x86_64-linux-gnu.so", calling("_ZN3c104keptEv"))
    compile_library(tmp_path / "src/ops.cpython-38-x86_64-linux-gnu.so", calling("_ZN3c104goneEv"))
    assert doctor(*A100)["verdict"] == "works"
    compile_library(tmp_path / "src/more.so", calling("_ZN3c104goneEv"))
    answer = doctor(*A100)
    assert answer["causes"] == ["torch-abi-mismatch"]
    assert "_ZN3c104goneEv" in answer["said"]
    assert answer["repair"].endswith(f"--force-reinstall --no-deps -e {tmp_path / 'src'}")


@pytest.fixture(scope="module")
def turing_library(tmp_path_factory):
    if not NVCC:
        pytest.skip("needs nvcc")
    source = write(tmp_path_factory.mktemp("cuda") / "kernel.cu", "__global__ void kernel(int *x) { *x = 1; }")
    command = [NVCC, "-shared", "-Xcompiler=-fPIC", "-gencode=arch=compute_75,code=sm_75", source, "-o", "kernel.so"]
    subprocess.run(command, cwd=source.parent, check=True)
    return source.with_name("kernel.so")


def test_an_unknown_binarys_kernels_are_read(turing_library, venv, doctor):
    venv.add_torch()
    venv.add("own-ops", "0.1", files=["kernel.so"])
    shutil.copy(turing_library, venv.site)
    assert doctor("--gpu", "t4", "--driver", "580")["verdict"] == "works"
    answer = doctor(*A100)
    assert answer["causes"] == ["arch-not-in-build"]
    assert "kernel.so of own-ops has no kernels for" in answer["said"]
    assert answer["environment"]["binaries"][0]["cubin"] == ["7.5"]
    (venv.site / "kernel.so").write_bytes(turing_library.read_bytes()[:5000])
    assert doctor(*A100)["verdict"] == "unknown"
    assert doctor(*A100, "--binary", turing_library.parent)["causes"] == ["arch-not-in-build"]


@pytest.mark.parametrize(("symbols", "causes"), [("a", ["cuda-library-mismatch"]), ("a b c", [])])
def test_a_library_ahead_of_the_wheels(symbols, causes, venv, doctor, tmp_path, monkeypatch):
    venv.add_torch()
    compile_library(venv.site / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "int a, b;")
    compile_library(tmp_path / "cuda/libnvJitLink.so.12", f"int {', '.join(symbols.split())};")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/opt/other:{tmp_path / 'cuda'}")
    answer = doctor(*A100)
    assert (answer["causes"], "ahead of the wheels" in answer["said"]) == (causes, True)
    assert answer["repair"] == ("export LD_LIBRARY_PATH=/opt/other" if causes else None)


@pytest.mark.parametrize(
    ("kept", "removed"), [("opencv-python", "opencv-python-headless"), ("onnxruntime-gpu", "onnxruntime")]
)
def test_packages_of_one_module(kept, removed, venv, doctor):
    version = "4.10.0.84" if "opencv" in kept else "1.20.1"
    venv.add(kept, version)
    venv.add(removed, version)
    answer = doctor(*A100)
    assert (answer["verdict"], "which is installed last" in answer["said"]) == ("unknown", True)
    assert f"uninstall -y {kept} {removed} && " in answer["repair"]
    assert answer["repair"].endswith(f"--no-deps {kept}=={version}")


@pytest.mark.parametrize(
    ("last", "gpu", "verdict"), [("cpu", "a100", "broken"), ("gpu", "a100", "unknown"), ("cpu", "cpu", "unknown")]
)
def test_the_files_show_whether_a_gpu_build_was_overwritten(last, gpu, verdict, venv, doctor):
    library = "onnxruntime/capi/state.so"
    for name, content in (("onnxruntime-gpu", b"gpu"), ("onnxruntime", b"cpu")):
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        venv.add(name, "1.20.1", RECORD=f"{library},sha256={digest},3\n")
    write(venv.site / library, last)
    assert doctor("--gpu", gpu, "--driver", "550")["verdict"] == verdict


def test_an_extension_whose_compiled_code_is_absent_is_not_called_sound(venv, doctor):
    venv.add_torch("2.5.1", "cu118", "11.8")
    venv.add("pointnet2-ops", "3.0.0")
    answer = doctor(*A100)
    assert (answer["verdict"], "no compiled GPU code" in answer["said"]) == ("unknown", True)


def test_two_cuda_majors_clash_only_where_their_files_do(venv, doctor):
    venv.add_torch(requires=["nvidia-cudnn-cu12==8.9.2.26"])
    venv.add("nvidia-cublas-cu11", "11.11.3.6", files=["nvidia/cublas/lib/libcublas.so.11"])
    venv.add("nvidia-cublas-cu12", "12.1.3.1", files=["nvidia/cublas/lib/libcublas.so.12"])
    assert (doctor(*A100)["causes"], "two CUDA majors" in doctor(*A100)["said"]) == ([], True)
    for name, version in (("nvidia-cudnn-cu11", "8.9.6.50"), ("nvidia-cudnn-cu12", "8.9.2.26")):
        venv.add(name, version, files=["nvidia/cudnn/lib/libcudnn.so.8"])
    answer = doctor(*A100)
    assert answer["causes"] == ["cuda-library-mismatch"]
    assert answer["repair"].endswith("--no-deps nvidia-cudnn-cu12==8.9.2.26")


def test_damaged_metadata_and_wrong_paths(venv, cli, doctor, tmp_path):
    venv.add_torch()
    write(venv.site / "odd name-1.0.dist-info/METADATA", "\0\0")
    write(venv.site / "broken-x.y.dist-info/METADATA")
    venv.add("other", "1.0", requires=["a b c"], **{"direct_url.json": "[", "RECORD": '"x.so,\n\0.so,'})
    assert doctor(*A100)["verdict"] == "works"
    assert "does not exist" in cli("doctor", "--venv", tmp_path / "absent").err
    assert "not a Python environment" in cli("doctor", "--venv", tmp_path / "root").err
    assert "holds no shared library" in cli("doctor", "--binary", venv.site / "broken-x.y.dist-info").err
    assert "torch" in cli("doctor", *A100).out
