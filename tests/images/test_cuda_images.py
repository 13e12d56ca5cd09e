"""What an image takes from NVIDIA's, decided on paper and then built against a stand-in with that image's layout."""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest
import yaml

from envpin.images.base import LocalBase, make_base
from envpin.images.catalog import Catalog
from envpin.images.dockerfile import rebased
from envpin.images.launch import run_line
from envpin.images.recipe import remarks
from envpin.matrix.store import Matrix
from images.test_dockerfile import EXTENSION, TORCH, stage, wheel
from images.test_engine import base, needs_engine, output, tag  # noqa: F401

TORCH_WHEELS = [wheel("nvidia-cublas-cu12", "12.4.5.8"), wheel("nvidia-cudnn-cu12", "9.1.0.70")]


def cuda_images(text):
    return re.findall(r"FROM nvidia/cuda:(\S+)-devel", text)


@pytest.mark.parametrize(
    ("pin", "image"),
    [
        ("onnxruntime-gpu==1.23.2", "12.3.2-cudnn9"),
        ("onnxruntime-gpu==1.18.1", "11.8.0-cudnn8"),
        ("ctranslate2==4.5.0", "12.3.2-cudnn9"),
        ("ctranslate2==4.4.0", "12.2.2-cudnn8"),
    ],
)
def test_a_package_that_only_loads_cuda_gets_its_own_cudnn_and_no_compiler(render, pin, image):
    made = render(pin)
    assert (cuda_images(made.text), made.recipe.toolkit) == ([image], None)
    assert "g++" not in made.text and "CUDA_HOME" not in made.text


def test_torchs_wheels_serve_only_if_their_cudnn_does(render):
    assert cuda_images(render(TORCH, "onnxruntime-gpu==1.20.0", extra=TORCH_WHEELS).text) == []
    older = [TORCH_WHEELS[0], wheel("nvidia-cudnn-cu12", "8.9.2.26")]
    assert cuda_images(render("torch==2.2.2", "onnxruntime-gpu==1.20.0", extra=older).text) == ["12.3.2-cudnn9"]


def test_another_frameworks_nvcc_does_not_serve_tensorflow(render):
    made = render("tensorflow==2.12.0", extra=[*TORCH_WHEELS, wheel("nvidia-cuda-nvcc-cu12", "12.9.86")])
    assert (cuda_images(made.text), made.recipe.toolkit.at_run_time) == (["11.8.0-cudnn8"], True)


def test_each_row_states_the_cudnn_of_its_tag(matrix):
    for row in Catalog(matrix).toolkits:
        assert row.cudnn == (re.search(r"-cudnn(\d?)-", row.image)[1] or "9")


def test_a_base_matrix_that_states_no_cudnn_or_libraries_still_serves(write):
    rows = 'rows = [{ version = "12.1", gcc = 11, image = "mirror.example/cuda:12.1.1-cudnn8-devel-ubuntu22.04" }]'
    catalog = Catalog(Matrix([write({"images.toml": f"format = 1\n[cuda]\n{rows}"})]))
    assert [(str(image.version), image.cudnn) for image in catalog.toolkits] == [("12.1", "8")]
    assert "libcudnn" in catalog.setting("cuda", "loads") and "flashinfer-python" in catalog.needing_toolkit("always")


def test_jittor_gets_cudnn_8_or_a_warning(render):
    assert cuda_images(render("jittor").text)[0].endswith("cudnn8")
    forced = render("jittor", target={"nvcc": "12.4"})
    assert any("loads cuDNN 8" in finding.message for finding in remarks(forced.recipe))


def test_flashinfer_keeps_nvcc_and_its_compiler(render):
    tools = stage(render(TORCH, extra=[wheel("flashinfer-python")]).text, "tools")
    assert "CUDA_HOME=" in tools and "g++-12" in tools


def test_libraries_can_move_to_a_local_base(render):
    pin = "ctranslate2==4.5.0"
    assert rebased(render(pin).text, "local", "") == render(pin, base="local").text


def test_a_build_script_gets_its_own_variable_and_others_keep_the_gpus_own_code(render, write):
    build = stage(render("torch==2.8.0", "flash-attn==2.8.3", gpu="rtx3090", root=write(EXTENSION)).text, "build")
    assert 'FLASH_ATTN_CUDA_ARCHS="80"' in build and 'TORCH_CUDA_ARCH_LIST="8.6"' in build


@pytest.mark.parametrize(("gpu", "triton"), [("mi300x", "triton-rocm"), ("arc b580", "triton-xpu")])
def test_other_makers_gpus_get_their_group_and_tools(render, gpu, triton):
    made = render("numpy", gpu=gpu, extra=[wheel(triton)], compose=True, devcontainer=True)
    assert " gcc " in made.text and ("libze1" in made.text) == (triton == "triton-xpu")
    (service,) = yaml.safe_load((made.out / "compose.yaml").read_text())["services"].values()
    assert service["group_add"][1].startswith("${RENDER_GID:?")
    assert "RENDER_GID" in (made.out / ".devcontainer/devcontainer.json").read_text()
    line = run_line("x", [made.recipe.target.gpus[0].vendor])
    words = subprocess.check_output(
        ["sh", "-c", f'stat() {{ echo 109; }}; docker() {{ echo "$@"; }}; {line}'], text=True
    )
    assert words.split()[-2:] == ["--group-add=109", "x"]


def test_a_jetson_is_asked_for_cuda_and_started_by_the_runtime(render):
    made = render("torch", gpu="jetson agx thor", compose=True)
    assert "driver>=" not in made.text and 'envpin.runtime="nvidia"' in made.text
    (service,) = yaml.safe_load((made.out / "compose.yaml").read_text())["services"].values()
    assert (service["runtime"], "deploy" in service) == ("nvidia", False)
    assert "--runtime nvidia" in run_line("x", ["nvidia"], "nvidia")


LIBRARIES = "cudart.12 cublas.12 cublasLt.12 cufft.11 curand.10 cusparse.12 nvrtc.12 nvrtc-builtins.12 nvJitLink.12"


def _stand_in_layout(cuda, cudnn):
    """A script that lays out empty libraries as NVIDIA's Debian packages do."""
    return rf"""set -e
    home=/usr/local/cuda-{cuda} lib=/usr/lib/x86_64-linux-gnu; own=$home/targets/x86_64-linux
    mkdir -p $home/bin $home/compat $own/lib/stubs $own/include /usr/include/x86_64-linux-gnu
    ln -s targets/x86_64-linux/lib $home/lib64; ln -s targets/x86_64-linux/include $home/include
    ln -s $home /etc/alternatives/cuda; ln -s /etc/alternatives/cuda /usr/local/cuda
    printf '#!/bin/sh\necho release {cuda}, V{cuda}.0' > $home/bin/nvcc; chmod +x $home/bin/nvcc
    ln -s $home/bin/nvcc $home/bin/nvcc-by-absolute-link
    for name in {LIBRARIES}; do
      stem=lib${{name%.*}}.so; major=${{name#*.}}
      cp /made/$stem.$major $own/lib/$stem.$major.1.2; ln -s $stem.$major.1.2 $own/lib/$stem.$major
      ln -s $stem.$major $own/lib/$stem; echo > $own/lib/stubs/$stem
    done
    echo > $own/lib/stubs/libcuda.so
    echo > $home/compat/libcuda.so.570.1.2; ln -s libcuda.so.570.1.2 $home/compat/libcuda.so.1
    for stem in libcudnn.so libcudnn_ops{"_infer" * (cudnn == 8)}.so; do
      cp /made/$stem.{cudnn} $lib/$stem.{cudnn}.9.6; ln -s $stem.{cudnn}.9.6 $lib/$stem.{cudnn}
      ln -s $lib/$stem.{cudnn} /etc/alternatives/${{stem%.so}}_so; ln -s /etc/alternatives/${{stem%.so}}_so $lib/$stem
    done
    echo '// cuDNN' > /usr/include/x86_64-linux-gnu/cudnn_v{cudnn}.h
    ln -s /usr/include/x86_64-linux-gnu/cudnn_v{cudnn}.h /etc/alternatives/libcudnn
    ln -s /etc/alternatives/libcudnn /usr/include/cudnn.h
    """


@pytest.fixture
def default_images(engine, base, matrix, tmp_path):  # noqa: F811
    """Give the stand-ins the very names that a Dockerfile has, unless this engine has the real images."""
    named = []

    def provide(dockerfile, cudnn=None):
        for name in set(re.findall(r"FROM ((?:python|nvidia/cuda):\S+)", dockerfile)):
            if engine.find(name):
                pytest.skip(f"this engine has the real {name}")
            named.append(name)
            if name.startswith("python"):
                engine.name(make_base(engine, LocalBase("3.11"), matrix, print), name)
                continue
            (row,) = (row for row in Catalog(matrix).toolkits if row.image == name)
            major, folder = cudnn or int(row.cudnn), tmp_path / f"stand-in-{len(named)}"
            (folder / "made").mkdir(parents=True)
            for stem, number in (
                word.split(".") for word in f"{LIBRARIES} cudnn.{major} cudnn_ops.9 cudnn_ops_infer.8".split()
            ):
                soname = f"lib{stem}.so.{number}"
                command = ["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{soname}", "-o", folder / "made" / soname]
                subprocess.run(command, check=True)
            (folder / "lay-out.sh").write_text(_stand_in_layout(row.version, major))
            (folder / "Dockerfile").write_text(
                f"FROM {base}\nCOPY . /\nRUN sh /lay-out.sh && rm -r /made /opt/python\n"
            )
            with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as archive:
                archive.add(folder, ".")
            engine.build(io.BytesIO(context.getvalue()), name)

    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    yield provide
    for name in named:
        engine.remove(name)


@pytest.fixture
def build(cli, write, default_images, tag):  # noqa: F811
    def build_default(requirements, *flags, cudnn=None):
        root = write({"requirements.txt": requirements})
        written = cli(
            "dockerfile", root, "--gpu", "rtx4090", "--driver", "550", "--python", "3.11", "--pypi-only", *flags
        )
        assert written.code == 0, written.out + written.err
        default_images((root / "Dockerfile").read_text(), cudnn)
        return cli("image", "build", root, "--tag", tag)

    return build_default


LOOK = """import ctypes, glob, json, os, shutil
files = [os.path.join(top, name) for root in ('/usr/local', '/opt/cuda-libraries') for top, _, names in os.walk(root) for name in names]
for name in {load}: ctypes.CDLL(name)
print(json.dumps(dict(files=files, dangling=[path for path in files if not os.path.exists(path)], tools=[name for name in ('nvcc', 'gcc', 'g++') if shutil.which(name)])))
"""  # noqa: E501


@needs_engine
def test_onnxruntime_gets_the_libraries_alone(build, engine, cli, tag):  # noqa: F811
    assert (built := build("onnxruntime-gpu==1.23.2")).code == 0, built.err
    load = ["libcudnn.so.9", "libcudnn_ops.so.9", "libcublasLt.so.12", "libnvrtc-builtins.so.12"]
    seen = json.loads(output(engine, tag, LOOK.format(load=load)))
    assert (seen["dangling"], seen["tools"]) == ([], [])
    assert not [path for path in seen["files"] if re.search(r"libcuda\.|cusparse|\.h$|/usr/local/cuda", path)]
    assert cli("smoke", "--image", tag, "--only", "libraries").code == 0


@needs_engine
def test_a_cuda_image_with_another_cudnn_fails_the_build(build):
    built = build("onnxruntime-gpu==1.23.2", cudnn=8)
    assert (built.code, "has no libcudnn.so.9" in built.err) == (1, True)


@needs_engine
def test_a_toolkit_that_stays_is_whole_and_has_no_driver(build, engine, tag):  # noqa: F811
    assert (built := build("jittor==1.3.9.10")).code == 0, built.err
    load = [f"/usr/local/cuda/lib64/{name}.so" for name in ("libcudnn", "libcudnn_ops_infer")] + ["libcudnn.so.8"]
    seen = json.loads(output(engine, tag, LOOK.format(load=load)))
    assert (seen["dangling"], seen["tools"]) == ([], ["nvcc", "gcc", "g++"])
    assert "/usr/local/cuda/targets/x86_64-linux/include/cudnn.h" in seen["files"]
    assert [path for path in seen["files"] if "libcuda." in path] == [
        "/usr/local/cuda/targets/x86_64-linux/lib/stubs/libcuda.so"
    ]
