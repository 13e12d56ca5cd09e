"""A small world: a matrix of made-up builds, and loopback indexes that serve them."""

import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomlkit

from envpin.lockfile.store import read_lock
from envpin.util.paths import cache_dir
from lock.fake_index import Server, wheel

PYTHON = "{}.{}".format(*sys.version_info)
FROZEN = Path(__file__).parents[1] / "snapshots/matrix"
OLD, NEW = "5.0 6.0 7.0 7.5", "7.0 7.5 8.0 8.6 9.0"
# version, upload date, CUDA, kernels, NumPy ABI, torchvision
RELEASES = [
    ("1.7.0", "2020-10-27", "10.2", OLD, 1, "0.8.1"),
    ("1.12.0", "2022-06-28", "10.2", OLD, 1, "0.13.0"),
    ("2.1.2", "2023-12-14", "12.1", NEW, 1, "0.16.2"),
    ("2.2.2", "2024-03-27", "12.1", NEW, 1, "0.17.2"),
    ("2.5.1", "2024-10-29", "12.4", NEW, 2, "0.20.1"),
]
ON_PYTORCH_INDEX = [("2.1.2", "cu118"), ("2.2.2", "cu121"), ("2.5.1", "cu118")]
NUMPY = [("1.19.2", "2020-09-10"), ("1.26.4", "2023-09-16"), ("2.0.0", "2024-06-16"), ("2.1.0", "2024-08-18")]


def _rows():
    """(package, its row in the matrix) for every build."""
    for version, uploaded, cuda, cubin, abi, vision in RELEASES:
        tags = [variant for release, variant in ON_PYTORCH_INDEX if release == version]
        for tag in ("", *tags):
            local, used = (f"+{tag}", f"{tag[2:-1]}.{tag[-1]}") if tag else ("", cuda)
            common = {"platform": "linux", "uploaded": uploaded, "cuda": used, "cubin": cubin, "glibc": "2.17"}
            common.update(variant="cu" + used.replace(".", ""), index="pytorch" if tag else "pypi")
            yield "torch", {**common, "version": version + local, "numpy_abi": abi, "requires": ["filelock"]}
            yield "torchvision", {**common, "version": vision + local, "requires": [f"torch=={version}", "numpy"]}
    for version, uploaded in NUMPY:
        yield "numpy", {"version": version, "platform": "any", "uploaded": uploaded}


@pytest.fixture(scope="session")
def small_matrix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    for name in ("matrix.toml", "gpus.toml", "cuda.toml", "build-tools.toml", "images.toml"):
        shutil.copy(FROZEN / name, folder)
    for path in FROZEN.glob("*/local-extension.toml"):
        (folder / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, folder / path.parent.name)
    documents = {
        "rules/torch": {"kind": "framework"},
        "rules/torchvision": {"kind": "extension", "follows": "torch"},
        "rules/numpy": {"kind": "plain"},
    }
    for name, row in _rows():
        documents.setdefault(f"builds/{name}", {"build": []})["build"].append(row)
    for name, document in documents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.toml").write_text(tomlkit.dumps({"format": 1, **document}))
    return folder


def _stock(server):
    for name, row in _rows():
        file = wheel(name, row["version"], row.get("requires", ()))
        server.add(file, f"whl/{row['variant']}" if row.get("index") == "pytorch" else "simple", row["uploaded"])
    server.add(wheel("filelock", "3.0.0"))
    server.add(wheel("filelock", "3.16.0"), uploaded="2024-09-07")
    for variant in ("cu118", "cu121"):
        server.add(wheel("filelock", "3.0.0", files={"stale.py": ""}), f"whl/{variant}")
        server.add(wheel("numpy", "1.19.2", files={"stale.py": ""}), f"whl/{variant}")
    server.add(wheel("setuptools", "80.0.0", files={"pkg_resources.py": ""}))
    server.add(wheel("setuptools", "82.0.0"))
    for tool in ("wheel", "ninja", "packaging", "psutil"):
        server.add(wheel(tool, "1.0"))


@dataclass
class World:
    cli: object
    index: Server
    root: Path

    @property
    def out(self):
        return self.root / "envpin-lock"

    @property
    def venv(self):
        return self.root.parent / "venv"

    def write(self, files, folder=None):
        for name, text in files.items():
            path = (folder or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def lock(self, requirements=None, *flags, gpu="a100", driver="550", python=PYTHON):
        """The command's result, with `.lock`, `.versions` and `.messages`."""
        if requirements is not None:
            self.write({"requirements.txt": requirements})
        target = {"--gpu": gpu, "--driver": driver, "--python": python}
        given = [word for flag, value in target.items() if value for word in (flag, value)]
        result = self.cli("lock", self.root, "--json", *given, *flags)
        result.lock = read_lock(Path(result.json["files"][0]).parent) if result.code == 0 else None
        result.versions = {package.name: package.version for package in result.lock.packages} if result.lock else {}
        result.messages = "\n".join(finding["message"] for finding in (result.json or {}).get("findings", ()))
        return result

    def sync(self, *flags):
        return self.cli("sync", self.root, "--venv", self.venv, *flags)

    def python(self, code):
        """What the code prints in the synced environment."""
        command = [self.venv / "bin/python", "-I", "-c", code]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def files(self):
        return {path.name: path.read_bytes() for path in self.out.iterdir()}

    def commit(self, folder, date="2024-01-15"):
        stamp = {f"GIT_{who}_DATE": f"{date}T12:00:00Z" for who in ("AUTHOR", "COMMITTER")}
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-qb", "main"], ["add", "."], [*who, "commit", "-qm", "x"], ["rev-parse", "HEAD"]):
            done = subprocess.run(
                ["git", *words], cwd=folder, env={**os.environ, **stamp}, check=True, capture_output=True
            )
        return done.stdout.decode().strip()


@pytest.fixture
def world(cli, small_matrix, tmp_path, monkeypatch):
    server = Server()
    _stock(server)
    for area in (*cache_dir().glob("listings*"), cache_dir() / "graphs"):  # An earlier test may have had this port.
        shutil.rmtree(area, ignore_errors=True)
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "CUDA_", "TORCH_", "MAX_JOBS")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    variables = {
        "ENVPIN_BASE_MATRIX": small_matrix,
        "ENVPIN_PYTORCH_INDEX": f"{server.url}/whl",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"{server.url}/simple",
        "UV_NO_CONFIG": 1,
        "UV_CACHE_DIR": small_matrix.parent / "uv-cache",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_RETRIES": 0,
        "GIT_CONFIG_GLOBAL": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(tmp_path)
    yield World(cli, server, root)
    server.shutdown()
    server.server_close()


@pytest.fixture
def dead_url():
    """A loopback port that is ours and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
