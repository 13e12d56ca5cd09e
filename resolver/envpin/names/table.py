"""`matrix/names/`: for each library, the releases that have a name. docs/harvest.md describes the format."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.matrix.modules import Modules
from envpin.matrix.rows import Row, words
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.model.requirements import name_of, parse_stored
from envpin.names.module import ANY, BASE, ITSELF
from envpin.util.errors import InputError
from envpin.util.paths import bundled

DIRECTORY = "names"

Rows = Mapping[str, Mapping[str, int]]
"""Owner -> name -> the releases that have it, as one bit for each, with the oldest lowest."""


class ReadRelease(NamedTuple):
    """A release whose files were read."""

    version: Version
    uploaded: str
    pythons: tuple[str, ...]
    """The oldest and the newest that it has a wheel for. Empty if it is only source."""

    def serves(self, python: PartialVersion | None) -> bool:
        """Return False only if it has wheels, and none for that Python."""
        ends = [PartialVersion.parse(end) for end in self.pythons]
        return not (python and ends) or ends[0] <= python.first(2) <= ends[-1]

    def __str__(self) -> str:
        return " ".join([str(self.version), self.uploaded or "-", *self.pythons])

    @classmethod
    def parse(cls, text: str) -> ReadRelease:
        version, uploaded, *pythons = text.split()
        return cls(Version(version), uploaded.strip("-"), tuple(pythons))


def is_always_listed(module: str, name: str) -> bool:
    """Tell whether a table lists a name that has always been in its module. Private and deep ones are left out."""
    return not name.isidentifier() or (module.count(".") < 3 and "._" not in f".{module}.{name}")


def format_rows(rows: Rows, releases: Sequence[ReadRelease]) -> str:
    """Return a line for each owner, on which names with the same releases stand together."""
    lines = []
    for owner, masks in sorted(rows.items()):
        groups: dict[int, list[str]] = {}
        for name, mask in sorted(masks.items()):
            groups.setdefault(mask, []).append(name)
        lines.append("\t".join([owner, *(" ".join([_spans(mask, releases), *same]) for mask, same in groups.items())]))
    return "".join(f"{line}\n" for line in lines)


def _spans(mask: int, releases: Sequence[ReadRelease]) -> str:
    """Return `FIRST-LAST,...`. The oldest and the newest release are left out, so a new one changes little."""
    spans = []
    for at, release in enumerate(releases):
        if mask >> at & 1 and not (at and mask >> at - 1 & 1):
            spans.append(f"{release.version if at else ''}-")
        if mask >> at & 3 == 1 and at + 1 < len(releases):
            spans[-1] += str(release.version)
    return ",".join(spans)


class Library:
    """One distribution's table. A line is parsed only when it is asked for."""

    def __init__(self, name: str, document: Row) -> None:
        self.name, self._document = name, document
        self.packages = words(document["packages"])
        self._rows: dict[tuple[str, str], dict[str, int]] = {}

    @cached_property
    def releases(self) -> list[ReadRelease]:
        return list(map(ReadRelease.parse, self._document["releases"]))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {str(release.version): at for at, release in enumerate(self.releases)}

    def row(self, block: str, owner: str) -> Mapping[str, int]:
        """Return the names of an owner in `modules`, `members`, `uses` or `requires`, each with its releases."""
        if (block, owner) not in self._rows:
            groups = map(str.split, self._line(block, owner).split("\t")[1:])
            try:
                self._rows[block, owner] = {
                    name: mask for spans, *names in groups for mask in [self._mask(spans)] for name in names
                }
            except (KeyError, ValueError):
                hint = f"Run `envpin harvest --names --refresh {self.name}`."
                raise InputError(f"{DIRECTORY}/{self.name}.toml: the line of {owner} is damaged", hint) from None
        return self._rows[block, owner]

    def _line(self, block: str, owner: str) -> str:
        """Return an owner's line, found by halves among the sorted lines."""
        text: str = self._document.get(block, "")

        def line_at(offset: int) -> str:
            return text[text.rfind("\n", 0, offset) + 1 : text.find("\n", offset)]

        line = line_at(bisect_left(range(len(text)), owner, key=lambda offset: line_at(offset).partition("\t")[0]))
        return line if line.startswith(f"{owner}\t") else ""

    def _mask(self, spans: str) -> int:
        mask = 0
        for first, last in (span.split("-") for span in spans.split(",")):
            end = self._places[last] + 1 if last else len(self.releases)
            mask |= (1 << end) - (1 << (self._places[first] if first else 0))
        return mask

    def having(self, dotted: str) -> int:
        """Return the releases in which a dotted name is a module, or a name in one."""
        module, _, name = dotted.rpartition(".")
        names = self.row("modules", module)
        mask = self.row("modules", dotted).get(ITSELF, 0) | names.get(name, 0)
        # A release whose names cannot all be read is taken to have what both its neighbours have.
        return mask | (mask << 1 & mask >> 1 & names.get(ANY, 0))

    def member(self, owner: str, name: str, depth: int = 8) -> int:
        """Return the releases in which `Class` has an attribute, or `Class.method()` a keyword, itself or by a base."""
        of_class, dot, method = owner.partition(".")
        mask = self.row("members", owner).get(name, 0)
        for base, releases in self.row("members", of_class).items() if depth else ():
            if base.startswith(BASE):
                mask |= releases & self.member(base.removeprefix(BASE) + dot + method, name, depth - 1)
        return mask

    def owners(self, block: str) -> list[str]:
        return [line.partition("\t")[0] for line in self._document.get(block, "").splitlines()]

    def owners_of(self, name: str, block: str = "modules") -> Iterator[str]:
        """Yield the owners that have a name in some release."""
        text: str = self._document.get(block, "")
        for match in re.finditer(rf" {re.escape(name)}\s", text):
            start = text.rfind("\n", 0, match.start()) + 1
            yield text[start : text.index("\t", start)]

    def submodules(self, module: str) -> list[str]:
        return re.findall(rf"\n{re.escape(module)}\.(\w+)\t", self._document.get("modules", ""))

    def requirement(self, at: int, name: str) -> Requirement | None:
        """Return what the release at a place asks of another distribution."""
        spans = [span for span, mask in self.row("requires", name).items() if mask >> at & 1]
        return parse_stored(name + ",".join(spans)) if spans else None


class Libraries:
    """The tables of a matrix. The last layer that has a library's wins, and the bundled ones come first."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = Matrix([bundled("matrix"), *matrix.layers])
        self._paths = {path.stem: path for path in self._matrix.files(DIRECTORY)}
        self._loaded: dict[str, Library] = {}
        self.modules = Modules(matrix)

    def get(self, name: str) -> Library | None:
        if name in self._paths and name not in self._loaded:
            self._loaded[name] = Library(name, self._matrix.document(self._paths[name], DIRECTORY))
        return self._loaded.get(name)

    def __iter__(self) -> Iterator[Library]:
        return filter(None, map(self.get, self._paths))

    @property
    def names(self) -> Collection[str]:
        return self._paths.keys()

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def holding(self, module: str, present: Iterable[str] = ()) -> Library | None:
        """Return the library of a dotted name.

        Only old releases may hold its package, as with pkg_resources. Since wheels have had strays such as `training`,
        that counts only for the libraries in `present` and the build tools.
        """
        likely = (name_of(module.partition(".")[0]), *sorted(present), *words(self._matrix.settings.get("build_tools")))
        libraries = filter(None, map(self.get, self.modules.providers(module) or likely))
        return next(
            (found for found in libraries if any(f"{module}.".startswith(f"{top}.") for top in found.packages)), None
        )
