"""The sourced hardware data against itself and against what the wheels show."""

from itertools import pairwise, product
from pathlib import Path

import pytest

from envpin.model import PartialVersion
from envpin.model.tags import cuda_of_variant
from envpin.util.files import read_toml

MATRIX = Path(__file__).parents[2] / "matrix"
CUDA = read_toml(MATRIX / "cuda.toml")


def number(value):
    return PartialVersion.parse(str(value)).parts


def declared(name):
    for row in read_toml(MATRIX / "declared" / f"{name}.toml")["build"]:
        for version, variant in product(row["versions"].split(), row["variants"].split()):
            yield (version, variant, row["platform"]), row


@pytest.mark.parametrize("key", ["cuda", "linux", "windows", "ptx", "gcc", "clang", "msvc", "cxx"])
def test_no_limit_falls_from_one_toolkit_to_the_next(key):
    values = [number(row[key]) for row in CUDA["toolkit"] if key in row]
    assert len(values) > 5
    assert all(earlier <= later for earlier, later in pairwise(values))


def test_a_toolkits_driver_is_in_the_branch_that_reports_it():
    for row in CUDA["toolkit"]:
        for driver in (row[key] for key in ("linux", "windows") if key in row):
            reached = [branch["cuda"] for branch in CUDA["branch"] if branch["branch"] <= number(driver)[0]]
            assert reached[-1] == row["cuda"], driver


@pytest.mark.parametrize("name", ["torch", "torchvision", "torchaudio"])
def test_a_declared_kernel_is_one_that_its_toolkit_can_compile(name):
    targets = {row["sm"]: row for row in CUDA["target"]}
    kernels = [(key, sm) for key, row in declared(name) for sm in row.get("cubin", "").split()]
    assert kernels
    for key, sm in kernels:
        cuda = number(cuda_of_variant(key[1]))
        assert number(targets[sm]["first"]) <= cuda <= number(targets[sm].get("last", 99)), (key, sm)


def test_a_confirmed_gpu_build_of_torch_names_its_kernels():
    for key, row in declared("torch"):
        if key[1] not in ("cpu", "xpu") and row.get("confirmed", True):
            assert row.get("gfx" if key[1].startswith("rocm") else "cubin"), key


def test_declared_kernels_agree_with_pypis_wheel_of_the_same_build():
    rows = dict(declared("torch"))
    pairs = [
        (key, read)
        for read in read_toml(MATRIX / "builds" / "torch.toml")["build"]
        if read.get("cubin") and (key := (read["version"], read["variant"], read["platform"])) in rows
    ]
    assert len(pairs) >= 40
    for key, read in pairs:
        assert (rows[key]["cubin"], rows[key].get("ptx", "")) == (read["cubin"], read.get("ptx", "")), key
