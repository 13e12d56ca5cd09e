"""Sets on the real matrix that are easy to get wrong."""

import pytest

import envpin
from envpin.matrix.store import Matrix

JAX = "jax=={0} jaxlib=={0} jax-cuda12-plugin=={1} jax-cuda12-pjrt=={1}"


@pytest.fixture(scope="module")
def matrix():
    return Matrix.load()


@pytest.mark.parametrize(
    ("pins", "machine", "expected"),
    [
        ("torch==2.0.1+cu118 numpy==1.26.4", {"gpu": "4090", "driver": "470"}, "broken"),
        ("torch==2.5.1 numpy==1.26.4 opencv-python==4.12.0.88", {}, "broken"),
        ("torch==2.5.1+cu121 nvidia-cudnn-cu12==8.9.2.26", {}, "unknown"),
        ("torch==2.7.1+cu128 nvidia-cublas-cu12==12.1.3.1", {}, "unknown"),
        ("torch==2.7.1+cu128 nvidia-cublas-cu12==12.8.3.14 nvidia-cudnn-cu12==9.7.1.26", {}, "works"),
        (JAX.format("0.5.3", "0.5.3"), {}, "unknown"),
        (JAX.format("0.4.35", "0.4.30"), {}, "broken"),
        ("jax[cuda12]==0.5.3", {}, "works"),
        ("numba==0.60.0", {"nvcc": "12.2", "driver": "535"}, "works"),
        ("torch==2.8.0 mmdet==3.3.0", {}, "unknown"),
        ("torch==2.1.2 numpy<2", {}, "works"),
        ("torch==2.1.2 setuptools==70.0.0 detectron2", {}, "broken"),
    ],
)
def test_verdict(matrix, pins, machine, expected):
    answer = envpin.check(
        pins.split(), matrix=matrix, **{"gpu": "a100", "driver": "580", "platform": "linux", **machine}
    )
    assert answer.verdict == expected, answer.findings


def test_a_pin_outside_the_matrix_still_bounds_the_stack(matrix):
    assert envpin.resolve(["torch", "pandas==1.5.3"], gpu="a100", matrix=matrix).stack.get("numpy").version.major == 1


def test_a_gpu_request_is_never_answered_with_a_release_for_the_cpu(matrix):
    assert envpin.resolve("jax", gpu="a100", driver="470", matrix=matrix).stack is None


@pytest.mark.parametrize(("gpu", "doubted"), [("h100", False), ("b200", True), ("rtx5090", True)])
def test_xformers_refuses_blackwell_and_is_not_said_to_run_there_from_ptx(gpu, doubted):
    verdict = envpin.check(
        ["torch==2.10.0", "xformers==0.0.35"], gpu=gpu, driver="580", platform="linux", python="3.12"
    )
    said = " ".join(finding.message for finding in verdict.findings)
    assert (verdict.verdict, "refuses GPUs above 9.0" in said, "PTX" in said) == (
        "unknown" if doubted else "works",
        doubted,
        False,
    )


@pytest.mark.parametrize(
    ("tag", "broken"),
    [
        *((tag, True) for tag in ("pt113", "pt210cu128", "pt2.5.1cu121", "cu12torch2.4cxx11abifalse", "torch230cu121")),
        *(
            (tag, False)
            for tag in ("pt21cu121", "cuda12.1.torch2.1.2", "torch2.0.0andhigher", "torch211cu121", "opt20")
        ),
    ],
)
@pytest.mark.parametrize("name", ["torch-scatter", "not-in-the-matrix"])
def test_the_torch_in_a_local_tag_binds(name, tag, broken, cli):
    answer = cli("check", "--gpu", "a100", "--platform", "linux", "--json", "torch==2.1.2", f"{name}==2.1.2+{tag}").json
    assert any(finding["cause"] == "torch-abi-mismatch" for finding in answer["findings"]) == broken


def test_resolve_takes_the_torch_that_a_local_tag_names(cli):
    answer = cli("resolve", "--gpu", "a100", "--json", "torch", "foo-ops==1.0+pt113").json
    assert answer["stack"]["packages"]["torch"].startswith("1.13.")
