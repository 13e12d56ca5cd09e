"""Pipenv's Pipfile and Pipfile.lock."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from envpin.index.model import Index
from envpin.index.urls import index_location
from envpin.model.requirements import parse_requirement
from envpin.project.links import add_requirement
from envpin.project.model import Dependency, Project
from envpin.project.pyproject import add_source, load, named_index
from envpin.util.files import parse_json
from envpin.util.tables import Table
from envpin.util.variables import destinations, expand

_NOT_PACKAGES = ("source", "requires", "scripts", "pipenv", "_meta")
_GROUPS = {"packages": "", "default": "", "dev-packages": "dev", "develop": "dev"}
_MARKER_KEY = re.compile(r"(?:os|sys|platform|python|implementation)_\w+")


def read_pipfile(project: Project, path: Path) -> None:
    document = load(project, path)
    project.prereleases |= document.table("pipenv").get("allow_prereleases", bool)
    _read(project, document, document.tables("source"), document.table("requires"), path.parent)


def read_pipfile_lock(project: Project, path: Path) -> None:
    label = project.label(path)
    document = Table({}, label).child("", parse_json(project.text(path), label))
    meta = document.table("_meta")
    _read(project, document, meta.tables("sources"), meta.table("requires"), path.parent)


def _read(project: Project, document: Table, sources: list[Table], requires: Table, folder: Path) -> None:
    urls = {source.text("name"): _source_url(project, source, folder) for source in sources}
    # Pipenv looks in the first source, and in another only for the packages that name it.
    routes = {name: url if position else "" for position, (name, url) in enumerate(urls.items())}
    for name, url in urls.items():
        if routes[name] or not re.match(r"https?://pypi\.(?:python\.)?org/simple", url):
            project.indexes.append(Index(url, "explicit" if routes[name] else "default", name))
    if python := re.match(r"3\.\d+", requires.text("python_version") or requires.text("python_full_version")):
        project.python = python[0]
    for section in (key for key in document if key not in _NOT_PACKAGES):
        group = canonicalize_name(_GROUPS.get(section, section))
        if group and document.table(section):
            project.groups.add(group)
        if not group or group in project.chosen_groups:
            for name in document.table(section):
                _add_package(project, document.table(section), name, routes, folder)


def _source_url(project: Project, source: Table, folder: Path) -> str:
    written = re.sub(r"\$(\w+)", r"${\1}", source.text("url"))
    project.noticed += [f"{source.file} sends the value of {name} to {host}" for name, host in destinations(written)]
    return index_location(expand(written, source.file, strict=not project.pins_only), source.file, folder)


def _add_package(project: Project, section: Table, name: str, routes: dict[str, str], folder: Path) -> None:
    origin = section.origin(f"\n{name} =", f"\n{name}=", f'\n"{name}"')
    entry = section.child(name, {"version": value} if isinstance(value := section.data[name], str) else value)
    markers = [entry.text("markers"), *(f"{key} {entry.text(key)}" for key in entry if _MARKER_KEY.fullmatch(key))]
    marker = " and ".join(f"({text})" for text in markers if text)
    version = re.sub(r"^\*$", "", re.sub(r"^(?=\d)", "==", entry.text("version").strip()))
    extras = f"[{','.join(entry.texts('extras'))}]" if "extras" in entry else ""
    if entry.text("path") in (".", "./"):
        add_requirement(project, f".{extras}", origin, folder, editable=True)
        return
    requirement = parse_requirement(name + extras + version + (f";{marker}" if marker else ""), origin)
    if any(key in entry for key in ("git", "path", "file")):
        add_source(project, Dependency(requirement, origin), entry, folder)
    else:
        source = entry.text("index")
        index = routes[source] if source in routes else named_index(project, source, origin) if source else ""
        project.dependencies.append(Dependency(requirement, origin, tuple(entry.texts("hashes")), index))
