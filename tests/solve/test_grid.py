"""The real matrix against an oracle that reads the TOML itself and shares no code with the judge.

A seeded sample by default; ENVPIN_TEST_FULL_GRID=1 takes every architecture x driver branch x Python.
"""

import itertools
import os
import random

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

import envpin
from envpin.matrix.store import Matrix
from envpin.model import Arch, Gpu, PartialVersion, Target
from envpin.model.requirements import parse_requirement
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from envpin.util.files import read_toml
from envpin.util.paths import bundled

DATA = bundled("matrix")
CUDA = read_toml(DATA / "cuda.toml")
TARGETS = {row["sm"]: row for row in CUDA["target"]}
PYTHONS = [f"3.{minor}" for minor in range(8, 15)]
BRANCHES = [row["branch"] for row in CUDA["branch"]]


def numbers(text):
    return tuple(int(part) for part in text.rstrip("af").split("."))


def torch_wheels():
    """Version -> (CUDA, cubins, PTX, Pythons, requires-python), for the CUDA builds on Linux x86_64."""
    wheels, pypi = {}, {}
    for row in read_toml(DATA / "builds/torch.toml")["build"]:
        if row["platform"] == "linux" and "cuda" in row:
            pypi[row["version"]] = row
            if not row.get("yanked"):
                known = wheels.get(row["version"], {}).get("pythons", "")
                wheels[row["version"]] = {**row, "pythons": f"{known} {row['pythons']}"}
    for row in read_toml(DATA / "declared/torch.toml")["build"]:
        if "linux" in row["platform"].split() and row.get("confirmed", True):
            for version, variant in itertools.product(row["versions"].split(), row["variants"].split()):
                if variant.startswith("cu"):
                    twin = pypi.get(version, {})
                    wheel = {"pythons": twin.get("pythons"), **row, "cuda": f"{variant[2:-1]}.{variant[-1]}"}
                    if twin.get("variant") == variant:
                        wheel.update(cubin=twin["cubin"], ptx=twin.get("ptx", ""))
                    wheels[f"{version}+{variant}"] = wheel
    return wheels


WHEELS = torch_wheels()


def has_cubin(wheel, sm):
    for code in wheel["cubin"].split():
        same = numbers(code) == numbers(sm) or code == TARGETS[sm].get("same_as")
        lower = numbers(code)[0] == numbers(sm)[0] and numbers(code) < numbers(sm)
        apart = any(TARGETS.get(each, {}).get("own_code") for each in (sm, code))
        if same or (lower and not code.endswith("a") and not apart):
            return True
    return False


def toolkit_branch(cuda):
    return min(row["branch"] for row in CUDA["branch"] if numbers(row["cuda"]) >= numbers(cuda)[:2])


def driver_serves(wheel, branch):
    major = numbers(wheel["cuda"])[0]
    return branch >= toolkit_branch(f"{major}.0" if major >= 11 else wheel["cuda"])


def machine_exists(sm, branch):
    last = [row["branch"] for row in CUDA["last_branch"] if Version(sm) in SpecifierSet(row["gpu"])]
    return toolkit_branch(TARGETS[sm]["first"]) <= branch <= min(last, default=branch)


def sound(wheel, sm, branch, python):
    return has_cubin(wheel, sm) and driver_serves(wheel, branch) and python in wheel["pythons"].split()


def grid():
    cells = list(itertools.product(TARGETS, BRANCHES, PYTHONS))
    return cells if os.environ.get("ENVPIN_TEST_FULL_GRID") == "1" else random.Random(2026).sample(cells, 300)


@pytest.fixture(scope="module")
def matrix():
    return Matrix.load()


def test_answers_are_sound_and_nothing_newer_is(matrix):
    answered = 0
    for sm, branch, python in grid():
        target = Target((Gpu(sm, sm=Arch.parse(sm)),), PartialVersion.parse(str(branch)), PartialVersion.parse(python))
        answer = resolve([parse_requirement("torch")], target, matrix, Options(prefer="newest", explain=False))
        fitting = [
            Version(v) for v, wheel in WHEELS.items() if machine_exists(sm, branch) and sound(wheel, sm, branch, python)
        ]
        cell = (sm, branch, python, answer.stack and answer.stack.packages)
        if fitting:
            chosen = answer.stack.get("torch").version
            assert chosen in fitting, cell
            assert Version(chosen.public) == Version(max(fitting).public), cell
            assert answer.min_driver.major <= branch, cell
            answered += 1
        elif answer.stack:
            # Only PTX that this driver reads can serve, and the answer must own up to it.
            wheel = WHEELS[answer.stack.packages["torch"]]
            assert wheel.get("ptx") and branch >= toolkit_branch(wheel["cuda"]), cell
            assert any(finding.is_unknown and "PTX" in finding.message for finding in answer.findings), cell
    assert answered > 50


@pytest.mark.parametrize("seed", range(40))
def test_check_accepts_what_resolve_proposes(matrix, seed):
    choose = random.Random(seed)
    machine = {
        "gpu": choose.choice(["1080ti", "v100", "t4", "a100", "rtx4090", "h100", "rtx5090"]),
        "driver": choose.choice(["570", "575", "580"]),
        "platform": choose.choice(["linux", "linux", "windows"]),
        "matrix": matrix,
    }
    request = [
        choose.choice(["torch", "torch<2.9", "torch>=2.7"]),
        *choose.sample(["torchvision", "torchaudio", "numpy"], 2),
    ]
    answer = envpin.resolve(request, prefer=choose.choice(["newest", "proven"]), **machine)
    pins = [build.pin for build in answer.stack.builds]
    verdict = envpin.check(pins, python=str(answer.target.python), **machine)
    assert verdict.verdict == "works", (pins, verdict.findings)


def newest(matrix, **machine):
    return envpin.resolve(prefer="newest", matrix=matrix, **machine).stack


@pytest.mark.parametrize("gpu", ["GTX 1080 Ti", "v100"])
def test_pascal_and_volta_get_the_last_cu126(matrix, gpu):
    version = newest(matrix, gpu=gpu, driver="580").get("torch").version
    assert (version.release[:2], version.local) == ((2, 14), "cu126")


def test_an_old_driver_gets_cuda_11(matrix):
    assert newest(matrix, gpu="a100", driver="470").cuda.major == 11


@pytest.mark.parametrize("platform", ["linux", "windows"])
@pytest.mark.parametrize("request_", ["torch", "torch<2.8", "torch<2.7"])
def test_blackwell_never_gets_less_than_cuda_12_8(matrix, platform, request_):
    stack = envpin.resolve(request_, gpu="rtx5090", platform=platform, matrix=matrix).stack
    assert stack is None if request_ == "torch<2.7" else stack.cuda.parts >= (12, 8)


def test_one_set_serves_two_gpus(matrix):
    cubins = {str(arch) for arch in newest(matrix, gpu=["v100", "rtx5090"]).get("torch").cubin}
    assert {"7.0", "12.0"} <= cubins
