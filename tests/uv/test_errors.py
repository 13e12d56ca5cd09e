"""uv's real messages, and what envpin reads in them. A new uv that words one differently fails here.

Each snapshot holds a message that the installed uv gave, and the facts that were read from it.
"""

import re

import pytest

from envpin.index.settings import read_settings
from envpin.uv.errors import ROOT, UvFailure, failed_build, lacks_upload_dates
from envpin.uv.process import scratch
from lock.conftest import small_matrix, world  # noqa: F401
from lock.fake_index import sdist, wheel
from snapshots.conftest import snapshot  # noqa: F401

NAMES = ("torch", "torchvision", "trainer", "filelock", "native", "picky")
LINUX = ("--python-version", "3.10", "--python-platform", "x86_64-manylinux_2_28")
# The requirements, uv's flags, and a fact that the loop steers by.
CASES = {
    "a range that a package demands": ("trainer==1.0\ntorch==2.5.1", [], "demands"),
    "a range in every release": ("trainer\ntorch==2.5.1", [], "demands"),
    "a chain of releases": ("torchvision>=0.13\ntorch==1.7.0", [], "demands"),
    "a range behind an extra": ("extras[gpu]\ntorch==2.5.1", [], "demands"),
    "a range behind a marker": ("marked\ntorch==2.5.1", [], "demands"),
    "no such package": ("nowhere", [], "absent"),
    "no such dependency": ("orphan", [], "absent"),
    "no such release": ("torch==2.1.99", [], "absent"),
    "only older releases": ("torch>=9", [], "mentioned"),
    "no index": ("torch", ["--no-index"], "absent"),
    "a wheel for another Python": ("native==1.0", [], "pythons"),
    "a wheel for another platform": ("native==2.0", [], "without_wheels"),
    "source alone": ("native==3.0", ["--only-binary=native"], "without_wheels"),
    "source alone in a range": ("native==3.*", ["--only-binary=native"], "without_wheels"),
    "a later Python": ("picky==1.0", [], "pythons"),
    "a later patch": ("picky==2.0", [], "pythons"),
    "a release after the date": ("torch==2.5.1", ["--exclude-newer=2023-01-01T00:00:00Z"], "too_late"),
    "bad metadata": ("garbled", [], "is_recognised"),
}
FACTS = ("absent", "without_wheels", "too_late", "is_recognised", "first_reason")


@pytest.fixture
def compile_(world):  # noqa: F811
    for file in (
        wheel("trainer", "1.0", ["torch>=2,<2.3"]),
        wheel("trainer", "2.0", ["torch<2.2", "numpy"]),
        wheel("marked", "1.0", ["torch<2; sys_platform == 'linux'"]),
        wheel("extras", "1.0", ["torch<2; extra == 'gpu'"]),
        wheel("orphan", "1.0", ["nowhere>=1"]),
        wheel("garbled", "1.0", ["not a requirement"]),
        wheel("native", "1.0", tag="cp39-cp39-manylinux2014_x86_64"),
        wheel("native", "2.0", tag="cp310-cp310-win_amd64"),
        sdist("native", "3.0", script="raise SystemExit('no compiler')"),
        wheel("picky", "1.0", python=">=3.12"),
        wheel("picky", "2.0", python=">=3.10.4"),
    ):
        world.index.add(file)

    def run(requirements, flags, index="simple"):
        with scratch(read_settings()) as uv:
            where = [] if "--no-index" in flags else ["--index-url", f"{world.index.url}/{index}"]
            project = f'[project]\nname = "{ROOT}"\nversion = "0"\ndependencies = {requirements.split()}'
            return uv.run(["pip", "compile", uv.write("pyproject.toml", project), *where, *LINUX, *flags])

    return run


@pytest.mark.parametrize("name", CASES)
def test_a_conflict(name, compile_, snapshot):  # noqa: F811
    requirements, flags, steering = CASES[name]
    failure = UvFailure(compile_(requirements, flags).error)
    facts = {fact: getattr(failure, fact) for fact in FACTS}
    facts.update(
        mentioned=failure.mentioned(NAMES),
        pythons=list(map(str, failure.pythons)),
        demands=[(who, str(span)) for who, span in failure.demands("torch")],
    )
    assert facts[steering] and failure.is_recognised, failure.text
    read = "".join(f"{fact}: {value}\n" for fact, value in facts.items() if value)
    assert re.sub(r"127\.0\.0\.1:\d+", "INDEX", f"{failure.text}\n\n{read}") == snapshot


def test_a_failed_build(compile_):
    failure = UvFailure(compile_("native==3.0", []).error)
    assert (failed_build(failure.text), failure.is_build) == (("native", "3.0", ""), True)
    assert [str(finding.cause) for finding in failure.findings(relaxed=False)] == ["source-build"]


def test_an_index_without_upload_times(compile_):
    assert lacks_upload_dates(compile_("filelock", ["--exclude-newer=2023-01-01"], "whl/cu118").text)
    assert not lacks_upload_dates(compile_("filelock", ["--exclude-newer=2023-01-01"]).text)


@pytest.mark.parametrize(
    "text",
    [
        "No solution found when resolving dependencies\n  cause: Because trainer needs torch<2, we can conclude that.",
        "No solution found when resolving dependencies\n  cause: trainer 1.0 -> torch<2 (conflict)",
        "Resolution failed",
    ],
)
def test_words_that_envpin_does_not_know_are_shown_as_such(world, monkeypatch, text):  # noqa: F811
    monkeypatch.setattr("envpin.lock.uv_resolver.UvResolver.compile", lambda *_, **__: UvFailure(text))
    result = world.lock("filelock\n", "--verbose")
    assert result.code == 1 and "envpin does not recognise this message of uv's" in result.messages
    assert "in words that envpin does not recognise" in result.err
