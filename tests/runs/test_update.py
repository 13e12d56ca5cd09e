"""A newer matrix goes in whole, or not at all."""

import hashlib
import io
import re
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from envpin.matrix.store import Matrix
from envpin.util.paths import bundled

TORCH = """format = 1
[[build]]
version = "9.0.0"
platform = "linux"
variant = "cu128"
cubin = "8.0"
"""


@pytest.fixture
def newer(tmp_path, monkeypatch):
    """Makes a small, whole matrix of a given date, as a repository holds it."""
    monkeypatch.setenv("ENVPIN_DATA_DIR", str(tmp_path / "data"))

    def make(date="2099-01-01"):
        root = tmp_path / date / "envpin-main" / "matrix"
        (root / "builds").mkdir(parents=True)
        for name in ("cuda.toml", "gpus.toml"):
            shutil.copy(bundled("matrix") / name, root)
        settings = (bundled("matrix") / "matrix.toml").read_text()
        (root / "matrix.toml").write_text(re.sub(r'harvested = ".*"', f'harvested = "{date}"', settings))
        (root / "builds" / "torch.toml").write_text(TORCH)
        return root

    return make


def archive(root, form="gztar"):
    return root.parents[2] / shutil.make_archive(str(root.parents[1]), form, root.parents[1])


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("form", ["directory", "checkout", "zip", "gztar", "url"])
def test_it_changes_the_next_answer(cli, newer, served, form):
    root = newer()
    source = {"directory": root, "checkout": root.parent}.get(form) or archive(root, form.replace("url", "zip"))
    assert cli("matrix", "update", f"{served}/{source.name}" if form == "url" else source).code == 0
    assert cli("resolve", "--gpu", "a100", "--json").json["stack"]["packages"] == {"torch": "9.0.0"}
    assert cli("matrix", "update", "--reset").code == 0
    assert Matrix.load().layers == (bundled("matrix"),)


def _cut(root, form):
    path = archive(root, form)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 if form != "tar" else 2048])
    return [path]


def _edited(root, text):
    (root / "builds" / "torch.toml").write_text(text)
    return [root]


def _escaping(root):
    path = root.parent / "escaping.tar"
    with tarfile.open(path, "w") as tarred:
        tarred.add(root, "matrix")
        tarred.addfile(tarfile.TarInfo("matrix/../../outside.toml"), io.BytesIO())
    return [path]


BAD = {
    "cut short": [partial(_cut, form=form) for form in ("zip", "gztar", "tar")],
    "has faults": [partial(_edited, text=text) for text in ("format = 1\n[[build", TORCH + "cubins = 1", "format = 2")],
    "leads outside": [_escaping],
    "no whole matrix": [lambda root: [root / "builds"]],
    "SHA-256": [lambda root: [archive(root), "--sha256", hashlib.sha256(b"").hexdigest()]],
}


@pytest.mark.parametrize(("reason", "spoil"), [(reason, spoil) for reason in BAD for spoil in BAD[reason]])
def test_a_bad_one_leaves_the_installed_one(cli, newer, tmp_path, reason, spoil):
    cli("matrix", "update", newer())
    outcome = cli("matrix", "update", *spoil(newer("2099-02-01")))
    assert (outcome.code, reason in outcome.err) == (2, True), outcome.err
    assert Matrix.load().harvested == "2099-01-01"
    assert len(list((tmp_path / "data").glob("matrix-*"))) == 1


def test_an_older_one_needs_the_flag_and_old_copies_go(cli, newer, tmp_path):
    older = newer("2099-01-01")
    for date in ("2099-02-01", "2099-03-01"):
        cli("matrix", "update", newer(date))
    assert "--allow-older" in cli("matrix", "update", older).err
    assert cli("matrix", "update", older, "--allow-older").code == 0
    assert Matrix.load().harvested == "2099-01-01"
    assert len(list((tmp_path / "data").glob("matrix-*"))) == 2


def test_a_missing_address_is_an_outside_fault_and_shows_no_password(cli, newer, served):
    outcome = cli("matrix", "update", f"{served}/none.zip")
    assert (outcome.code, "404" in outcome.err, "secret" in outcome.err) == (3, True, False)


@pytest.mark.parametrize("then", ["reset", "update"])
def test_only_what_an_update_wrote_is_deleted(cli, newer, tmp_path, then):
    assert cli("matrix", "update", newer()).code == 0
    data = tmp_path / "data"
    copy = (data / "matrix").resolve()
    mine = [data / "matrix-mine/evidence/a.toml", data / "matrix-overlays/matrix.toml", copy / "evidence/b.toml"]
    for path in (*mine, copy / "gpus.toml"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("format = 1 # mine")
    for words in [["--reset"]] if then == "reset" else [[newer("2099-02-01")], [newer("2099-03-01")]]:
        assert cli("matrix", "update", *words).code == 0
    assert all(path.read_text().endswith("mine") for path in (*mine, copy / "gpus.toml"))
    assert not (copy / "builds").exists()
