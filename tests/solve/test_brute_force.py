"""The search against trying every combination, in seeded random worlds."""

import itertools
import random

import pytest
from packaging.requirements import Requirement

from envpin.compat.judge import judge
from envpin.matrix.targets import make_target
from envpin.model import Stack
from envpin.solve.check import check
from envpin.solve.options import Options
from envpin.solve.resolve import resolve
from world import rule, wheel, world

NAMES = ["app", "ext", "torch", "helper", "numpy"]
"""Each may require or bound only those after it, so this is also the order of preference."""
KINDS = {"app": "library", "ext": "library", "torch": "framework", "helper": "plain", "numpy": "plain"}


def random_world(directory, choose):
    def bound(name):
        return f"{name}{choose.choice(['==', '>=', '<=', '!='])}{choose.randint(1, 3)}"

    packages = {}
    for at, name in enumerate(NAMES):
        later, builds = NAMES[at + 1 :], []
        for version in "123":
            facts = {"requires": [bound(other) for other in later if choose.random() < 0.35]}
            facts["checks"] = [bound(other) for other in later if choose.random() < 0.15]
            if KINDS[name] != "plain":
                facts["cuda"] = choose.choice(["11.8", "12.1", "12.1", "13.0"])
                facts["cubin"] = choose.choice(["7.0 8.0", "7.5 8.0 9.0", "8.0 9.0", "9.0"])
            builds.append(wheel(version, pythons=choose.choice(["3.10 3.11", "3.11", "3.11 3.12"]), **facts))
        # A note on every later package fixes the order without bounding anything.
        rules = [rule(id=other, severity="note", needs={"package": other}) for other in later]
        packages[name] = {"kind": KINDS[name], "builds": builds, "rule": rules}
    return world(directory, **packages)


def sound(builds, target, matrix):
    return not any(finding.severity == "error" for finding in judge(Stack(tuple(builds)), target, matrix))


def sound_stacks(requested, target, matrix):
    """Those that hold what is requested or required, and nothing else."""
    for combination in itertools.product(*([None, *matrix.package(name).builds] for name in NAMES)):
        builds = [build for build in combination if build]
        needed = {*requested, *(Requirement(text).name for build in builds for text in build.requires)}
        if needed == {build.name for build in builds} and sound(builds, target, matrix):
            yield combination


@pytest.mark.parametrize("seed", range(60))
def test_resolve_finds_the_best_stack_or_none_exists(tmp_path, seed):
    choose = random.Random(seed)
    matrix = random_world(tmp_path, choose)
    target = make_target(
        matrix, choose.choice(["a100", "h100"]), "linux", driver=choose.choice(["535", "580"]), python="3.11"
    )
    requested = choose.sample(NAMES[:3], choose.randint(1, 3))

    answer = resolve([Requirement(name) for name in requested], target, matrix, Options(prefer="newest"))

    ranked = sorted(
        sound_stacks(requested, target, matrix),
        key=lambda stack: [-build.version.major if build else -9 for build in stack],
    )
    best = {build.name: str(build.version) for build in ranked[0] if build} if ranked else None
    assert (answer.stack and answer.stack.packages) == best
    if best is None:
        assert answer.findings[0].severity == "error"


@pytest.mark.parametrize("seed", range(40))
def test_bare_names_are_broken_only_if_every_reading_is(tmp_path, seed):
    choose = random.Random(seed)
    matrix = random_world(tmp_path, choose)
    target = make_target(matrix, "h100", "linux", driver=choose.choice(["535", "580"]), python="3.11")
    domains = [
        choose.choice([builds, builds[:1], builds[1:2]]) for builds in (matrix.package(name).builds for name in NAMES)
    ]
    pins = [Requirement(domain[0].pin if len(domain) == 1 else domain[0].name) for domain in domains]

    outcomes = {sound(reading, target, matrix) for reading in itertools.product(*domains)}

    expected = "unknown" if len(outcomes) == 2 else "works" if True in outcomes else "broken"
    assert check(pins, target, matrix, exact=True).verdict == expected
