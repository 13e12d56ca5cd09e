"""What the default index lists for a package. uv shows only the files that fit one Python."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_sdist_filename
from packaging.version import Version

from envpin.index.urls import holds_token, path_of, public_url, without_credentials
from envpin.lock.sources import Sources
from envpin.model import PartialVersion
from envpin.model.tags import PLATFORM_TAGS
from envpin.util.errors import OutsideError
from envpin.util.files import write_atomic
from envpin.util.paths import cache_dir

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_KEPT_SECONDS = 24 * 3600


class Availability(NamedTuple):
    """What an index has for a requirement."""

    known: bool = True
    """False if the index has no package of that name."""
    released: bool = True
    """False if it has no release in that range."""
    pythons: Sequence[str] = ()
    """Those with a wheel on the platform. Empty if there is only source, or if the index did not answer."""


@dataclass(frozen=True)
class Listing:
    sources: Sources
    platform: str
    as_of: str = ""

    def offers(self, requirements: Sequence[Requirement]) -> list[Availability]:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.offer, requirements))

    def offer(self, requirement: Requirement) -> Availability:
        pythons = list(map(str, self.sources.matrix.pythons))
        path = self._cache(requirement.name, str(requirement.specifier), self.platform, self.as_of, *pythons)
        if kept := self._recall(path, len(Availability._fields)):
            return Availability(*kept)
        files = self.files(requirement.name)
        if files is None:
            return Availability()
        fitting = [file for file in files if self._fits(file, requirement.specifier)]
        wheels = {(*one.filename[:-4].split("-")[-3:], one.requires_python or "") for one in fitting if _is_wheel(one)}
        served = [
            python for python in pythons if any(self._serves(PartialVersion.parse(python), *tags) for tags in wheels)
        ]
        offer = Availability(bool(files), bool(fitting), served)
        if offer.released:
            _keep(path, offer)
        return offer

    def source_archive(self, name: str, version: str) -> tuple[str, str] | None:
        """Return its URL and SHA-256, from an extra index or a page of links if one has it."""
        if found := self.source_elsewhere(name, version):
            return found
        path = self._cache(name, version)
        if kept := self._recall(path, 2):
            return kept[0], kept[1]
        found = _source_among(self.files(name) or (), name, version)
        if found and not holds_token(found[0]):
            _keep(path, (without_credentials(found[0]), found[1]))
        return found

    def source_elsewhere(self, name: str, version: str) -> tuple[str, str] | None:
        """As `source_archive`, for the places other than the default index."""
        for index in self.sources.others:
            if folder := path_of(index.url):
                files = (folder if index.role == "links" else folder / name).glob("*")
                found = next(((one.as_uri(), "") for one in files if _is_source(one.name, name, version)), None)
            else:
                page = () if self.sources.settings.offline else self.sources.page(index, name).files
                found = _source_among(page, name, version)
            if found:
                return found
        return None

    def _cache(self, *question: str) -> Path:
        index = public_url(self.sources.default.url) if self.sources.default else ""
        return cache_dir() / "listings-1" / hashlib.sha256(json.dumps([index, *question]).encode()).hexdigest()[:32]

    def _recall(self, path: Path, length: int) -> list[Any] | None:
        with suppress(OSError, ValueError, TypeError):
            if self.sources.settings.offline or time.time() - path.stat().st_mtime < _KEPT_SECONDS:
                return kept if len(kept := list(json.loads(path.read_bytes()))) == length else None
        return None

    def files(self, name: str, index: str | None = None) -> list[DistributionPackage] | None:
        """None if the index cannot tell; uv then reports why."""
        asked = self.sources.named(index)
        if self.sources.no_index or self.sources.settings.offline or asked.url in self.sources.unreachable:
            return None
        page = self.sources.page(asked, name)
        if not page.status:
            self.sources.unreachable.setdefault(asked.url, "it did not list its files")
        return None if page.fault else list(page.files)

    def _fits(self, file: DistributionPackage, specifier: SpecifierSet) -> bool:
        if self.as_of and file.upload_time and file.upload_time.date().isoformat() > self.as_of:
            return False
        if file.is_yanked and not any(clause.operator.startswith("==") for clause in specifier):
            return False
        return specifier.contains(file.version or "", prereleases=bool(specifier.prereleases))

    def _serves(
        self, python: PartialVersion, interpreters: str, abi: str, platforms: str, requires_python: str
    ) -> bool:
        if platforms != "any" and not re.search(PLATFORM_TAGS[self.platform], platforms):
            return False
        with suppress(ValueError):
            if not SpecifierSet(requires_python).contains(f"{python}.99"):
                return False
        for kind, minor in re.findall(r"(py|cp)3(\d*)", interpreters):
            onwards = kind == "py" or abi == "abi3"
            if int(minor or 0) <= python.parts[1] if onwards else minor == str(python.parts[1]) and "t" not in abi:
                return True
        return False


def _source_among(files: Iterable[DistributionPackage], name: str, version: str) -> tuple[str, str] | None:
    own = (file for file in files if _is_source(file.filename, name, version))
    return next(((file.url, file.digests.get("sha256", "")) for file in own), None)


def _is_source(file_name: str, name: str, version: str) -> bool:
    try:
        return parse_sdist_filename(re.sub(r"\.(tgz|tar\.\w+)$", ".tar.gz", file_name)) == (name, Version(version))
    except ValueError:
        return False


def _is_wheel(file: DistributionPackage) -> bool:
    return file.filename.endswith(".whl") and file.filename.count("-") >= 4


def _keep(path: Path, answer: Sequence[object]) -> None:
    with suppress(OutsideError):
        write_atomic(path, json.dumps(answer), durable=False)
