"""Libraries, wheels and an index, made from nothing."""

import hashlib
import io
import json
import re
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import canonicalize_name

NUMPY_1 = b"module compiled against API version 0x%x but this version of numpy is 0x%x\0"
NUMPY_2 = b"module was compiled against NumPy C-API version 0x%x (NumPy 1.19)\0"


def container(mix, isa=(8, 1)):
    """One source file's fat binary, as in `container("8.0 9.0a ptx:9.0")`."""
    body = b""
    for code in mix.split():
        ptx, major, minor, suffix = re.fullmatch(r"(ptx:)?(\d+)\.(\d)([af]?)", code).groups()
        flags = {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
        version = isa if ptx else (1, 7)
        arch = int(major + minor)
        body += struct.pack("<HHIQ8xHHI8xQ16x", 1 if ptx else 2, 0x101, 64, 8, version[1], version[0], arch, flags)
        body += b"payload\0"
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def elf(*, needed=(), imports=(), weak=(), exports=(), fatbin=b"", rodata=b"", glibc=None, hip=b""):
    strings = bytearray(b"\0")

    def name(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text) - 1

    symbols = bytes(24)
    for group, info, section in ((imports, 0x12, 0), (weak, 0x22, 0), (exports, 0x12, 5)):
        symbols += b"".join(struct.pack("<IBBHQQ", name(symbol), info, 0, section, 0, 0) for symbol in group)
    dynamic = b"".join(struct.pack("<qQ", 1, name(library)) for library in needed) + bytes(16)
    versions = b""
    if glibc:
        versions = struct.pack("<HHIII", 1, 2, name("libc.so.6"), 16, 0)
        versions += struct.pack("<8xII8xII", name("GLIBC_2.2.5"), 16, name(f"GLIBC_{glibc}"), 0)
    sections = [
        (".dynstr", 3, strings),
        (".dynsym", 11, symbols),
        (".dynamic", 6, dynamic),
        (".gnu.version_r", 0x6FFFFFFE, versions),
        (".rodata", 1, rodata),
        (".nv_fatbin", 1, fatbin),
        (".hip_fatbin", 1, hip),
    ]
    titles = [name(title) for title, _, _ in sections]
    body, table = b"", bytes(64)
    for title, (_, kind, data) in zip(titles, sections, strict=True):
        table += struct.pack("<IIQQQQIIQQ", title, kind, 0, 0, 64 + len(body), len(data), 1, 0, 1, 0)
        body += data
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, 8, 1)
    return header + body + table


def dll(*, needed=(), fatbin=b""):
    names_at = 0x1000 + 20 * (len(needed) + 1)
    directory = b"".join(struct.pack("<12xI4x", names_at + 32 * number) for number in range(len(needed)))
    data = directory + bytes(20) + b"".join(name.encode().ljust(32, b"\0") for name in needed)
    head = struct.pack("<2s58xI4sHH12xHH", b"MZ", 64, b"PE\0\0", 0x8664, 2, 240, 0)
    head += struct.pack("<H118xI116x", 0x20B, 0x1000)
    head += struct.pack("<8sIIII16x", b".rdata", len(data), 0x1000, len(data), 512)
    head += struct.pack("<8sIIII16x", b".nv_fatb", len(fatbin), 0x9000, len(fatbin), 512 + len(data))
    return head.ljust(512, b"\0") + data + fatbin


def wheel(filename, members=None, requires=(), python=">=3.8", method=zipfile.ZIP_DEFLATED):
    name, version = filename.split("-")[:2]
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Requires-Python: {python}",
        *(f"Requires-Dist: {line}" for line in requires),
    ]
    metadata = {f"{name}-{version}.dist-info/METADATA": "\n".join(lines) + "\n\nRequires-Dist: prose\n"}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for path, data in {**(members or {}), **metadata}.items():
            archive.writestr(zipfile.ZipInfo(path), data, method)
    return buffer.getvalue()


def sdist(filename, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in members.items():
            entry = tarfile.TarInfo(f"{filename.removesuffix('.tar.gz')}/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Index(ThreadingHTTPServer):
    """`faults[text]` lists what happens to the next requests whose path holds that text."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.files, self.yanked, self.faults, self.requests = {}, set(), {}, []
        self.ranges = self.json = True
        self.authorization = None
        self.api_version, self.unit, self.tells_size, self.longest_range = "1.1", "bytes", True, None
        self.files_at = ""
        self.sent = 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, filename, *arguments, **options):
        self.files[filename] = (wheel if filename.endswith(".whl") else sdist)(filename, *arguments, **options)

    def downloads(self):
        return {path.rpartition("/")[2] for path, _ in self.requests if path.startswith("/files/")}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.reply(200, b"", {})  # Without Accept-Ranges, an installer downloads the whole file.

    def do_GET(self):
        index = self.server
        index.requests.append((self.path, self.headers.get("Authorization")))
        self.fault = next((queue.pop(0) for text, queue in index.faults.items() if text in self.path and queue), None)
        if self.fault == "silence":
            index.closing.wait(2)
        elif isinstance(self.fault, int):
            self.reply(self.fault, b"", {"Retry-After": "0"})
        elif index.authorization not in (None, self.headers.get("Authorization")):
            self.reply(401, b"", {})
        elif self.path.startswith("/simple/"):
            self.page(self.path.split("/")[2])
        else:
            self.file(index.files[self.path.rpartition("/")[2]])

    def page(self, project):
        index = self.server
        files = [
            {
                "filename": name,
                "url": f"{index.files_at}/files/{name}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                "size": len(data),
                "upload-time": "2024-05-06T07:08:09Z",
                "yanked": name in index.yanked,
            }
            for name, data in index.files.items()
            if canonicalize_name(re.split(r"-\d", name)[0]) == project
        ]
        if not files:
            self.reply(404, b"", {})
        elif index.json:
            page = {"meta": {"api-version": index.api_version}, "name": project, "files": files, "versions": []}
            self.reply(200, json.dumps(page).encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"})
        else:
            links = "".join(f'<a href="{file["url"]}">{file["filename"]}</a>' for file in files)
            self.reply(200, f"<html><body>{links}</body></html>".encode(), {"Content-Type": "text/html"})

    def file(self, data):
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not span or not self.server.ranges:
            return self.reply(200, data, {})
        index, start = self.server, int(span[1])
        part, size = data[start : int(span[2]) + 1][: index.longest_range], len(data) if index.tells_size else "*"
        return self.reply(206, part, {"Content-Range": f"{index.unit} {start}-{start + len(part) - 1}/{size}"})

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.server.sent += len(body)
        self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)
