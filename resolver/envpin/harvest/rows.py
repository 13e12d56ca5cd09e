"""The build rows of one release on one platform."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from envpin.harvest import links
from envpin.harvest.metadata import Requirements, read_requirements
from envpin.harvest.probes import inspect
from envpin.harvest.recipes import HarvestRecipe
from envpin.harvest.releases import Release, tags_of
from envpin.index.archive import Archive
from envpin.index.http import Client
from envpin.index.listing import IndexFile

Row = dict[str, Any]

KEYS = (
    *("version", "platform", "index", "variant", "read", "pythons", "requires_python", "glibc", "uploaded", "yanked"),
    *("cuda", "cubin", "ptx", "ptx_isa", "gfx", "ptxas", "libraries", "cxx11_abi", "numpy_abi", "links"),
    *("cxx_default", "cxx_min", "checks", "requires"),
)
_EMPTY_MEANS_NONE = ("cubin", "links")


def read_release(client: Client, release: Release, recipe: HarvestRecipe, linker: links.Linker | None) -> list[Row]:
    sample = release.sample
    with Archive(client, sample) as archive:
        metadata = _metadata(client, release.chosen, sample, read_requirements(archive, recipe.extras), recipe)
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


def _metadata(
    client: Client, files: Sequence[IndexFile], sample: IndexFile, known: Requirements, recipe: HarvestRecipe
) -> dict[IndexFile, Requirements]:
    """Return each file's requirements. All are read only if the oldest Python's differ from the sample's."""

    def read(file: IndexFile) -> Requirements:
        if file == sample:
            return known
        with Archive(client, file) as archive:
            other = read_requirements(archive, recipe.extras)
        same = other.requires_python == known.requires_python and set(other.requires) == set(known.requires)
        return known if same else other

    return dict.fromkeys(files, known) if read(files[0]) == known else {file: read(file) for file in files}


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
