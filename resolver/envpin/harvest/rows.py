"""The build rows of one release on one platform."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from envpin.harvest import links
from envpin.harvest.archive import Archive
from envpin.harvest.listing import File, Release
from envpin.harvest.metadata import Metadata, read_metadata
from envpin.harvest.probes import inspect
from envpin.harvest.recipes import Recipe
from envpin.index.remote import Client

Row = dict[str, Any]

KEYS = (
    *("version", "platform", "index", "variant", "read", "pythons", "requires_python", "glibc", "uploaded", "yanked"),
    *("cuda", "cubin", "ptx", "ptx_isa", "gfx", "ptxas", "libraries", "cxx11_abi", "numpy_abi", "links"),
    *("cxx_default", "cxx_min", "checks", "requires"),
)
_EMPTY_MEANS_NONE = ("cubin", "links")


def read_release(client: Client, release: Release, recipe: Recipe, linker: links.Linker | None) -> list[Row]:
    sample = release.sample
    with Archive(client, sample) as archive:
        metadata = _metadata(client, release.chosen, sample, read_metadata(archive, recipe.extras), recipe)
        found = inspect(archive, recipe)
    if linker and found.torch_imports and release.platform == links.PLATFORM:
        found.facts["links"] = linker.links(found.torch_imports)
    groups: dict[tuple[Metadata, tuple[int, ...], bool], list[File]] = defaultdict(list)
    for file in release.chosen:
        glibc = max(file.glibc or (), found.glibc) if file.platform.startswith("linux") else ()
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
    client: Client, files: Sequence[File], sample: File, known: Metadata, recipe: Recipe
) -> dict[File, Metadata]:
    """The oldest Python's is read too, and every Python's if that differs from the newest's."""

    def read(file: File) -> Metadata:
        if file == sample:
            return known
        with Archive(client, file) as archive:
            other = read_metadata(archive, recipe.extras)
        same = other.requires_python == known.requires_python and set(other.requires) == set(known.requires)
        return known if same else other

    return dict.fromkeys(files, known) if read(files[0]) == known else {file: read(file) for file in files}


def _pythons(files: Sequence[File]) -> str:
    if not all(file.minors for file in files):
        return ""
    open_from = min((file.minors[0] for file in files if file.later), default=None)
    minors = sorted({minor for file in files for minor in file.minors if open_from is None or minor < open_from})
    return " ".join([f"3.{minor}" for minor in minors] + ([] if open_from is None else [f"3.{open_from}+"]))


def _tidy(**row: Any) -> Row:
    known = {key: value for key, value in row.items() if value is not None}
    return {key: value for key, value in known.items() if value not in ("", []) or key in _EMPTY_MEANS_NONE}
