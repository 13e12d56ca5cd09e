"""The examples say what their pages promise."""

import os
import re
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("example", "verdict", "cause", "advice"),
    [
        ("vmamba-kaggle", "not-environment", "device-placement", ["set_device"]),
        ("jittor-unique", "broken", "framework-bug", ["1.3.9.10"]),
        ("salience-detr", "unknown", None, ["minor version only", "MSVC"]),
        ("cascade-rcnn", "not-environment", "index-out-of-range", ["n_classes"]),
        ("dipu-from-blob", "broken", "framework-bug", ["target_device"]),
    ],
)
def test_diagnose_names_the_cause_and_the_fix(cli, example, verdict, cause, advice):
    result = cli("diagnose", EXAMPLES / example / "error.txt", "--json")
    assert (result.json["verdict"], result.json["cause"]) == (verdict, cause)
    assert [words for words in advice if words not in result.out] == []


def test_the_salience_page_checks_msvc_against_nvcc(cli):
    command = re.search(r"^envpin (check .*)", (EXAMPLES / "salience-detr/README.md").read_text(), re.MULTILINE)
    result = cli(*shlex.split(command[1]), "--json")
    assert (result.code, result.json["findings"][0]["cause"]) == (1, "host-compiler-unsupported")


@pytest.mark.parametrize(("classes", "code"), [("3", 1), ("4", 0)])
def test_the_label_check_can_fail(classes, code):
    script = EXAMPLES / "cascade-rcnn/labels_fit.py"
    assert subprocess.run([sys.executable, script], env={**os.environ, "NUM_CLASSES": classes}).returncode == code


@pytest.mark.network
@pytest.mark.skipif("ENVPIN_TEST_CUDA_12" not in os.environ, reason="set ENVPIN_TEST_CUDA_12 to a CUDA 12.2 toolkit")
@pytest.mark.parametrize(
    ("jittor", "said"), [("1.3.8.5", 'no member "sequence"'), ("1.3.9.10", "kernels of unique compile")]
)
def test_jittors_unique_compiles_only_in_the_release_that_we_pick(cli, monkeypatch, tmp_path, jittor, said):
    venv.create(tmp_path, symlinks=True)
    install = ["pip", "install", "--python", tmp_path, "--no-deps", f"jittor=={jittor}"]
    subprocess.run([find_uv_bin(), *install], check=True)
    monkeypatch.setenv("CUDA_HOME", home := os.environ["ENVPIN_TEST_CUDA_12"])
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    result = cli("smoke", "--venv", tmp_path, "--gpu", "a100", "--only", "jittor-compile:*", "--json")
    assert said in result.json["checks"][0]["detail"]
    assert (result.code == 0) is (jittor == "1.3.9.10")
