"""The files that people have: lists of what is installed, other tools' manifests, and install commands."""

import io
import json
import os
import random
import sys

import pytest

from envpin.project.pins import read_pins
from envpin.project.read import read_project
from envpin.util.errors import InputError

INDEX = "https://example.invalid/pytorch/whl"
CHANNEL = "https://example.invalid/conda"
MACHINE = ("--gpu", "a100", "--driver", "550", "--platform", "linux")
PINS = ["numpy==1.26.4", "torch==2.1.2+cu118"]
BUILD = "py3.10_cuda11.8_cudnn8.7.0_0"


def notebook(*cells):
    prose = {"cell_type": "markdown", "source": ["!pip install jax"]}
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True), "outputs": []} for cell in cells]
    return json.dumps({"cells": [prose, *code], "nbformat": 4}, indent=1)


SAMPLES = {
    "pip-list.txt": """\
(venv) $ pip list
Package Version      Editable project location
------- ------------ -------------------------
numpy   1.26.4       /home/me/my numpy
torch   2.1.2+cu118

[notice] A new release of pip is available: 23.0 -> 24.0
""",
    "grep.txt": "numpy      1.26.4\ntorch      2.1.2+cu118\n",
    "pip-list.json": '[{"name": "numpy", "version": "1.26.4"}, {"name": "torch", "version": "2.1.2+cu118"}]',
    "conda-list.txt": f"""\
# packages in environment at /opt/conda:
#
# Name          Version      Build  Channel
_libgcc_mutex   0.1          main
numpy           1.26.4       pypi_0    pypi
python          3.10.13      h955ad1f_0
pytorch         2.1.2        {BUILD}    pytorch
pytorch-cuda    11.8         h7e8668a_5    pytorch
tzdata          2024a        h04d1e81_0
x264            1!157.20191217    h7b6447c_0
""",
    "conda-list.json": json.dumps(
        [
            {"name": "numpy", "version": "1.26.4", "build_string": "py310h5f9d8c6_0"},
            {"name": "pytorch", "version": "2.1.2", "build_string": BUILD},
        ]
    ),
    "requirements.txt": f"# platform: linux-64\nmkl=2023.1.0=h213f_4\nnumpy=1.26.4=pypi_0\npytorch=2.1.2={BUILD}\n",
    "explicit.txt": f"""\
@EXPLICIT
{CHANNEL}/linux-64/numpy-base-1.26.4-py310hb5e798b_0.conda#0123456789abcdef0123456789abcdef
{CHANNEL}/linux-64/numpy-1.26.4-py310h5f9d8c6_0.conda
{CHANNEL}/linux-64/pytorch-2.1.2-{BUILD}.tar.bz2
""",
    "one-line.txt": f"torch==2.1.2 numpy==1.26.4 --index-url {INDEX}/cu118\n",
    "pasted.txt": f"numpy==1.26.4\n$ pip3 install torch==2.1.2 \\\n  --index-url {INDEX}/cu118\n",
    "install.sh": f"#!/bin/bash\nset -e\nV=2.1.2\npython -m pip install -qU torch==$V -i {INDEX}/cu118 >log 2>&1\n"
    "pip install 'numpy==1.26.4'  # it's old\n",
    "Pipfile": f"""\
[[source]]
url = "https://pypi.org/simple"
name = "pypi"
[[source]]
url = "{INDEX}/cu118"
name = "gpu"
[packages]
numpy = "==1.26.4"
torch = {{version = "==2.1.2", index = "gpu"}}
[dev-packages]
pytest = "*"
[requires]
python_version = "3.10"
""",
    "Pipfile.lock": json.dumps(
        {
            "_meta": {
                "sources": [
                    {"name": "pypi", "url": "https://pypi.org/simple"},
                    {"name": "gpu", "url": f"{INDEX}/cu118"},
                ]
            },
            "default": {
                "numpy": {"version": "==1.26.4", "index": "pypi"},
                "torch": {"version": "==2.1.2", "index": "gpu"},
            },
            "develop": {"pytest": {"version": "==8.0.0"}},
        }
    ),
    "train.py": f"""\
#!/usr/bin/env -S uv run
# /// script
# requires-python = ">=3.10"
# dependencies = ["numpy==1.26.4", "torch==2.1.2"]
#
# [tool.uv.sources]
# torch = {{ index = "gpu" }}
# [[tool.uv.index]]
# name = "gpu"
# url = "{INDEX}/cu118"
# explicit = true
# ///
raise SystemExit("never run")
""",
    "train.ipynb": notebook(
        f"%%capture\n%pip install -q torch==2.1.2 \\\n  -i {INDEX}/cu118",
        "!{sys.executable} -m pip install numpy==1.26.4",
    ),
    "Dockerfile": f"""\
# syntax=docker/dockerfile:1
ARG PYTHON=3.10
ARG CUDA=cu118
FROM python:${{PYTHON}}-slim
ARG CUDA
ENV TORCH_VERSION=2.1.2 \\
    PIP_NO_CACHE_DIR=1
RUN apt-get install -y python3-pip \\
    # the GPU build
    && pip install --upgrade pip \\
    && pip install --timeout 60 "torch==${{TORCH_VERSION}}" --index-url {INDEX}/$CUDA
RUN --mount=type=cache,target=/root/.cache uv pip install --system numpy==1.26.4
""",
    "pixi.toml": f"""\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64", "win-64"]
[dependencies]
python = "3.10.*"
numpy = "==1.26.4"
ffmpeg = "*"
[pypi-dependencies]
torch = {{ version = "==2.1.2", index = "{INDEX}/cu118" }}
[feature.test.dependencies]
pytest = "*"
""",
    "pyproject.toml": f"""\
[project]
name = "demo"
dependencies = ["torch==2.1.2"]
[tool.pixi.workspace]
platforms = ["linux-64"]
[tool.pixi.dependencies]
numpy = "1.26.4"
[tool.pixi.pypi-dependencies]
demo = {{ path = ".", editable = true }}
torch = {{ version = "*", index = "{INDEX}/cu118" }}
""",
    "pixi.lock": f"""\
version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: {CHANNEL}/linux-64/numpy-1.26.4-py310hb13e2d6_0.conda
      - conda: {CHANNEL}/linux-64/python-3.10.13-hd12c33a_1_cpython.conda
      - pypi: {INDEX}/cu118/torch-2.1.2%2Bcu118-cp310-cp310-linux_x86_64.whl
      - pypi: ./
  test:
    packages:
      linux-64:
      - conda: {CHANNEL}/noarch/pytest-8.0.0-pyhd8ed1ab_0.conda
packages:
- conda: {CHANNEL}/noarch/pytest-8.0.0-pyhd8ed1ab_0.conda
  size: 1
""",
}


def pins(path):
    return sorted(map(str, read_pins(path).requirements))


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_reads_by_name_by_content_and_as_windows_saves_it(tree, name):
    saved = SAMPLES[name].replace("\n", "\r\n").encode("utf-16")
    root = tree({name: SAMPLES[name], "other/unnamed": saved})
    assert pins(root / name) == pins(root / "other/unnamed") == PINS


@pytest.mark.parametrize("name", SAMPLES)
def test_standard_input(cli, monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAMPLES[name].encode())))
    result = cli("check", "-r", "-", "--gpu", "rtx5090", "--platform", "linux")
    assert (result.code, "torch 2.1.2+cu118" in result.out) == (1, True)


@pytest.mark.parametrize("name", ["conda-list.txt", "Pipfile", "Dockerfile", "pixi.toml", "pixi.lock"])
def test_the_python_of_the_file_is_the_target(tree, name):
    assert read_pins(tree({name: SAMPLES[name]}) / name).target["python"] == "3.10"


@pytest.mark.parametrize(("name", "group"), [("Pipfile", "dev"), ("pixi.toml", "test")])
def test_a_directory_is_read_by_its_manifest(tree, name, group):
    root = tree({name: SAMPLES[name]})
    assert {listed.name: listed.index for listed in read_project(root).dependencies} == {
        "numpy": "",
        "torch": f"{INDEX}/cu118",
    }
    assert "pytest" in [listed.name for listed in read_project(root, groups=[group]).dependencies]


def test_a_script_is_not_given_the_imports_of_its_neighbours(tree):
    root = tree({"train.py": SAMPLES["train.py"], "other.py": "import torchaudio"})
    assert [listed.name for listed in read_project(root / "train.py").dependencies] == ["numpy", "torch"]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("pip install torch==2.0.1; pip install torch==2.1.2", ["torch==2.1.2"]),
        (f"pip install torch==2.1.2 -i {INDEX}/cu118 && pip install 'torch>=2'", ["torch==2.1.2+cu118"]),
        (f"pip install torch==2.1.2 -i {INDEX}/cu118 && pip install -U torch", ["torch"]),
        (f"pip install torch==2.1.2 -i {INDEX}/cpu; pip install --force-reinstall torch==2.1.2", ["torch==2.1.2"]),
        ("pip install torch timm; pip uninstall -y timm", ["torch"]),
        (
            f"pip install torch==2.1.2 --extra-index-url {INDEX}/cu118; pip install torchvision==0.16.2",
            ["torch==2.1.2+cu118", "torchvision==0.16.2"],
        ),
        (f"PIP_INDEX_URL={INDEX}/cpu pip install torch==2.1.2", ["torch==2.1.2+cpu"]),
        (f"pip config set global.index-url {INDEX}/cpu; pip install torch==2.1.2", ["torch==2.1.2+cpu"]),
        ("uv pip install -p 3.11 torch==2.6.0 --torch-backend=cu126", ["torch==2.6.0+cu126"]),
        ("ALL='timm numpy<2'; bash -lc \"conda run -n gpu pip install $ALL\"", ["numpy<2", "timm"]),
        ("conda install -y pytorch==2.1.2 cpuonly -c pytorch", ["torch==2.1.2+cpu"]),
        ("conda install cpuonly; pip install torch==2.1.2", ["torch==2.1.2"]),
        ("echo pip install jax; pip install --dry-run jax; pip install timm", ["timm"]),
    ],
)
def test_commands_are_followed_in_order(tree, commands, expected):
    assert pins(tree({"install.sh": commands}) / "install.sh") == expected


@pytest.mark.parametrize(
    "command",
    [
        "pip install torch==$(cat version)",
        "pip install torch -i $MIRROR",
        'if [ "$GPU" ]; then pip install jax; else pip install numba; fi',
        '[ -n "$GPU" ] && pip install jax',
        "git clone https://example.invalid/x.git && cd x && pip install -r more.txt",
        "pip install -r ../outside.txt",
        "pip install -r link.txt",
        "poetry install",
        "su me -c 'pip install jax'",
    ],
)
def test_a_step_that_cannot_be_followed_is_named(tree, monkeypatch, command):
    monkeypatch.setenv("MIRROR", f"{INDEX}/cpu")
    root = tree({"p/install.sh": f"pip install timm\n{command}", "p/more.txt": "jax", "outside.txt": "jax"})
    (root / "p/link.txt").symlink_to(root / "outside.txt")
    read = read_pins(root / "p/install.sh")
    assert read.limits.unread[0].startswith("install.sh:2: ")
    assert set(map(str, read.requirements)) - {"torch"} == {"timm"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FROM x\nWORKDIR /app\nCOPY deps/ ./d/\nRUN pip install -r d/gpu.txt", ["timm"]),
        ("FROM x\nCOPY deps/gpu.txt /tmp/r.txt\nRUN cd /tmp && pip install -qr r.txt", ["timm"]),
        ("FROM x\nRUN --mount=type=bind,source=deps/gpu.txt,target=/r.txt pip install -r /r.txt", ["timm"]),
        ("FROM x\nCOPY . /src\nRUN pip install -e '/src[gpu]'", ["jax", "numpy"]),
        ('FROM x\nENV V 1.0\nRUN ["pip", "install", "a<2"]\nrun <<EOF\npip install b==$V\nEOF', ["a<2", "b==1.0"]),
        (
            "FROM x AS base\nRUN pip install a\nFROM base AS test\nRUN pip install b\n"
            "FROM y AS venv\nRUN pip install c\nFROM base\nCOPY --from=venv /v /v",
            ["a", "c"],
        ),
        (
            "FROM pytorch/pytorch:2.1.2-cuda11.8-cudnn8-runtime\nRUN pip install torch timm",
            ["timm", "torch==2.1.2+cu118"],
        ),
    ],
)
def test_dockerfiles(tree, text, expected):
    package = '[project]\nname = "demo"\ndependencies = ["numpy"]\noptional-dependencies.gpu = ["jax"]'
    root = tree({"docker/Dockerfile.gpu": text, "deps/gpu.txt": "timm", "pyproject.toml": package, ".git/HEAD": ""})
    assert pins(root / "docker/Dockerfile.gpu") == expected


def test_a_step_that_cannot_be_followed_makes_the_verdict_unknown(cli, tree):
    for more, verdict in (("", "works"), ("RUN uv sync", "unknown")):
        path = tree({"Dockerfile": f"FROM python:3.11\nRUN pip install torch==2.5.1\n{more}"}) / "Dockerfile"
        assert cli("check", "-r", path, *MACHINE, "--json").json["verdict"] == verdict


def test_a_script_of_the_project_is_followed(tree):
    root = tree({"Dockerfile": "FROM x\nCOPY . .\nRUN bash a.sh", "a.sh": "./b.sh; ./a.sh", "b.sh": "pip install timm"})
    assert pins(root / "Dockerfile") == ["timm"]


def test_colours_and_hard_spaces_in_a_paste(tree):
    assert pins(tree({"list.txt": "\x1b[01;31m\x1b[Ktorch\x1b[m\x1b[K\u00a0 2.1.2"}) / "list.txt") == ["torch==2.1.2"]


def test_a_notebook_keeps_the_directory_of_a_magic_and_not_of_a_shell(tree):
    cells = notebook(
        "!cd gone\n%cd deps", "%%bash\npip install -r gpu.txt", "if a:\n  !pip install b\nelse:\n  !pip install c"
    )
    read = read_pins(tree({"a.ipynb": cells, "deps/gpu.txt": "timm"}) / "a.ipynb")
    assert (list(map(str, read.requirements)), len(read.limits.unread)) == (["timm"], 2)


def test_pixi_gives_each_platform_its_own_entry(cli, tree):
    text = """
        [workspace]
        platforms = ["linux-64", "win-64"]
        [pypi-dependencies]
        torch = "==2.5.1"
        [target.unix.pypi-dependencies]
        torch = "==1.7.0"
    """
    flags = ("check", "-r", tree({"pixi.toml": text}) / "pixi.toml", "--gpu", "h100", "--platform")
    assert "torch 1.7.0" in cli(*flags, "linux").out and "torch 1.7.0" not in cli(*flags, "windows").out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("list.txt", "torch 2.1.2\nand then it broke", "list.txt:2: 'and then it broke' is not a row"),
        ("r.txt", "torch==2.1.2 or newer", "is not a requirement"),
        ("train.py", "# /// script\n# dependencies = [\n#  'a >']\n# ///", "train.py:3: "),
        ("a.ipynb", '{"cells": 1}', "cells must be a list"),
        ("a.ipynb", "[" * 5000, "not valid JSON"),
        ("pixi.lock", "environments: " + "[" * 5000, "not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(cli, tree, name, text, message):
    result = cli("check", "-r", tree({name: text}) / name, *MACHINE)
    assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "# nothing"),
        ("train.py", "import torch"),
        ("other.toml", "a = 1"),
        ("a.ipynb", notebook("print(1)")),
        ("Dockerfile", "FROM x\nRUN uv sync"),
    ],
)
def test_a_file_that_gives_nothing_is_unknown_and_says_so(cli, tree, name, text):
    result = cli("check", "-r", tree({name: text}) / name, *MACHINE)
    assert (result.code, "unknown" in result.out, f"found no requirements in {name}" in result.out) == (0, True, True)


def test_the_compilers_of_a_locks_header_are_kept(tree):
    text = "# Written by envpin lock.\n# Target: --gpu a100 --clang 17 --msvc 19.38 --python 3.11\nnumpy==1.26.4"
    expected = {"gpu": ["a100"], "clang": "17", "msvc": "19.38", "python": "3.11"}
    assert read_pins(tree({"r.txt": text}) / "r.txt").target == expected


@pytest.mark.skipif(sys.platform != "linux", reason="paths this long need Linux")
def test_a_tree_1100_directories_deep(tree):
    root = tree({"requirements.txt": "numpy"})
    folders = [root.joinpath(*["d"] * depth) for depth in range(1, 1101)]
    for folder in folders:
        os.mkdir(folder)
    (folders[-1] / "a.py").write_text("import torch")
    try:
        assert [listed.name for listed in read_project(root).dependencies] == ["numpy", "torch"]
    finally:
        (folders[-1] / "a.py").unlink()
        for folder in reversed(folders):
            folder.rmdir()


def test_includes_1100_deep(tree):
    groups = "".join(f'g{depth} = [{{include-group = "g{depth + 1}"}}]\n' for depth in range(1100))
    root = tree(
        {"pyproject.toml": f"[dependency-groups]\n{groups}", **{f"{n}.txt": f"-r {n + 1}.txt" for n in range(60)}}
    )
    for path, chosen in ((root, ["g0"]), (root / "0.txt", [])):
        with pytest.raises(InputError, match="nested too deeply"):
            read_project(path, groups=chosen)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    chance, outcomes = random.Random(name), set()
    pieces = [*"\\#;@[]()'\"=<>!~,:/.%&${}*- \t\n1", "", "--", "<<E", "FROM ", "pip install ", "://"]
    for _ in range(60):
        text = list(SAMPLES[name])
        for _ in range(chance.randint(0, 3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randint(0, 6)] = chance.choice(pieces)
        (tmp_path / name).write_text("".join(text))
        try:
            outcomes.add(bool(read_project(tmp_path / name, code=False).dependencies))
        except InputError:
            outcomes.add(False)
    assert True in outcomes
