"""Installing a lock."""

import os
import shlex
import shutil
import sys

import pytest

from envpin.host import interpreters
from envpin.util.paths import bundled
from envpin.uv.process import Uv
from lock.fake_index import sdist, source_tree, wheel

RECORDS_ITS_BUILD = (
    "import os\nimport torch\nbuilt = [torch.__version__, *map(os.environ.get, ('TORCH_CUDA_ARCH_LIST', 'MAX_JOBS'))]"
)


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Stand-ins that only state their versions. test_real.py compiles with a real nvcc."""

    def install(nvcc):
        banners = {"nvcc": f"Cuda compilation tools, release {nvcc}, V{nvcc}.1", "g++": "g++ (GCC) 11.4.0"}
        (tmp_path / "cuda/bin").mkdir(parents=True, exist_ok=True)
        for name, banner in banners.items():
            (tmp_path / "cuda/bin" / name).write_text(f"#!/bin/sh\necho '{banner}'\n")
            (tmp_path / "cuda/bin" / name).chmod(0o755)

    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("CXX", str(tmp_path / "cuda/bin/g++"))
    return install


def test_sync_makes_the_environment_match_the_lock(world):
    world.lock("torch==2.1.2+cu118\nnumpy\nninja\n")
    assert "Installing 4 wheels" in world.sync().err
    assert world.python("import torch; print(torch.__version__)") == "2.1.2+cu118"
    assert "Installing" not in world.sync().err
    world.lock("torch==2.1.2\n", "--upgrade")
    world.sync()
    assert world.python("import torch; print(torch.__version__)") == "2.1.2"
    assert not list(world.venv.glob("lib/*/site-packages/ninja*"))


def test_the_lines_that_lock_and_sync_print_hold_their_paths_and_overlays(world, tmp_path, monkeypatch):
    def printed(done):
        return shlex.split(done.out.rpartition("with: envpin ")[2])

    monkeypatch.chdir(tmp_path)
    world.write({"my app/requirements.txt": "numpy\n", "our matrix/.keep": ""}, tmp_path)
    target = ("--gpu", "cpu", "--python", f"3.{sys.version_info.minor}")
    words = printed(world.cli("lock", "my app", *target, "--matrix", "our matrix"))
    assert words[-2:] == ["--matrix", "our matrix"]
    assert printed(world.cli(*words, "--venv", "my env")) == ["smoke", "--venv", "my env"]
    assert printed(world.cli("dockerfile", "my app", *target, *words[-2:])) == ["image", "build", "my app", *words[-2:]]


def test_a_changed_file_is_refused(world):
    world.index.add(wheel("swapped", "1.0"))
    world.lock("swapped\n")
    world.index.pages["/simple/swapped/"] = []
    world.index.add(wheel("swapped", "1.0", files={"other.py": ""}))
    result = world.sync()
    assert result.code == 3 and "Hash mismatch" in result.err


def test_an_old_source_package_builds_under_the_locked_caps(world):
    world.index.add(sdist("whisper", "1.0", ["filelock"], build_requires=["setuptools"], script="import pkg_resources"))
    lock = world.lock("whisper\n").lock
    assert (lock.build_constraints, lock.get("filelock").version) == (("setuptools<81",), "3.16.0")
    assert "setuptools<81" in (world.out / "build-constraints.txt").read_text()
    assert world.sync().code == 0
    assert world.python("import whisper; print(whisper.__version__)") == "1.0"


def test_a_cap_gives_way_to_a_package_that_needs_a_newer_tool(world):
    world.index.add(sdist("modern", "1.0", build_requires=["setuptools>=82"]))
    assert world.lock("modern\n").code == 0
    assert world.sync().code == 0


def test_an_extension_is_built_against_the_locked_torch_and_again_when_that_changes(world, toolkit, monkeypatch):
    toolkit("12.1")
    monkeypatch.setenv("MAX_JOBS", "3")
    world.index.add(sdist("scatter", "1.0", ["numpy"], {"csrc/a.cu": ""}, script=RECORDS_ITS_BUILD))
    for torch in ("2.1.2", "2.2.2"):
        lock = world.lock(f"torch=={torch}\nscatter\n", "--gpu", "h100").lock
        assert [package.name for package in lock.torch_builds] == ["scatter"]
        assert lock.get("ninja").kind == "wheel"
        assert world.sync().code == 0
        assert world.python("from scatter.built import built; print(*built)") == f"{torch} 8.0;9.0 3"


def test_the_toolchain_is_checked_before_anything_is_installed(world, toolkit):
    world.write({**source_tree("demo", "1.0", script=RECORDS_ITS_BUILD, static=True), "kernel.cu": ""})
    assert world.lock("torch==2.1.2\n").lock.get("demo").compiles_cuda
    missing = world.sync()
    assert missing.code == 1 and "toolchain-missing" in missing.err and "CUDA 12.1" in missing.err
    toolkit("11.8")
    wrong = world.sync()
    assert wrong.code == 1 and "nvcc-torch-mismatch" in wrong.err
    assert not world.venv.exists()
    toolkit("12.4")
    assert world.sync().code == 0
    assert world.python("from demo.built import built; print(*built[:2])") == "2.1.2 8.0"


def test_a_stated_nvcc_steers_a_project_with_cuda_files(world):
    world.write({"ops/kernel.cu": "", "train.py": "from torch.utils.cpp_extension import load\n"})
    assert world.lock("numpy\n", "--nvcc", "11.8").versions["torch"] == "2.5.1+cu118"


def test_a_directory_is_read_and_not_run_until_sync(world):
    world.write(
        source_tree("part", "1.0", ["filelock"], script="raise SystemExit('it ran')", static=True), world.root / "part"
    )
    assert sorted(world.lock("-e ./part\n").versions) == ["filelock", "part"]
    failed = world.sync()
    assert failed.code == 1 and "it ran" in failed.err
    assert world.sync("--wheels-only").code == 0


def test_a_build_that_needs_an_unreachable_host_names_it(world, dead_url):
    script = f"import urllib.request\nprint('Downloading {dead_url}/real.whl')\nurllib.request.urlopen('{dead_url}')"
    world.index.add(sdist("stub", "1.0", script=script))
    result = world.lock("stub\n")
    assert result.code == 3 and "stub==1.0 downloads its real files from 127.0.0.1" in result.err


def test_sync_refuses_another_platform_and_a_directory_that_is_not_an_environment(world):
    world.lock("filelock\n", "--platform", "windows")
    assert "the lock is for windows" in world.sync().err
    world.lock()
    world.write({"notes.txt": "mine"}, world.venv)
    assert world.sync().code == 2
    assert os.listdir(world.venv) == ["notes.txt"]


@pytest.mark.parametrize("place", [".pyenv/versions/3.99.1", "miniconda3/envs/old", ".local/share/uv/python/cpython"])
def test_interpreters_are_found_off_the_path(tmp_path, monkeypatch, place):
    monkeypatch.setenv("HOME", str(tmp_path))
    python = tmp_path / place / "bin/python3.99"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho cpython 0 3.99.1 1\n")
    python.chmod(0o755)
    assert [found.path for found in interpreters.installed("3.99")] == [python]


def test_a_missing_or_wrong_python_is_explained(world):
    world.lock("filelock\n", python="3.99")
    missing = world.sync()
    assert missing.code == 3 and "pyenv install 3.99" in missing.err
    assert world.sync("--python", sys.executable).code == 2


@pytest.mark.parametrize("against", ["torch", "none"])
def test_a_build_script_gets_the_variables_that_it_reads(world, toolkit, tmp_path, monkeypatch, against):
    toolkit("12.1")
    script = "import torch\n" * (against == "torch") + "import os\nbuilt = os.environ.get('OWN_ARCHS')"
    world.index.add(sdist("attention", "1.0", more={"a.cu": ""}, script=script, static=True))
    recipe = f'against = "{against}"\narchs = "8.0 9.0"\nvariables = {{ OWN_ARCHS = "{{numbers:,}}" }}\nsource = "x"'
    overlay = {
        "builds/attention.toml": 'format = 1\n[[build]]\nversion = "1.0"\nplatform = "source"',
        "rules/attention.toml": f'format = 1\nrequires = ["torch"]\n[[compile]]\n{recipe}',
    }
    world.write(overlay, tmp_path / "overlay")
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path / "overlay"))
    assert world.lock("torch==2.2.2\nattention\n", "--gpu", "h100", gpu="rtx3090").code == 0
    for own, expected in (("", "80,90"), ("90", "90")):
        monkeypatch.setenv("OWN_ARCHS", own)
        assert (synced := world.sync()).code == 0, synced.err
        assert world.python("from attention.built import built; print(built)") == expected


@pytest.fixture
def families(tmp_path, monkeypatch):
    (tmp_path / "overlay").mkdir()
    shutil.copy(bundled("matrix") / "overlaps.toml", tmp_path / "overlay")
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path / "overlay"))


def test_a_shared_module_comes_whole_from_one_wheel_whatever_was_installed_before(world, families):
    for name, version in (("onnxruntime-gpu", "0.1"), ("onnxruntime", "0.1"), ("onnxruntime", "0.2")):
        files = {"onnxruntime/__init__.py": f"NAME = {name!r}", f"onnxruntime/only_{name[-3:]}.py": ""}
        world.index.add(wheel(name, version, files=files))
    code = "import onnxruntime as m, os; print(m.NAME, *(n for n in os.listdir(m.__path__[0]) if 'only' in n))"
    gpu, cpu = "onnxruntime-gpu only_gpu.py", "onnxruntime only_ime.py"
    steps = [("onnxruntime==0.1", cpu), ("onnxruntime==0.1\nonnxruntime-gpu", gpu)]
    steps += [("onnxruntime==0.2\nonnxruntime-gpu", gpu), ("onnxruntime==0.2", cpu)]
    for requirements, expected in steps:
        assert (world.lock(requirements).code, world.sync().code, world.python(code)) == (0, 0, expected)
        assert "Installing" not in world.sync().err


def test_an_image_takes_a_shared_module_from_the_same_wheel(world, families, split_pins):
    for name in ("onnxruntime-gpu", "onnxruntime"):
        world.index.add(wheel(name, "0.1"))
    world.lock("onnxruntime\nonnxruntime-gpu")
    assert world.cli("dockerfile", world.root, "--gpu", "a100", "--driver", "550", "--base", "local").code == 0
    before, after = (world.root / "Dockerfile").read_text().split('/site-packages/onnxruntime"\n')
    assert ("packages.txt" in before, "preferred.txt" in after) == (True, True)
    assert split_pins(world.root)["preferred.txt"].startswith("onnxruntime-gpu==0.1")


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_uninstall_that_was_cut_short_is_finished(world, monkeypatch, is_killed):
    for name in ("old", "new"):
        world.index.add(wheel(name, "1.0"))
    assert (world.lock("old").code, world.sync().code, world.lock("new").code) == (0, 0, 0)
    site, run = next(world.venv.glob("lib/*/site-packages")), Uv.run
    (site / "mine.py").write_text("")

    def cut_short(self, arguments, *others, **keywords):
        if "uninstall" not in arguments:
            return run(self, arguments, *others, **keywords)
        (site / "old-1.0.dist-info/RECORD").unlink()
        raise KeyboardInterrupt

    if is_killed:
        (site / "old-1.0.dist-info/RECORD").unlink()
    else:
        with monkeypatch.context() as patch:
            patch.setattr(Uv, "run", cut_short)
            assert (world.sync().code, list(site.glob("old*"))) == (130, [])
    assert world.sync().code == 0
    assert ([path.name for path in site.glob("*.dist-info")], (site / "mine.py").exists()) == (
        ["new-1.0.dist-info"],
        True,
    )


def test_a_colleagues_lock_may_be_newer_than_the_page_in_uvs_cache(world, tmp_path, monkeypatch):
    world.index.max_age = 600
    world.index.add(wheel("lib", "1.0"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "mine"))
    assert (world.lock("lib\n").code, world.sync().code) == (0, 0)
    world.index.add(wheel("lib", "2.0"))
    with monkeypatch.context() as colleague:
        colleague.setenv("UV_CACHE_DIR", str(tmp_path / "theirs"))
        colleague.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "theirs/envpin"))
        assert world.lock("lib==2.0\n").code == 0
    assert world.sync().code == 0
    assert world.python("from importlib.metadata import version; print(version('lib'))") == "2.0"
