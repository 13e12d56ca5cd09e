"""The rows that are shipped, against each other and against the real index."""

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from envpin.harvest.recipes import HarvestRecipes
from envpin.util.files import read_toml
from envpin.util.paths import bundled

MATRIX = bundled("matrix")


def shipped(name):
    return read_toml(MATRIX / "builds" / f"{name}.toml")["build"]


def test_every_listed_package_has_rows_and_their_files():
    for name in HarvestRecipes([MATRIX]).names:
        (listing,) = read_toml(MATRIX / "files" / f"{name}.toml")["listing"]
        assert {row["read"] for row in shipped(name)} <= listing["files"].keys(), name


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
