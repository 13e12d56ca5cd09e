"""`check` on the bundled matrix, for each kind of fault that people meet."""

from pathlib import Path

import pytest

from envpin.util.files import read_toml

KINDS = {kind: cases for kind, cases in read_toml(Path(__file__).with_name("cases.toml")).items() if kind != "format"}
CASES = [pytest.param(case, id=f"{kind}/{name}") for kind, cases in KINDS.items() for name, case in cases.items()]


def causes(findings, severity):
    return {finding["cause"] for finding in findings if finding["severity"] == severity}


@pytest.mark.parametrize("case", CASES)
def test_case(cli, case):
    run = cli("check", "--json", *case["check"].split())
    verdict, findings = run.json["verdict"], run.json["findings"]

    if "broken" in case:
        assert (verdict, run.code) == ("broken", 1), findings
        assert case["broken"] in causes(findings, "error"), findings
        assert all(error["fix"] and error["source"] for error in findings if error["severity"] == "error")
    else:
        assert verdict in case.get("verdict", "works unknown").split(), findings
        assert run.code == 0
    if "warns" in case:
        assert case["warns"] in causes(findings, "warning"), findings


@pytest.mark.parametrize(("torch", "warned"), [("2.3.1+cu118", False), ("2.4.1+cu118", True)])
def test_kepler_is_told_of_cudnn_9(cli, torch, warned):
    assert ("cuDNN 9" in cli("check", "--gpu", "k80", "--platform", "linux", f"torch=={torch}").out) is warned
