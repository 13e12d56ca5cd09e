"""Find a Python environment, its version and the directories that it imports from, from its files where possible."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from envpin.host.probe import list_dir, partial_version, path_list, read_head, run_probe
from envpin.model import PartialVersion
from envpin.util.errors import InputError

_SCRIPT = "import sys, site; print('\\n'.join([sys.prefix, sys.version.split()[0]] + site.getsitepackages()))"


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
