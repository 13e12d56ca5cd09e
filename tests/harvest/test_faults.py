"""A bad server, wheel or argument costs a retry or one reported row, never the existing data."""

import base64
import random

import pytest

from envpin.index import archive
from envpin.util.files import read_toml
from harvest import made

FIRST, SECOND = (f"ours-{version}-cp312-cp312-manylinux_2_17_x86_64.whl" for version in ("1.0", "2.0"))
MEMBERS = {"ours/_C.so": made.elf(fatbin=made.container("8.0 9.0"), rodata=random.Random(0).randbytes(300_000))}


@pytest.fixture(autouse=True)
def two_releases(index):
    index.add(FIRST, MEMBERS)
    index.add(SECOND, MEMBERS)


def kernels(rows):
    return {row["version"]: row["cubin"] for row in rows("ours")}


BOTH = {"1.0": "8.0 9.0", "2.0": "8.0 9.0"}


@pytest.mark.parametrize(("ranges", "json"), [(False, True), (True, False), (False, False)])
def test_plain_servers(index, harvest, rows, ranges, json):
    index.ranges, index.json = ranges, json
    assert harvest("ours").code == 0
    assert kernels(rows) == BOTH
    assert ranges or index.sent < 2.1 * len(index.files[FIRST])


@pytest.mark.parametrize("json", [True, False], ids=["sizes listed", "no sizes"])
@pytest.mark.parametrize(("habit", "value"), [("longest_range", 50_000), ("tells_size", False), ("unit", "Bytes")])
def test_partial_answers_that_http_allows(index, harvest, rows, json, habit, value):
    index.json = json
    setattr(index, habit, value)
    assert harvest("ours").code == 0
    assert kernels(rows) == BOTH


def test_a_download_has_a_limit(index, harvest, monkeypatch):
    index.ranges = index.json = False
    monkeypatch.setattr(archive, "MAX_DOWNLOAD", 1000)
    result = harvest("ours")
    assert (result.code, "more than 1000 bytes" in result.out) == (3, True)


def test_another_major_version_of_the_index_api_is_named(index, harvest):
    index.api_version = "2.0"
    result = harvest("ours")
    assert (result.code, "API version 2.0" in result.out + result.err) == (3, True)


@pytest.mark.parametrize("where", ["/simple/", SECOND])
@pytest.mark.parametrize("fault", [429, 503, "cut", "silence"])
def test_passing_faults_cost_a_retry(index, harvest, rows, where, fault):
    index.faults[where] = [fault]
    assert harvest("ours", "--timeout", "0.5").code == 0
    assert (kernels(rows), index.faults[where]) == (BOTH, [])


def damaged(data):
    middle = len(data) // 2
    return data[:middle] + bytes(8) + data[middle + 8 :]


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-100], damaged, lambda _: b"", lambda _: made.wheel(SECOND, {"x.so": made.elf()[:-9]})],
    ids=["truncated", "damaged", "empty", "bad library"],
)
def test_a_bad_wheel_is_reported_and_its_old_row_kept(index, harvest, rows, spoil):
    harvest("ours")
    index.files[SECOND] = spoil(index.files[SECOND])
    index.add(FIRST.replace("1.0", "3.0"), MEMBERS)
    result = harvest("ours", "--json")
    (failure,) = result.json["packages"][0]["failures"]
    assert (result.code, failure.startswith("2.0 for linux: ")) == (3, True)
    assert kernels(rows) == {**BOTH, "3.0": "8.0 9.0"}


def test_the_next_run_reads_only_what_failed(index, harvest, rows, monkeypatch, tmp_path):
    index.faults[SECOND] = [429] * 5
    assert "2.0 for linux: it answered HTTP 429" in harvest("ours").out
    index.requests.clear()
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "another machine"))
    assert "1 read, 1 unchanged" in harvest("ours").out
    assert (index.downloads(), kernels(rows)) == ({SECOND}, BOTH)


def test_a_run_that_saved_nothing_resumes_from_the_cache(index, harvest, cli, tmp_path):
    harvest("ours")
    index.requests.clear()
    assert "2 read" in cli("harvest", "ours", "--matrix", tmp_path / "other").out
    assert not index.downloads()


def test_a_damaged_cache_is_made_again(harvest, rows, tmp_path):
    harvest("ours")
    for path in (tmp_path / "cache").glob("archives*/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert (harvest("ours", "--refresh").code, kernels(rows)) == (0, BOTH)


def test_an_index_that_is_down_changes_nothing(index, harvest, overlay):
    harvest("ours")
    before = {path: path.read_bytes() for path in overlay.rglob("*.toml")}
    index.faults["/"] = [500] * 9
    assert harvest("ours").code == 3
    assert before == {path: path.read_bytes() for path in overlay.rglob("*.toml")}


def test_yanking_is_noticed_and_removal_needs_prune(index, harvest, rows):
    harvest("ours")
    index.yanked.add(SECOND)
    del index.files[FIRST]
    assert "no longer listed" in harvest("ours").out
    assert [row.get("yanked") for row in rows("ours")] == [True, None]
    harvest("ours", "--prune")
    assert list(kernels(rows)) == ["2.0"]


def test_credentials_reach_the_index_and_nothing_else(index, serve, harvest, rows, overlay):
    private = serve()
    private.files, private.files_at = index.files, index.url.removesuffix("/simple")
    private.authorization = "Basic " + base64.b64encode(b"me:hunter@2").decode()
    harvest("ours")
    refused = harvest("ours", "--index", private.url.replace("//", "//me:hunter3@"))
    index.requests.clear()
    private.add(FIRST.replace("1.0", "3.0"), MEMBERS)
    accepted = harvest("ours", "--json", "--index", private.url.replace("//", "//me:hunter%402@"))
    assert (refused.code, accepted.code, {sent for _, sent in index.requests}) == (3, 0, {None})
    assert sorted(row.get("index", "pypi") for row in rows("ours")) == [private.url] * 3 + ["pypi"] * 2
    written = "".join(path.read_text() for path in overlay.rglob("*.toml"))
    assert "hunter" not in written + refused.out + refused.err + accepted.out


def test_only_a_whole_run_moves_the_date(index, harvest, overlay, monkeypatch, tmp_path):
    overlay.mkdir()
    base = tmp_path / "base"
    base.mkdir()
    monkeypatch.setattr("envpin.harvest.run.bundled", lambda _: base)
    (base / "harvest.toml").write_text("format = 1\n[package.ours]\n")
    (overlay / "matrix.toml").write_text('format = 1\nharvested = "2020-01-01" # kept\n')
    harvest("ours")
    assert read_toml(overlay / "matrix.toml")["harvested"] == "2020-01-01"
    harvest()
    today = read_toml(overlay / "builds" / "ours.toml")["harvested"]
    assert f'harvested = "{today}" # kept' in (overlay / "matrix.toml").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "has no absent"),
        (["ours==1.0"], "without versions"),
        (["../ours"], "without versions"),
        (["ours", "--index", "example.test/simple"], "not an http"),
        (["ours", "--jobs", "0"], "out of range"),
    ],
)
def test_bad_arguments(harvest, overlay, arguments, cause):
    result = harvest(*arguments)
    assert (result.code, cause in result.err, overlay.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("harvest.toml", "format = 2", "has format 2"),
        ("harvest.toml", "format = 1\n[package.ours]\nkernel = []", "kernel: unknown key"),
        ("harvest.toml", "format = 1\n[package.ours]\nkernels = '*.so'", "must be a list"),
        ("harvest.toml", "format = 1\n[package.ours]\nfrom = 'new'", "'new'"),
        ("harvest.toml", "format = 1\n[package.ours]\nlike = 'other'", "not listed"),
        ("harvest.toml", "format = 1\n[package.ours]\ntext = [{key='cuda', file='a', pattern='a'}]", "group"),
        ("builds/ours.toml", "format = 1\n[[build]]\nversion = 'x'", "bad entry"),
        ("builds/ours.toml", "format = 9", "not in format 1"),
        ("builds/ours.toml", "<<<<<<< ours", "not valid TOML"),
    ],
)
def test_bad_files_are_named_and_left_alone(harvest, overlay, name, text, cause):
    (overlay / "builds").mkdir(parents=True)
    (overlay / name).write_text(text)
    result = harvest("ours")
    assert (result.code, cause in result.err, (overlay / name).read_text()) == (2, True, text)


def test_archives_damaged_anywhere_give_rows_or_reports(index, harvest):
    chance = random.Random(3)
    members = {"ours/_C.so": made.elf(fatbin=made.container("8.0 9.0"))}
    good = {"-py3-none-any.whl": made.wheel(FIRST, members), ".tar.gz": made.sdist("ours", {"PKG-INFO": "Name: ours"})}
    index.files.clear()
    for number in range(120):
        ending = ".tar.gz" if number % 6 == 0 else "-py3-none-any.whl"
        data = bytearray(good[ending])
        at = chance.randrange(len(data))
        data[at : at + 2] = chance.choice([b"\0\0", b"\xff\xff", chance.randbytes(2)])
        index.files[f"ours-{number}{ending}"] = bytes(data)
    (outcome,) = harvest("ours", "--json").json["packages"]
    assert outcome["read"] + len(outcome["failures"]) == 120
    assert outcome["read"] > 5 < len(outcome["failures"])
