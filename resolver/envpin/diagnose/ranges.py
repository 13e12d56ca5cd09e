"""Complete a wanted range with the installed packages that have to move with it, from the libraries' tables."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, reduce
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envpin.compat.context import Context
from envpin.diagnose.installation import Installation
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion
from envpin.names.history import History, place_of, series_after
from envpin.names.table import Libraries, Library

_MAX_CHANGES = 12
_USUAL_PYTHON = PartialVersion.parse("3.12")
"""With no Python known, a cap that was not asked for must leave a wheel for this one."""


class Ranges:
    def __init__(
        self, installation: Installation, solved: Collection[str], libraries: Libraries, context: Context
    ) -> None:
        """`solved` names the installed packages whose requirements the solver sees to."""
        self._installation, self._solved, self._libraries, self._context = installation, solved, libraries, context
        self._versions, self._matrix = installation.versions, context.matrix

    def completed(self, wanted: Sequence[Requirement]) -> dict[str, SpecifierSet] | None:
        """Add the installed packages that refuse a wanted range. pip would only warn, and leave them broken."""
        spans, queue = {need.name: need.specifier for need in wanted}, [need.name for need in wanted]
        while queue and len(spans) <= _MAX_CHANGES:
            if not (table := self._libraries.get(name := queue.pop(0))):
                continue
            places = self._places(table, spans[name])
            if not places:
                if any(spans[name].contains(release.version) for release in table.releases):
                    return None  # None of them runs on this Python.
                continue
            newest, places = places[-1], self._sparing_frameworks(table, places)
            for dependent, need in self._dependents(table, places[-1]):
                admitted = [at for at in places if need.specifier.contains(table.releases[at].version)]
                if admitted:
                    places = admitted
                elif dependent not in spans:
                    spans[dependent] = self._admitting(dependent, table, places[-1])
                    queue.append(dependent)
            if places[-1] != newest:
                kept, following = table.releases[places[-1] : places[-1] + 2]
                spans[name] = capped(spans[name], f"<{series_after(kept.version, following.version)}")
            for companion in self._companions(table, places[-1]):
                if companion.name not in spans:
                    spans[companion.name] = companion.specifier
                    queue.append(companion.name)
            for framework in self.frameworks:
                required = table.requirement(places[-1], framework)
                if required and not self._installation.meets(required) and not has_gpu_builds(name, self._matrix):
                    spans.setdefault(framework, required.specifier)
        return spans

    def _companions(self, table: Library, at: int) -> Iterator[Requirement]:
        """Yield caps on the libraries that have since dropped a name which an old release of this one uses."""
        installed, day = self._versions.get(table.name), table.releases[at].uploaded
        now = place_of(installed, table.releases) if installed else len(table.releases) - 1
        served = map(PartialVersion.parse, table.releases[at].pythons[-1:])
        python = self._context.target.python or min([_USUAL_PYTHON, *served])
        for top in table.owners("uses") if at < now else ():
            used = [name for name, mask in table.row("uses", top).items() if mask >> at & 1 and not mask >> now & 1]
            other = self._libraries.holding(top) if used else None
            if not other or has_gpu_builds(other.name, self._matrix):
                continue
            required = table.requirement(at, other.name)
            then = max(sum(release.uploaded <= day for release in other.releases) - 1, 0)
            # Of an optional library, only the loss of a whole package counts, as with pkg_resources.
            masks = (other.having(name) for name in (used if required else [top]))
            history = History(
                other.name, other.releases, reduce(and_, (mask for mask in masks if mask >> then & 1), -1)
            )
            start = self._versions.get(other.name, other.releases[-1].version)
            if (not required or required.specifier.contains(start)) and (move := history.move(start, python, "down")):
                yield move.requirement

    def _places(self, table: Library, span: SpecifierSet) -> list[int]:
        python = self._context.target.python
        return [
            at for at, release in enumerate(table.releases) if span.contains(release.version) and release.serves(python)
        ]

    @cached_property
    def frameworks(self) -> list[str]:
        return [name for name in self._versions if self._libraries.modules.is_framework(name)]

    def _sparing_frameworks(self, table: Library, places: list[int]) -> list[int]:
        """Return the releases that accept the installed frameworks, or else the one nearest to the installed."""

        def spares(at: int) -> bool:
            return all(
                map(self._installation.meets, filter(None, (table.requirement(at, name) for name in self.frameworks)))
            )

        if has_gpu_builds(table.name, self._matrix):
            return places
        goes_back = table.name in self._versions and self._versions[table.name] > table.releases[places[-1]].version
        return list(filter(spares, places)) or (places[-1:] if goes_back else places[:1])

    def _dependents(self, library: Library, at: int) -> Iterator[tuple[str, Requirement]]:
        """Yield the installed packages that bound a library, except where the solver knows both."""
        name, here = library.name, self._installation
        # A framework that the library imports is there, whether or not the log shows it.
        unseen = {
            top
            for top in library.owners("uses")
            if top in self._libraries and self._libraries.modules.is_framework(top)
        }
        for dependent in sorted(here.present if here.packages else here.present | unseen):
            if dependent in self._solved and name in self._matrix.names:
                continue
            if dependent in here.packages:
                yield from ((dependent, need) for need in here.requirements(dependent, name, self._context))
            elif table := self._libraries.get(dependent):
                if version := self._versions.get(dependent):
                    need = table.requirement(place_of(version, table.releases), name)
                else:  # Taken to be the newest, it gets at most a cap, which leaves an older one alone.
                    need = table.requirement(len(table.releases) - 1, name)
                    is_exact = has_gpu_builds(dependent, self._matrix) and (
                        dependent not in unseen or name in self._matrix.names
                    )
                    if is_exact or (need and need.specifier.contains(library.releases[at].version)):
                        continue
                    need = need if self._admitting(dependent, library, at) else None
                yield from [(dependent, need)] if need else ()

    def _admitting(self, dependent: str, library: Library, at: int) -> SpecifierSet:
        """Return the nearest releases of a dependent that accept a library's release. Any, if it has no table."""
        if not (table := self._libraries.get(dependent)):
            return SpecifierSet(f"!={self._versions[dependent].public}")
        needs = (table.requirement(place, library.name) for place in range(len(table.releases)))
        version, installed = library.releases[at].version, self._versions.get(dependent, table.releases[-1].version)
        suits = sum(1 << place for place, need in enumerate(needs) if not need or need.specifier.contains(version))
        move = History(dependent, table.releases, suits).move(installed, self._context.target.python)
        return move.requirement.specifier if move else SpecifierSet()


def has_gpu_builds(name: str, matrix: Matrix) -> bool:
    package = matrix.package(name)
    return package is not None and package.kind != "plain"


def capped(span: SpecifierSet, cap: str) -> SpecifierSet:
    return SpecifierSet(",".join([*(str(clause) for clause in span if clause.operator[0] != "<"), cap]))
