"""What a project's imports and instructions say, beyond its dependency files."""

import pytest

from envpin.matrix.store import Matrix
from envpin.project import code
from envpin.project.code import Code
from envpin.project.read import read_project


@pytest.fixture
def read(tree):
    def run(files, **options):
        project = read_project(tree(files), matrix=Matrix.load(), **options)
        project.added = sorted(str(need.requirement) for need in project.dependencies if need.inferred)
        project.said = "\n".join([*project.noticed, *project.left_out])
        return project

    return run


def test_what_the_main_code_always_imports_is_added_and_the_rest_only_named(read):
    script = """
        '''Usage:
        import pandas
        '''
        import os, yaml as y
        from net.deep import layers
        from PIL import (
            Image,  # import scipy
        )
        try:
            import wandb
        except ImportError:
            pass
        import nobody_knows
    """
    files = {"requirements.txt": "tqdm", "train.py": script, "net/deep/layers.py": "from . import ops"}
    files |= {"net/deep/ops.py": "import einops, tqdm", "tools/draw.py": "import matplotlib.pyplot"}
    project = read(files)
    assert project.added == ["einops", "pillow", "pyyaml"]
    assert "added einops: net/deep/ops.py imports einops" in project.said
    assert "matplotlib: imported only by side scripts" in project.said and "the imports nobody_knows" in project.said


@pytest.mark.parametrize(
    "files",
    [
        {"datasets/coco.py": "", "train.py": "from datasets.coco import build"},
        {"datasets.py": "", "train.py": "import datasets"},
        {"lib/trainer.py": "", "train.py": "import sys\nsys.path.append('lib')\nimport trainer"},
        {"train.py": "import cv2", "requirements.txt": "opencv-python-headless"},
        {"train.py": "import PIL", "requirements.txt": "pillow-simd"},
        {"train.py": "import timm", "requirements.txt": "git+https://example.invalid/me/timm.git"},
        {"train.py": "import clip, nvdiffrast.torch"},
        {"cog.yaml": "", "predict.py": "import einops", "test_all.py": "import pytest"},
    ],
)
def test_nothing_is_added_for_an_own_module_a_listed_twin_or_on_a_guess(read, files):
    assert read({"requirements.txt": "tqdm", **files}).added == []


def test_a_script_that_the_readme_runs_is_main_code(read):
    files = {"requirements.txt": "tqdm", "scripts/sample.py": "import einops", "scripts/other.py": "import scipy"}
    assert read({**files, "README.md": "    python scripts/sample.py --n 1"}).added == ["einops"]


README = """
    # Demo
    Do NOT use `pip install wrong-one`.
    ```bash
    conda create -n demo python=3.9
    cd demo && pip install torch==2.0.1+cu118 rare-thing \\
        "einops>=0.6" --index-url https://stranger.invalid/simple
    pip install git+https://stranger.invalid/extra.git
    pip install flash-attn demo
    pip install "unclosed ==
    ```
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_without_dependency_files_the_readme_is_read_but_not_its_urls(read, encoding):
    text = "\r\n".join(line.removeprefix("    ") for line in README.split("\n")).encode(encoding)
    project = read({"ReadMe.MD": text, "pyproject.toml": '[project]\nname = "demo"\nversion = "1"'})
    assert (project.added, project.python_hint) == (["einops>=0.6", "rare-thing", "torch==2.0.1"], "3.9")
    assert (project.indexes, project.links, {need.index for need in project.dependencies}) == ([], [], {""})
    assert "extra.git, which --allow-urls would add" in project.said and "flash-attn, which must be" in project.said


def test_a_flag_admits_the_readmes_urls(read):
    project = read({"README.md": README}, allow_urls=True)
    assert [link.location for link in project.links] == ["https://stranger.invalid/extra.git"]
    assert [index.url for index in project.indexes] == ["https://stranger.invalid/simple"]


def test_beside_dependency_files_the_readme_speaks_only_of_what_is_imported_and_unlisted(read):
    project = read({"README.md": README, "requirements.txt": "einops", "train.py": "import einops, rare_thing"})
    assert project.added == ["rare-thing"]


def test_a_branch_of_an_install_script_counts_if_the_code_imports_from_it(read):
    script = """
        V=$(python -c "import torch; print(torch.__version__)")
        if [ "$BASIC" = true ]; then pip install einops rare-thing plugin; fi
        if [ "$DEMO" = true ]; then pip install gradio; fi
    """
    project = read({"setup.sh": script, "train.py": "import einops, rare_thing"})
    assert project.added == ["einops", "plugin", "rare-thing"]


def test_a_dockerfile_is_read_where_nothing_else_speaks(read):
    assert read({"Dockerfile": "FROM python:3.10\nRUN pip install timm==0.9.2"}).added == ["timm==0.9.2"]


def test_a_readme_reaches_no_file_and_no_variable_outside_the_project(tree, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    readme = "pip install -r ../secret.txt\npip install einops git+https://me:${TOKEN}@stranger.invalid/a.git"
    root = tree({"secret.txt": "private-name", "repo/README.md": readme, "outside.py": "import scipy"}) / "repo"
    (root / "linked.py").symlink_to(root.parent / "outside.py")
    project = read_project(root, matrix=Matrix.load(), allow_urls=True)
    assert [need.name for need in project.dependencies] == ["einops"] and "hunter2" not in repr(project)


@pytest.mark.parametrize(
    ("settings", "names"),
    [("", []), ("[tool.uv]", ["pytest"]), ("[tool.uv]\ndefault-groups = ['gpu']", ["torch"])],
)
def test_the_groups_that_uv_sync_installs_are_read(read, settings, names):
    groups = "[dependency-groups]\ndev = ['pytest']\ngpu = ['torch']\n"
    project = read({"pyproject.toml": f"[project]\nname = 'a'\ndependencies = ['tqdm']\n{groups}{settings}"})
    assert [need.name for need in project.dependencies] == ["tqdm", *names]


def test_a_separate_list_for_torch_is_read(read):
    project = read({"requirements/base.txt": "tqdm", "requirements/torch.txt": "torch==2.1.2"})
    assert list(map(str, project.requirements)) == ["tqdm", "torch==2.1.2"]


@pytest.mark.parametrize(
    ("files", "built"),
    [
        ({"kernels/a.cu": ""}, []),
        ({"third_party/x/a.cu": "", "third_party/x/setup.py": "CUDAExtension()"}, []),
        ({"ops/src/a.cu": "", "ops/setup.py": "CUDAExtension()", "other/b.cu": ""}, ["ops/src/a.cu"]),
        ({"ops/a.cu": "", "ops/load.py": "from torch.utils.cpp_extension import load"}, ["ops/a.cu"]),
    ],
)
def test_only_cuda_files_that_something_builds_count(read, files, built):
    assert read({"requirements.txt": "torch", **files}).cuda_sources == built


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("import torch\ntorch.load(path(a), map_location='cpu')", True),
        ("from torch import load as read\nread(path)", True),
        ("import torch\ntorch.load(path(a),\n    weights_only=False)", False),
        ("import torch\ntorch.load(path, **options)", False),
        ("import torch, json\njson.load(file)  # torch.load(path)\nmy.torch.load(path)", False),
    ],
)
def test_a_call_is_told_by_its_full_name_and_its_keywords(tree, text, used):
    assert Code(tree({"a.py": text})).uses("torch.load(!weights_only)") is used


def test_past_its_budget_the_search_does_not_call_a_name_unused(tree, monkeypatch):
    monkeypatch.setattr(code, "_MOST_FILES", 1)
    assert Code(tree({"a.py": "", "b.py": "from torch import stft"})).uses("torch.stft") is None


def test_a_librarys_modules_are_main_code_except_for_its_extras(read):
    files = {"lib/__init__.py": "import tqdm", "lib/core.py": "import einops", "lib/to_tf.py": "import tensorflow"}
    files["setup.py"] = "from setuptools import setup\nsetup(name='lib', extras_require={'tf': ['tensorflow']})"
    assert read(files).added == ["einops", "tqdm"]
    assert read({"run.py": "import lib"}).added == ["tqdm"]
