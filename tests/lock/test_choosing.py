"""What gets locked: the loop between the solver, uv and the judge."""

import pytest

from lock.fake_index import sdist, wheel
from world import write


def test_bounds_that_metadata_omits_hold(world):
    result = world.lock("torch==2.1.2\nnumpy\n", "--as-of", "now")
    assert result.versions == {"torch": "2.1.2", "numpy": "1.26.4", "filelock": "3.16.0"}
    assert result.json["stack"]["packages"] == {"torch": "2.1.2", "numpy": "1.26.4"}
    assert [path.rpartition("/")[2] for path in result.json["files"]] == ["pylock.toml", "requirements.txt"]


def test_an_indirect_torch_is_judged_and_does_not_push_its_dependent_back(world):
    world.index.add(wheel("trainer", "1.0", ["torch"]))
    world.index.add(wheel("trainer", "2.0", ["torch<2.2", "numpy"]))
    result = world.lock("trainer\n")
    assert result.versions == {"trainer": "2.0", "torch": "2.1.2", "numpy": "1.26.4", "filelock": "3.16.0"}


def test_a_package_outside_the_matrix_can_hold_torch_back(world):
    world.index.add(wheel("trainer", "1.0", ["torch>=2,<2.3"]))
    result = world.lock("torch\ntrainer==1.0\n")
    assert result.versions["torch"] == "2.2.2"
    assert "not torch 2.5.1: trainer depends on torch" in result.messages


def test_a_conflict_over_a_dependency_of_torch_steps_torch_back(world):
    world.index.pages["/simple/torch/"].pop()
    world.index.add(wheel("torch", "2.5.1", ["filelock>=3.16"]))
    assert world.lock("torch\nfilelock==3.0.0\n").versions["torch"] == "2.2.2"


def test_an_indirect_torch_that_cannot_run_is_refused(world):
    world.index.add(wheel("trainer", "1.0", ["torch==1.7.0"]))
    result = world.lock("trainer\n", gpu="h100")
    assert (result.code, result.json["stack"]) == (1, None)
    assert "arch-not-in-build" in [finding["cause"] for finding in result.json["findings"]], result.messages
    assert not world.out.exists()


def test_old_pins_are_explained_and_relaxed_by_the_least(world):
    pins = "torch==1.7.0\ntorchvision==0.8.1\nnumpy==1.19.2\nfilelock==3.0.0\n"
    refused = world.lock(pins, gpu="h100")
    assert (refused.code, refused.json["findings"][0]["cause"]) == (1, "arch-not-in-build")
    relaxed = world.lock(None, "--relax", gpu="h100")
    assert (relaxed.versions["numpy"], relaxed.versions["filelock"]) == ("1.19.2", "3.0.0")
    assert [(change["name"], change["after"]) for change in relaxed.json["changes"]] == [
        ("torch", "==2.1.2"),
        ("torchvision", "==0.16.2"),
    ]
    assert (world.root / "requirements.txt").read_text() == pins


def test_relax_keeps_torch_where_a_lesser_pin_can_move(world):
    result = world.lock("torch==2.1.2\nnumpy==2.1.0\n", "--relax")
    assert (result.versions["torch"], result.versions["numpy"]) == ("2.1.2", "1.26.4")


def test_relax_moves_a_pin_outside_the_matrix_to_its_nearest_release(world):
    for version, needs in (("1.0", "torch<2"), ("1.1", "torch<2"), ("1.2", "torch"), ("3.0", "torch")):
        world.index.add(wheel("trainer", version, [needs]))
    result = world.lock("torch==1.7.0\ntrainer==1.0\nfilelock==3.0.0\n", "--relax", gpu="h100")
    assert result.versions == {
        "torch": "2.1.2",
        "trainer": "1.2",
        "filelock": "3.0.0",
        "setuptools": "80.0.0",
        "numpy": "1.19.2",
    }
    assert "moved trainer from 1.0 to 1.2" in result.messages


def test_relax_moves_a_pin_together_with_the_gpu_package_that_was_chosen_for_it(world, tmp_path):
    needs = {"1.0": ["torch==2.1.2", "codec==1"], "2.0": ["torch==2.2.2", "codec==2"]}
    rows = [{"version": version, "platform": "any", "requires": requires} for version, requires in needs.items()]
    write(tmp_path / "overlay", "builds/speech.toml", build=rows)
    for version, requires in needs.items():
        world.index.add(wheel("speech", version, requires))
    world.index.add(wheel("codec", "2"))
    result = world.lock("speech==1.0\n", "--relax", "--matrix", tmp_path / "overlay")
    assert (result.versions["speech"], result.versions["torch"]) == ("2.0", "2.2.2")
    assert [change["name"] for change in result.json["changes"]] == ["speech"]


@pytest.mark.parametrize("pins", ["torch==2.1.2\nnumpy==2.1.0\n", "torch\ntrainer==1.0\nfilelock==3.0.0\n"])
def test_relax_says_when_it_gives_up(world, monkeypatch, pins):
    world.index.add(wheel("trainer", "1.0", ["filelock>=3.16"]))
    monkeypatch.setattr("envpin.solve.smallest_change.MAX_TRIALS", 0)
    result = world.lock(pins, "--relax")
    assert result.code == 1
    assert "the search for the fewest pins to move gave up" in result.json["error"]
    assert "no set" not in result.out + result.err


def test_a_lock_says_when_the_search_gives_up(world, monkeypatch):
    monkeypatch.setattr("envpin.solve.search.MAX_STEPS", 1)
    result = world.lock("torch\nnumpy\n")
    assert (result.code, "gave up" in result.json["error"], world.out.exists()) == (1, True, False)


def test_a_conflict_among_other_packages_is_reported(world):
    world.index.add(wheel("trainer", "1.0", ["filelock>=3.16"]))
    result = world.lock("trainer\nfilelock==3.0.0\n")
    assert result.code == 1
    assert "trainer" in result.messages and "filelock==3.0.0" in result.messages


@pytest.mark.parametrize("date", ["2024-01-15", "git"])
def test_as_of_gives_the_world_of_that_day(world, date):
    world.write({"requirements.txt": "torch\nnumpy\n"})
    world.commit(world.root, "2024-01-15")
    assert world.lock(None, "--as-of", date).versions == {"torch": "2.1.2", "numpy": "1.26.4", "filelock": "3.0.0"}


def test_relax_moves_the_date_only_for_gpu_packages(world):
    result = world.lock("torch==1.7.0\nnumpy\n", "--as-of", "2021-01-01", "--relax", gpu="h100")
    assert result.versions == {"torch": "2.1.2", "numpy": "1.19.2", "filelock": "3.0.0"}
    assert "moved --as-of from 2021-01-01 to 2023-12-14" in result.messages


def test_the_python_is_one_that_the_pins_have_wheels_for(world):
    world.index.add(wheel("speedups", "1.0", tag="cp39-cp39-manylinux2014_x86_64"))
    world.index.add(sdist("speedups", "1.0"))
    result = world.lock("speedups==1.0\ntorch\n", python=None)
    assert (result.lock.python, result.lock.get("speedups").kind) == ("3.9", "wheel")


def test_an_indirect_pin_moves_the_python_too(world):
    world.index.add(wheel("speedups", "1.0", tag="cp39-cp39-manylinux2014_x86_64"))
    world.index.add(sdist("speedups", "1.0"))
    world.index.add(wheel("trainer", "1.0", ["speedups<2"]))
    assert world.lock("trainer\n", python=None).lock.python == "3.9"
    forced = world.lock(None, python="3.12")
    assert forced.lock.get("speedups").kind == "source"
    assert "has wheels, but none for this target" in forced.messages


def test_a_python_patch_release_that_a_package_demands_is_recorded(world):
    world.index.add(wheel("picky", "1.0", python=">=3.9.2"))
    assert world.lock("picky==1.0\n", python="3.9").lock.requires_python == ">=3.9.2,==3.9.*"


@pytest.mark.parametrize(
    ("flags", "file", "more"),
    [
        (["--glibc", "2.17"], "native-1.0-cp310-cp310-manylinux2014_x86_64.whl", []),
        (["--glibc", "2.31"], "native-2.0-cp310-cp310-manylinux_2_28_x86_64.whl", []),
        (["--platform", "windows"], "native-1.0-cp310-cp310-win_amd64.whl", ["filelock"]),
        (["--platform", "linux-aarch64"], "native-1.0-cp310-cp310-manylinux2014_aarch64.whl", []),
    ],
)
def test_the_lock_is_for_the_target_and_not_this_machine(world, flags, file, more):
    for platform in ("manylinux2014_x86_64", "manylinux2014_aarch64", "win_amd64"):
        world.index.add(wheel("native", "1.0", tag=f"cp310-cp310-{platform}"))
    world.index.add(wheel("native", "2.0", tag="cp310-cp310-manylinux_2_28_x86_64"))
    result = world.lock(
        "native\nfilelock; sys_platform == 'win32'\nnumpy; python_version > '3.10'\n", *flags, python="3.10"
    )
    assert [one.name for one in result.lock.get("native").files] == [file]
    assert sorted(result.versions) == [*more, "native"]


def test_a_glibc_that_holds_a_package_back_is_named(world):
    world.index.add(wheel("native", "1.0", tag="py3-none-manylinux2014_x86_64"))
    world.index.add(wheel("native", "2.0", tag="py3-none-manylinux_2_34_x86_64"))
    assert "glibc 2.28 holds back native 1.0 (2.0" in world.lock("native\n", "--glibc", "2.28").messages


def test_a_wheel_made_for_one_torch_settles_torch(world):
    url = world.index.add(wheel("kernels", "1.0+cu121torch2.2", ["torch"]), "releases")
    result = world.lock(f"torch\n{url}\n")
    assert (result.versions["torch"], result.lock.get("kernels").direct) == ("2.2.2", True)


def test_given_hashes_are_enforced(world):
    right = world.lock("filelock==3.0.0\n").lock.get("filelock").hashes[0]
    assert world.lock(f"filelock==3.0.0 --hash={right}\n").code == 0
    wrong = world.lock(f"filelock==3.0.0 --hash=sha256:{'0' * 64}\n")
    assert wrong.code == 1 and "requirements.txt:1" in wrong.err


def test_conda_names_its_cuda_and_python(world):
    world.write({"environment.yml": "dependencies: [python=3.10, pytorch=2.1, pytorch-cuda=11.8, only-on-conda]"})
    result = world.lock(python=None)
    assert (result.versions["torch"], result.lock.python) == ("2.1.2+cu118", "3.10")
    assert "only-on-conda, a conda package that PyPI lacks" in result.messages


def test_flags_beat_the_project_settings(world):
    settings = '[tool.envpin]\ngpu = "a100"\ndriver = 470\n[tool.envpin.targets.big]\ngpu = ["h100"]\ndriver = "550"\n'
    world.write({"pyproject.toml": settings})
    assert world.lock("torch\n", gpu=None, driver=None).versions["torch"] == "2.5.1+cu118"
    assert world.lock(None, "--upgrade", gpu=None).versions["torch"] == "2.5.1"
    assert world.lock(None, "--profile", "big", gpu=None, driver=None).lock.target["gpu"] == ["H100"]
    assert (world.out / "big/pylock.toml").is_file()


def test_a_package_that_imports_pkg_resources_gets_it(world):
    world.index.add(sdist("vocoder", "1.0", more={"vocoder/__init__.py": "import pkg_resources"}))
    assert world.lock("vocoder\n").versions == {"vocoder": "1.0", "setuptools": "80.0.0"}
    assert world.lock("vocoder\nsetuptools>=82\n").versions["setuptools"] == "82.0.0"


def test_relax_takes_pypis_release_for_a_build_whose_index_is_gone(world, dead_url):
    world.index.add(wheel("scatter", "2.1.0"))
    world.index.add(wheel("scatter", "2.2.0"))
    pins = f"-f {dead_url}/torch-2.1.html\nscatter==2.1.0+pt21cu121\n"
    refused = world.lock(pins, "--pypi-only")
    assert refused.code == 3 and dead_url in refused.err
    assert world.lock(pins, "--pypi-only", "--relax").versions["scatter"] == "2.1.0"


def test_as_of_can_predate_what_the_matrix_lists_of_an_ordinary_package(world):
    world.index.add(wheel("numpy", "1.17.0"), uploaded="2019-07-26")
    assert world.lock("numpy\n", "--as-of", "2020-02-01").versions == {"numpy": "1.17.0"}


@pytest.mark.parametrize(("brought_by", "asked", "code"), [("matrix", "", 0), ("index", "", 0), ("index", "jit", 1)])
def test_an_optional_package_that_cannot_use_the_gpu_stops_only_who_asks_for_it(world, brought_by, asked, code):
    row = 'format = 1\n[[build]]\nversion = "1.0"\nplatform = "any"\n'
    rule = (
        'id = "floor"\nneeds = { gpu = ">=8.0" }\ncause = "gpu-too-old-for-package"\nmessage = "Ampere"\nsource = "x"'
    )
    overlay = {
        "builds/jit.toml": row,
        "rules/jit.toml": f'format = 1\nkind = "compiler"\noptional = true\n[[rule]]\n{rule}',
        "builds/app.toml": f'{row}requires = ["jit==1.0"]',
        "rules/app.toml": 'format = 1\nkind = "plain"',
    }
    known = {name: text for name, text in overlay.items() if brought_by == "matrix" or "jit" in name}
    world.write(known, folder := world.root.parent / "overlay")
    world.index.add(wheel("jit", "1.0"))
    world.index.add(wheel("app", "1.0", ["jit==1.0"]))
    result = world.lock(f"torch\napp\n{asked}", "--matrix", folder, gpu="t4")
    assert (result.code, "Ampere" in result.messages) == (code, True)
    assert code or (result.versions["torch"], result.versions["jit"]) == ("2.5.1", "1.0")


def test_relax_lowers_a_floor_that_the_pinned_torch_cannot_meet(world):
    result = world.lock("torch==2.1.2\nnumpy>=2\n", "--relax")
    assert (result.versions["torch"], result.versions["numpy"]) == ("2.1.2", "1.26.4")


@pytest.mark.parametrize(("fitting", "nearest"), [({"1", "5", "9"}, "5"), ({"1", "3", "9"}, "3"), ({"3", "5"}, "5")])
def test_relax_takes_the_nearest_release_in_either_direction(world, fitting, nearest):
    for version in map(str, range(1, 10)):
        world.index.add(wheel("server", version, [] if version in fitting else ["filelock>99"]))
    assert world.lock("server==4\n", "--relax").versions["server"] == nearest
