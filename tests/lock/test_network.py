"""Every command reaches an index in the same way, and none waits long for it."""

import shutil
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from envpin.images.settings import as_build_arguments, machine_settings
from envpin.index import http, settings
from envpin.index.indexes import IndexSet
from envpin.index.listing import read_page
from envpin.index.model import Index
from envpin.matrix.store import Matrix
from lock import fake_index
from lock.fake_index import sdist, wheel


@pytest.fixture
def pip_conf(world, monkeypatch, tmp_path):
    monkeypatch.setenv("ENVPIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setattr(settings, "_pip_files", lambda: [tmp_path / "pip.conf"])
    monkeypatch.setattr(http, "BACKOFF_SECONDS", 0)
    return lambda *lines: world.write({"pip.conf": "\n".join(["[global]", *lines])}, tmp_path)


@pytest.fixture
def commands(world, pip_conf, tmp_path):
    """Each command that asks an index. `update` fetches a file that is no matrix, so exit 2 shows that it came."""
    world.index.add(sdist("ops", "1.0", ["filelock"], static=True))
    wheel_path = "/simple/files/filelock-3.0.0-py3-none-any.whl"
    return {
        "lock": lambda: world.lock("filelock<3.1\nops\n", "--upgrade", python=None),
        "sync": lambda: world.sync("--wheels-only"),
        "harvest": lambda: world.cli("harvest", "filelock", "--no-links", "--matrix", tmp_path / "overlay"),
        "update": lambda: world.cli("matrix", "update", world.index.url + wheel_path),
    }


def codes(commands, *names):
    return [commands[name]().code for name in names or commands]


WORKING, REFUSED = [0, 0, 0, 2], [3, 3, 3]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """An authority, and the certificates with their keys that it gave to the server and to the client."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("certificates")
    issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    usage = "-addext keyUsage=keyCertSign"
    for name, more in (("ca", usage), ("other", usage), ("server", issued), ("client", issued)):
        words = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)
        (folder / f"{name}.pem").write_text("".join((folder / f"{name}.{end}").read_text() for end in ("crt", "key")))
    return folder


@pytest.fixture
def tls(world, certificates, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    context.load_verify_locations(certificates / "ca.crt")

    def accept():
        connection, address = world.index.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    world.index.get_request, world.index.url = accept, world.index.url.replace("http:", "https:")
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.index.url}/simple")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):  # As conda sets them, beside pip's own.
        monkeypatch.setenv(name, str(certificates / "other.crt"))
    return context


def test_pips_certificates(commands, pip_conf, tls, certificates):
    assert codes(commands, "lock", "harvest", "update") == REFUSED
    pip_conf(f"cert = {certificates / 'ca.crt'}")
    tls.verify_mode = ssl.CERT_REQUIRED
    assert codes(commands, "lock", "harvest", "update") == REFUSED
    pip_conf(f"cert = {certificates / 'ca.crt'}", f"client-cert = {certificates / 'client.pem'}")
    assert codes(commands) == WORKING
    assert (certificates / "ca.crt").read_text() in machine_settings("six==1.0", Matrix.load())["ca"]


def test_pips_trusted_host(commands, pip_conf, tls):
    pip_conf("trusted-host = 127.0.0.1:1")
    assert codes(commands, "harvest") == [3]
    pip_conf("trusted-host =\n  127.0.0.1:1\n  127.0.0.1")
    assert codes(commands) == WORKING


def test_pips_proxy(world, commands, pip_conf, dead_url, monkeypatch):
    server, proxy = world.index, world.index.url
    for table in (server.pages, server.contents):
        table.update({dead_url + path: value for path, value in table.items()})
    server.url = dead_url
    monkeypatch.setenv("PIP_INDEX_URL", f"{dead_url}/simple")
    pip_conf(f"proxy = {proxy}")
    assert codes(commands) == WORKING
    assert as_build_arguments({})["https_proxy"] == proxy
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert codes(commands, "harvest") == [3]


@pytest.fixture
def intercept(monkeypatch):
    """Take a function that is given each request's handler, and returns true if it has answered."""
    usual = fake_index._Handler.do_GET

    def install(answer):
        monkeypatch.setattr(fake_index._Handler, "do_GET", lambda self, body=True: answer(self) or usual(self, body))

    return install


def test_one_503_for_each_address_costs_a_retry(commands, intercept):
    seen = set()

    def fail_once(handler):
        if "envpin" in handler.headers["User-Agent"] and handler.path not in seen:
            seen.add(handler.path)
            return handler.wfile.write(b"HTTP/1.0 503 Busy\r\n\r\n")

    intercept(fail_once)
    for name, code in zip(commands, WORKING, strict=True):
        seen.clear()
        assert (name, commands[name]().code, bool(seen)) == (name, code, name != "sync")
    seen.clear()
    indexes = IndexSet(settings=(machine := settings.read_settings()), default=machine.default)
    assert len(indexes.files("filelock")) == 2


@pytest.mark.parametrize(
    ("asked", "least", "most"),
    [("7", 7, 7), ("9999", 10, 10), (5, 2, 5), ("Fri, 31 Dec 1999 23:59:59 GMT", 0, 0), ("soon", 0, 0)],
)
def test_retry_after_is_honoured_within_a_bound(world, intercept, asked, least, most):
    def busy(handler):
        value = asked if isinstance(asked, str) else formatdate(time.time() + asked, usegmt=True)
        return handler.wfile.write(f"HTTP/1.0 429 Busy\r\nRetry-After: {value}\r\n\r\n".encode())

    intercept(busy)
    client, waits = http.Client(settings.read_settings(), attempts=2), []
    client.stopped.wait = waits.append
    assert read_page(client, Index(world.index.url), "ops").status == 429
    assert len(waits) == 1 and least <= waits[0] <= most


STALLS = {
    "silence": (b"", b""),
    "headers": (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"),
    "body": (b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 99999\r\n\r\n", b" "),
    "chunks": (b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n"),
}


@pytest.fixture
def stall(intercept, monkeypatch):
    """Make the server stall on the paths that hold a text, with deadlines of a fraction of a second."""
    over = threading.Event()

    def install(kind, where=""):
        def drip(handler):
            if where in handler.path:
                start, again = STALLS[kind]
                handler.wfile.write(start)
                while not over.wait(0.1):
                    handler.wfile.write(again)
                return True

        intercept(drip)
        monkeypatch.setattr(settings, "TIMEOUT_SECONDS", 0.5)

    yield install
    over.set()


@pytest.mark.parametrize("kind", STALLS)
def test_a_stalled_index_is_exit_3(world, commands, stall, kind, tmp_path, monkeypatch):
    assert world.lock("filelock\n").code == 0
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
    stall(kind)
    for name, command in commands.items():
        result = command()
        assert (name, result.code, "timed out" in result.out + result.err) == (name, 3, True)


@pytest.mark.parametrize("where", ["/simple/filelock/", ".whl"])
def test_so_is_one_that_stalls_on_what_only_uv_asks_for(world, pip_conf, stall, where):
    world.index.add(wheel("app", "1.0", ["filelock"]))
    stall("body", where)
    result = world.lock("app\n")
    assert (result.code, world.index.url.removeprefix("http://") in result.err) == (3, True)


def test_a_stalled_host_is_not_waited_for_again_and_again(world, stall):
    stall("silence")
    client = http.Client(settings.read_settings())
    faults = [read_page(client, Index(world.index.url), name).fault for name in "abc"]
    assert ["earlier requests" in fault for fault in faults] == [False, True, True]


def test_a_slow_download_goes_on_and_another_uv_may_wait_for_it(world, pip_conf, intercept, monkeypatch, tmp_path):
    name, content = wheel("big", "1.0", files={"big.bin": "x" * 8_000_000})
    world.index.add((name, content))
    assert world.lock("big\n").code == 0

    def slowly(handler):
        if handler.path.endswith(name) and handler.command == "GET":
            handler.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode())
            for start in range(0, len(content), 200_000):
                handler.wfile.write(content[start : start + 200_000])
                time.sleep(0.1)
            return True

    intercept(slowly)
    monkeypatch.setattr(fake_index._Handler, "protocol_version", "HTTP/1.1")  # The one that waits holds a connection.
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    command = [sys.executable, "-m", "envpin", "sync", world.root, "--venv"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda venv: subprocess.call([*command, tmp_path / venv]), "ab")) == [0, 0]
    assert world.cli("harvest", "big", "--no-links", "--matrix", tmp_path / "overlay").code == 0
