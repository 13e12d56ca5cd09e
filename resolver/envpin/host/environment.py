"""Find a Python environment and the packages in it, from its files where possible."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import re
import shutil
import sys
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envpin.host.probe import list_dir, partial_version, path_list, read_head, run_probe
from envpin.model import PartialVersion
from envpin.model.requirements import name_of
from envpin.model.spans import version_or_none
from envpin.util.errors import InputError

_SCRIPT = "import sys, site; print('\\n'.join([sys.prefix, sys.version.split()[0]] + site.getsitepackages()))"

_BINARY = re.compile(r"\.(?:so(?:\.[\d.]+)?|pyd|dll)$")
_RECORDED_BINARY = re.compile(r"\.(?:so|pyd|dll)[\d.]*\"?,")
_MAX_RECORD = 20_000_000
_MAX_DIRECTORIES = 2000
_NOT_CODE = {"build", "dist", "node_modules", "__pycache__", "site-packages", "data", "datasets"}


class Environment(NamedTuple):
    prefix: Path
    kind: str
    """`venv`, `conda` or `system`."""
    python: PartialVersion | None
    executable: Path
    sites: tuple[Path, ...]
    """In import order."""


def find_environment(named: Path | None = None) -> Environment:
    """The environment named, else the active one, else ./.venv, else that of the `python` on the PATH."""
    if named is not None:
        return _named(Path(os.path.abspath(named.expanduser())))
    for place in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), ".venv"):
        if place and (environment := _from_files(Path(os.path.abspath(place)))):
            return environment
    for program in filter(None, map(shutil.which, ("python", "python3", sys.executable))):
        if environment := _from_program(Path(program)):
            return environment
    raise InputError("found no Python environment", "Name one with --venv DIR.")


def _named(path: Path) -> Environment:
    programs = [path, path / "bin/python", path / "bin/python3", path / "python.exe"]
    pythons = (program for program in programs if program.name.startswith("python") and program.is_file())
    environment = _from_files(path) or _from_files(path / ".venv") or next(map(_from_program, pythons), None)
    if not environment:
        problem = "is not a Python environment" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}", "Give --venv the directory that holds pyvenv.cfg or conda-meta.")
    return environment


def _from_files(prefix: Path) -> Environment | None:
    if (prefix / "pyvenv.cfg").is_file():
        return _venv(prefix)
    if (prefix / "conda-meta").is_dir():
        records = list_dir(prefix / "conda-meta", "python-[0-9]*.json")
        python = _version(records[-1].name.removeprefix("python-")) if records else None
        return _environment(prefix, "conda", python, [*_user_site(python), *_sites(prefix, python)])
    return None


def _venv(prefix: Path) -> Environment:
    pairs = (line.partition("=") for line in read_head(prefix / "pyvenv.cfg").splitlines())
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    python = _version(settings.get("version") or settings.get("version_info") or "")
    sites = _sites(prefix, python)
    if not python and sites:
        python = _version(sites[0].parent.name.removeprefix("python"))
    if settings.get("include-system-site-packages", "").lower() == "true" and (home := settings.get("home")):
        base = Path(home).parent if Path(home).name == "bin" else Path(home)
        sites += [*_user_site(python), *_sites(base / "local", python), *_sites(base, python)]
    return _environment(prefix, "venv", python, sites)


def _from_program(program: Path) -> Environment | None:
    """Return an interpreter's environment. `-I -S` keeps it from running installed code, such as a .pth file."""
    if environment := _from_files(program.parent.parent):
        return environment
    reply = run_probe([str(program), "-I", "-S", "-c", _SCRIPT])
    lines = reply.text.splitlines()
    if reply.code != 0 or len(lines) < 2:
        return None
    prefix, python = Path(lines[0]), _version(lines[1])
    sites = [*_user_site(python), *map(Path, lines[2:])]
    return _from_files(prefix) or _environment(prefix, "system", python, sites)._replace(executable=program)


def _environment(prefix: Path, kind: str, python: PartialVersion | None, sites: list[Path]) -> Environment:
    programs = [prefix / name for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    executable = next((program for program in programs if os.path.lexists(program)), programs[0])
    existing = {site.resolve(): None for site in (*path_list("PYTHONPATH"), *sites) if os.path.isdir(site)}
    return Environment(prefix, kind, python, executable, tuple(existing))


def _version(text: str) -> PartialVersion | None:
    match = re.match(r"\d+\.\d+(\.\d+)?", text)
    return partial_version(match[0]) if match else None


def _sites(prefix: Path, python: PartialVersion | None) -> list[Path]:
    name = f"python{python.first(2)}" if python else "python3.*"
    patterns = [f"lib*/{name}/*-packages", f"lib*/{name}t/*-packages", "lib/python3/dist-packages", "Lib/site-packages"]
    return [site for pattern in patterns for site in list_dir(prefix, pattern)]


def _user_site(python: PartialVersion | None) -> list[Path]:
    """Return the directories of `pip install --user`, which win over a conda environment's own."""
    if not python or os.environ.get("PYTHONNOUSERSITE"):
        return []
    if os.name == "nt":
        name = "Python" + str(python.first(2)).replace(".", "")
        return [Path(os.environ.get("APPDATA", ""), "Python", name, "site-packages")]
    return _sites(Path(os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")), python)


class Installed:
    """An installed distribution, read from its metadata files alone."""

    def __init__(self, name: str, version: Version, info: Path, tree: Path | None = None) -> None:
        self.name, self.version, self.info = name, version, info
        self.site = info.parent
        self._tree = tree

    @cached_property
    def origin(self) -> dict[str, object]:
        """PEP 610's record of a package that did not come from an index."""
        try:
            record = json.loads(read_head(self.info / "direct_url.json") or "{}")
        except (ValueError, RecursionError):
            return {}
        return record if isinstance(record, dict) else {}

    @cached_property
    def tree(self) -> Path | None:
        """The source tree or egg that it is imported from, if it is not in site-packages."""
        details = self.origin.get("dir_info")
        if isinstance(details, dict) and details.get("editable"):
            path = unquote(urlsplit(str(self.origin.get("url"))).path)
            return Path(path.lstrip("/") if os.name == "nt" else path)
        return self._tree

    @cached_property
    def from_conda(self) -> bool:
        records = self.site.parent.parent / "conda-meta", self.site.parent.parent.parent / "conda-meta"
        installer = read_head(self.info / "INSTALLER").strip()
        return installer == "conda" or (not installer and any(map(os.path.isdir, records)))

    @property
    def from_index(self) -> bool:
        """Whether it can be the very file that the matrix describes."""
        return not (self.from_conda or self.tree or "dir_info" in self.origin or "vcs_info" in self.origin)

    @cached_property
    def requires(self) -> tuple[str, ...]:
        return tuple(filter(_is_requirement, _metadata(read_head(self.info / "METADATA")).get("requires_dist", ())))

    @cached_property
    def recorded_binaries(self) -> dict[str, str]:
        """Shared libraries by their path below site-packages, each with its recorded hash."""
        lines = (line for line in read_head(self.info / "RECORD", _MAX_RECORD).split("\n") if len(line) < 4096)
        rows = (next(csv.reader([line.replace("\0", "")])) for line in lines if _RECORDED_BINARY.search(line))
        return {row[0]: row[1] for row in rows if len(row) > 1 and _BINARY.search(row[0])}

    @cached_property
    def binaries(self) -> list[Path]:
        if self.tree:
            return list(binaries_under(self.tree))
        if (self.info / "RECORD").exists():
            return [self.site / name for name in self.recorded_binaries]
        modules = read_head(self.info / "top_level.txt").split() or [self.name.replace("-", "_")]
        return [path for module in modules if module.isidentifier() for path in binaries_under(self.site / module)]

    def is_intact(self, path: str) -> bool:
        """Tell whether a recorded binary is on disk with the hash that this package recorded for it."""
        if not os.path.isfile(self.site / path):
            return False
        digest = hashlib.sha256()
        with suppress(OSError), (self.site / path).open("rb") as stream:
            for block in iter(lambda: stream.read(1 << 20), b""):
                digest.update(block)
        return self.recorded_binaries[path] == f"sha256={urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"

    def stated(self, variable: str) -> str:
        """A string constant of its version.py, where torch and its companions record how they were built."""
        source = read_head((self.tree or self.site) / self.name.replace("-", "_") / "version.py")
        match = re.search(rf"(?m)^{variable}\b[^=\n]*= *['\"]([^'\"\n]*)", source)
        return match[1] if match else ""


def _metadata(text: str) -> RawMetadata:
    return parse_email(text.partition("\n\n")[0])[0]


def _is_requirement(text: str) -> bool:
    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True


def binaries_under(path: Path) -> Iterator[Path]:
    """Yield the shared libraries at or below a path. The walk is bounded, as a source tree can hold a data set."""
    if os.path.isfile(path):
        yield path
    for _, (directory, names, files) in zip(range(_MAX_DIRECTORIES), os.walk(path), strict=False):
        names[:] = sorted(name for name in names if name not in _NOT_CODE and not name.startswith("."))
        yield from (Path(directory, name) for name in sorted(files) if _BINARY.search(name))


def installed_packages(environment: Environment) -> dict[str, Installed]:
    """Return the packages by name. Of two copies, that of the earlier directory wins, and then the later installed."""
    found: dict[str, Installed] = {}
    for site in environment.sites:
        for package in sorted(_in_site(site), key=lambda package: -package.info.lstat().st_mtime):
            found.setdefault(package.name, package)
    return dict(sorted(found.items()))


def _in_site(site: Path) -> Iterator[Installed]:
    for entry in list_dir(site):
        if entry.suffix in (".dist-info", ".egg-info") and not entry.name.startswith("~"):
            yield from _distribution(entry, None)
        elif entry.suffix == ".egg" and (entry / "EGG-INFO").is_dir():
            yield from _distribution(entry / "EGG-INFO", entry)
        elif entry.suffix == ".egg-link":
            tree = site / read_head(entry).partition("\n")[0].strip()
            yield from (package for info in list_dir(tree, "*.egg-info") for package in _distribution(info, tree))


def _distribution(info: Path, tree: Path | None) -> Iterator[Installed]:
    name, _, written = info.stem.partition("-")
    version = version_or_none(written) if info.suffix == ".dist-info" else None
    if version is None:
        headers = read_head(info / "METADATA", 4096) or read_head(info / "PKG-INFO", 4096) or read_head(info, 4096)
        fields = _metadata(headers)
        name, version = fields.get("name", name).strip(), version_or_none(fields.get("version", ""))
    if version and name[:1].isalnum():
        yield Installed(name_of(name), version, info, tree)
