"""Where packages come from."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from envpin.index import http
from lock.fake_index import source_tree, wheel
from uv import find_uv_bin


def from_pytorch(lock):
    return {package.name for package in lock.packages if "/whl/" in package.files[0].url}


def test_only_gpu_packages_come_from_pytorchs_index(world):
    world.index.add(wheel("models", "1.0", ["torchvision"]))
    result = world.lock("torch\nmodels\n", "--as-of", "2025-01-01", driver="470")
    assert result.versions == {
        "torch": "2.5.1+cu118",
        "torchvision": "0.20.1+cu118",
        "models": "1.0",
        "filelock": "3.16.0",
        "numpy": "2.1.0",
    }
    assert from_pytorch(result.lock) == {"torch", "torchvision"}
    assert not [path for path in world.index.asked if path.startswith("/whl") and "torch" not in path]


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_a_project_that_names_the_index_gets_its_variant_and_none_of_its_stale_copies(world, monkeypatch, option):
    monkeypatch.delenv("ENVPIN_PYTORCH_INDEX")
    result = world.lock(f"{option} {world.index.url}/whl/cu118\ntorch==2.1.2\nnumpy\n", "--as-of", "now")
    assert result.versions == {"torch": "2.1.2+cu118", "numpy": "1.26.4", "filelock": "3.16.0"}
    assert from_pytorch(result.lock) == {"torch"}


def test_a_release_that_the_index_lacks_is_passed_over(world):
    world.index.pages["/whl/cu118/torch/"].pop()
    assert world.lock("torch\n", driver="470").versions["torch"] == "2.1.2+cu118"


def test_a_dependency_that_only_pytorchs_index_has_comes_from_there(world):
    world.index.pages["/whl/cu118/torch/"] = []
    world.index.add(wheel("torch", "2.5.1+cu118", ["own-compiler==1.0"]), "whl/cu118")
    world.index.add(wheel("own-compiler", "1.0"), "whl/cu118")
    assert from_pytorch(world.lock("torch\n", driver="470").lock) == {"torch", "own-compiler"}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("file", ["pylock.toml", "requirements.txt"])
def test_pip_and_uv_install_both_files(world, installer, file):
    lock = world.lock("torchvision\n", driver="470").lock
    target = world.root.parent / "site"
    if installer == "pip":
        pytest.importorskip("pip", "26.1")
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-cache-dir",
            "--disable-pip-version-check",
            "--no-compile",
        ]
    else:
        command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "-i", os.environ["PIP_INDEX_URL"]]
    subprocess.run([*command, "--target", target, "-r", world.out / file], check=True)
    installed = {path.name.removesuffix(".dist-info") for path in target.glob("*.dist-info")}
    assert installed == {f"{package.name}-{package.version}" for package in lock.packages}
    assert not (target / "stale.py").exists()


def test_an_unreachable_index_falls_back_to_pypi(world, monkeypatch, dead_url):
    monkeypatch.setenv("ENVPIN_PYTORCH_INDEX", f"{dead_url}/whl")
    result = world.lock("torch==2.2.2+cu121\n")
    assert result.versions["torch"] == "2.2.2"
    assert f"cannot reach {dead_url}/whl/cu121" in result.messages
    stuck = world.lock("torch\n", driver="470")
    assert stuck.code == 3 and "no build on PyPI fits" in stuck.err


def test_an_index_that_never_answers_is_given_up(world, monkeypatch):
    monkeypatch.setattr(http, "PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ENVPIN_PYTORCH_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}/whl")
        assert "no answer in" in world.lock("torch==2.2.2+cu121\n").messages


def test_pypi_only_takes_the_same_variant_but_not_another(world):
    assert world.lock("torch==2.2.2+cu121\n", "--pypi-only").versions["torch"] == "2.2.2"
    assert world.lock("torch==2.1.2+cu118\n", "--pypi-only").code == 1
    assert world.lock(None, "--pypi-only", "--relax").versions["torch"] == "2.1.2"
    assert not [path for path in world.index.asked if path.startswith("/whl")]


def test_an_unreachable_extra_index_is_skipped_only_on_request(world, dead_url):
    refused = world.lock(f"--extra-index-url {dead_url}/simple\nfilelock\n")
    assert refused.code == 3 and dead_url in refused.err
    assert f"locked without {dead_url}" in world.lock(None, "--pypi-only").messages


def test_an_unreachable_default_index_leaves_the_old_lock_whole(world, monkeypatch, dead_url):
    world.lock("torch\n")
    before = world.files()
    monkeypatch.setenv("PIP_INDEX_URL", dead_url.replace("//", "//me:hunter2@") + "/simple")
    result = world.lock("torch\nnumpy\n")
    assert (result.code, world.files()) == (3, before)
    assert dead_url.removeprefix("http://") in result.err and "hunter2" not in result.err


@pytest.mark.parametrize("place", ["project", "pip", "uv"])
def test_credentials_work_and_reach_no_output(world, monkeypatch, place):
    world.index.login = "someone:hunter2"
    world.index.add(wheel("secret-sauce", "1.0", ["filelock"]), "private")
    url = world.index.url.replace("//", "//someone:hunter2@") + "/private"
    if place != "project":
        monkeypatch.setenv({"pip": "PIP_EXTRA_INDEX_URL", "uv": "UV_INDEX"}[place], url)
    locked = world.lock(f"--extra-index-url {url}\n" * (place == "project") + "secret-sauce\n")
    assert locked.lock.get("secret-sauce").index == f"{world.index.url}/private"
    assert locked.lock.get("filelock").index == ""
    synced = world.sync()
    assert world.python("import secret_sauce; print(secret_sauce.__version__)") == "1.0"
    said = locked.out + locked.err + synced.out + synced.err + b"".join(world.files().values()).decode()
    assert "hunter2" not in said and "someone" not in said


def test_this_machines_wheels_and_constraints_stay_out_of_the_lock(world, monkeypatch, tmp_path):
    world.write(
        dict([wheel("torch", "2.5.1+cpu"), wheel("filelock", "9.0"), wheel("rare", "1.0")]), tmp_path / "wheels"
    )
    world.write({"caps.txt": "filelock<3.1"}, tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("UV_CONSTRAINT", str(tmp_path / "caps.txt"))
    assert world.lock("torch\n").versions == {"torch": "2.5.1", "filelock": "3.16.0", "numpy": "2.1.0"}
    assert str(tmp_path).encode() not in b"".join(world.files().values())
    needed = world.lock("torch\nrare\n", "--upgrade")
    assert needed.versions == {"rare": "1.0", "torch": "2.5.1", "filelock": "3.16.0", "numpy": "2.1.0"}
    assert "rare came from this machine's disk" in needed.messages


def test_the_projects_own_wheels_move_with_it(world):
    world.write(dict([wheel("vendored", "1.0"), wheel("named", "2.0")]), world.root / "my wheels")
    lock = world.lock('-f "my wheels"\nvendored\n./my wheels/named-2.0-py3-none-any.whl\n').lock
    assert lock.get("vendored").files[0].url == "../my wheels/vendored-1.0-py3-none-any.whl"
    world.root = world.root.rename(world.root.with_name("moved"))
    assert world.sync().code == 0
    assert world.python("import named, vendored; print(named.__version__)") == "2.0"


def test_a_git_requirement_is_locked_to_a_commit_and_kept_there(world, tmp_path):
    repository = tmp_path / "library"
    world.write(source_tree("library", "1.0", ["filelock"], static=True), repository)
    first = world.commit(repository, "2023-01-01")
    result = world.lock(f"-e git+{repository.as_uri()}@main#egg=library\n")
    assert (result.lock.get("library").commit, result.versions["filelock"]) == (first, "3.16.0")
    world.write(source_tree("library", "2.0", static=True), repository)
    second = world.commit(repository, "2025-01-01")
    assert world.lock().lock.get("library").commit == first
    assert world.sync().code == 0
    assert world.python("import library; print(library.__version__)") == "1.0"
    assert world.lock(None, "--upgrade").lock.get("library").commit == second
    assert world.lock(None, "--upgrade", "--as-of", "2024-01-01").lock.get("library").commit == first
    assert world.lock(f"git+{repository.as_uri()}@{first[:8]}\n", "--upgrade").lock.get("library").commit == first
    assert world.lock(f"git+{repository.as_uri()}@nope\n").code == 2


def test_an_unreachable_git_host_is_named(world, dead_url):
    url = dead_url.replace("//", "//me:hunter2@")
    result = world.lock(f"torch\nclip @ git+{url}/clip.git\n")
    assert result.code == 3
    assert f"requirements.txt:2: clip comes from the git repository {dead_url}/clip.git" in result.err
    assert "hunter2" not in result.err


def test_credentials_in_a_files_url_are_found_again_by_sync(world):
    world.index.login = "someone:hunter2"
    url = world.index.add(wheel("secret-sauce", "1.0"), "private").replace("//", "//someone:hunter2@")
    assert world.lock(f"{url}\n").code == 0
    assert b"hunter2" not in b"".join(world.files().values())
    assert world.sync().code == 0
    assert not [path for path in world.venv.rglob("*.json") if "hunter2" in path.read_text()]


def test_a_package_that_is_on_no_index_comes_from_the_url_in_the_matrix(world, tmp_path):
    world.write(source_tree("detector", "0.6", ["filelock"], script="import torch", static=True), tmp_path / "source")
    commit = world.commit(tmp_path / "source")
    url = f"git+{(tmp_path / 'source').as_uri()}@main"
    build = f'versions = "0.6"\nplatform = "source"\nurl = "{url}"\nsource = "x"'
    overlay = {
        "declared/detector.toml": f"format = 1\n[[build]]\n{build}",
        "rules/detector.toml": 'format = 1\nkind = "extension"\nrequires = ["torch"]\n[[compile]]\nsource = "x"',
    }
    world.write(overlay, tmp_path / "overlay")
    lock = world.lock("detector\n", "--matrix", tmp_path / "overlay").lock
    assert [(package.name, package.commit) for package in lock.torch_builds] == [("detector", commit)]
    assert lock.get("torch").version == "2.5.1"


def test_a_repository_on_a_server_of_plain_files(world, tmp_path):
    repository = tmp_path / "library"
    world.write(source_tree("library", "1.0", script="import torch", static=True), repository)
    commit = world.commit(repository)
    subprocess.run(["git", "update-server-info"], cwd=repository, check=True)
    for path in filter(Path.is_file, (repository / ".git").rglob("*")):
        world.index.contents[f"/{path.relative_to(tmp_path)}"] = path.read_bytes()
    world.index.contents["/library/.git/info/refs?service=git-upload-pack"] = (
        repository / ".git/info/refs"
    ).read_bytes()
    assert world.lock(f"git+{world.index.url}/library/.git@main\n").lock.get("library").commit == commit


@pytest.mark.parametrize("tag", ["py3-none-manylinux_2_17_aarch64", "cp27-cp27mu-manylinux_2_17_x86_64"])
@pytest.mark.parametrize("needs", ["own-compiler==1.0", "own-compiler>=1; platform_system == 'Linux'"])
def test_so_does_one_that_pypi_has_only_for_other_machines(world, tag, needs):
    world.index.pages["/whl/cu118/torch/"] = []
    world.index.add(wheel("torch", "2.5.1+cu118", [needs]), "whl/cu118")
    world.index.add(wheel("own-compiler", "1.0"), "whl/cu118")
    world.index.add(wheel("own-compiler", "1.0", tag=tag))
    assert from_pytorch(world.lock("torch\n", driver="470").lock) == {"torch", "own-compiler"}


def test_a_second_makers_index_is_a_row_of_data(world, tmp_path, monkeypatch, dead_url):
    row = f'url = "{dead_url}/{{variant}}/simple"\nmirror_variable = "OURS"\ntagged = "ours"\nurl_pattern = "acme"'
    build = 'versions = "1.0"\nplatform = "linux"\nindex = "acme"\nvariants = "cu121"\ncubin = "8.0"\nsource = "x"'
    overlay = {
        "matrix.toml": f"format = 1\n[indexes.acme]\n{row}",
        "declared/ours.toml": f"format = 1\n[[build]]\n{build}",
        "rules/ours.toml": 'format = 1\nkind = "framework"',
    }
    world.write(overlay, tmp_path / "overlay")
    monkeypatch.setenv("ENVPIN_MATRIX", str(tmp_path / "overlay"))
    for place in ("acme", "mirror"):
        world.index.add(wheel("ours", "1.0+cu121", ["filelock"]), f"{place}/cu121/simple")
        world.index.add(wheel("filelock", "9.0"), f"{place}/cu121/simple")
    named = f"{world.index.url}/acme/cu121/simple"
    result = world.lock(f"--extra-index-url {named}\nours\n")
    assert (result.versions, result.lock.get("ours").index) == ({"ours": "1.0+cu121", "filelock": "3.16.0"}, named)
    monkeypatch.setenv("OURS", f"{world.index.url}/mirror")
    world.index.faults["/acme"] = 404, "text/plain", b""
    assert world.sync().code == 0
    assert "/mirror/" in world.lock(None, "--upgrade").lock.get("ours").index
