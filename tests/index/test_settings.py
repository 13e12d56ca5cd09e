import os

import pytest

from envpin.index import settings
from envpin.index.model import PYPI_INDEX
from envpin.index.urls import public_url
from envpin.util.errors import InputError


def default_index():
    return settings.read_settings().default_index.url


@pytest.fixture
def files(monkeypatch, tmp_path):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return tmp_path


def test_with_no_settings_it_is_pypi(files, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert default_index() == PYPI_INDEX.url


def test_variables_beat_uv_which_beats_pip(files, monkeypatch):
    (files / "pip.conf").write_text("[global]\r\nindex_url = 'https://pip.test/a%20b' # ours\r\n", encoding="utf-16")
    assert default_index() == "https://pip.test/a%20b"
    (files / "uv.toml").write_text(
        '[[index]]\nurl = "https://x.test"\n[[index]]\nurl = "https://uv.test"\ndefault = true'
    )
    assert default_index() == "https://uv.test"
    monkeypatch.setenv("PIP_INDEX_URL", "https://env.test/?a=b")
    assert default_index() == "https://env.test/?a=b"
    monkeypatch.setenv("UV_DEFAULT_INDEX", "corp=https://named.test")
    assert default_index() == "https://named.test"


def test_a_broken_pip_file_is_named_but_not_quoted(files):
    (files / "pip.conf").write_text("index-url = https://me:hunter2@x.test")
    with pytest.raises(InputError, match=r"pip\.conf") as raised:
        default_index()
    assert "hunter2" not in str(raised.value)


def test_public_url():
    assert public_url("https://me:p@ss@x.test:8/simple/?token=1") == "https://x.test:8/simple"


@pytest.fixture
def homes(files, monkeypatch):
    """Writes a file into the user's directory, or into the first or second of the system's."""
    for name in ("UV_CONFIG_FILE", "PIP_CONFIG_FILE", "UV_NO_CONFIG", "UV_NO_SYSTEM_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(files))
    monkeypatch.setattr(settings, "_config_homes", lambda: (files / "user", [files / "first", files / "second"]))

    def write(name, text):
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).write_text(text)

    return write


def test_uv_prefers_its_pip_table(homes):
    homes("user/uv/uv.toml", 'index-url = "https://top.test"\n[pip]\nindex-url = "https://pip.test"')
    assert default_index() == "https://pip.test"


def test_uv_reads_one_system_file_unless_told_not_to(homes, monkeypatch):
    homes("second/uv/uv.toml", 'index-url = "https://second.test"')
    assert default_index() == "https://second.test"
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "y")
    assert default_index() == PYPI_INDEX.url
    monkeypatch.delenv("UV_NO_SYSTEM_CONFIG")
    homes("first/uv/uv.toml", "offline = false")
    assert default_index() == PYPI_INDEX.url


def test_pip_ranks_sections_above_files(homes):
    homes("user/pip/pip.conf", "[global]\nindex-url = https://user.test")
    homes("first/pip/pip.conf", "[install]\nindex-url = https://system.test")
    assert default_index() == "https://system.test"


def test_a_chosen_pip_file_replaces_the_users_only_if_it_exists(homes, files, monkeypatch):
    homes("user/pip/pip.conf", "[global]\nindex-url = https://user.test")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(files / "chosen.conf"))
    assert default_index() == "https://user.test"
    homes("chosen.conf", "[global]\ntimeout = 5")
    assert default_index() == PYPI_INDEX.url
