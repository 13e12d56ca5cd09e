"""What a project's code and README add to its lock, and how they weigh the rules."""

import shutil

import pytest
import tomlkit

from lock.fake_index import sdist, source_tree, wheel
from world import rule

FFT = rule(
    id="fft",
    versions="<2.2",
    when={"gpu": "==8.9"},
    severity="warning",
    uses="torch.stft",
    if_used="error",
    message="its FFTs fail",
)
PIPELINES = rule(id="pipes", needs={"package": "hub<2"}, uses="torch.pipes.*", if_unused="warning", message="no pipes")


@pytest.fixture
def rules(world, small_matrix, tmp_path, monkeypatch):
    def add(*rows):
        folder = shutil.copytree(small_matrix, tmp_path / "matrix")
        (folder / "rules/torch.toml").write_text(tomlkit.dumps({"format": 1, "kind": "framework", "rule": rows}))
        monkeypatch.setenv("ENVPIN_BASE_MATRIX", str(folder))

    return add


def test_a_warning_is_decisive_if_the_code_calls_what_fails(world, rules):
    rules(FFT)
    assert world.lock("torch==2.1.2\n", gpu="rtx4090").code == 0
    world.write({"audio/mel.py": "import torch as th\ndef mel(x):\n    return th.stft(x, 512)\n"})
    refused = world.lock(None, gpu="rtx4090")
    assert refused.code == 1 and "uses torch.stft" in refused.messages
    assert "torch:fft" in [finding.get("rule") for finding in refused.json["findings"]]
    assert world.lock(None, gpu="a100").code == 0


def test_a_waived_rule_stays_waived_for_sync_check_and_locked(world, rules):
    rules(FFT)
    world.write({"mel.py": "from torch import stft\n", "pyproject.toml": '[tool.envpin]\nwaive = ["fft"]\n'})
    assert "(waived)" in world.lock("torch==2.1.2\n", gpu="rtx4090").messages
    assert world.cli("lock", world.root, "--locked").code == 0
    assert world.cli("check", "-r", world.out / "pylock.toml").code == 0
    assert world.sync().code == 0
    unknown = world.lock(None, "--waive", "torch:ftt")
    assert unknown.code == 2 and "torch:fft" in unknown.err


def test_a_refusal_is_needless_if_the_code_does_not_use_what_fails(world, rules):
    rules(PIPELINES)
    world.index.add(wheel("hub", "2.0"))
    world.write({"train.py": "import torch.nn\n# torch.pipes.Pipe\n"})
    assert "does not use that" in world.lock("torch\nhub==2.0\n").messages
    assert world.cli("check", "-r", world.out / "pylock.toml").code == 0
    pins = ["check", "torch==2.5.1", "hub==2.0", "--gpu", "a100", "--platform", "linux"]
    assert (world.cli(*pins).code, world.cli(*pins, "--waive", "torch:pipes").code) == (1, 0)
    world.write({"train.py": "from torch.pipes import (\n    Pipe,\n)\n"})
    assert world.lock().code == 1


def test_relax_passes_over_a_release_with_a_known_fault_on_the_card(world, rules):
    rules(FFT)
    assert world.lock("torch==1.7.0\n", "--relax", "--pypi-only", gpu="rtx4090").versions["torch"] == "2.2.2"
    assert world.lock(None, "--relax", "--pypi-only", "--upgrade", gpu="a100").versions["torch"] == "2.1.2"


def test_a_project_with_only_a_readme_is_locked_and_starts(world):
    world.index.add(wheel("einops", "1.0"))
    world.write({"README.md": "```\npip install torch==2.2.2\n```", "model.py": "import torch, einops\n"})
    assert (world.lock().versions["torch"], world.sync().code) == ("2.2.2", 0)
    assert world.python("import einops, torch; print(einops.__version__)") == "1.0"
    assert world.cli("lock", world.root, "--locked").code == 0
    world.write({"model.py": "import torch, einops, psutil\n"})
    assert world.cli("lock", world.root, "--locked").code == 1


def test_what_only_a_readme_or_an_import_asks_for_gives_way(world):
    world.write({"README.md": "pip install torch==1.7.0", "model.py": "import torch\nimport einops\n"})
    result = world.lock("numpy\n", gpu="h100")
    assert result.code == 0 and "einops" not in result.versions
    assert "did not keep to torch==1.7.0, from README.md:1" in result.messages and "left out einops" in result.messages


def test_a_module_that_a_dependency_brings_is_not_added_twice(world):
    for name, needs in (("opencv-python", []), ("opencv-python-headless", []), ("augment", ["opencv-python-headless"])):
        world.index.add(wheel(name, "4.0", needs))
    world.write({"model.py": "import cv2\n"})
    assert sorted(world.lock("augment\n").versions) == ["augment", "opencv-python-headless"]


def test_what_a_package_cannot_start_without_is_added(world):
    world.index.add(wheel("rembg", "2.0.67"))
    world.index.add(wheel("onnxruntime", "1.0"))
    world.index.add(wheel("onnxruntime-gpu", "1.0"))
    assert "added onnxruntime: rembg imports" in world.lock("rembg\n").messages
    assert "onnxruntime" not in world.lock("rembg\nonnxruntime-gpu\n").versions


def test_a_project_in_a_subdirectory_is_found_and_several_are_listed(world):
    world.write({"code/requirements.txt": "numpy\n", "examples/requirements.txt": "torch\n"})
    assert (list(world.lock().versions), world.sync().code) == (["numpy"], 0)
    world.write({"server/pyproject.toml": ""})
    result = world.lock()
    assert result.code == 2 and "code, server" in result.err


def test_a_build_gets_the_locked_numpy_and_no_torch(world):
    world.index.add(sdist("masks", "1.0", script="import numpy\nbuilt = numpy.__version__"))
    assert "torch" not in world.lock("masks\nnumpy==1.19.2\n").versions
    assert world.sync().code == 0
    assert world.python("from masks.built import built; print(built)") == "1.19.2"


def test_a_package_that_asks_for_torch_to_build_is_read_and_not_run(world, tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w')\nsetup_requires = ['torch']"
    world.index.add(sdist("restorer", "1.0", ["filelock"], script=script))
    assert world.lock("restorer\n").lock.get("restorer").needs_torch
    assert not (tmp_path / "ran").exists()


def test_a_cmake_extension_is_built_against_torch_and_named_for_what_it_is(world):
    tree = {**source_tree("cubes", "1.5", static=True), "CMakeLists.txt": "find_package(Torch REQUIRED)", "a.cu": ""}
    world.write(tree, world.root / "cubes")
    result = world.lock("torch==2.1.2\n./cubes\n")
    assert (result.json["stack"]["packages"]["cubes"], result.json["stack"]["compiles"]) == ("1.5", ["cubes"])
    refused = world.lock(None, "--nvcc", "10.2")
    assert refused.code == 1 and "cubes" in refused.messages
    said = [
        result.out,
        result.err,
        refused.out,
        world.cli("lock", world.root, "--locked").out,
        world.sync("--python", "/no").err,
    ]
    assert "local-extension" not in "".join(said)


def test_a_failed_build_names_the_system_package_that_it_lacks(world, small_matrix, monkeypatch, tmp_path):
    row = {"packages": "video", "build": "libvideo-dev", "sign": r"video\.h", "source": "s"}
    world.write({"images.toml": tomlkit.dumps({"format": 1, "system": {"rows": [row]}})}, tmp_path / "overlay")
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path / "overlay"))
    world.index.add(sdist("video", "1.0", ["filelock"], script="raise SystemExit('video.h: No such file')"))
    refused = world.lock("video\n")
    assert refused.code == 1 and "install libvideo-dev" in refused.out
    assert "install libvideo-dev" in world.lock(None, "--no-build").out
    assert "install libvideo-dev" in world.sync().err


def test_a_repositorys_build_does_not_see_what_another_environments_build_left(world, tmp_path):
    script = "import numpy, os\nbuilt = os.path.exists('generated.c')\nopen('generated.c', 'w')"
    world.write(source_tree("masks", "1.0", script=script, static=True), tmp_path / "masks")
    world.commit(tmp_path / "masks")
    for numpy in ("1.26.4", "2.1.0"):
        world.lock(f"git+{(tmp_path / 'masks').as_uri()}\nnumpy=={numpy}\n")
        assert world.sync().code == 0
        assert world.python("from masks.built import built; print(built)") == "False"
