"""What lock prints and writes, against a loopback index."""

import re
import shutil

import pytest

from lock.fake_index import sdist, wheel

TARGET = "--gpu a100 --driver 550 --python 3.11"
OLD_PINS = "torch==1.7.0\ntorchvision==0.8.1\nnumpy==1.19.2\n"
# The project's requirements.txt, and the flags.
SCENARIOS = {
    "plain": ("torch==2.1.2\nnumpy\n", TARGET),
    "pytorch-index": ("torch\ntorchvision\n", "--gpu a100 --driver 470 --python 3.11"),
    "indirect-torch": ("trainer\n", TARGET),
    "torch-held-back": ("torch\ntrainer==2.0\n", TARGET),
    "indirect-torch-cannot-run": ("trainer==1.0\n", "--gpu h100 --python 3.11"),
    "old-pins": (OLD_PINS, "--gpu h100 --python 3.11"),
    "old-pins-relaxed": (OLD_PINS + "trainer==1.0\n", "--gpu h100 --python 3.11 --relax"),
    "as-of": ("torch\nnumpy\n", f"{TARGET} --as-of 2024-01-15"),
    "as-of-relaxed": ("torch==1.7.0\nnumpy\n", "--gpu h100 --python 3.11 --as-of 2021-01-01 --relax"),
    "conflict": ("picky\nfilelock==3.0.0\n", TARGET),
    "no-such-package": ("torch\nnowhere\n", TARGET),
    "python-by-wheels": ("legacy\n", "--gpu a100"),
    "source-package": ("vocoder\n", f"{TARGET} --no-build"),
    "glibc": ("native\n", f"{TARGET} --glibc 2.28"),
    "bad-line": ("torch=2\n", TARGET),
}


@pytest.fixture
def project(world):
    for file in (
        wheel("trainer", "1.0", ["torch==1.7.0"]),
        wheel("trainer", "2.0", ["torch>=2,<2.2", "numpy"]),
        wheel("picky", "1.0", ["filelock>=3.16"]),
        wheel("legacy", "1.0", ["speedups<2"]),
        wheel("speedups", "1.0", tag="cp39-cp39-manylinux2014_x86_64"),
        wheel("native", "1.0", tag="py3-none-manylinux2014_x86_64"),
        wheel("native", "2.0", tag="py3-none-manylinux_2_34_x86_64"),
        sdist("vocoder", "1.0", ["numpy"], more={"vocoder/__init__.py": "import pkg_resources"}),
    ):
        world.index.add(file)
    return world


def written(world):
    """Bytes, not text, so that a changed line end shows. Only the index's port is taken out."""
    files = sorted(world.files().items()) if world.out.exists() else ()
    return "".join(f"\n--- {name}\n{re.sub(rb'127.0.0.1:[0-9]+', b'INDEX', data).decode()}" for name, data in files)


@pytest.mark.parametrize("name", SCENARIOS)
def test_lock(name, project, transcript, snapshot):
    requirements, flags = SCENARIOS[name]
    project.write({"requirements.txt": requirements})
    shown = transcript(f"lock project {flags}", lambda: shutil.rmtree(project.out, ignore_errors=True))
    assert shown + written(project) == snapshot


def test_locking_again(project, transcript, snapshot):
    project.lock("torch<2.2\nnumpy\n", python="3.11")
    shown = [transcript("lock project --locked")]
    project.write({"requirements.txt": "torch\nnumpy\npicky\n"})
    shown += [transcript("lock project --locked"), transcript(f"lock project {TARGET}")]
    assert "\n".join(shown) + written(project) == snapshot


def test_dockerfile(project, transcript, snapshot):
    project.write({"requirements.txt": "torch==2.1.2\nnumpy\n"})
    shown = transcript(f"dockerfile project {TARGET} --force")
    assert f"{shown}\n--- Dockerfile\n{(project.root / 'Dockerfile').read_text()}" == snapshot


@pytest.mark.parametrize("name", ["torch-held-back", "old-pins-relaxed", "python-by-wheels", "source-package"])
def test_the_rounds_that_verbose_logs(name, project, snapshot):
    requirements, flags = SCENARIOS[name]
    project.write({"requirements.txt": requirements})
    log = project.cli("lock", "project", "--verbose", *flags.split()).err
    assert "".join(re.findall(r"(?m)^debug: round .*\n", log)) == snapshot
