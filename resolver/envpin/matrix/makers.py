"""The indexes on which makers publish their own builds, such as PyTorch's: `[indexes]` in matrix.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from envpin.matrix.rows import Row, words
from envpin.model.tags import VARIANT

_SLOT = "{variant}"


class MakerIndex(NamedTuple):
    """One maker's index at one address. docs/matrix.md describes the keys."""

    name: str
    root: str
    """The part of the URL that a mirror replaces."""
    below: str
    """The rest of the URL, with a slot for the variant. Empty if one URL serves all."""
    mirror_variable: str
    is_mirrored: bool
    """Whether the user set the address, in that variable or in an overlay."""
    is_bare: bool
    """Whether the matrix gives only a URL, which a lock then uses as it is."""
    tagged: tuple[str, ...]
    url_pattern: str
    roots: tuple[str, ...]
    pages: tuple[str, ...]

    def url(self, variant: str = "") -> str:
        return self.root + self.below.replace(_SLOT, variant) if variant else self.root

    def split(self, url: str) -> MakerUrl | None:
        """Read any URL that ends as this index's do, whoever serves it."""
        shape = re.escape(self.below).replace(re.escape(_SLOT), f"({VARIANT})")
        match = re.fullmatch(f"(.*){shape}/*", url, re.IGNORECASE) if _SLOT in self.below else None
        return MakerUrl(self._replace(root=match[1]), match[2].lower()) if match else None

    def is_at(self, url: str) -> MakerUrl | None:
        """Recognise this index at its own address."""
        from envpin.index.urls import public_url  # Importing urllib slows every `resolve`.

        found = self.split(url) if self.below else MakerUrl(self._replace(root=url.rstrip("/")), "")
        return found if found and public_url(found.maker.root) == public_url(self.root) else None

    def resembles(self, url: str) -> MakerUrl | None:
        """Recognise this index, or a mirror of it, by the names in a URL."""
        from envpin.index.urls import split_url

        folder, _, last = url.rstrip("/").rpartition("/")
        if last.lower() in self.pages:
            return self.split(folder) or MakerUrl(self._replace(root=folder), "")
        if last.lower() in self.tagged:
            return self.split(folder)
        parts = split_url(url.lower())
        if not (self.url_pattern and re.search(self.url_pattern, f"{parts.hostname}{parts.path}")):
            return None
        whole = MakerUrl(self._replace(root=url.rstrip("/")), "") if last.lower() in self.roots else None
        return self.split(url) or whole


class MakerUrl(NamedTuple):
    """A maker's index at the address where a project or a user names it."""

    maker: MakerIndex
    variant: str
    """Empty for the pages that list every variant."""


class Makers(dict[str, MakerIndex]):
    """A matrix's indexes, by name."""

    @classmethod
    def read(cls, layers: Sequence[Row], bundled: Sequence[Row]) -> Makers:
        """Merge the layers' `matrix.toml`. envpin's own gives the keys that a format with bare URLs lacked."""
        rows: dict[str, dict[str, Any]] = {}
        defaults, stock = dict(_rows(bundled)), dict(_rows(layers[:1]))
        for name, row in _rows(layers):
            rows.setdefault(name, dict(defaults.get(name, {}))).update(row)
        return cls({name: _index(name, row, stock.get(name, {})) for name, row in rows.items() if row.get("url")})

    def tagging(self, package: str) -> MakerIndex | None:
        """Return the index on which a package's versions always carry the variant."""
        return next((index for index in self.values() if package in index.tagged), None)

    def recognise(self, url: str) -> MakerUrl | None:
        """Return the index of tagged builds that a URL names, if it names one."""
        indexes = [index for index in self.values() if index.tagged]
        found = (test(index, url) for test in (MakerIndex.is_at, MakerIndex.resembles) for index in indexes)
        return next(filter(None, found), None)

    def mirror_of(self, url: str, packages: Collection[str]) -> str:
        """Return this machine's mirror of the index that served `packages`, or else that index's own URL."""
        for index in filter(None, map(self.tagging, packages)):
            if os.environ.get(index.mirror_variable) and (found := index.split(url)):
                return index.url(found.variant)
        return url


def _rows(documents: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    for document in documents:
        for name, row in document.get("indexes", {}).items():
            yield name, {"url": row and f"{row.rstrip('/')}/{_SLOT}"} if isinstance(row, str) else {**row, "row": True}


def _index(name: str, row: Row, stock: Row) -> MakerIndex:
    template = row["url"].rstrip("/")
    root = template.partition(_SLOT)[0].rpartition("/")[0] if _SLOT in template else template
    variable = row.get("mirror_variable", f"ENVPIN_{name.upper()}_INDEX")
    mirror = os.environ.get(variable, "").rstrip("/")
    return MakerIndex(
        name=name,
        root=mirror or root,
        below=template[len(root) :],
        mirror_variable=variable,
        is_mirrored=bool(mirror) or row["url"] != stock.get("url", row["url"]),
        is_bare="row" not in row,
        tagged=words(row.get("tagged")),
        url_pattern=row.get("url_pattern", ""),
        roots=words(row.get("roots")),
        pages=words(row.get("pages")),
    )
