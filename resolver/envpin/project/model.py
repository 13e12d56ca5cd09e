"""What a project asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from envpin.index.model import Index
from envpin.project.requirement import parse_requirement


@dataclass(frozen=True)
class Dependency:
    requirement: Requirement
    """With its name and extras normalised."""
    origin: str = ""
    """Where it was written, such as `requirements.txt:12`."""
    hashes: tuple[str, ...] = ()
    index: str = ""
    """The index that the project sends this one package to."""
    conda: bool = False
    """From conda's list, so PyPI may have no such package or release."""

    @property
    def name(self) -> str:
        return self.requirement.name


@dataclass(frozen=True)
class Link:
    """A requirement given as a repository, an archive or a directory. Its name may be known only from its contents."""

    kind: str
    """`git`, `archive` or `directory`."""
    location: str
    """A URL (without `git+`), or an absolute path."""
    origin: str = ""
    name: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    revision: str = ""
    subdirectory: str = ""
    editable: bool = False
    hashes: tuple[str, ...] = ()


@dataclass
class Project:
    """The readers fill one in; nothing else changes it."""

    root: Path | None = None
    name: str = ""
    version: str = ""
    dependencies: list[Dependency] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    constraints: list[Dependency] = field(default_factory=list)
    overrides: list[Dependency] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    build_requires: list[Dependency] = field(default_factory=list)
    build_constraints: list[Dependency] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    no_index: bool = False
    prereleases: bool = False
    no_binary: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    no_isolation: list[str] = field(default_factory=list)
    """Packages that the project says must be built beside the installed torch."""
    requires_python: str = ""
    python: str = ""
    """The Python that its authors used, such as `3.8`."""
    cuda: str = ""
    """The CUDA that its conda file names."""
    cpu_only: bool = False
    """Whether its conda file asks for torch's CPU build."""
    preferences: dict[str, str] = field(default_factory=dict)
    """Versions from the project's own uv.lock or poetry.lock, kept where they fit."""
    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    """The extras and dependency groups that it offers."""
    chosen_extras: set[str] = field(default_factory=set)
    chosen_groups: set[str] = field(default_factory=set)
    cuda_sources: list[str] = field(default_factory=list)
    """Its own `.cu` files, relative to `root`."""
    installable: bool = False
    """Whether `root` is a package with code of its own."""
    builds_with_torch: bool = False
    """Whether its build script imports torch."""
    complete: bool = True
    """False if a build script computes requirements in a way that cannot be followed without running it."""
    files: list[Path] = field(default_factory=list)
    """The files that were read."""
    left_out: list[str] = field(default_factory=list)
    noticed: list[str] = field(default_factory=list)
    pins_only: bool = False
    """Whether it is a lock that is read to be judged, so that the variables in its URLs need no values."""

    @classmethod
    def from_requirements(cls, requirements: Iterable[str | Requirement]) -> Project:
        """A project with no files."""
        origin = "the request"
        return cls(dependencies=[Dependency(parse_requirement(str(text), origin), origin) for text in requirements])

    @property
    def requirements(self) -> list[Requirement]:
        return [dependency.requirement for dependency in self.dependencies]

    def label(self, path: Path) -> str:
        """A file's name as messages give it."""
        return path.relative_to(self.root).as_posix() if self.root and path.is_relative_to(self.root) else str(path)
