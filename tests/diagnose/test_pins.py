"""The pins and the command, from the bundled tables."""

import re

import pytest
from packaging.requirements import Requirement

from envpin.diagnose.signatures import load_signatures
from envpin.matrix.store import Matrix

SITE = "/env/lib/python3.10/site-packages"
TRIL = "AttributeError: module 'scipy.linalg' has no attribute 'tril'"
NO_MODULE = "ModuleNotFoundError: No module named 'torchvision.transforms.functional_tensor'"
TORCHCODEC = """RuntimeError: Could not load libtorchcodec.
The PyTorch version (2.6.0) is not compatible with this version of TorchCodec.
libavutil.so.59: cannot open shared object file
"""


def traceback(error, *paths):
    frames = "".join(f'  File "{path}", line 3, in <module>\n    run()\n' for path in ("main.py", *paths))
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def packages(text):
    return [word for pin in text.split() for word in ("--package", pin)]


@pytest.mark.parametrize(
    ("error", "name", "good", "bad"),
    [
        (TRIL, "scipy", "1.12.0", "1.13.0"),
        ("cannot import name 'cached_download' from 'huggingface_hub'", "huggingface-hub", "0.25.2", "0.26.0"),
        ("No module named 'moviepy.editor'", "moviepy", "1.0.3", "2.0.0"),
        ("No module named 'pytorch_lightning.utilities.distributed'", "pytorch-lightning", "1.9.5", "2.0.0"),
        ("cannot import name 'Qwen3Config' from 'transformers'", "transformers", "4.51.3", "4.50.0"),
        (
            "ValueError: it has model type `qwen3` but Transformers does not recognize this architecture",
            "transformers",
            "4.51.3",
            "4.50.0",
        ),
        ("TypeError: Client.__init__() got an unexpected keyword argument 'proxies'", "httpx", "0.27.2", "0.28.0"),
        (
            "TypeError: Seq2SeqTrainingArguments.__init__() got an unexpected keyword argument 'evaluation_strategy'",
            "transformers",
            "4.45.2",
            "4.57.0",
        ),
        ("AttributeError: 'DataFrame' object has no attribute 'iteritems'", "pandas", "1.5.3", "2.0.0"),
        ("ImportError: Numba needs NumPy 1.24 or less", "numpy", "1.24.4", "1.25.0"),
        (
            "ImportError: tokenizers>=0.19,<0.20 is required, but found tokenizers==0.21.0.",
            "tokenizers",
            "0.19.1",
            "0.21.0",
        ),
        (
            "ImportError: Using the `Trainer` with `PyTorch` requires `accelerate>=0.26.0`",
            "accelerate",
            "0.26.0",
            "0.25.0",
        ),
        ("ValueError: 'aimv2' is already used by a Transformers config", "transformers", "4.53.3", "4.54.0"),
    ],
)
def test_an_error_ends_in_a_pin(error, name, good, bad, explain):
    answer = explain(traceback(error))
    pin, *_ = map(Requirement, answer["pins"])
    assert (answer["cause"], pin.name) == ("package-version-conflict", name)
    assert (good in pin.specifier, bad in pin.specifier) == (True, False)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        ("AttributeError: module 'torch.nn' has no attribute 'Conv2D'", "torch.nn.Conv2d"),
        ("ImportError: cannot import name 'AutoTokeniser' from 'transformers'", "AutoTokenizer"),
        ("ImportError: cannot import name 'LoraConfig' from 'diffusers'", "from peft"),
        ("AttributeError: module 'numpy' has no attribute 'arrange'", "numpy.arange"),
        ("AttributeError: module 'PIL' has no attribute 'Image'", "import PIL.Image"),
        ("ImportError: cannot import name 'a' from 'diffusers' (/app/diffusers.py)", "rename"),
        ("AttributeError: partially initialized module 'lens' has no attribute 'a'", "rename"),
        ("SafetensorError: Error while deserializing header: HeaderTooLarge", "git lfs pull"),
    ],
)
def test_a_slip_of_the_code_gets_no_pin(error, said, explain):
    answer = explain(traceback(error))
    assert (answer["cause"], answer["pins"], answer["command"]) == ("user-code", [], None)
    assert said in answer["said"]


@pytest.mark.parametrize(
    ("frames", "error", "said"),
    [
        (
            f'  File "{SITE}/a/b.py", line 1\n    import logging\n  File "/app/logging/__init__.py", line 1\n    x\n',
            "AttributeError: module 'logging' has no attribute 'getLogger'",
            "hides Python's own",
        ),
        (
            '  File "/app/train.py", line 1, in <module>\n    from nets.heads import Mask\n',
            "ImportError: cannot import name 'Mask' from 'nets.heads' (/app/nets/heads.py)",
            "the program's own module",
        ),
    ],
)
def test_a_module_of_the_program_is_not_taken_for_a_library(frames, error, said, explain):
    answer = explain(f"Traceback (most recent call last):\n{frames}{error}\n")
    assert (answer["cause"], answer["pins"], said in answer["said"]) == ("user-code", [], True)


@pytest.mark.parametrize(
    ("error", "package"),
    [
        ("ImportError: libGLU.so.1: cannot open shared object file: No such file or directory", "libglu1-mesa"),
        ("OSError: PortAudio library not found", "libportaudio2"),
    ],
)
def test_a_missing_system_library_names_its_package(error, package, explain):
    assert f"install {package}." in explain(traceback(error), "--platform", "linux")["said"]


@pytest.mark.parametrize(("python", "is_glibc"), [("3.10", True), ("3.12", False)])
def test_a_refused_wheel_for_this_python_points_at_glibc(python, is_glibc, explain):
    error = "ERROR: ops-1.0-cp310-cp310-manylinux_2_34_x86_64.whl is not a supported wheel on this platform."
    assert (explain(error, "--python", python, "--platform", "linux")["cause"] == "glibc-too-old") == is_glibc


@pytest.mark.parametrize("operands", ["'ABCMeta' and 'NoneType'", "'type' and '_GenericAlias'"])
def test_a_union_of_types_points_at_python(operands, explain):
    error = f"TypeError: unsupported operand type(s) for |: {operands}"
    assert explain(traceback(error), "--python", "3.9")["cause"] == "python-unsupported"


@pytest.mark.parametrize(
    ("error", "installed", "cause"),
    [
        ("ModuleNotFoundError: No module named 'lenskit.zoom.fast'", "lenskit", "package-version-conflict"),
        ("ModuleNotFoundError: No module named 'ultralytics.yolo'", "ultralytics", "package-version-conflict"),
        (
            "TypeError: __init__() got an unexpected keyword argument 'affinity'",
            "scikit-learn",
            "package-version-conflict",
        ),
        ("AttributeError: module 'main' has no attribute 'load'", "main", "user-code"),
        ("ModuleNotFoundError: No module named 'lenskit._C'", "lenskit", "package-missing"),
        ("ModuleNotFoundError: No module named 'transfomers'", "transformers", "user-code"),
        ("ModuleNotFoundError: No module named 'transformers2'", "transformers", "package-missing"),
        ("TypeError: Client.__init__() got an unexpected keyword argument 'follow_redirect'", "httpx", "user-code"),
    ],
)
def test_what_is_installed_tells_a_slip_from_a_change(error, installed, cause, explain):
    text = traceback(error).replace("    run()\n", "")
    assert explain(text, *packages(installed))["cause"] == cause


def test_an_installed_package_that_refuses_the_new_release_moves_too(explain):
    error = "AttributeError: `np.NaN` was removed in the NumPy 2.0 release. Use `np.nan` instead."
    answer = explain(traceback(error), "--python", "3.11", *packages("numpy==2.3.0 pyarrow==27.0.0"))
    assert sorted(answer["pins"]) == ["numpy<2", "pyarrow<26"]


def test_the_gpu_stack_moves_together_and_keeps_its_cuda(explain):
    installed = packages("torch==2.2.2+cu118 torchvision==0.17.2+cu118 torchaudio==2.2.2+cu118 numpy==1.26.4")
    installed += packages("setuptools==69.0.0")
    pins = explain(traceback(NO_MODULE), "--gpu", "a100", "--python", "3.10", *installed)["pins"]
    assert sorted(pins) == ["torch==2.1.2+cu118", "torchaudio==2.1.2+cu118", "torchvision==0.16.2+cu118"]


def test_a_pin_that_the_gpu_cannot_run_is_not_given(explain):
    answer = explain(traceback(NO_MODULE), "--gpu", "rtx5090", *packages("torch==2.8.0 torchvision==0.23.0"))
    assert (answer["cause"], answer["pins"], answer["command"]) == ("package-version-conflict", [], None)
    assert "No stack with torchvision<0.17" in answer["said"]


def test_a_pin_with_no_wheel_for_the_python_is_not_given(explain):
    answer = explain(traceback(TRIL), "--python", "3.13")
    assert (answer["pins"], "Python 3.12 with scipy<1.13" in answer["said"]) == ([], True)


def test_windows_gets_a_cuda_build(explain):
    (torch,) = explain("UnpicklingError: Weights only load failed", "--platform", "windows")["pins"]
    assert re.fullmatch(r"torch==2\.5\.1\+cu\d+", torch)


def test_an_error_of_the_judge_ends_in_pins_that_check_accepts(explain, cli):
    machine = ["--gpu", "rtx5090", "--driver", "575", "--python", "3.11", "--platform", "linux"]
    error = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    pins = explain(error, *machine, *packages("torch==2.5.1 torchvision==0.20.1"))["pins"]
    assert [pin.partition("==")[0] for pin in pins] == ["torch", "torchvision", "setuptools"]
    assert cli("check", *machine, *pins, "--json").json["verdict"] == "works"


def test_a_name_that_the_installed_release_has_asks_for_a_restart(explain):
    error = traceback("ImportError: cannot import name '_Ink' from 'PIL._typing'", f"{SITE}/PIL/ImageText.py")
    answer = explain(error, *packages("pillow==12.0.0"))
    assert "Restart Python" in answer["said"]
    assert answer["command"].endswith("--force-reinstall --no-deps pillow==12.0.0")


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("", "python -m pip install 'scipy<1.13'"),
        (f'File "{SITE}/a/b.py", line 1', "/env/bin/python -m pip install 'scipy<1.13'"),
        ('File "/usr/local/lib/python3.10/site-packages/a/b.py", line 1', "python -m pip install 'scipy<1.13'"),
        ('File "/a/$(reboot)/lib/python3.10/site-packages/a/b.py", line 1', "python -m pip install 'scipy<1.13'"),
        (
            r'File "D:\My AI\python_embeded\Lib\site-packages\a\b.py"',
            r'"D:\My AI\python_embeded\python.exe" -m pip install "scipy<1.13"',
        ),
        (
            r'File "C:\miniconda3\envs\sd\lib\site-packages\a\b.py"',
            r'C:\miniconda3\envs\sd\python.exe -m pip install "scipy<1.13"',
        ),
        (r'File "C:\app\venv\lib\site-packages\a\b.py"', r'C:\app\venv\Scripts\python.exe -m pip install "scipy<1.13"'),
        ("$ uv pip install a", "uv pip install 'scipy<1.13'"),
        ("$ uv run main.py", "uv add 'scipy<1.13'"),
        ("# Name Version Build Channel\nscipy 1.13.1 py310h5_0 conda-forge", "conda install 'scipy<1.13'"),
    ],
)
def test_the_command_is_for_the_installer(text, command, explain):
    assert explain(f"{text}\n{TRIL}\n")["command"] == command


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: no-such-thing>=1.0 is required for a normal functioning of this module",
        "ImportError: Please upgrade with `pip install -U no-such-thing`",
        "ModuleNotFoundError: No module named 'no_such_thing'",
    ],
)
def test_a_name_that_nothing_vouches_for_is_never_offered(error, explain):
    answer = explain(error)
    assert (answer["pins"], answer["command"]) == ([], None)


def test_a_missing_module_gets_its_distribution(explain):
    assert explain("ModuleNotFoundError: No module named 'yaml'")["pins"] == ["pyyaml"]


@pytest.mark.parametrize(
    ("library", "installed", "pins", "step"),
    [
        ("libcudart.so.12", "", ["nvidia-cuda-runtime-cu12>=12,<13"], "/nvidia/cuda_runtime/lib"),
        ("libcudnn.so.9", "torch==2.5.1", [], "/nvidia/cudnn/lib"),
        ("libcudnn_ops_infer.so.8", "torch==2.5.1", [], "--target nvidia-libraries 'nvidia-cudnn-cu12>=8,<9'"),
    ],
)
def test_a_missing_library_gets_its_wheel_and_torch_keeps_its_own(library, installed, pins, step, explain):
    answer = explain(f"OSError: {library}: cannot open shared object file", *packages(installed))
    assert answer["pins"] == pins
    assert step in answer["command"]


def test_parts_of_one_project_get_one_version(explain):
    error = "AssertionError: version mismatch. Found transformer_engine_torch v1.12.0, transformer-engine v1.13.0"
    assert explain(error)["pins"] == ["transformer-engine-torch==1.13.0"]


def test_advice_is_filled_in_from_the_log(explain):
    error = f"ImportError: {SITE}/xformers/_C.so: undefined symbol: _ZN3c105ErrorC2E"
    said = explain(error, "--gpu", "a100", *packages("torch==2.5.1"))["said"]
    assert "`envpin resolve --gpu sm_80 --platform linux xformers torch==2.5.1`" in said


def test_no_signature_has_a_blank_to_fill_or_linux_advice_for_windows():
    signatures = load_signatures(Matrix.load())
    assert not [it.id for it in signatures if re.search(r"\b(NAME|VERSION|DATE)\b", it.fix)]
    only_linux = {"executable-stack", "ctranslate2-executable-stack"}
    advice = {it.id: it.fix_on_windows or it.fix for it in signatures if it.id not in only_linux}
    assert not [
        name for name, fix in advice.items() if re.search("LD_LIBRARY_PATH|dmesg|-dev|ldconfig|gcc|patchelf", fix)
    ]


@pytest.mark.parametrize(
    ("error", "flags", "cause"),
    [
        (TORCHCODEC, "", "system-library-missing"),
        (TORCHCODEC + "undefined symbol: _ZN3c105ErrorC2E", "", "torch-abi-mismatch"),
        (
            "ImportError: libcudss.so.0: cannot open shared object file",
            "--gpu orin --package torch==2.8",
            "cuda-library-mismatch",
        ),
        ("ERROR: No matching distribution found for decord", "--gpu gb10", "platform-unsupported"),
        ("ERROR: No matching distribution found for triton", "--platform windows", "platform-unsupported"),
    ],
)
def test_the_platform_decides_the_cause(error, flags, cause, explain):
    answer = explain(error, *flags.split())
    assert answer["cause"] == cause
    assert "has no GPU code" not in answer["said"]


def test_a_stray_package_in_an_old_wheel_is_not_blamed(explain):
    assert explain(traceback("ModuleNotFoundError: No module named 'training'"))["pins"] == []


def test_an_old_release_brings_back_what_it_needs(explain):
    error = "AttributeError: 'DataFrame' object has no attribute 'iteritems'"
    assert explain(error, *packages("pandas==2.2.3 numpy==2.1.0"))["pins"] == ["pandas<2", "numpy<2"]
