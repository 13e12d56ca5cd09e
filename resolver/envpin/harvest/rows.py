"""The build rows of one release on one platform."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envpin.harvest import links
from envpin.harvest.probes import inspect
from envpin.harvest.recipes import HarvestRecipe
from envpin.harvest.releases import Release, tags_of
from envpin.index.archive import Archive
from envpin.index.http import Client
from envpin.index.listing import IndexFile
from envpin.index.urls import public_url
from envpin.util.errors import CorruptError

Row = dict[str, Any]

KEYS = (
    *("version", "platform", "index", "variant", "read", "pythons", "requires_python", "glibc", "uploaded", "yanked"),
    *("cuda", "cubin", "ptx", "ptx_isa", "gfx", "ptxas", "libraries", "cxx11_abi", "numpy_abi", "links"),
    *("cxx_default", "cxx_min", "checks", "requires"),
)
_EMPTY_MEANS_NONE = ("cubin", "links")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")
_ORDERED_WILDCARD = re.compile(r"([<>]=?\s*\d[\d.]*?)\.\*")


class Requirements(NamedTuple):
    requires_python: str
    requires: tuple[str, ...]


def read_release(client: Client, release: Release, recipe: HarvestRecipe, linker: links.Linker | None) -> list[Row]:
    sample = release.sample
    with Archive(client, sample) as archive:
        metadata = _requirements_by_file(client, release.chosen, sample, _requirements(archive, recipe.extras), recipe)
        found = inspect(archive, recipe)
    if linker and found.torch_imports and release.platform == links.PLATFORM:
        found.facts["links"] = linker.links(found.torch_imports)
    groups: dict[tuple[Requirements, tuple[int, ...], bool], list[IndexFile]] = defaultdict(list)
    for file in release.chosen:
        tagged = tags_of(file).glibc
        glibc = max(tagged.parts if tagged else (), found.glibc) if release.platform.startswith("linux") else ()
        groups[metadata[file], glibc, file.yanked].append(file)
    return [
        _tidy(
            version=str(release.version),
            platform=release.platform,
            read=sample.name,
            pythons=_pythons(files),
            requires_python=stated.requires_python,
            glibc=".".join(map(str, glibc)),
            uploaded=min(file.uploaded for file in files),
            yanked=yanked or None,
            requires=list(stated.requires),
            **found.facts,
        )
        for (stated, glibc, yanked), files in groups.items()
    ]


def _requirements_by_file(
    client: Client, files: Sequence[IndexFile], sample: IndexFile, known: Requirements, recipe: HarvestRecipe
) -> dict[IndexFile, Requirements]:
    """Return each file's requirements. All are read only if the oldest Python's differ from the sample's."""

    def read(file: IndexFile) -> Requirements:
        if file == sample:
            return known
        with Archive(client, file) as archive:
            other = _requirements(archive, recipe.extras)
        same = other.requires_python == known.requires_python and set(other.requires) == set(known.requires)
        return known if same else other

    return dict.fromkeys(files, known) if read(files[0]) == known else {file: read(file) for file in files}


def _requirements(archive: Archive, extras: Collection[str]) -> Requirements:
    stated = archive.metadata()
    python = _specifier(stated.requires_python or archive.file.requires_python)
    return Requirements(python, tuple(dict.fromkeys(_kept(stated.requires, extras))))


def _kept(lines: Iterable[str], extras: Collection[str]) -> Iterator[str]:
    for line in lines:
        behind = [canonicalize_name(extra) for extra in _EXTRA.findall(line)]
        if behind and not any(extra in extras for extra in behind):
            continue
        try:
            requirement = Requirement(_ORDERED_WILDCARD.sub(r"\1", " ".join(line.split())))
        except InvalidRequirement:
            raise CorruptError(f"its metadata has the invalid requirement {line!r}") from None
        requirement.url = requirement.url and public_url(requirement.url)
        yield str(requirement)


def _specifier(text: str) -> str:
    """Normalise a Requires-Python. Installers ignore one that they cannot parse."""
    try:
        return str(SpecifierSet(_ORDERED_WILDCARD.sub(r"\1", text)))
    except InvalidSpecifier:
        return ""


def _pythons(files: Sequence[IndexFile]) -> str:
    wheels = list(map(tags_of, files))
    if not all(wheel.minors for wheel in wheels):
        return ""
    open_from = min((wheel.minors[0] for wheel in wheels if wheel.serves_later), default=None)
    minors = sorted({minor for wheel in wheels for minor in wheel.minors if open_from is None or minor < open_from})
    return " ".join([f"3.{minor}" for minor in minors] + ([] if open_from is None else [f"3.{open_from}+"]))


def _tidy(**row: Any) -> Row:
    known = {key: value for key, value in row.items() if value is not None}
    return {key: value for key, value in known.items() if value not in ("", []) or key in _EMPTY_MEANS_NONE}
