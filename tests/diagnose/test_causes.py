"""Which line decides, and what is said about it."""

import re

import pytest

from envpin.diagnose.diagnosis import name_cause
from envpin.diagnose.signatures import OUTSIDE_FAULTS, load_signatures
from envpin.matrix.store import Matrix

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
LAUNCHER = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\ntrain.py FAILED\n"
SHAPES = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x3 and 5x2)\n"


def test_a_triton_pointer_error_is_not_the_versions(explain):
    answer = explain(
        'File "/opt/conda/lib/python3.10/site-packages/triton/runtime/jit.py", line 550, in run\n'
        "ValueError: Pointer argument (at 0) cannot be accessed from Triton (cpu tensor?)\n",
        *("--gpu", "t4", "--nvcc", "12.2", "--package", "torch==2.1.2"),
    )
    assert (answer["verdict"], answer["cause"]) == ("not-environment", "device-placement")
    assert "set_device" in answer["said"]


def test_jittors_missing_includes_get_a_build_by_hash(explain):
    answer = explain(
        "[i 0712 compiler.py:956] Jittor(1.3.9.10) src: /env/lib/python3.11/site-packages/jittor\n"
        "[i 0712 __init__.py:227] Found g++(9.4.0) at /usr/bin/g++.\n"
        "[i 0712 __init__.py:227] Found nvcc(12.2.140) at /usr/local/cuda/bin/nvcc.\n"
        'code_op.cc(41): error: namespace "thrust" has no member "sequence"\n'
        "RuntimeError: [f 0712 log.cc:608] Check failed ret(256) == 0(0) Run cmd failed\n"
    )
    assert answer["cause"] == "framework-bug"
    assert {"python": "3.11", "nvcc": "12.2", "gcc": "9.4.0"}.items() <= answer["environment"].items()
    assert answer["environment"]["packages"] == {"jittor": "1.3.9.10"}
    listed = Matrix.load().documents("files/jittor.toml")[0]["listing"][0]["files"]["jittor-1.3.9.10.tar.gz"]
    assert re.search(r"sha256:(\w+)", answer["said"])[1] == listed.split()[0]


def test_a_windows_build_without_its_error_is_unknown_with_what_to_check(explain):
    answer = explain(
        r"Using C:\Users\a\AppData\Local\torch_extensions\Cache\py38_cu117 as PyTorch extensions root..."
        "\n"
        r"[1/2] C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v11.8\bin\nvcc -gencode=arch=compute_86,code=sm_86"
        "\nninja: build stopped: subcommand failed.\n"
        "RuntimeError: Error building extension 'MultiScaleDeformableAttention'\n"
    )
    assert (answer["verdict"], answer["cause"]) == ("unknown", None)
    assert {"python": "3.8", "cuda": "11.7", "nvcc": "11.8", "platform": "windows"}.items() <= answer[
        "environment"
    ].items()
    assert [gpu["arch"] for gpu in answer["environment"]["gpus"]] == ["sm_86"]
    assert all(words in answer["said"] for words in ("only warns", "MSVC against nvcc", "ninja -v"))
    assert "torch 2." not in answer["said"], "the log states no version of torch"


def test_an_assertion_is_found_under_what_follows_from_it(explain):
    answer = explain(
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`\n"
        "Loss.cu:250: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0 && t < n_classes` failed.\n"
        "RuntimeError: CUDA error: device-side assert triggered\n" + LAUNCHER
    )
    assert (answer["verdict"], answer["cause"], answer["certain"]) == ("not-environment", "index-out-of-range", True)
    assert "t < n_classes" in answer["line"]
    assert "num_classes" in answer["said"]


def test_from_blob_on_the_xpu_key(explain):
    answer = explain("RuntimeError: XPU device type not enabled.")
    assert answer["cause"] == "framework-bug"
    assert "target_device" in answer["said"]


def test_no_kernel_image_from_torch_and_from_an_extension_get_different_fixes(explain):
    of_torch = explain(NO_KERNEL, "--gpu", "rtx5090", "--package", "torch==2.5.1+cu121")
    of_extension = explain(NO_KERNEL, "--gpu", "a100", "--package", "torch==2.5.1+cu121")
    by_frame = explain('File "/e/site-packages/mmcv/ops/nms.py", line 27, in forward\n' + NO_KERNEL)
    assert of_torch["cause"] == of_extension["cause"] == by_frame["cause"] == "arch-not-in-build"
    assert "torch 2.5.1+cu121 has no kernels" in of_torch["findings"][0]["message"]
    assert "TORCH_CUDA_ARCH_LIST" not in of_torch["said"]
    assert "Keep torch" in of_extension["said"]
    assert "Keep torch" in by_frame["said"]


@pytest.mark.parametrize(
    "noise",
    [
        "UserWarning: Failed to load image Python extension: image.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
        "UserWarning: Failed to initialize NumPy: _ARRAY_API not found",
        "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0:"
        " cannot open shared object file",
        "a 1.0 requires b<2, but you have b 2.0 which is incompatible.",
        "Package Version\ntorch 2.1.2\nnumpy 2.0.0",
    ],
)
def test_what_the_program_survived_is_not_blamed_for_a_later_fault(noise, explain):
    assert explain(f"{noise}\nTraceback (most recent call last):\n{SHAPES}")["cause"] == "shape-or-dtype"
    assert explain(f"{noise}\nTraceback (most recent call last):\nValueError: bad config")["verdict"] == "unknown"


@pytest.mark.parametrize("wrapper", [LAUNCHER, "ninja: build stopped:", "error: subprocess-exited-with-error"])
def test_a_wrapper_alone_says_that_the_real_error_is_missing(wrapper, explain):
    answer = explain(wrapper)
    assert answer["verdict"] == "unknown"
    assert "in the text" in answer["findings"][0]["message"]
    assert (
        explain(f"nvcc fatal : Unsupported gpu architecture 'compute_89'\n{wrapper}")["cause"]
        == "nvcc-arch-unsupported"
    )


def test_an_error_far_into_a_log_is_found_with_the_versions_before_it(explain):
    filler = "step 100 loss 0.25 lr 0.001\n" * 20_000
    answer = explain(f"{filler}Package Version\ntorch 2.5.1+cu121\n{filler}{NO_KERNEL}{filler}", "--gpu", "rtx5090")
    assert "torch 2.5.1+cu121 has no kernels" in answer["said"]


@pytest.mark.parametrize("padding", [0, 101, 130, 300])
def test_credentials_never_reach_the_output(padding, explain):
    secret = "https://me:hunter2secret@example.org/simple --token hunter2secret hf_hunter2secrethunter2secret"
    answer = explain(f"{secret} {'x ' * (padding // 2)}Max retries exceeded with url {'y ' * (padding // 2)}{secret}")
    assert answer["cause"] == "network"
    assert "hunter2" not in str(answer)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("OSError: [Errno 28] No space left on device\nerror: subprocess-exited-with-error", "disk"),
        ("Cannot connect to the Docker daemon at unix:///run/docker.sock.", "daemon"),
        (
            "WARNING: Retrying (Retry(total=0)) after connection broken by 'X'\nNo matching distribution found for a",
            "network",
        ),
        (
            "WARNING: Retrying (Retry(total=4)) after connection broken by 'X'\nRuntimeError: Numpy is not available",
            "numpy-abi",
        ),
    ],
)
def test_the_classifier_tells_outside_faults_from_faults_of_the_set(text, cause):
    named = name_cause(text, Matrix.load())
    assert (named, named in OUTSIDE_FAULTS) == (cause, cause != "numpy-abi")
    assert name_cause(LAUNCHER, Matrix.load()) is None


def test_an_overlay_adds_and_disables_signatures(explain, tmp_path):
    (tmp_path / "overlay/signatures").mkdir(parents=True)
    (tmp_path / "overlay/signatures/own.toml").write_text(
        'format = 1\n[[signature]]\nid = "shapes"\ndisabled = true\n[[signature]]\nid = "quota"\ncause = "disk"\n'
        'phrases = ["scratch * is full"]\nmessage = "Full."\nfix = "Ask."\nsource = "our wiki"\n'
    )
    assert explain("Scratch /gpfs/7 is FULL", "--matrix", tmp_path / "overlay")["cause"] == "disk"
    assert explain(SHAPES)["certain"]
    assert not explain(SHAPES, "--matrix", tmp_path / "overlay")["certain"], "only a hint is left to name it"


def test_every_phrase_of_every_plain_signature_is_found():
    matrix = Matrix.load()
    for signature in load_signatures(matrix):
        if signature.role == "cause" and not signature.conditions:
            text = "Error: " + signature.phrases[-1].replace("...", "a b").replace("*", "1")
            assert name_cause(text, matrix) == signature.cause, signature.id


@pytest.mark.parametrize(
    ("module", "cause"),
    [("torch", "package-missing"), ("torch_scatter", "package-missing"), ("torch._six", "package-version-conflict")],
)
def test_a_missing_package_is_told_from_a_missing_part_of_one(module, cause, explain):
    assert explain(f"ModuleNotFoundError: No module named '{module}'")["cause"] == cause


def test_a_checkpoints_size_warning_does_not_hide_the_label(explain):
    answer = explain(
        "mmengine - WARNING - The model and loaded state dict do not match exactly\n\n"
        + "size mismatch for roi_head.bbox_head.0.fc_cls.weight: copying a param with shape torch.Size([81, 1024])\n"
        * 6
        + "Loss.cu:250: Assertion `t >= 0 && t < n_classes` failed.\n"
    )
    assert answer["cause"] == "index-out-of-range"


def test_a_plain_exception_is_the_codes_only_in_its_own_frames(explain):
    notebook = "KeyError    Traceback (most recent call last)\nCell In[3], line 1\n----> 1 row['x']\nKeyError: 'x'"
    assert explain(notebook)["cause"] == "user-code"
    assert explain('File "/e/site-packages/a/b.py", line 1, in f\nKeyError: 1')["verdict"] == "unknown"
