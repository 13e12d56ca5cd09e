"""The two searches by themselves, their budgets, and the short cuts that they take through the judge."""

import itertools
import random

import pytest
from packaging.version import Version

import envpin
from envpin.compat import judge
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Build
from envpin.model.spans import within
from envpin.solve.search import BuildSearch
from envpin.solve.smallest_change import ChangeSearch
from world import wheel, world


@pytest.mark.parametrize("seed", range(60))
def test_the_best_set_is_the_first_that_fits_despite_restarts(seed, monkeypatch):
    monkeypatch.setattr("envpin.solve.search._FIRST_RESTART", 1)
    choose = random.Random(seed)
    domains = {name: [Build(name, Version(version), "any") for version in "4321"] for name in "abcdef"}
    builds = list(itertools.chain(*domains.values()))
    clashes = {frozenset(pair) for pair in itertools.combinations(builds, 2) if choose.random() < 0.3}
    spans = {(build, name): choose.choice(["<4", ">1", *[""] * 12]) for build in builds for name in domains}

    def fits(first, second):
        admitted = within(first.version, spans[second, first.name]) and within(
            second.version, spans[first, second.name]
        )
        return admitted and frozenset((first, second)) not in clashes

    every = itertools.product(*domains.values())
    sound = [stack for stack in every if all(itertools.starmap(fits, itertools.combinations(stack, 2)))]
    search = BuildSearch(list(domains), domains.get, fits, domains, span=lambda build, name: spans[build, name])
    assert bool(search.any()) == bool(sound)
    for expected in sound[:3]:
        best = search.best()
        assert tuple(best.values()) == expected
        search.forbid(best)
    assert (search.best() is None) == (len(sound) <= 3)


@pytest.mark.parametrize("seed", range(40))
def test_the_smallest_change_is_as_small_as_any(seed):
    choose, items = random.Random(seed), list("abcdefg")
    faults = [set(choose.sample(items, choose.randint(1, 3))) for _ in range(4)]

    def is_enough(changed):
        return all(fault.intersection(changed) for fault in faults)

    one_by_one = list(items)
    for item in items:
        if is_enough(set(one_by_one) - {item}):
            one_by_one.remove(item)
    assert ChangeSearch("", "").minimal(items, is_enough) == one_by_one
    smallest = ChangeSearch("", "").smallest(items, is_enough)
    assert is_enough(smallest)
    assert not any(map(is_enough, itertools.combinations(items, len(smallest) - 1)))


@pytest.mark.parametrize("command", ["resolve", "check"])
def test_a_search_that_gives_up_gives_no_verdict(cli, monkeypatch, command):
    monkeypatch.setattr("envpin.solve.search.MAX_STEPS", 1)
    result = cli(command, "--json", "--gpu", "a100", "--platform", "linux", "torch<2.5", "numpy<2")
    assert (result.code, set(result.json)) == (1, {"schema", "error", "hint"})
    assert "gave up" in result.json["error"]


def test_an_explanation_that_gives_up_says_so_and_keeps_the_proof(cli, monkeypatch):
    monkeypatch.setattr("envpin.solve.smallest_change.MAX_TRIALS", 1)
    result = cli("resolve", "--json", "--gpu", "a100", "--python", "3.11", "torch==2.1.2", "numpy>=2")
    assert result.code == 1
    assert [finding["cause"] for finding in result.json["findings"]] == ["numpy-abi", "gave-up"]
    assert "no set" not in result.out


def test_too_many_recorded_sets_are_not_taken_for_none(cli, monkeypatch):
    monkeypatch.setattr("envpin.solve.choose.MAX_PROVEN_SETS", 0)
    assert cli("resolve", "--gpu", "a100").code == 0
    assert "gave up" in cli("resolve", "--json", "--gpu", "a100", "--min-evidence", "built").json["error"]


@pytest.mark.parametrize("python", [None, "3.10"])
def test_the_judges_short_cuts_agree_with_its_checks(python):
    matrix, choose = Matrix.load(), random.Random(0)
    judging = judge.Judge(make_target(matrix, "a100", "linux", python=python), matrix, matrix.names)
    packages = [builds for name in sorted(matrix.names) if (builds := matrix.package(name).builds)]
    for own, others in itertools.permutations(packages, 2):
        build, other = choose.choice(own), choose.choice(others)
        findings = [found for check in judge._PAIR_CHECKS for found in check(build, other, judging.context)]
        assert judging.check_pair(build, other) == findings
        kinds = {(found.severity, found.avoided, found.is_unknown) for found in findings}
        for span, kind in judging.ranges(build, other.name):
            if not within(other.version, span):
                assert ((kind.severity, kind.avoided, kind.is_unknown) if kind else ("error", False, False)) in kinds


def test_check_judges_no_more_pairs_for_a_longer_file(tmp_path, monkeypatch):
    torch = {"kind": "framework", "builds": [wheel("1.0", cubin="8.0", requires=["plain-7<1"])]}
    matrix, pairs, check_pair = world(tmp_path, torch=torch), [], judge.Judge.check_pair
    monkeypatch.setattr(judge.Judge, "check_pair", lambda *pair: pairs.append(pair) or check_pair(*pair))
    counts = []
    for lines in (10, 200):
        pairs.clear()
        verdict = envpin.check(["torch==1.0", *(f"plain-{n}==1" for n in range(lines))], gpu="a100", matrix=matrix)
        assert verdict.findings[0].packages == ("torch", "plain-7")
        counts.append(len(pairs))
    assert counts[0] == counts[1]
