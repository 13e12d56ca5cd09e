"""The rows that are shipped, against each other and against the real index."""

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from envpin.harvest.recipes import HarvestRecipes
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.tags import parse_wheel_name
from envpin.util.files import read_toml
from envpin.util.paths import bundled

MATRIX = bundled("matrix")


def shipped(name):
    return read_toml(MATRIX / "builds" / f"{name}.toml")["build"]


def test_every_listed_package_has_rows_and_their_files():
    for name in HarvestRecipes(Matrix([MATRIX])).names:
        (listing,) = read_toml(MATRIX / "files" / f"{name}.toml")["listing"]
        assert {row["read"] for row in shipped(name)} <= listing["files"].keys(), name


def test_every_python_of_a_macos_row_has_a_wheel_for_apple_silicon():
    rows = [(name, row) for name in HarvestRecipes(Matrix([MATRIX])).names for row in shipped(name)]
    for name in {name for name, row in rows if row["platform"] == "macos"}:
        (listing,) = read_toml(MATRIX / "files" / f"{name}.toml")["listing"]
        wheels = [parse_wheel_name(file) for file in listing["files"] if "-macosx_" in file]
        assert all(wheel.runs_on("macos") for wheel in wheels), name
        for row in (row for owner, row in rows if owner == name and row["platform"] == "macos"):
            own = [wheel for wheel in wheels if str(wheel.version) == row["version"]]
            for python in row.get("pythons", "3.12").replace("+", "").split():
                assert any(wheel.serves(PartialVersion.parse(python)) for wheel in own), (row["read"], python)


@pytest.mark.parametrize("name", ["torchvision", "torchaudio", "xformers", "vllm"])
def test_a_wheel_links_against_the_torch_that_it_pins(name):
    torches = {Version(row["version"]) for row in shipped("torch") if row["platform"] == "linux"}
    compared = 0
    for row in shipped(name):
        pins = [need.specifier for need in map(Requirement, row.get("requires", [])) if need.name == "torch"]
        allowed = [version for version in torches if all(version in pin for pin in pins)]
        if "links" in row and len(allowed) == 1:
            assert allowed[0] in map(Version, row["links"].split()), row["read"]
            compared += 1
    assert compared > 10


@pytest.mark.network
def test_the_real_index_gives_the_shipped_rows(cli, overlay, rows):
    overlay.mkdir()
    skip = '["torchvision-0.1[7-9]*", "torchvision-0.[2-9]*", "torchvision-[1-9]*"]'
    (overlay / "harvest.toml").write_text(f'format = 1\n[package.torchvision]\nfrom = "0.16.2"\nskip = {skip}')
    assert cli("harvest", "torchvision", "--no-links", "--matrix", overlay).code == 0
    expected = [row for row in shipped("torchvision") if row["version"] == "0.16.2"]
    assert rows("torchvision") == [{key: value for key, value in row.items() if key != "links"} for row in expected]
