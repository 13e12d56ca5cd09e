import pytest

from envpin.index import http
from envpin.util.files import read_toml
from harvest.made import Index


@pytest.fixture
def serve():
    servers = []

    def start():
        servers.append(Index())
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def index(serve, monkeypatch, tmp_path):
    """The user's default index, with an empty cache."""
    server = serve()
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(http, "BACKOFF_SECONDS", 0.001)
    return server


@pytest.fixture
def overlay(tmp_path):
    return tmp_path / "overlay"


@pytest.fixture
def harvest(cli, index, overlay):
    return lambda *arguments: cli("harvest", "--matrix", overlay, *arguments)


@pytest.fixture
def rows(overlay):
    return lambda name: read_toml(overlay / "builds" / f"{name}.toml")["build"]
