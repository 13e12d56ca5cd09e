import shlex

import pytest

import envpin
from world import causes, rule, wheel, world

SM = "7.0 7.5 8.0 9.0"


@pytest.fixture
def matrix(tmp_path):
    pythons = "3.10 3.11 3.12"
    return world(
        tmp_path,
        torch={
            "kind": "framework",
            "companions": "numpy",
            "builds": [
                wheel(
                    "3.0",
                    variant="cu130",
                    cubin="7.5 8.0 9.0 12.0",
                    pythons=pythons,
                    glibc="2.28",
                    uploaded="2026-01-01",
                ),
                wheel("2.5", variant="cu124", cubin=SM, pythons=pythons, yanked=True),
                wheel("2.0", variant="cu121", cubin=SM, pythons="3.10 3.11", numpy_abi=1, uploaded="2024-01-01"),
                wheel("3.0", platform="windows", variant="cpu", pythons=pythons),
            ],
            "declared": [
                {
                    "versions": "2.0",
                    "variants": "cu118",
                    "index": "pytorch",
                    "platform": "linux windows",
                    "cubin": SM,
                    "source": "s",
                },
                {
                    "versions": "3.0",
                    "variants": "cu126",
                    "index": "pytorch",
                    "platform": "linux",
                    "cubin": SM,
                    "source": "s",
                    "confirmed": False,
                },
                {"versions": "3.0", "variants": "cpu", "index": "pytorch", "platform": "linux", "source": "s"},
            ],
        },
        numpy={"kind": "plain", "builds": [wheel("2.1", platform="any"), wheel("1.26", platform="any")]},
        attn={
            "kind": "extension",
            "requires": ["torch"],
            "builds": [wheel("2.0", platform="source"), wheel("1.0", platform="source")],
            "compile": [{"source": "s"}],
            "rule": [rule("gpu-too-old-for-package", versions=">=2", needs={"gpu": ">=8.0"})],
        },
    )


def torch_of(matrix, *requirements, **keys):
    return envpin.resolve(requirements, matrix=matrix, **keys).stack.packages["torch"]


def notes(answer):
    return "\n".join(finding.message for finding in answer.findings)


def test_without_a_driver_it_states_the_floor_and_the_older_ranges(matrix):
    answer = envpin.resolve(gpu="a100", matrix=matrix)
    assert str(answer.min_driver) == "580"
    listed = [(other.change, other.stack.packages["torch"]) for other in answer.alternatives]
    assert listed == [("driver 525 to 579", "2.0"), ("driver 450 to 524", "2.0+cu118")]


def test_it_says_why_the_answer_is_not_newer(matrix):
    assert "needs driver 580" in notes(envpin.resolve(gpu="a100", driver="535", matrix=matrix))
    assert "no kernels for" in notes(envpin.resolve(gpu="v100", matrix=matrix))
    assert "needs glibc 2.28" in notes(envpin.resolve(gpu="a100", glibc="2.17", matrix=matrix))
    assert "you asked for torch<3" in notes(envpin.resolve("torch<3", gpu="a100", matrix=matrix))


def test_python_and_numpy_follow_an_old_torch(matrix):
    answer = envpin.resolve("torch==2.0", gpu="a100", matrix=matrix)
    assert (str(answer.target.python), answer.stack.packages["numpy"]) == ("3.11", "1.26")


def test_yanked_builds_need_a_pin_and_unconfirmed_ones_are_never_proposed(matrix):
    assert torch_of(matrix, gpu="v100") == "2.0"
    assert torch_of(matrix, "torch==2.5", gpu="v100") == "2.5"
    assert envpin.resolve("torch==3.0+cu126", gpu="v100", matrix=matrix).stack is None


def test_options_narrow_the_choice(matrix):
    assert torch_of(matrix, gpu="a100", as_of="2025-06-01") == "2.0"
    assert torch_of(matrix, gpu="a100", cuda="11") == "2.0+cu118"
    assert torch_of(matrix, gpu="cpu") == "3.0+cpu"
    assert torch_of(matrix, gpu="cpu", pypi_only=True) == "3.0"
    assert torch_of(matrix, gpu="a100", platform="windows") == "2.0+cu118"
    for option in ({"pypi_only": True}, {"min_evidence": "inspected"}):
        assert envpin.resolve(gpu="a100", driver="470", matrix=matrix, **option).stack is None


def test_a_level_that_no_record_has_is_refused(matrix):
    answer = envpin.resolve(gpu="a100", min_evidence="ran", matrix=matrix)
    assert (answer.stack, causes(answer)) == (None, {"evidence"})


def test_a_conflict_names_only_its_own_facts_and_the_smallest_changes(matrix):
    answer = envpin.resolve(["torch>=3", "numpy"], gpu="a100", driver="535", python="3.11", glibc="2.35", matrix=matrix)
    summary = answer.findings[0]
    assert (answer.stack, str(summary.cause)) == (None, "driver-too-old")
    assert summary.message == "no set on linux fits torch>=3, A100 (sm_80) and driver 535"
    assert [other.change for other in answer.alternatives] == ["driver 580 or later", "torch 2.5 in place of torch>=3"]


def test_a_conflict_between_packages_quotes_the_judge(matrix):
    answer = envpin.resolve(["torch==2.0", "numpy>=2"], gpu="a100", matrix=matrix)
    assert causes(answer) == {"numpy-abi"}


def test_a_conflict_through_a_check_at_import_names_what_stops_the_releases_that_it_accepts(tmp_path):
    matrix = world(
        tmp_path,
        ops={"builds": [wheel("2.0", pythons="3.12"), wheel("1.0", pythons="3.11")]},
        segmenter={"builds": [wheel("1.0", platform="any", checks=["ops<2"])]},
    )
    answer = envpin.resolve(["segmenter", "ops"], gpu="a100", python="3.12", matrix=matrix)
    assert answer.findings[1].message == "segmenter 1.0 requires ops<2, and ops 1.0 has no build for Python 3.12"


@pytest.mark.parametrize(
    ("gpu", "driver", "cause"), [("rtx5090", "535", "driver-too-old"), ("v100", "590", "driver-too-new")]
)
def test_a_driver_that_cannot_run_the_gpu_has_no_answer(matrix, gpu, driver, cause):
    assert causes(envpin.resolve(gpu=gpu, driver=driver, matrix=matrix)) == {cause}


def test_a_source_build_names_its_toolchain_and_installs_after_torch(matrix):
    answer = envpin.resolve("attn", gpu="t4", driver="535", matrix=matrix)
    assert answer.stack.packages["attn"] == "1.0"
    assert "not attn 2.0" in notes(answer) and "nvcc 12.1 and gcc up to 12" in notes(answer)
    first, second = map(shlex.split, dict(answer.install)["pip"].split(" && "))
    assert "torch==2.0" in first
    assert second == ["TORCH_CUDA_ARCH_LIST=7.5", "pip", "install", "--no-build-isolation", "attn==1.0"]


def test_the_installed_toolkit_picks_the_torch_for_a_source_build(matrix):
    assert torch_of(matrix, "attn", gpu="a100", nvcc="11.8") == "2.0+cu118"


def test_commands_keep_users_text_as_text_and_hide_credentials(matrix, monkeypatch):
    monkeypatch.setenv("ENVPIN_PYTORCH_INDEX", "https://me:hunter2@mirror.invalid/whl")
    stranger = "thing @ https://files.invalid/a$(b)'c.whl"
    answer = envpin.resolve(
        ["torch", stranger, "skipped; sys_platform == 'darwin'"], gpu="a100", driver="470", matrix=matrix
    )
    for _, command in answer.install:
        words = shlex.split(command)
        assert {"torch==2.0+cu118", stranger, "https://mirror.invalid/whl/cu118"} <= set(words)
        assert "hunter2" not in command and "skipped" not in command


def test_a_dead_end_is_not_retried_under_every_release_of_other_packages(tmp_path):
    """Without that, this takes 30 ** 4 steps and the search gives up."""
    many = {"kind": "library", "builds": [wheel(str(version), cubin="8.0") for version in range(1, 31)]}
    left, right = ({"kind": "plain", "builds": [wheel("1", requires=[f"base=={version}"])]} for version in (1, 2))
    base = {"kind": "plain", "builds": [wheel("1"), wheel("2")]}
    matrix = world(tmp_path, a=many, b=many, c=many, d=many, left=left, right=right, base=base)
    answer = envpin.resolve(["a", "b", "c", "d", "left", "right"], gpu="a100", python="3.12", matrix=matrix)
    assert answer.findings[0].message == "no set on linux fits right and left"


def test_a_plain_package_with_no_release_listed_by_that_day_is_left_to_the_installer(tmp_path):
    torch = {"kind": "framework", "builds": [wheel("1.0", cubin="8.0", uploaded="2020-01-01", requires=["tool"])]}
    matrix = world(tmp_path, torch=torch, tool={"kind": "plain", "builds": [wheel("9", uploaded="2024-01-01")]})
    assert envpin.resolve(gpu="a100", as_of="2021-01-01", matrix=matrix).stack.packages == {"torch": "1.0"}
