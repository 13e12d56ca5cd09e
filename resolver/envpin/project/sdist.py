"""Read a source archive without running it. Its build script may need torch and nvcc, which a lock does not have."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from packaging.metadata import parse_email

from envpin.index.http import login_of, reason, session
from envpin.index.model import Index
from envpin.index.urls import host_of, path_of, without_credentials
from envpin.lock.sources import Sources
from envpin.model.requirements import name_of
from envpin.project.setup_py import IMPORTS_TORCH
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import parse_toml, to_text, write_atomic
from envpin.util.paths import cache_dir
from envpin.util.tables import Table
from envpin.uv.process import WRONG_FILE

_WANTED = re.compile(r"[^/]+/(PKG-INFO|setup\.py|pyproject\.toml)|[^/]+/(?:[^/]+/)?[^/]+\.egg-info/(requires\.txt)")
_MODULE = re.compile(r"[^/]+/(?!tests?/|docs?/|examples?/).+(?<!/setup)\.py")
_IMPORTS_PKG_RESOURCES = re.compile(rb"(?m)^(?:import|from) pkg_resources\b")
_LARGEST_ARCHIVE = 4 * 10**9
_LARGEST_MEMBER = 2_000_000


class SourceFacts(NamedTuple):
    requires: Sequence[str] = ()
    build_requires: Sequence[str] = ()
    needs_torch: bool = False
    has_cuda: bool = False
    imports_pkg_resources: bool = False
    version: str = ""
    """Set only if the archive states all of its requirements, so that reading it can stand for running it."""


def read_sdist(sources: Sources, url: str, sha256: str) -> SourceFacts:
    """Only what was read from bytes with that hash is cached. Without a hash, nothing is."""
    sha256 = sha256.lower()
    path = cache_dir() / "sdists-3" / sha256 if re.fullmatch("[0-9a-f]{64}", sha256) else None
    if path:
        with suppress(OSError, ValueError, TypeError):
            return SourceFacts(*json.loads(path.read_bytes()))
    if local := path_of(url):
        with local.open("rb") as stream:
            return _facts(stream) or SourceFacts()  # uv reports a damaged archive when it builds it.
    if sources.settings.offline:
        raise OutsideError(f"cannot fetch {without_credentials(url)}: uv is set to work offline", "Lock once online.")
    with tempfile.TemporaryFile() as download:
        found = _download(sources, url, download)
        if found is None:
            return SourceFacts()
        facts = _facts(download) if sha256 in ("", found) else None
    if facts is None:
        problem = "is not a source archive" if sha256 in ("", found) else f"has SHA-256 {found}, not {sha256}"
        raise OutsideError(f"what {without_credentials(url)} answered {problem}", WRONG_FILE)
    if path:
        with suppress(OutsideError):
            write_atomic(path, json.dumps(facts), durable=False)
    return facts


def _download(sources: Sources, url: str, stream: IO[bytes]) -> str | None:
    """Return the SHA-256 of what came, or None if only uv has the credentials, as from a keyring."""
    indexes = (Index(url), *sources.declared, *filter(None, [sources.default]))
    login = next(filter(None, (login_of(index) for index in indexes if host_of(index.url) == host_of(url))), None)
    digest = hashlib.sha256()
    try:
        with session(sources.settings, url) as client:
            headers = {"Accept-Encoding": "identity"}
            response = client.get(url, auth=login, headers=headers, timeout=(10, 60), stream=True)
            if response.status_code in (401, 403) and not (login and login[1]):
                return None
            response.raise_for_status()
            # Some servers call a .tar.gz gzip-encoded, and its hash is that of the packed bytes.
            response.raw.headers.pop("Content-Encoding", None)
            for block in response.iter_content(1 << 20):
                stream.write(block)
                digest.update(block)
                if stream.tell() > _LARGEST_ARCHIVE:
                    message = f"{without_credentials(url)} is over {_LARGEST_ARCHIVE // 10**9} GB"
                    raise OutsideError(message, "Check the index, or pin a release that has a wheel.")
    except OSError as error:
        message = f"cannot fetch {without_credentials(url)}: {reason(str(error))}"
        raise OutsideError(message, "Check the network and run again.") from None
    return digest.hexdigest()


def _is_read(name: str) -> bool:
    return bool(_WANTED.fullmatch(name) or _MODULE.fullmatch(name))


def _members(stream: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Every name, with the contents of the files that matter."""
    import tarfile
    import zipfile

    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError):
        if zipfile.is_zipfile(stream):
            with zipfile.ZipFile(stream) as archive:
                for name in archive.namelist():
                    yield name, archive.open(name).read(_LARGEST_MEMBER) if _is_read(name) else b""
            return
        stream.seek(0)
        with tarfile.open(fileobj=stream) as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() and _is_read(member.name) else None
                yield member.name, content.read(_LARGEST_MEMBER) if content else b""


def _facts(stream: IO[bytes]) -> SourceFacts | None:
    """Return None if it is no archive."""
    texts: dict[str, str] = {}
    has_cuda = old_import = has_egg = has_members = False
    for name, content in _members(stream):
        has_members, has_egg = True, has_egg or name.endswith(".egg-info/SOURCES.txt")
        has_cuda |= name.endswith(".cu")
        if _WANTED.fullmatch(name):
            texts[name.rpartition("/")[2]] = to_text(content)
        else:
            old_import |= bool(_IMPORTS_PKG_RESOURCES.search(content))
    build_requires: list[str] = []
    with suppress(InputError):
        build_requires = (
            Table(parse_toml(texts.get("pyproject.toml", ""), ""), "").table("build-system").texts("requires")
        )
    metadata = parse_email(texts.get("PKG-INFO", ""))[0]
    declared = metadata.get("requires_dist", [])
    needs_torch = "torch" in map(name_of, build_requires) or bool(IMPORTS_TORCH.search(texts.get("setup.py", "")))
    requires = declared or list(_from_egg(texts.get("requires.txt", "")))
    version = metadata.get("version", "") if requires or has_egg else ""
    return SourceFacts(requires, build_requires, needs_torch, has_cuda, old_import, version) if has_members else None


def _from_egg(text: str) -> Iterator[str]:
    """setuptools' requires.txt, whose sections are `[extra:marker]`."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = " and ".join(filter(None, (condition and f"({condition})", extra and f"extra == '{extra}'")))
        else:
            yield f"{line} ; {marker}" if marker else line
