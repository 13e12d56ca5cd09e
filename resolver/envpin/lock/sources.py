"""Which index serves what. PyTorch's index is never a general one: it holds stale copies of PyPI's packages."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.utils import canonicalize_name

from envpin.index.http import Page, login_of, probe, read_page
from envpin.index.model import Index
from envpin.index.settings import IndexSettings
from envpin.index.urls import holds_token, path_of, public_url
from envpin.matrix.store import Matrix
from envpin.model import Build
from envpin.project.model import Project
from envpin.project.torch_index import TorchIndex, split_variant, torch_index
from envpin.util.errors import OutsideError
from envpin.util.variables import expand

PYTORCH = "pytorch"


@dataclass
class Sources:
    settings: IndexSettings
    matrix: Matrix
    default: Index | None = None
    own_default: bool = False
    """Whether the project names the default index, and not the machine."""
    no_index: bool = False
    others: list[Index] = field(default_factory=list)
    on_this_disk: list[Index] = field(default_factory=list)
    """The machine's own wheel directories: a last resort, since no other machine has them."""
    torch: TorchIndex | None = None
    """PyTorch's index as the project or the user names it."""
    routes: dict[str, str] = field(default_factory=dict)
    """Package -> the index that the project sends it to."""
    unreachable: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """The extra indexes that could not be reached, each with the reason."""
    declared: list[Index] = field(default_factory=list)
    """Every index that the project or the machine names."""
    _answered: set[str] = field(default_factory=set)
    _pages: dict[tuple[str, str], Page] = field(default_factory=dict)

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

    def page(self, index: Index, name: str) -> Page:
        """Return an index's answer about a package, asking only once."""
        key = (index.url, "" if index.role == "links" else name)
        if key not in self._pages:
            self._pages[key] = read_page(self.settings, index, name)
        return self._pages[key]

    def named(self, url: str | None) -> Index:
        """Return the index at `url`, or the default one, with the name and codes that its settings give it."""
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        if url is None:
            return self.default or Index(PYPI_SIMPLE_ENDPOINT, "default")
        return next((index for index in self.declared if index.url == url), Index(url, "explicit"))

    def failure_of(self, url: str, name: str) -> str | None:
        """Return why an index does not serve a package's page, if it does not. A refused login is an error."""
        if url not in self._answered and url not in self.unreachable:
            page = f"{url.rstrip('/')}/{name}/"
            answer = probe(self.settings, [page])[page]
            if isinstance(answer, int) and answer != 404 and self._is_remote(url):
                said = self.page(index := self.named(url), name)
                if said.fault and (said.status in (200, 401) or (said.status == 403 and said.signed_in)):
                    raise _no_answer(index, name, said)
                answer = said.status or said.fault
            if answer == 200:
                self._answered.add(url)
            else:
                self.unreachable[url] = answer if isinstance(answer, str) else f"it answered HTTP {answer}"
        return self.unreachable.get(url)

    def _is_remote(self, url: str) -> bool:
        return not (path_of(url) or self.settings.offline)

    def drop_unreachable(self, allowed: bool) -> None:
        """PyPI could answer for a private package's name, so going on without an index takes the user's word.

        Even that does not cover an index with credentials, which is surely private.
        """
        answers = probe(self.settings, [index.url for index in self.others])
        for index in list(self.others):
            answer = answers[index.url]
            if answer == 200:
                self._answered.add(index.url)
            if isinstance(answer, int) and (answer != 404 or index.role != "links"):
                continue
            why = answer if isinstance(answer, str) else f"it answered HTTP {answer}"
            if (private := login_of(index) or holds_token(index.url)) or not allowed:
                hint = "Check its address and the network" + (
                    "." if private else ", or pass --pypi-only to go without."
                )
                raise OutsideError(f"cannot reach the index {public_url(index.url)}: {why}", hint)
            self.others.remove(index)
            self.dropped[index.url] = why

    def require_answers(
        self, names: Iterable[str], uv_gets_in: Callable[[Index, str], bool], *, missing: bool = False
    ) -> None:
        """Raise OutsideError unless each index with a say in these packages listed them, or said that it lacks them.

        uv takes a refusal or a sign-in page for an index that lacks the package, and goes on to the next. `missing`
        says that it found them nowhere. `uv_gets_in` is asked where uv may have a login that we lack, as in a keyring.
        """
        if self.settings.offline or not (self.others or missing):
            return
        with ThreadPoolExecutor(8) as pool:
            asked = [one for found in pool.map(partial(self._ask, missing), sorted(set(names))) for one in found]
        for index, name, page in asked:
            is_public = index.url in self._answered or any(
                url == index.url and other.files for (url, _), other in self._pages.items()
            )
            if not page.fault or (page.from_bucket and is_public):
                continue
            if page.status not in (401, 403) or not uv_gets_in(index, name):
                raise _no_answer(index, name, page)
            self._pages[index.url, "" if index.role == "links" else name] = Page(status=page.status)

    def _ask(self, missing: bool, name: str) -> list[tuple[Index, str, Page]]:
        """Ask the indexes in uv's order, and no further than it would, lest a private name reach a public one."""
        asked, found = [], missing
        for index in self.others:
            page = self.page(index, name) if self._is_remote(index.url) else Page()
            asked.append((index, name, page))
            if page.files and index.role == "first" and all(other.role != "extra" for other in self.others):
                return asked
            found |= any(canonicalize_name(file.project or "") == name for file in page.files)
        if found and not self.no_index and self._is_remote((default := self.named(None)).url):
            asked.append((default, name, self.page(default, name)))
        return asked

    @property
    def hold_tokens(self) -> bool:
        return any(holds_token(index.url) for index in (*self.declared, *filter(None, [self.default])))


def _no_answer(index: Index, name: str, page: Page) -> OutsideError:
    hint = "Check its address and the network, and run again."
    if page.status in (200, 401, 403):
        hint = "Renew its credentials, in its URL or in ~/.netrc."
        hint += " If 403 is how it lacks a package, give it uv's ignore-error-codes = [403]." * (page.status == 403)
    elif page.status == 429:
        hint = "Wait a while, and run again."
    return OutsideError(f"the index {public_url(index.url)} did not say whether it has {name}: {page.fault}", hint)


def gather(project: Project, settings: IndexSettings, matrix: Matrix) -> Sources:
    sources = Sources(settings, matrix, no_index=project.no_index or settings.no_index)
    routed = [Index(one.index, "explicit") for one in project.dependencies if one.index]
    named = [*routed, *(index for index in project.indexes if index.role != "explicit")]
    machine = [*filter(None, [settings.default]), *settings.indexes]
    sources.declared = [*project.indexes, *machine]
    torch = _torch_indexes([index.url for index in (*named, *machine)], settings, matrix)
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


def _torch_indexes(urls: list[str], settings: IndexSettings, matrix: Matrix) -> dict[str, TorchIndex]:
    """Those that are PyTorch's: by name, or because they end in a variant and have a page for torch."""
    own = public_url(matrix.index_url(PYTORCH) or "")
    found: dict[str, TorchIndex] = {}
    doubtful: dict[str, tuple[str, TorchIndex]] = {}
    for url in urls:
        shape = split_variant(url)
        if index := torch_index(url) or (shape if shape and public_url(shape.base) == own else None):
            found[url] = index
        elif shape:
            doubtful[f"{url.rstrip('/')}/torch/"] = url, shape
    for url, shape in (doubtful[page] for page, answer in probe(settings, doubtful).items() if answer == 200):
        if path_of(url) or settings.offline or read_page(settings, Index(url), "torch").files:
            found[url] = shape
    return {url: found[url] for url in urls if url in found}
