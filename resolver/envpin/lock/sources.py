"""Which index serves what. PyTorch's index is never a general one: it holds stale copies of PyPI's packages."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envpin.index.indexes import IndexSet
from envpin.index.listing import IndexFile
from envpin.index.model import Index
from envpin.index.settings import IndexSettings
from envpin.index.urls import holds_token, path_of, public_url, without_credentials
from envpin.matrix.store import Matrix
from envpin.model import Build
from envpin.model.spans import parse_version
from envpin.project.model import Project
from envpin.project.torch_index import TorchIndex, split_variant, torch_index
from envpin.util.cache import cached
from envpin.util.variables import expand

T = TypeVar("T")
_KEPT_SECONDS = 24 * 3600
PYTORCH = "pytorch"


@dataclass(kw_only=True)
class Sources(IndexSet):
    """The indexes of one lock, with what the project and the matrix send to each."""

    matrix: Matrix
    own_default: bool = False
    """Whether the project names the default index, and not the machine."""
    on_this_disk: list[Index] = field(default_factory=list)
    """The machine's own wheel directories: a last resort, since no other machine has them."""
    torch: TorchIndex | None = None
    """PyTorch's index as the project or the user names it."""
    routes: dict[str, str] = field(default_factory=dict)
    """Package -> the index that the project sends it to."""

    def url_of(self, build: Build) -> str | None:
        """The index that a build must come from; None for the default."""
        if build.index == PYTORCH:
            return self.torch_url(build.variant)
        url = self.matrix.index_url(build.index)
        return url and expand(url, "the matrix")

    def torch_url(self, variant: str) -> str | None:
        """A mirror set for envpin beats the URL that the project names."""
        stock = self.matrix.documents("matrix.toml")[0].get("indexes", {}).get(PYTORCH)
        if self.torch and self.matrix.index_url(PYTORCH) == stock:
            return f"{self.torch.base}/{variant}"
        return self.matrix.index_url(PYTORCH, variant)

    def on_disk(self, name: str) -> str | None:
        """The first of this machine's directories that has a package."""
        for index in self.on_this_disk:
            folder = path_of(index.url)
            entries = os.listdir(folder) if folder and folder.is_dir() else []
            if any(canonicalize_name(re.split(r"-\d", entry)[0]) == name for entry in entries):
                return index.url
        return None


def gather(project: Project, settings: IndexSettings, matrix: Matrix) -> Sources:
    sources = Sources(settings=settings, matrix=matrix, no_index=project.no_index or settings.no_index)
    routed = [Index(one.index, "explicit") for one in project.dependencies if one.index]
    named = [*routed, *(index for index in project.indexes if index.role != "explicit")]
    machine = [*filter(None, [settings.default]), *settings.indexes]
    sources.declared = [*project.indexes, *machine]
    torch = _torch_indexes([index.url for index in (*named, *machine)], sources)
    sources.torch = min(torch.values(), key=lambda index: index.variant in ("", "cpu"), default=None)
    sources.routes = {one.name: one.index for one in project.dependencies if one.index and one.index not in torch}
    defaults = [index for index in (*reversed(named), *machine) if index.role == "default" and index.url not in torch]
    sources.default = next(iter(defaults), None)
    sources.own_default = sources.default in named
    for index in dict.fromkeys((*named, *machine)):
        if index.url in torch or index.role in ("default", "explicit"):
            continue
        held_back = index not in named and path_of(index.url) and not sources.no_index
        (sources.on_this_disk if held_back else sources.others).append(index)
    if sources.no_index:
        sources.others = [index for index in sources.others if index.role == "links"]
    if sources.default and not sources.default.name:
        same = (index for index in machine if public_url(index.url) == public_url(defaults[0].url))
        sources.default = replace(sources.default, name=next((index.name for index in same), ""))
    return sources


def _torch_indexes(urls: list[str], sources: Sources) -> dict[str, TorchIndex]:
    """Those that are PyTorch's: by name, or because they end in a variant and have a page for torch."""
    own = public_url(sources.matrix.index_url(PYTORCH) or "")
    found: dict[str, TorchIndex] = {}
    doubtful: dict[str, tuple[str, TorchIndex]] = {}
    for url in urls:
        shape = split_variant(url)
        if index := torch_index(url) or (shape if shape and public_url(shape.base) == own else None):
            found[url] = index
        elif shape:
            doubtful[f"{url.rstrip('/')}/torch/"] = url, shape
    for url, shape in (doubtful[page] for page, answer in sources.client.probe(doubtful).items() if answer == 200):
        if path_of(url) or sources.settings.offline or sources.page(sources.named(url), "torch").files:
            found[url] = shape
    return {url: found[url] for url in urls if url in found}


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
    """What the default index has for one platform, up to a date. uv shows only the files that fit one Python."""

    sources: Sources
    platform: str
    as_of: str = ""

    def offers(self, requirements: Sequence[Requirement]) -> list[Availability]:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.offer, requirements))

    def offer(self, requirement: Requirement) -> Availability:
        pythons = self.sources.matrix.pythons

        def look() -> tuple[bool, bool, list[str]] | None:
            if (files := self.files(requirement.name)) is None:
                return None
            fitting = [file for file in files if self._fits(file, requirement.specifier)]
            served = [python for python in pythons if any(file.installs_on(self.platform, python) for file in fitting)]
            return bool(files), bool(fitting), list(map(str, served))

        question = (requirement.name, str(requirement.specifier), self.platform, self.as_of, *map(str, pythons))
        found = self._cached(question, look, keep=lambda answer: answer and answer[1])
        return Availability(*found or ())

    def source_archive(self, name: str, version: str) -> tuple[str, str] | None:
        """Return a source archive's URL and SHA-256, from an extra index or a page of links if one has it."""

        def look() -> tuple[str, str] | None:
            found = _source_among(self.files(name) or (), name, version)
            return found if not found or holds_token(found[0]) else (without_credentials(found[0]), found[1])

        elsewhere = self.source_elsewhere(name, version)
        return elsewhere or self._cached((name, version), look, keep=lambda found: found and not holds_token(found[0]))

    def source_elsewhere(self, name: str, version: str) -> tuple[str, str] | None:
        """As `source_archive`, for the places other than the default index."""
        usable = (index for index in self.sources.others if path_of(index.url) or not self.sources.settings.offline)
        return _source_among((file for index in usable for file in self.sources.page(index, name).files), name, version)

    def files(self, name: str, index: str | None = None) -> list[IndexFile] | None:
        return self.sources.files(name, index)

    def _cached(self, question: object, look: Callable[[], T], keep: Callable[[T], object]) -> T:
        max_age = float("inf") if self.sources.settings.offline else _KEPT_SECONDS
        return cached(
            "listings-2", (public_url(self.sources.named(None).url), question), look, max_age=max_age, keep=keep
        )

    def _fits(self, file: IndexFile, specifier: SpecifierSet) -> bool:
        if self.as_of and file.uploaded > self.as_of:
            return False
        if file.yanked and not any(clause.operator.startswith("==") for clause in specifier):
            return False
        return specifier.contains(file.version, prereleases=bool(specifier.prereleases))


def _source_among(files: Iterable[IndexFile], name: str, version: str) -> tuple[str, str] | None:
    own = (file for file in files if not file.wheel and (file.project, file.version) == (name, parse_version(version)))
    return next(((file.url, file.sha256) for file in own), None)
