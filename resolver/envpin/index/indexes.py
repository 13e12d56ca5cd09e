"""The indexes of one lock or bisect. One that did not answer properly never lets another answer for its names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial

from envpin.index.faults import SLOW_SERVER, status_reason
from envpin.index.http import Client
from envpin.index.listing import IndexFile, Page, read_page
from envpin.index.model import PYPI_INDEX, Index
from envpin.index.settings import IndexSettings
from envpin.index.urls import holds_token, path_of, public_url
from envpin.util.errors import OutsideError


@dataclass(kw_only=True)
class IndexSet:
    settings: IndexSettings
    default: Index | None = None
    no_index: bool = False
    others: list[Index] = field(default_factory=list)
    """The extra indexes and pages of links, in uv's order."""
    declared: list[Index] = field(default_factory=list)
    """Every index that the project or the machine names."""
    unreachable: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """The extra indexes that could not be reached, each with the reason."""
    _answered: set[str] = field(default_factory=set)
    _pages: dict[tuple[str, str], Page] = field(default_factory=dict)

    @cached_property
    def client(self) -> Client:
        return Client(self.settings, self.declared)

    def files(self, name: str, url: str | None = None) -> list[IndexFile] | None:
        """Return a package's files on an index, or on the default one. None if it cannot tell; uv then reports why."""
        index = self.named(url)
        if self.no_index or self.settings.offline or index.url in self.unreachable:
            return None
        page = self.page(index, name)
        if page.stalled:  # uv would wait as long again.
            raise _no_answer(index, name, page)
        if not page.status:
            self.unreachable.setdefault(index.url, "it did not list its files")
        return None if page.fault else list(page.files)

    def page(self, index: Index, name: str) -> Page:
        """Return an index's answer about a package, asking only once."""
        key = (index.url, "" if index.role == "links" else name)
        if key not in self._pages:
            self._pages[key] = read_page(self.client, index, name)
        return self._pages[key]

    def named(self, url: str | None) -> Index:
        """Return the index at `url`, or the default one, with the name and codes that its settings give it."""
        if url is None:
            return self.default or PYPI_INDEX
        return next((index for index in self.declared if index.url == url), Index(url, "explicit"))

    def failure_of(self, url: str, name: str) -> str | None:
        """Return why an index does not serve a package's page, if it does not. A refused login is an error."""
        if url not in self._answered and url not in self.unreachable:
            page = f"{url.rstrip('/')}/{name}/"
            answer = self.client.probe([page])[page]
            if isinstance(answer, int) and answer != 404 and self._is_remote(url):
                said = self.page(index := self.named(url), name)
                if said.fault and (said.status in (200, 401) or (said.status == 403 and said.signed_in)):
                    raise _no_answer(index, name, said)
                answer = said.status or said.fault
            if answer == 200:
                self._answered.add(url)
            else:
                self.unreachable[url] = answer if isinstance(answer, str) else status_reason(answer)
        return self.unreachable.get(url)

    def _is_remote(self, url: str) -> bool:
        return not (path_of(url) or self.settings.offline)

    def drop_unreachable(self, allowed: bool) -> None:
        """Go on without the extra indexes that cannot be reached if that is `allowed`, or else raise OutsideError.

        PyPI could answer for a private package's name. An index with credentials is surely private, and never dropped.
        """
        answers = self.client.probe([index.url for index in self.others])
        for index in list(self.others):
            answer = answers[index.url]
            if answer == 200:
                self._answered.add(index.url)
            if isinstance(answer, int) and (answer != 404 or index.role != "links"):
                continue
            why = answer if isinstance(answer, str) else status_reason(answer)
            if (private := index.login or holds_token(index.url)) or not allowed:
                hint = "Check its address and the network" + ", or pass --pypi-only to go without" * (not private) + "."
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
            asked = [answer for found in pool.map(partial(self._ask, missing), sorted(set(names))) for answer in found]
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
            found |= any(file.project == name for file in page.files)
        if found and not self.no_index and self._is_remote((default := self.named(None)).url):
            asked.append((default, name, self.page(default, name)))
        return asked

    @property
    def hold_tokens(self) -> bool:
        return any(holds_token(index.url) for index in self.declared)


def _no_answer(index: Index, name: str, page: Page) -> OutsideError:
    hint = SLOW_SERVER if page.stalled else "Check its address and the network, and run again."
    if page.status in (200, 401, 403):
        hint = "Renew its credentials, in its URL or in ~/.netrc."
        hint += " If 403 is how it lacks a package, give it uv's ignore-error-codes = [403]." * (page.status == 403)
    elif page.status == 429:
        hint = "Wait a while, and run again."
    return OutsideError(f"the index {public_url(index.url)} did not say whether it has {name}: {page.fault}", hint)
