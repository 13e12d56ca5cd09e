"""The modules of one release, each parsed when a question first needs it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from packaging.version import Version

from envpin.index.archive import Archive
from envpin.index.listing import IndexFile
from envpin.model import PartialVersion
from envpin.names.module import ANY, ITSELF, Module, parse_module
from envpin.names.table import ReadRelease

_FILE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/|src/)?((?:\w+/)*\w+)(?:\.[\w-]+)?\.(pyi?|so|pyd)", re.ASCII)

Parsed = dict[tuple[str, int, int], Module]
"""Modules by their file, length and checksum, since most files stay the same from one release to the next."""


def file_of_each_release(files: Iterable[IndexFile], project: str) -> dict[Version, IndexFile]:
    """Return the file to read for each final release, oldest first: a wheel for Linux, or else the source."""
    usable = (
        file
        for file in files
        if file.project == project and not file.yanked and not file.version.is_prerelease
        if not file.wheel or (file.wheel.is_ordinary and file.wheel.runs_on("linux"))
    )
    return {file.version: file for file in sorted(usable, key=lambda file: (file.version, bool(file.wheel), file.name))}


def describe(file: IndexFile, files: Sequence[IndexFile], pythons: Sequence[PartialVersion]) -> ReadRelease:
    """Return the release of one of a package's `files`, with those of `pythons` that it has a wheel for."""
    same = [other for other in files if other.version == file.version]
    served = [str(python) for python in sorted(pythons) if any(other.serves(python) for other in same)]
    return ReadRelease(file.version, min(other.uploaded for other in same), (*served[:1], *served[-1:]))


class ReleaseModules:
    def __init__(self, archive: Archive, parsed: Parsed | None = None) -> None:
        self._before, self.parsed = parsed or {}, Parsed()
        self._files: dict[str, dict[str, Callable[[], str] | None]] = {}
        self._modules: dict[str, list[Module]] = {}
        self._names: dict[str, set[str]] = {}
        for path, read in archive.readers(["*.py", "*.pyi", "*.so", "*.pyd"]).items():
            if match := _FILE.fullmatch(path):
                name = match[1].removesuffix("/__init__").replace("/", ".")
                self._files.setdefault(name, {})[path] = read if match[2] in ("py", "pyi") else None
        for name in list(self._files):
            while "." in name:
                self._files.setdefault(name := name.rpartition(".")[0], {})

    def __iter__(self) -> Iterator[str]:
        """Yield the modules' names, in the order of the archive."""
        return iter(self._files)

    @property
    def paths(self) -> list[str]:
        return [path.removeprefix("src/") for files in self._files.values() for path in files]

    def parts(self, module: str) -> list[Module]:
        """Return what a module's source, stub and binary each say."""
        if module not in self._modules:
            files = self._files.get(module, {}).items()
            self._modules[module] = [
                self._parse(module, path, read()) if read else Module({ANY}) for path, read in files
            ]
        return self._modules[module]

    def _parse(self, module: str, path: str, text: str) -> Module:
        key = path, len(text), zlib.crc32(text.encode())
        self.parsed[key] = self._before.get(key) or parse_module(
            text, module, is_package="/__init__." in path, is_stub=path.endswith(".pyi")
        )
        return self.parsed[key]

    def names(self, module: str) -> set[str]:
        """Return a module's names, without its submodules. A file that has been emptied counts as gone."""
        if module not in self._names:
            parts = self.parts(module)
            names = self._names[module] = {name for part in parts for name in part.names}
            for source in (source for part in parts for source in part.stars):
                names.update(self._exported(source))
            files = self._files.get(module)
            if names or (files is not None and all("/__init__." in path for path in files)):
                names.add(ITSELF)
        return self._names[module]

    def _exported(self, module: str) -> set[str]:
        if module not in self._files:
            return {ANY}
        stated = next((part.exported for part in self.parts(module) if part.exported is not None), None)
        return {name for name in self.names(module) if name[0] not in "_."} if stated is None else stated

    def defining(self, name: str) -> str:
        """Return the first module whose source defines a class or a function, or nothing. It may read every file."""
        defines = re.compile(rf"(?m)^(?:class|def) {re.escape(name)}\b").search
        readers = ((module, read) for module, files in self._files.items() for read in files.values())
        return next((module for module, read in readers if read and defines(read())), "")

    def has(self, module: str, name: str) -> bool:
        """Tell whether `from module import name` works, reading no more files than it takes."""
        if name == ITSELF or f"{module}.{name}" in self._files:
            return ITSELF in self.names(module if name == ITSELF else f"{module}.{name}")
        return any(name in part.names for part in self.parts(module)) or name in self.names(module)
