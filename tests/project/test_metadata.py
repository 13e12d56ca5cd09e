"""pyproject.toml, setup.cfg, setup.py, conda's file, and what the code itself shows."""

from pathlib import Path

import pytest

from envpin.project.poetry import to_specifier
from envpin.project.read import read_project
from envpin.util.errors import InputError

SHARED = Path(__file__).parents[2].parent / "shared" / "projects"


def listed(project):
    return sorted(map(str, project.requirements))


PEP_621 = """
    [project]
    name = "Demo"
    requires-python = ">=3.9"
    dependencies = ["torch", "library"]
    [project.optional-dependencies]
    train = ["deepspeed"]
    all = ["demo[train]", "wandb"]
    [dependency-groups]
    lint = ["ruff"]
    dev = ["pytest", { include-group = "lint" }]
    [tool.uv]
    constraint-dependencies = ["numpy<2"]
    override-dependencies = ["protobuf==4.25"]
    [tool.uv.sources]
    torch = { index = "gpu" }
    library = { git = "https://example.invalid/library.git", tag = "v2" }
    [[tool.uv.index]]
    name = "gpu"
    url = "https://example.invalid/pytorch/whl/cu124"
    explicit = true
"""


def test_pep_621_with_uv(tree):
    project = read_project(tree({"pyproject.toml": PEP_621}))
    assert [(one.name, one.index) for one in project.dependencies] == [("torch", project.indexes[0].url)]
    assert [(link.name, link.kind, link.revision) for link in project.links] == [("library", "git", "v2")]
    assert [str(one.requirement) for one in (*project.constraints, *project.overrides)] == ["numpy<2", "protobuf==4.25"]
    assert project.left_out == [
        "the extras all, train: add one with --extra",
        "the groups dev, lint: add one with --group",
    ]


def test_extras_and_groups_include_one_another(tree):
    root = tree({"pyproject.toml": PEP_621})
    assert listed(read_project(root, ["All"], ["dev"])) == ["deepspeed", "pytest", "ruff", "torch", "wandb"]
    with pytest.raises(InputError, match="It has: all, train"):
        read_project(root, ["nope"])


def test_poetry(tree):
    text = """
        [tool.poetry.dependencies]
        python = "^3.10"
        torch = { version = "~2.1", source = "gpu" }
        numpy = [{ version = "^1.24", python = "<3.12" }, { version = "*", python = ">=3.12" }]
        wandb = { version = "*", optional = true }
        part = { path = "part", develop = true }
        [tool.poetry.extras]
        log = ["wandb"]
        [tool.poetry.group.test.dependencies]
        pytest = "8.*"
        [[tool.poetry.source]]
        name = "gpu"
        url = "https://example.invalid/pytorch/whl/cu118"
        priority = "explicit"
    """
    root = tree({"pyproject.toml": text, "poetry.lock": '[[package]]\nname = "numpy"\nversion = "1.25.0"'})
    project = read_project(root)
    numpy = ['numpy; python_version >= "3.12"', 'numpy<2,>=1.24; python_version < "3.12"']
    assert listed(project) == [*numpy, "torch<2.2,>=2.1"]
    assert (project.requires_python, project.preferences) == ("<4,>=3.10", {"numpy": "1.25.0"})
    assert (project.links[0].location, project.links[0].editable) == (str(root / "part"), True)
    assert {"wandb", "pytest==8.*"} < set(listed(read_project(root, ["log"], ["test"])))


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("^0.2.3", "<0.3,>=0.2.3"),
        ("^0.0.3", "<0.0.4,>=0.0.3"),
        ("~1", "<2,>=1"),
        ("1.2.3", "==1.2.3"),
        (">= 1.2 < 1.5", "<1.5,>=1.2"),
        ("^1.2 || ^2.0", "<3,>=1.2"),
    ],
)
def test_poetry_ranges(constraint, specifier):
    assert to_specifier(constraint, "here") == specifier


def test_setup_cfg(tree):
    text = """
        [options]
        python_requires = >=3.8
        install_requires =
            torch>=2.0  # the framework
            colorama; sys_platform == "win32"
        [options.extras_require]
        plot = matplotlib; seaborn
    """
    project = read_project(tree({"setup.cfg": text}), ["plot"])
    assert listed(project) == ['colorama; sys_platform == "win32"', "matplotlib", "seaborn", "torch>=2.0"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("BASE = ['a']\nBASE.append('b')\nBASE += ['c']\nsetup(install_requires=BASE + ['d'])", "a b c d"),
        ("options = dict(install_requires=['a'])\nif __name__ == '__main__':\n  setuptools.setup(**options)", "a"),
        ("def main():\n  needs = ['a']\n  setup(install_requires=needs)\nmain()", "a"),
        ("with open('deps/run.txt') as f:\n  needs = f.read().splitlines()\nsetup(install_requires=needs)", "listed"),
        ("setup(install_requires=[str(r) for r in parse(open(os.path.join(HERE, 'deps', 'run.txt')))])", "listed"),
        ("def needs():\n  return read('deps/run.txt')\nsetup(install_requires=needs() + ['a'])", "a listed"),
        (
            "n = []\nfor line in open('deps/run.txt'):\n  if line:\n    n.append(line)\nsetup(install_requires=n)",
            "listed",
        ),
        (
            "n = []\nif sys.platform != 'win32':\n  n.append('a')\nsetup(install_requires=n)",
            'a; sys_platform != "win32"',
        ),
    ],
)
def test_setup_py_is_followed_without_running_it(tree, script, expected):
    project = read_project(tree({"setup.py": f"open(__file__ + '.ran', 'w')\n{script}", "deps/run.txt": "listed"}))
    assert (" ".join(listed(project)), project.complete) == (expected, True)
    assert not (project.root / "setup.py.ran").exists()


def test_what_setup_py_computes_is_reported(tree):
    project = read_project(tree({"setup.py": "setup(install_requires=['a',\n f'b=={version()}'])"}))
    assert (listed(project), project.complete) == (["a"], False)
    assert project.left_out == ["setup.py:2: requirements that only running it would tell"]


def test_conda(tree):
    text = """
        dependencies:
          - python=3.8.5
          - pytorch::pytorch=1.7
          - torchvision==0.8.1
          - cudatoolkit=11.0
          - numpy >=1.19, <1.24
          - scipy=1.5.2=py38h0b6359f_0
          - pillow=8.0
          - ffmpeg
          - gnutls=3.6.15=he1e5248_0
          - pip
          - pip:
            - pillow==9.0.0
            - -r more.txt
    """
    project = read_project(tree({"environment.yml": text, "more.txt": "einops"}))
    assert listed(project) == [
        "einops",
        "numpy<1.24,>=1.19",
        "pillow==9.0.0",
        "scipy==1.5.2.*",
        "torch==1.7.*",
        "torchvision==0.8.1",
    ]
    assert (project.python, project.cuda) == ("3.8.5", "11.0")
    assert project.left_out[0].endswith("ffmpeg, gnutls")


def test_unlisted_imports_and_cuda_files_are_noticed(tree):
    files = {
        "requirements.txt": "torchvision",
        "train.py": "import os, torch\nfrom torchvision import ops\ntry:\n    import torchaudio\nexcept: pass",
        "ops/src/attention.cu": "",
        "env/pyvenv.cfg": "",
        "env/other.cu": "",
    }
    project = read_project(tree(files))
    assert (listed(project), project.cuda_sources) == (["torch", "torchvision"], ["ops/src/attention.cu"])


def test_dash_e_dot_reads_the_project_with_its_extras(tree):
    project = read_project(tree({"pyproject.toml": PEP_621, "requirements.txt": "-e .[train]", "demo.py": ""}))
    assert (listed(project), project.installable) == (["deepspeed", "torch"], True)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared projects")
def test_real_projects_are_read():
    projects = [read_project(folder) for folder in SHARED.iterdir() if folder.is_dir()]
    assert projects and all(len(project.dependencies) >= 10 and project.complete for project in projects)
