"""What a release's files say that it has, and the table that is written from them."""

import pytest

from envpin.matrix.store import Matrix
from envpin.names.module import ANY, parse_module
from envpin.names.table import Libraries
from envpin.util.files import read_toml


@pytest.mark.parametrize(
    ("source", "has", "lacks"),
    [
        ("try:\n    from .a import b\nexcept ImportError:\n    c = None\n", "b c", "a"),
        ("def f():\n    inner = 1\nx, y = 1, 2\ndel y\n", "f x", "inner y"),
        ("if TYPE_CHECKING:\n    from .a import Borrowed\n", "", "Borrowed"),
        ("_TABLE = {'models': ['Lazy']}\ndef __getattr__(name): ...\n", "Lazy", "models"),
        ("def __getattr__(name):\n    if name in ('old', 'older'):\n        return 1\n", "old older", "name"),
        ("_GONE = {'x': 'It was removed.'}\ndef __getattr__(name): ...\n", "", "x"),
        ("globals().update(made())\n", ANY, ""),
        ("print 'Python 2'\n", ANY, ""),
    ],
)
def test_the_names_of_a_module(source, has, lacks):
    names = parse_module(source, "lens", is_package=True).names
    assert names >= set(has.split())
    assert names.isdisjoint(lacks.split())


def test_a_guarded_import_is_no_use():
    source = "import a.b as ab\nfrom c import d\ntry:\n    from e import f\nexcept ImportError:\n    pass\nab.g()\n"
    assert parse_module(source, "lens").uses == {"a.b", "a.b.g", "c.d"}


def test_a_table_holds_the_last_release_of_each_minor(harvest, index, overlay, cli):
    base = "class Base:\n    def __init__(self, {}): ...\nclass Lens(Base): ...\n"
    releases = {"1.0": "early = 1", "1.0.1": "back = 1", "1.1": "", "2.0": "back = 1", "2.1rc1": "beta = 1"}
    for version, source in releases.items():
        keyword = "zoom" if version < "2" else "focus"
        members = {
            "lens/__init__.py": f"{source}\n{base.format(keyword)}",
            "lens/shim.py": source,
            "lens/tests/a.py": "x=1",
        }
        index.add(f"lens-{version}-py3-none-any.whl", members)
    index.add("lens-0.9.tar.gz", {"lens/__init__.py": "ancient = 1", "setup.py": "raise SystemExit"})
    assert harvest("--names", "lens").out == "lens: 4 releases read\n"
    table = Libraries(Matrix.load([overlay])).get("lens")
    assert [str(release.version) for release in table.releases] == ["0.9", "1.0.1", "1.1", "2.0"]
    names = ("ancient", "early", "back", "beta", "shim", "tests.a.x")
    assert [table.having(f"lens.{name}") for name in names] == [0b0001, 0, 0b1010, 0, 0b1010, 0]
    assert table.member("Lens.__init__()", "zoom") == 0b0110
    assert harvest("--names", "lens").out == "lens: unchanged\n"
    assert cli("matrix", "lint", "--matrix", overlay).code == 0


def test_the_libraries_of_a_wheel_are_read_for_each_major(harvest, index, overlay):
    overlay.mkdir()
    (overlay / "harvest.toml").write_text('format = 1\nlibraries = "nvidia-cudnn-cu12"\n')
    for version in ("8.1", "8.9", "9.1"):
        members = {f"nvidia/cudnn/lib/libcudnn.so.{version[0]}": "", "nvidia/cudnn/include/cudnn.h": ""}
        index.add(f"nvidia_cudnn_cu12-{version}-py3-none-manylinux1_x86_64.whl", members)
    assert harvest("--libraries").code == 0
    assert [(row["version"], row["files"]) for row in read_toml(overlay / "libraries.toml")["wheel"]] == [
        ("8.9", "nvidia/cudnn/lib/libcudnn.so.8"),
        ("9.1", "nvidia/cudnn/lib/libcudnn.so.9"),
    ]


def test_every_listed_library_has_a_bundled_table():
    matrix = Matrix.load()
    assert set(matrix.merged("harvest.toml")["names"]) == set(Libraries(matrix).names)
