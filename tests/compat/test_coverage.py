"""The bundled matrix, on the packages that people run today."""

import pytest

import envpin

H100 = {"gpu": "h100", "driver": "580"}


@pytest.mark.parametrize("name", ["vllm", "sglang", "unsloth", "ultralytics"])
def test_its_own_answer_is_on_record_and_works(name):
    answer = envpin.resolve([name], **H100)
    assert str(answer.evidence) == "built"
    pins = [f"{package}=={version}" for package, version in answer.stack.packages.items()]
    assert envpin.check(pins, **H100).verdict == "works"


@pytest.mark.parametrize(
    ("pins", "gpu", "verdict"),
    [
        ("torch==2.7.1 xgboost==3.4.1", "v100", "broken"),
        ("torch==2.7.1 xgboost==3.2.0", "v100", "works"),
        ("torch==2.5.1 transformers==5.19.0", "a100", "broken"),
        ("torch==2.5.1 transformers==5.17.0", "a100", "works"),
        ("torch==2.2.2 transformers==5.0.0", "a100", "broken"),
        ("torch==1.13.1 timm==1.0.32", "a100", "unknown"),
        ("torch==2.16.0 torch-geometric==2.8.1", "a100", "broken"),
        ("torch==2.0.1 setuptools==70.0.0", "a100", "unknown"),
        ("torch==2.4.1 transformers==4.44.2 accelerate==0.20.3", "a100", "broken"),
        ("torch==2.16.0 ultralytics==8.4.190", "h100", "works"),
        ("torch==2.14.1 sglang-kernel==0.4.10", "b200", "works"),
        ("torch==2.14.1 sglang-kernel==0.4.10", "t4", "broken"),
        ("torch==2.7.1 liger-kernel==0.6.0", "gtx1080", "broken"),
    ],
)
def test_verdicts(pins, gpu, verdict):
    assert envpin.check(pins.split(), gpu=gpu, driver="580", platform="linux").verdict == verdict


def test_a_cpu_build_gets_a_warning():
    findings = envpin.resolve(["lightgbm"], **H100).findings
    assert [str(finding.cause) for finding in findings if finding.severity == "warning"] == ["cpu-only-build"]


def test_a_strangers_name_is_never_installed_from_pypi():
    command = dict(envpin.resolve(["nunchaku"], gpu="rtx4090", driver="580").install)["uv"]
    assert "nunchaku @ git+https://github.com/nunchaku-tech/" in command


def test_the_command_pins_an_optional_package_that_nothing_else_pins():
    command = dict(envpin.resolve(["unsloth"], **H100).install)["uv"]
    assert "xformers==0.0.35" in command
    assert "triton==" not in command


def test_transformer_engine_gets_the_core_for_the_driver():
    packages = envpin.resolve(["transformer-engine[pytorch]==2.21.0"], gpu="h100", driver="535").stack.packages
    assert packages["transformer-engine"] == packages["transformer-engine-torch"] == packages["transformer-engine-cu12"]
