import pytest

from envpin.index.http import Client
from envpin.index.listing import read_page
from envpin.index.model import Index
from envpin.index.settings import IndexSettings
from lock.fake_index import Server

PAGE = """<html><head><base href="/files/"></head><body><a href="../">Parent</a>
<a href="ours-1.0%2Bcu118-cp39-cp39-win_amd64.whl#sha256=AB" data-requires-python="&gt;=3.9" data-yanked>ours-1..</a>
<A HREF='Our_Other-2.0.tar.bz2?x=1&amp;y=2' data-upload-time="2024-05-06T07:08:09Z">source</A>
<a href="file:///ours-3.0.tar.gz">ours-3.0.tar.gz</a><a href="ours-1.0-py3.9.egg">egg</a>"""


@pytest.fixture
def read(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return lambda url, role, name="ours": read_page(Client(IndexSettings()), Index(url, role), name)


@pytest.mark.parametrize("role", ["extra", "links"])
def test_an_html_page(read, role):
    with Server() as server:
        server.faults["/"] = 200, "text/html; charset=utf-8", PAGE.encode()
        wheel, source = read(f"{server.url}/page", role).files
        server.shutdown()
    assert (str(wheel.version), wheel.sha256, wheel.requires_python, wheel.yanked) == ("1.0+cu118", "ab", ">=3.9", True)
    assert (source.project, source.wheel, source.uploaded, source.yanked) == ("our-other", None, "2024-05-06", False)
    assert source.url == f"{server.url}/files/Our_Other-2.0.tar.bz2?x=1&y=2"


def test_directories(read, tmp_path):
    for path, text in {"ours/ours-1.0.zip": "", "ours/notes.txt": "", "paged/index.html": PAGE}.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    root = tmp_path.as_uri()
    pages = [
        read(root, "extra"),
        read(f"{root}/ours", "links"),
        read(root, "extra", "paged"),
        read(root, "extra", "no"),
    ]
    assert [(len(page.files), page.fault) for page in pages] == [(1, ""), (1, ""), (3, ""), (0, "")]
    assert read(f"{root}/gone", "extra").fault
