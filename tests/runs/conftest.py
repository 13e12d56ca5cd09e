import pytest

from envpin.util.paths import bundled
from runs.made import Loop


@pytest.fixture(scope="session")
def unproven(tmp_path_factory):
    """The bundled matrix without its evidence, which changes every night."""
    base = tmp_path_factory.mktemp("unproven")
    for path in bundled("matrix").iterdir():
        if path.name not in ("evidence", "learned"):
            (base / path.name).symlink_to(path)
    return base


@pytest.fixture
def loop(unproven, tmp_path, monkeypatch, cli):
    overlay = tmp_path / "overlay"
    overlay.mkdir()
    monkeypatch.setenv("ENVPIN_BASE_MATRIX", str(unproven))
    monkeypatch.setenv("ENVPIN_MATRIX", str(overlay))
    monkeypatch.chdir(tmp_path)
    return Loop(cli, overlay, tmp_path / "results")
