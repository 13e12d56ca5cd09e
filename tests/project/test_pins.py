"""What `envpin check -r` is given."""

import pytest

from envpin.cli.pre_commit import check_each
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.project.pins import read_pins
from envpin.solve.check import check

INDEX = "https://example.invalid/pytorch/whl"
UV_LOCK = """
    version = 1
    [[package]]
    name = "demo"
    version = "0.1"
    source = { editable = "." }
    [[package]]
    name = "numpy"
    version = "2.0.2"
    resolution-markers = ["python_full_version < '3.10'"]
    [[package]]
    name = "torch"
    version = "2.5.1+cu124"
"""
POETRY_LOCK = f"""
    [[package]]
    name = "torch"
    version = "2.1.2"
    source = {{ type = "legacy", url = "{INDEX}/cu118" }}
"""


@pytest.mark.parametrize(
    ("name", "text", "pins", "complete"),
    [
        ("r.txt", "torch==2.1.2\nnumpy", ["torch==2.1.2", "numpy"], False),
        ("r.txt", f"-i {INDEX}/cu118\ntorch==2.1.2\nnumpy==1.26.4", ["torch==2.1.2+cu118", "numpy==1.26.4"], False),
        (
            "r.txt",
            "https://example.invalid/torch-2.1.2%2Bcpu-cp311-cp311-linux_x86_64.whl",
            ["torch==2.1.2+cpu"],
            False,
        ),
        ("freeze", "MarkupSafe==2.1\nmpmath==1.3".encode("utf-16"), ["markupsafe==2.1", "mpmath==1.3"], True),
        ("uv.lock", UV_LOCK, ['numpy==2.0.2; python_full_version < "3.10"', "torch==2.5.1+cu124"], True),
        ("poetry.lock", POETRY_LOCK, ["torch==2.1.2+cu118"], True),
        (
            "pylock.toml",
            'lock-version = "1.0"\n[[packages]]\nname = "torch"\nversion = "2.9.0"',
            ["torch==2.9.0"],
            True,
        ),
    ],
)
def test_pins(tree, name, text, pins, complete):
    read = read_pins(tree({name: text}) / name)
    assert (list(map(str, read.requirements)), read.complete) == (pins, complete)


def test_an_unpinned_torch_takes_its_cuda_from_its_only_index(tree):
    assert read_pins(tree({"r.txt": f"-i {INDEX}/cu118\ntorch"}) / "r.txt").target == {"cuda": "11.8"}


def test_the_hook_judges_each_file_by_itself(tree, capsys):
    root = tree({"old.txt": "torch==1.7.0", "new.txt": "torch==2.5.1", "newer.txt": "torch==2.6.0"})
    flags = ["--gpu", "h100", "--platform", "linux"]
    assert check_each([*flags, str(root / "new.txt"), str(root / "newer.txt")]) == 0
    assert check_each([*flags, str(root / "old.txt"), str(root / "new.txt")]) == 1
    assert "arch-not-in-build" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text", "pin"),
    [
        ("r.txt", f"-i {INDEX}/cpu\ntorch>=2.5,<2.6", "torch==2.5.1+cpu"),
        ("r.txt", f"--extra-index-url {INDEX}/cu118\ntorch~=2.5.0", "torch==2.5.1+cu118"),
        ("r.txt", f"-f {INDEX}/torch_stable.html\ntorch==2.0.1", "torch==2.0.1+unknown"),
        ("e.yml", "dependencies: [pytorch=2.1.2, cpuonly]", "torch==2.1.2+cpu"),
        ("r.txt", "git+https://example.invalid/org/Detectron2.git", "detectron2"),
    ],
)
def test_the_build_is_the_one_that_an_installer_would_take(tree, name, text, pin):
    assert list(map(str, read_pins(tree({name: text}) / name).requirements)) == [pin]


def test_a_file_for_another_python_or_platform_is_broken(tree):
    matrix, wheel = Matrix.load(), "https://example.invalid/torch-2.5.1%2Bcu121-cp310-cp310-win_amd64.whl"
    root = tree(
        {"pyproject.toml": '[project]\nrequires-python = ">=3.13"\ndependencies = ["torch==2.4.1"]', "r.txt": wheel}
    )
    for name, cause in (("pyproject.toml", "python-unsupported"), ("r.txt", "platform-unsupported")):
        pins = read_pins(root / name, matrix)
        verdict = check(
            pins.requirements, make_target(matrix, "a100", "linux", driver="550"), matrix, limits=[pins.limits]
        )
        assert (verdict.verdict, verdict.findings[0].cause) == ("broken", cause)


def test_a_malformed_url_is_bad_input(cli, tmp_path):
    source = '[package.source]\ntype = "legacy"\nurl = "http://["\n'
    (tmp_path / "poetry.lock").write_text(f'[[package]]\nname = "torch"\nversion = "2.5.1"\n{source}')
    result = cli("check", "-r", tmp_path / "poetry.lock")
    assert (result.code, "is not a URL" in result.err) == (2, True)
