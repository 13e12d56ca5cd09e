"""`resolve`, `check`, `lock` and `doctor` give one answer for the same pins and machine."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from host.fakes import Venv
from lock.conftest import FROZEN, NUMPY, ON_PYTORCH_INDEX, PYTHON, RELEASES, small_matrix, world  # noqa: F401
from lock.fake_index import wheel

OVERLAPPING = ["opencv-python==4.10.0.84", "opencv-python-headless==4.9.0.80", "opencv-contrib-python==4.10.0.84"]
TAGGED = ["foo-ops==1.0+pt112", "foo-ops==1.0+pt21", "foo-ops==1.0+torch2.5"]
VISION = {release[0]: release[-1] for release in RELEASES}


@st.composite
def pin_sets(draw):
    """Exact pins that agree often enough for every verdict to come up."""
    torch, variant = draw(st.sampled_from([*ON_PYTORCH_INDEX, *((release, "") for release in VISION)]))
    tag = f"+{variant}" if variant else ""
    visions = [[], [f"torchvision=={VISION[torch]}{tag}"], [] if tag else ["torchvision==0.17.2"]]
    return [
        f"torch=={torch}{tag}",
        f"numpy=={draw(st.sampled_from(NUMPY[:3]))[0]}",
        *draw(st.sampled_from(visions)),
        *draw(st.lists(st.sampled_from(OVERLAPPING), unique=True)),
        *draw(st.sampled_from([[], [], [], *([pin] for pin in TAGGED)])),
    ]


@pytest.fixture
def stocked(world, tmp_path, monkeypatch):  # noqa: F811
    for pin in (*OVERLAPPING, *TAGGED):
        world.index.add(wheel(*pin.split("==")))
    (tmp_path / "overlay").mkdir()
    shutil.copy(FROZEN / "overlaps.toml", tmp_path / "overlay")
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path / "overlay"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return world


def verdict_of(result):
    """`resolve` and `lock` print no verdict: they refuse, or they warn of what is unknown."""
    assert result.code in (0, 1), result.err
    if "verdict" in result.json:
        return result.json["verdict"]
    findings = {(finding["cause"], finding["severity"]) for finding in result.json["findings"]}
    return "broken" if result.code else "unknown" if ("not-judged", "warning") in findings else "works"


def answers(stocked, pins, gpu, driver):
    folder = Path(tempfile.mkdtemp(dir=stocked.root))
    (folder / "requirements.txt").write_text("\n".join(pins))
    venv = Venv(Path(tempfile.mkdtemp(dir=stocked.root.parent)))
    for pin in pins:
        venv.add(*pin.split("=="))
    target = ["--gpu", gpu, "--driver", driver, "--python", PYTHON, "--platform", "linux", "--json"]
    # To `check` and `doctor` a version without a tag is PyPI's build; the other two would be free to add one.
    index = [] if "+" in pins[0] else ["--pypi-only"]
    return {
        "check": verdict_of(stocked.cli("check", *pins, *target)),
        "doctor": verdict_of(stocked.cli("doctor", "--venv", venv.path, *target)),
        "resolve": verdict_of(stocked.cli("resolve", *pins, *target, *index)),
        "lock": verdict_of(stocked.cli("lock", folder, *target, *index)),
    }


@pytest.mark.parametrize(
    ("pins", "verdict"),
    [
        (OVERLAPPING[:1], "works"),
        (OVERLAPPING[:2], "unknown"),
        (["foo-ops==1.0+pt21"], "works"),
        (["foo-ops==1.0+pt112"], "broken"),
        (["foo-ops==1.0+pt112", *OVERLAPPING], "broken"),
    ],
)
def test_overlaps_and_local_tags(stocked, pins, verdict):
    said = answers(stocked, ["torch==2.1.2", "numpy==1.26.4", *pins], "a100", "550")
    assert said == dict.fromkeys(said, verdict)


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    phases=(Phase.explicit, Phase.generate),
    suppress_health_check=(HealthCheck.function_scoped_fixture, HealthCheck.too_slow),
)
@given(pins=pin_sets(), gpu=st.sampled_from(["t4", "a100", "gtx1080"]), driver=st.sampled_from(["550", "470"]))
@example(pins=["torch==2.5.1+cu118", "numpy==2.0.0", *OVERLAPPING[1:], TAGGED[2]], gpu="a100", driver="470")
def test_all_commands_agree(stocked, pins, gpu, driver):
    said = answers(stocked, pins, gpu, driver)
    assert len(set(said.values())) == 1, said
