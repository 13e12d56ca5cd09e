"""The search, against made-up faults; and the life of a bound."""

import re
from contextlib import nullcontext

import pytest
from packaging.version import Version

from envpin.matrix.store import Matrix
from envpin.model.evidence import Record
from envpin.runs import clock
from envpin.runs.bisect import Bisection
from envpin.runs.learned import bounds_in
from envpin.util.errors import EnvpinError
from runs.made import SET, result

NUMPYS = ["1.26.4", "2.0.0", "2.0.1", "2.0.2", "2.1.0", "2.1.3", "2.2.0", "2.2.1", "2.2.6"]
FAULT = {"numpy-bridge": "RuntimeError: a made-up fault"}


class Fault:
    """Stands in for an environment: `outcome` is given every version in it."""

    def __init__(self, failed, outcome, releases):
        self.failed, self.outcome, self.probes = failed, outcome, 0
        self.releases = lambda name: list(map(Version, releases))

    def passes(self, changes):
        self.probes += 1
        return self.outcome({name: Version(text) for name, text in {**self.failed, **changes}.items()})


def bisect(good, bad, outcome, releases=range(1, 101), check="import:lib"):
    def record(versions, failed):
        pins = tuple(f"{name}=={version}" for name, version in versions.items())
        return Record("0" * 16, "cell", "", "", "3.11", "linux", pins, pins[:2], ("any",), (), failed)

    fault = Fault(bad, outcome, map(str, releases))
    return Bisection(record(good, ()), record(bad, (check,)), fault, lambda line: None).run(), fault.probes


GOOD = {"torch": "1", "lib": "1", **{f"other{number}": "1" for number in range(30)}}
BAD = dict.fromkeys(GOOD, "100")


@pytest.mark.parametrize("culprit", ["other0", "other17", "torch"])
@pytest.mark.parametrize("first", [2, 37, 100])
def test_it_finds_the_package_and_the_version_in_few_probes(culprit, first):
    found, probes = bisect(GOOD, BAD, lambda versions: versions[culprit].major < first)
    assert (found.package, found.last_good, found.first_bad, found.owner) == (
        culprit,
        str(first - 1),
        str(first),
        "lib",
    )
    assert probes <= 20


def test_a_fault_of_an_older_version_gives_a_floor():
    found, _ = bisect(BAD, GOOD, lambda versions: versions["other3"].major > 40)
    assert (found.last_good, found.first_bad) == ("41", "40")


def test_releases_that_tell_nothing_are_stepped_over():
    found, _ = bisect(GOOD, BAD, lambda v: None if 45 <= v["other3"].major <= 55 else v["other3"].major < 50)
    assert (found.last_good, found.first_bad) == ("44", "56")


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (lambda versions: True, "does not fail the same way"),
        (lambda versions: versions["other1"].major + versions["other29"].major == 2, "no one package"),
    ],
)
def test_it_makes_no_bound_that_it_did_not_see(outcome, reason):
    with pytest.raises(EnvpinError, match=reason):
        bisect(GOOD, BAD, outcome)


def test_a_flaky_check_makes_no_bound():
    answers = iter([False, True, False, True])
    with pytest.raises(EnvpinError, match="failed once and not again"):
        bisect({"torch": "1", "lib": "1"}, {"torch": "1", "lib": "3"}, lambda versions: next(answers))


@pytest.fixture
def bounded(loop, monkeypatch):
    """torch 2.5.1 has learned to avoid NumPy from 2.1.0, having failed with 2.2.1."""
    failed = {**SET, "numpy": "2.2.1"}
    fault = Fault(failed, lambda versions: versions["numpy"] < Version("2.1"), NUMPYS)
    monkeypatch.setattr("envpin.runs.bisect.open_bisect_env", lambda failure, matrix: nullcontext(fault))
    loop.record(result({**SET, "numpy": "1.26.4"}))
    loop.fail_twice(failed, fail=FAULT)
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: "2025-06-01T00:00:00Z")
        (bound,) = loop.cli("matrix", "bisect", "--open", "--json").json["bounds"]
    assert (bound["package"], bound["first_bad"]) == ("numpy", "2.1.0")
    return loop


def verdict(loop, numpy, **others):
    return loop.check(packages={**SET, "numpy": numpy, **others}, python="3.12")["verdict"]


def test_a_bound_spares_the_neighbours_and_nothing_else(bounded):
    assert bounded.resolve("torch==2.5.1", "--python", "3.12")["packages"]["numpy"] == "2.0.2"
    assert (verdict(bounded, "2.1.3"), verdict(bounded, "2.0.2")) == ("broken", "works")
    assert verdict(bounded, "2.1.3", torch="2.5.0") == "works"
    assert bounded.cli("matrix", "bisect", "--open", "--json").json["bounds"] == []
    assert bounded.cli("matrix", "lint").code == 0


def test_the_plan_tries_beyond_a_bound(bounded):
    bounded.cells('gpus = ["A100"]\nrequests = []\ncoverage = []')
    first = bounded.cli("matrix", "plan", "--json").json["cells"][0]
    assert (first["reason"], Version(first["packages"]["numpy"]) > Version("2.2.1")) == ("retry", True)


def test_a_later_pass_of_a_failed_version_removes_the_bound(bounded):
    assert bounded.record(result({**SET, "numpy": "2.2.1"}, when="2025-05-01T00:00:00Z")).json["lifted"] == []
    assert bounded.record(result({**SET, "numpy": "2.2.1"}, when="2025-07-01T00:00:00Z")).json["lifted"]
    assert verdict(bounded, "2.1.3") == "works"
    assert not list(bounded.overlay.glob("learned/*"))


def test_a_later_pass_of_a_newer_version_narrows_it(bounded):
    bounded.record(result({**SET, "numpy": "2.2.6"}, when="2025-07-01T00:00:00Z"))
    assert [verdict(bounded, each) for each in ("2.0.2", "2.1.3", "2.2.5", "2.2.6")] == [
        "works",
        "broken",
        "broken",
        "works",
    ]


def test_a_bound_keeps_its_facts_whatever_its_source_says(bounded):
    (path,) = bounded.overlay.glob("learned/*")
    path.write_text(re.sub(r"source = .*", 'source = "reworded"', path.read_text()))
    (bound,) = bounds_in(Matrix([bounded.overlay]))
    assert (bound.when, bound.run) == ("2025-06-01T00:00:00Z", bounded.records[-1].run)
    assert (bound.failed[0], bound.failed[-1]) == ("2.1.0", "2.2.1")


def test_a_bound_that_was_learned_without_fields_is_read_and_narrowed(bounded):
    (path,) = bounded.overlay.glob("learned/*")
    before = bounds_in(Matrix([bounded.overlay]))
    path.write_text(re.sub(r"bisection = .*", "", path.read_text()))
    assert bounds_in(Matrix([bounded.overlay])) == before
    bounded.record(result({**SET, "numpy": "2.2.6"}, when="2025-07-01T00:00:00Z"))
    assert (verdict(bounded, "2.2.1"), verdict(bounded, "2.2.6")) == ("broken", "works")
    assert "bisection" in path.read_text()


def test_an_overlay_lifts_a_bound_of_the_layer_below(bounded, tmp_path):
    (path,) = bounded.write(result({**SET, "numpy": "2.2.1"}, when="2025-07-01T00:00:00Z"))
    bounded.cli("matrix", "record", path, "--into", tmp_path / "mine")
    pins = {**SET, "numpy": "2.1.3"}
    assert bounded.check(packages=pins)["verdict"] == "broken"
    assert bounded.check("--matrix", tmp_path / "mine", packages=pins)["verdict"] == "works"


def test_bisect_says_what_it_lacks(loop):
    assert "no failed run" in loop.cli("matrix", "bisect", "torch-2.5.1_py3.11").err
    loop.fail_twice(fail=FAULT)
    outcome = loop.cli("matrix", "bisect", "torch-2.5.1_py3.11")
    assert (outcome.code, "no recorded run passed numpy-bridge" in outcome.err) == (2, True)
