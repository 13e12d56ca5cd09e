"""Write `matrix/names/`: which releases of a library have each name, from the last release of each minor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envpin.harvest.modules import modules_in
from envpin.index.archive import UNREADABLE, Archive, matcher
from envpin.index.http import Client
from envpin.index.listing import IndexFile, read_page
from envpin.index.model import Index
from envpin.matrix.rows import words
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.requirements import applies, name_of
from envpin.names.module import BASE, ITSELF
from envpin.names.release import Parsed, ReleaseModules, describe, file_of_each_release
from envpin.names.table import DIRECTORY, Libraries, ReadRelease, format_rows, is_always_listed
from envpin.util import toml_text
from envpin.util.errors import InputError, OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside

_HEAD = "format = 1\n\n# Written by `envpin harvest --names`, from the files of these releases.\n"
_SINCE = "2019"
_NOT_API = re.compile(
    r"\.(?:tests?|_?vendor(?:ed)?|third_party|examples|benchmarks|testing\._internal|include)(?:\.|$)"
)
_BLOCKS = ("modules", "members", "uses", "requires")

Contents = dict[str, dict[str, set[str]]]
"""One release's block -> owner -> names."""


def harvest_names(
    layers: Sequence[Path], names: Sequence[str], client: Client, index: Index, *, refresh: bool = False
) -> Iterator[tuple[str, int]]:
    """Write the tables of `names`, or of all that harvest.toml lists. Yield each with the number of releases read."""
    matrix = Matrix([layer for layer in layers if layer.is_dir()])
    settings = matrix.merged("harvest.toml")
    depths: dict[str, int] = settings.get("names", {})
    is_internal = matcher(words(settings.get("internal_modules")))
    known = Libraries(matrix)
    covered, packages = {*depths, *known.names, *names}, {top for table in known for top in table.packages}

    def is_covered(dotted: str) -> bool:
        top = dotted.partition(".")[0]
        return top in packages or not covered.isdisjoint(known.modules.providers(dotted) or [name_of(top)])

    for name in names or depths:
        page = read_page(client, index, name)
        if page.fault:
            raise OutsideError(f"cannot list {name}: {page.fault}", "Run the command again.")
        files = [file for file in file_of_each_release(page.files, name).values() if (file.uploaded or "9") >= _SINCE]
        files = list({file.version.release[: depths.get(name, 2)]: file for file in files}.values())
        if not files:
            raise InputError(f"the index has no release of {name} to read", "Check the name and --index.")
        releases, old = [describe(file, page.files, matrix.pythons) for file in files], known.get(name)
        if refresh or not old or old.releases != releases:
            contents = _read(files, client, matrix.pythons[0])
            text = _table(releases, contents, is_covered, is_internal)
            write_atomic(inside(layers[-1], f"{DIRECTORY}/{name}.toml"), text)
            yield name, len(releases)
        else:
            yield name, 0


def _read(files: Sequence[IndexFile], client: Client, python: PartialVersion) -> Iterator[Contents]:
    parsed = Parsed()

    def contents(archive: Archive) -> Contents:
        nonlocal parsed
        modules = ReleaseModules(archive, parsed)
        found, parsed = _contents(modules, archive.file.project), modules.parsed
        return {**found, "requires": _requires(archive.metadata().requires, python)}

    for file in files:
        try:
            with Archive(client, file) as archive:
                yield archive.remember("names-1", lambda: contents(archive))
        except UNREADABLE as error:
            raise OutsideError(f"cannot read {file.name}: {error}", "Run the command again: it goes on.") from None


def _contents(release: ReleaseModules, project: str) -> Contents:
    packages = modules_in(release.paths, project)
    roots = tuple(f"{package}." for package in packages)
    public = [module for module in release if f"{module}.".startswith(roots) and not _NOT_API.search(module)]
    members: dict[str, set[str]] = {}
    uses: dict[str, set[str]] = {}
    for part in (part for module in public for part in release.parts(module)):
        for owner, names in part.members.items():
            members.setdefault(owner, set()).update(names)
        for used in part.uses:
            uses.setdefault(used.partition(".")[0], set()).add(used)
    modules = {module: release.names(module) for module in public}
    return {"packages": {"": set(packages)}, "modules": modules, "members": members, "uses": uses}


def _requires(texts: Collection[str], python: PartialVersion) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for text in texts:
        with suppress(InvalidRequirement):
            if (wanted := Requirement(text)).specifier and applies(wanted, "linux", python):
                found.setdefault(name_of(wanted.name), set()).add(str(wanted.specifier))
    return found


def _table(
    releases: Sequence[ReadRelease],
    contents: Iterator[Contents],
    is_covered: Callable[[str], bool],
    is_internal: Callable[[str], object],
) -> str:
    blocks: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(int)))
    for at, content in enumerate(contents):
        for block, owners in content.items():
            for owner, names in owners.items():
                masks = blocks[block][owner]
                for name in names:
                    masks[name] |= 1 << at
    everywhere = (1 << len(releases)) - 1
    modules = {
        name: {ITSELF: masks[ITSELF]} if is_internal(name) else masks for name, masks in blocks["modules"].items()
    }
    reached = {name for masks in modules.values() for name in masks}
    blocks["modules"] = {name: _for_module(name, masks) for name, masks in modules.items() if masks.get(ITSELF)}
    members = blocks["members"].items()
    blocks["members"] = {owner: _changed(masks) for owner, masks in members if re.split(r"[.(]", owner)[0] in reached}
    blocks["uses"] = {
        top: {name: mask for name, mask in masks.items() if mask != everywhere and is_covered(name)}
        for top, masks in blocks["uses"].items()
        if top not in blocks["packages"][""]
    }
    head = {"packages": " ".join(sorted(blocks["packages"][""]))}
    text = (
        _HEAD
        + toml_text.table("", head)
        + "releases = [\n"
        + "".join(f'  "{release}",\n' for release in releases)
        + "]\n"
    )
    for block in _BLOCKS:
        rows = {owner: masks for owner, masks in blocks[block].items() if masks}
        text += f"\n{block} = '''\n{format_rows(rows, releases)}'''\n"
    return text


def _for_module(module: str, masks: dict[str, int]) -> dict[str, int]:
    """Return a module's names, less the obscure ones that came and went with it."""
    return {name: mask for name, mask in masks.items() if mask != masks[ITSELF] or is_always_listed(module, name)}


def _changed(masks: dict[str, int]) -> dict[str, int]:
    """Return the bases of a class, and the attributes or parameters that did not come and go with their owner."""
    kept = {name: mask for name, mask in masks.items() if mask != masks[ITSELF] or name.startswith(BASE)}
    return {ITSELF: masks[ITSELF], **kept} if kept else {}
