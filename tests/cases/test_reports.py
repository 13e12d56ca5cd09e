"""`check` against real reports, which are kept outside this repository."""

from pathlib import Path

import pytest

import envpin
from envpin.matrix.store import Matrix
from envpin.util.files import read_toml

REPORTS = Path(__file__).resolve().parents[3] / "shared" / "cases" / "reports.toml"

pytestmark = pytest.mark.skipif(not REPORTS.exists(), reason="the real reports are not beside this checkout")

# The report omits the variant, and a pin without a tag means PyPI's build. That one is CUDA 10.2 and cannot have run
# on the reporter's Ampere card, so the report is judged with the only variant that can have.
UNSTATED_VARIANTS = {"rtx3090-torch171-detectron2-04": ("+cu110", ("torch==", "torchvision=="))}


@pytest.fixture(scope="module")
def judged():
    matrix = Matrix.load()
    cases = [case for case in read_toml(REPORTS)["case"] if case["env"].get("packages")]
    return [(case, check(case, matrix)) for case in cases]


def check(case, matrix):
    flags = dict(case["env"])
    tag, untagged = UNSTATED_VARIANTS.get(case["id"], ("", ()))
    pins = [pin + tag if pin.startswith(untagged) else pin for pin in flags.pop("packages")]
    return envpin.check(pins, platform=flags.pop("os", None), matrix=matrix, **flags)


def error_causes(answer):
    return {str(finding.cause) for finding in answer.findings if finding.severity == "error"}


def test_decidable_failures_are_broken_with_the_right_cause(judged):
    decidable = [(case, answer) for case, answer in judged if case["verdict"] == "broken" and case["decidable"]]
    missed = [case["id"] for case, answer in decidable if case["cause"] not in error_causes(answer)]
    assert decidable
    assert len(missed) <= 0.05 * len(decidable), missed


def test_no_decidable_failure_works(judged):
    decidable = [(case, answer) for case, answer in judged if case["verdict"] == "broken" and case["decidable"]]
    assert [case["id"] for case, answer in decidable if answer.verdict == "works"] == []


def test_no_set_that_worked_is_broken(judged):
    worked = {case["id"]: answer.verdict for case, answer in judged if case["verdict"] == "works"}
    assert worked
    assert [name for name, verdict in worked.items() if verdict == "broken"] == []
