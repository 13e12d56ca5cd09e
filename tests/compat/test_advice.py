"""Whoever follows a fix that names a version gets a set that the judge does not call broken.

The fixes are prose, so these tests read them as a user would. Advice that needs a second package to move must say so,
as in "torch 2.1 with torchvision 0.16" or "xformers 0.0.33 or later with its torch". Advice that only old cards can
follow says "on a GPU before Ampere".
"""

import re
from dataclasses import replace
from functools import cache
from itertools import permutations, product

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat import rules
from envpin.compat.judge import Judge
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target
from envpin.model import Build
from envpin.model.finding import errors_in
from envpin.model.spans import within
from envpin.solve.check import check
from envpin.util.paths import bundled

MATRIX = Matrix([bundled("matrix")])
MACHINES = [
    *(
        make_target(MATRIX, gpu, "linux", driver="580")
        for gpu in ("a100", "v100", "b200", "rtx4090", "rtx3090", "mi250")
    ),
    make_target(MATRIX, "a100", "windows", driver="580"),
    make_target(MATRIX, "a100", "linux", driver="580", python="3.11", glibc="2.28"),
    make_target(MATRIX, "a100", "linux", driver="580", nvcc="12.1", gcc="12"),
]
_RELEASE = r"([A-Za-z][\w-]*) (\d+(?:\.\d+)+(?:\.post\d|\+cu\d+)?)( or later| or older)?"
_ADVICE = re.compile(
    rf"'([a-z][\w-]+[<>=!][^']+)'|pin it as (\S+\w)|{_RELEASE}(?: with (?:{_RELEASE}|its ([\w-]+)))?"
    r"( on a GPU before Ampere)?"
)


def _pin(name, version, reach):
    if reach:
        return Requirement(f"{name.lower()}>={version}" if "later" in reach else f"{name.lower()}<={version}.99")
    return Requirement(f"{name.lower()}=={version}{'.*' if re.fullmatch(r'[0-9]+.[0-9]+', version) else ''}")


def advised(fix):
    """Yield each choice that a fix offers: the pins to put in place of the user's, and whether it needs an old GPU."""
    for match in _ADVICE.finditer(fix):
        quoted, pinned, *first, second, version, reach, freed, old_gpu = match.groups()
        pins = [Requirement(quoted or pinned) if quoted or pinned else _pin(*first)]
        pins += [_pin(second, version, reach)] if second else [Requirement(freed.lower())] if freed else []
        if pins[0].name in MATRIX.names:
            yield pins, bool(old_gpu)


@cache
def judge_for(target):
    return Judge(target, MATRIX, MATRIX.names)


def builds_of(name, target, span=""):
    package = MATRIX.package(name)
    if package is None:
        return [Build(name, version, "any") for version in (Version("99"), Version("0.1")) if within(version, span)]
    releases = (release for release in package.versions if within(release, re.sub(r"\+\w+", "", span)))
    builds = (build for release in releases for build in package.builds_of(release, target.wheel_platform))
    return [build for build in builds if within(build.version, span)]


def errors(builds, target):
    judge = judge_for(target)
    for build in builds:
        yield from errors_in(judge.check_build(build))
    for pair in permutations(builds, 2):
        yield from errors_in(judge.check_pair(*pair))


def situations(name, rule):
    """Return the oldest and newest sets in which only this rule speaks, on the first machine that has such sets."""
    peer = rule.peer or ("torch" if MATRIX.package(name).kind == "extension" else "")
    for target in MACHINES:
        own, found = builds_of(name, target, rule.versions), []
        others = [(other,) for other in builds_of(peer, target)] if peer else [()]
        for ours, theirs in product((own, own[::-1]), (others, others[::-1])):
            sets = ((build, *other) for build in ours[:4] for other in theirs)
            if builds := next((builds for builds in sets if _speaks_alone(rule, builds, target)), None):
                found.append((builds, target))
        if found:
            return found
    return []


def _speaks_alone(rule, builds, target):
    context = judge_for(target).context
    said = rules.check_pair(*builds, context) if rule.peer else rules.check_build(builds[0], context)
    speaks = any(finding.message.endswith(rule.message) and not finding.missing for finding in said)
    return speaks and all(error.message.endswith(rule.message) for error in errors(builds, target))


def dead_ends(fix, builds, target):
    """Yield the choices of a fix after which every set is still broken."""
    for pins, old_gpu in advised(fix):
        machine = replace(target, gpus=MACHINES[1].gpus) if old_gpu else target
        kept = [[build] for build in builds if build.name not in {pin.name for pin in pins}]
        choices = [builds_of(pin.name, machine, str(pin.specifier)) for pin in pins]
        if all(any(errors(chosen, machine)) for chosen in product(*kept, *choices)):
            yield f"{' + '.join(map(str, builds))} on {machine.gpus[0].name}: {' '.join(map(str, pins))}"


ADVISING = sorted(name for name in MATRIX.names if any(any(advised(rule.fix)) for rule in MATRIX.package(name).rules))


@pytest.mark.parametrize("name", ADVISING)
def test_the_fixes_of_rules(name):
    wrong = {
        f"{rule.id}: {dead_end}"
        for rule in MATRIX.package(name).rules
        if any(advised(rule.fix))
        for builds, target in situations(name, rule)
        for dead_end in dead_ends(rule.fix, builds, target)
    }
    assert not wrong


@pytest.mark.parametrize(
    "pins",
    [
        "torch==2.1.2 numpy==2.0.0",
        "torch==2.2.2 torchvision==0.16.2",
        "torch==2.5.1 xformers==0.0.27",
        "torch==2.1.2+cu118 torchvision==0.16.2",
        "torch==2.16.0 xformers==0.0.36",
        "tensorflow==2.15.0 numpy==2.0.0",
        "numba==0.59.0 numpy==2.0.0 torch==2.5.1",
    ],
)
def test_the_fixes_that_check_prints(pins):
    target, given = MACHINES[0], list(map(Requirement, pins.split()))
    findings = [finding for finding in check(given, target, MATRIX).findings if finding.severity != "note"]
    assert findings
    for advice, _ in (choice for finding in findings for choice in advised(finding.fix)):
        kept = [pin for pin in given if pin.name not in {new.name for new in advice}]
        assert check([*kept, *advice], target, MATRIX).verdict != "broken", advice


@pytest.mark.parametrize(
    ("gpu", "pins", "start"),
    [
        ("a100", "torch==2.8.0 torchvision==0.16.2", "Install 'torch==2.1.2'"),
        ("b200", "torch==2.8.0 torchvision==0.16.2", "The matrix has no torch==2.1.2 that runs on this machine. Use"),
        ("a100", "mmpose==1.2.0 mmcv-full==1.7.2", "The matrix has no mmcv-full"),
        ("a100", "torch==2.8.0 groundingdino==0.1.0", "Use torch 2.5 or older"),
        ("b200", "torch==2.8.0 groundingdino==0.1.0", "The matrix has no torch<2.6 that runs on this machine."),
    ],
)
def test_a_version_is_advised_only_where_it_runs(gpu, pins, start):
    findings = check(list(map(Requirement, pins.split())), make_target(MATRIX, gpu, "linux"), MATRIX).findings
    assert any(finding.fix.startswith(start) for finding in findings), [finding.fix for finding in findings]
