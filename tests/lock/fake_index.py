"""A loopback package server: PyPI's JSON pages under /simple, and PyTorch's HTML ones under /whl/VARIANT."""

import base64
import gzip
import hashlib
import inspect
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


def wheel(name, version, requires=(), tag="py3-none-any", python="", files=None):
    """A file name and its bytes. The module states its own version."""
    import io
    import zipfile

    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {text}" for text in requires)]
    headers += [f"Requires-Python: {python}"] if python else []
    members = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n",
        **(files or {}),
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*members, f"{info}/RECORD"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-{version}-{tag}.whl", buffer.getvalue()


def source_tree(name, version, requires=(), build_requires=(), script="", static=False):
    """A package with its own build backend, which runs setup.py and keeps its `built` in the module NAME.built."""
    backend = f"""{inspect.getsource(wheel)}
def build_wheel(directory, config_settings=None, metadata_directory=None):
    import os, runpy
    built = runpy.run_path("setup.py").get("built")
    module = {name.replace("-", "_")!r}
    files = {{module + "/built.py": f"built = {{built!r}}"}}
    filename, content = wheel({name!r}, {version!r}, {list(requires)!r}, files=files)
    with open(os.path.join(directory, filename), "wb") as stream:
        stream.write(content)
    return filename
build_editable = build_wheel
"""
    pyproject = f'[build-system]\nrequires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    if static:
        pyproject += f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)}\n'
    return {"backend.py": backend, "setup.py": script + "\n", "pyproject.toml": pyproject}


def sdist(name, version, requires=(), more=None, **options):
    stem = f"{name.replace('-', '_')}-{version}"
    members = {
        **source_tree(name, version, requires, **options),
        "PKG-INFO": f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n",
        "x.egg-info/requires.txt": "\n".join(requires),
        **(more or {}),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    packed = gzip.compress(buffer.getvalue(), compresslevel=0, mtime=0)
    # These two bytes of the header differ between Pythons.
    return f"{stem}.tar.gz", packed[:8] + b"\x04\x03" + packed[10:]


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.contents, self.asked, self.login = {}, {}, [], None
        self.faulty_for = ""
        """The start of the User-Agent that gets the faults."""
        self.faults = {}
        """The start of a path -> the status, content type and body to answer with instead."""
        self.max_age = 0
        """The seconds for which a client may keep an answer."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, file, index="simple", uploaded="2020-01-01", page="", hashed=True):
        """Serve a file, and list it on its package's page, or else on the page of links at the path `page`."""
        filename, content = file
        name = filename.partition("-")[0].replace("_", "-")
        path = f"/{index}/files/{filename}"
        self.contents[path] = content
        entry = (filename, quote(path), hashlib.sha256(content).hexdigest() * hashed, len(content), uploaded)
        self.pages.setdefault(page or f"/{index}/{name}/", []).append(entry)
        return self.url + quote(path)

    def handle_error(self, request, client_address):
        """A client may hang up once it has read enough."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET(body=False)

    def do_GET(self, body=True):
        status, kind, content = self._answer(unquote(self.path))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        if self.server.max_age:
            self.send_header("Cache-Control", f"max-age={self.server.max_age}")
        self.end_headers()
        if body:
            self.wfile.write(content)

    def _answer(self, path):
        server = self.server
        server.asked.append(path)
        for start, answer in server.faults.items():
            if path.startswith(start) and self.headers["User-Agent"].startswith(server.faulty_for):
                return answer
        if path.startswith("/private") and self.headers.get("Authorization") != _basic(server.login):
            return 401, "text/plain", b""
        if path in server.contents:
            return 200, "application/octet-stream", server.contents[path]
        entries = server.pages.get(path)
        if entries is None:
            return (403 if path.startswith("/whl") else 404), "text/plain", b""
        if path.startswith("/whl") or path.endswith(".html") or "json" not in self.headers.get("Accept", ""):
            links = (f'<a href="{url}{sha and "#sha256="}{sha}">{name}</a>' for name, url, sha, _, _ in entries)
            return 200, "text/html", f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode()
        files = [
            {
                "filename": name,
                "url": url,
                "hashes": {"sha256": digest},
                "size": size,
                **({"upload-time": f"{day}T12:00:00Z"} if day else {}),
            }
            for name, url, digest, size, day in entries
        ]
        page = {"meta": {"api-version": "1.0"}, "name": path.split("/")[-2], "files": files}
        return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()

    def log_message(self, *arguments):
        pass


def _basic(login):
    return "Basic " + base64.b64encode((login or "").encode()).decode()
