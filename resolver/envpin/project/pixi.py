"""pixi's manifest, in pixi.toml or under `[tool.pixi]`, and pixi.lock."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from envpin.index.model import Index
from envpin.index.urls import index_location
from envpin.model.requirements import parse_requirement
from envpin.project.conda import add_conda_specs, load_yaml
from envpin.project.links import add_requirement, file_name
from envpin.project.listings import ListedPackage, add_installed, conda_file
from envpin.project.model import Dependency, Project, with_marker
from envpin.project.pyproject import add_source, load
from envpin.util.errors import InputError
from envpin.util.tables import Table

_MARKERS = {
    "linux-64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "linux-aarch64": "sys_platform == 'linux' and platform_machine == 'aarch64'",
    "win-64": "sys_platform == 'win32'",
    "osx-arm64": "sys_platform == 'darwin'",
}
"""The conda platforms that envpin covers, the likeliest to have a GPU first."""
_FAMILIES = {"linux": "linux-*", "win": "win-*", "osx": "osx-*", "macos": "osx-*", "unix": "[lo]*"}
_PACKAGE_DETAILS = re.compile(r"(?ms)^packages:.*?(?=^\w|\Z)")


def read_pixi_toml(project: Project, path: Path) -> None:
    read_manifest(project, load(project, path), path.parent, project.chosen_groups)


def read_manifest(project: Project, manifest: Table, folder: Path, groups: Collection[str]) -> None:
    """Read the default environment, and the features that `groups` names."""
    if not manifest:
        return
    workspace = manifest.table("workspace") or manifest.table("project")
    features = _features(project, manifest, groups)
    for feature in (workspace, *features):
        _read_options(project, feature.table("pypi-options"), folder)
    parts = {}
    for subdir, name in _platforms(workspace).items():
        parts[subdir] = part = project.part()
        part.name = project.name
        for feature in features:
            _read_feature(part, feature, subdir, name, folder)
    _merge(project, parts, manifest.file)
    routes = {dependency.name: dependency.index for dependency in project.dependencies if dependency.index}
    # `[project]` may hold the version of a package whose index is given here.
    project.constraints += [listed for listed in project.dependencies if listed.name in routes and not listed.index]


def _features(project: Project, manifest: Table, groups: Collection[str]) -> list[Table]:
    default = manifest.table("environments").data.get("default", [])
    environment = manifest.child(
        "environments.default", default if isinstance(default, dict) else {"features": default}
    )
    always = set(map(canonicalize_name, environment.texts("features")))
    named = {canonicalize_name(name): manifest.table("feature", name) for name in manifest.table("feature")}
    project.groups.update(named.keys() - always)
    chosen = [feature for name, feature in named.items() if name in always or name in groups]
    return chosen if environment.get("no-default-feature", bool) else [manifest, *chosen]


def _platforms(workspace: Table) -> dict[str, str]:
    """Return each conda platform of a workspace with its name there. Of several variants, the first counts."""
    names: dict[str, str] = {}
    for written in workspace.get("platforms", list) or list(_MARKERS):
        entry = workspace.child("platforms", {"platform": written} if isinstance(written, str) else written)
        subdir = entry.text("platform") or entry.text("subdir") or entry.text("name")
        names.setdefault(subdir, entry.text("name") or subdir)
    return names


def _read_options(project: Project, options: Table, folder: Path) -> None:
    links = [link.text("url") or link.text("path") for link in options.tables("find-links")]
    roles = {"default": options.texts("index-url"), "first": options.texts("extra-index-urls"), "links": links}
    for role, urls in roles.items():
        project.indexes += [Index(index_location(url, options.file, folder), role) for url in urls]
    if isinstance(options.data.get("no-build-isolation"), list):
        project.no_isolation += map(canonicalize_name, options.texts("no-build-isolation"))


def _read_feature(part: Project, feature: Table, subdir: str, platform_name: str, folder: Path) -> None:
    """Add a feature's packages on one platform, where a `target` table replaces the general entry."""
    targets = [
        feature.table("target", selector)
        for selector in sorted(feature.table("target"), key=lambda selector: selector not in _FAMILIES)
        if fnmatch.fnmatch(subdir, _FAMILIES.get(selector, selector)) or fnmatch.fnmatch(platform_name, selector)
    ]
    conda = _entries([table.table("dependencies") for table in (feature, *targets)])
    add_conda_specs(part, [(_conda_spec(name, entry), origin) for name, entry, origin in conda])
    for name, entry, origin in _entries([table.table("pypi-dependencies") for table in (feature, *targets)]):
        _add_from_pypi(part, name, entry, origin, folder)


def _entries(sections: list[Table]) -> Iterator[tuple[str, Table, str]]:
    for name, section in {name: table for table in sections for name in table}.items():
        value = section.data[name]
        entry = section.child(name, {"version": value} if isinstance(value, str) else value)
        yield name, entry, section.origin(f"\n{name} =", f"\n{name}=", f'\n"{name}"')


def _conda_spec(name: str, entry: Table) -> str:
    """Return an entry as a line of environment.yml. In pixi a bare version is exact."""
    return f"{name} {re.sub(r'^(?=[0-9])', '==', entry.text('version').strip()) or '*'} {entry.text('build')}"


def _add_from_pypi(part: Project, name: str, entry: Table, origin: str, folder: Path) -> None:
    extras, version = f"[{','.join(entry.texts('extras'))}]", entry.text("version").strip()
    marker = f";{entry.text('env-markers')}" if "env-markers" in entry else ""
    requirement = parse_requirement(name + extras + ("" if version == "*" else version) + marker, origin)
    if requirement.name == part.name:
        return
    if any(key in entry for key in ("git", "url", "path")):
        add_source(part, Dependency(requirement, origin), entry, folder)
        return
    index = index_location(entry.text("index"), origin, folder) if entry.text("index") else ""
    part.indexes += [Index(index, "explicit")] if index else []
    part.dependencies.append(Dependency(requirement, origin, index=index))


def _merge(project: Project, parts: dict[str, Project], label: str) -> None:
    """Add what each platform gets, with a marker where they differ. The first platform gives the Python and CUDA."""
    covered = {subdir: parts[subdir] for subdir in _MARKERS if subdir in parts}
    if not covered:
        raise InputError(f"{label} is for none of {', '.join(_MARKERS)}", "Add one of them to its platforms.")
    shared = set.intersection(*({*part.dependencies, *part.links} for part in covered.values()))
    for position, (subdir, part) in enumerate(covered.items()):
        marker = _MARKERS[subdir]
        part.dependencies = [
            listed if listed in shared else replace(listed, requirement=with_marker(listed.requirement, marker))
            for listed in part.dependencies
        ]
        part.links = [link if link in shared else replace(link, marker=marker) for link in part.links]
        if position:
            part.cuda, part.cpu_only, part.left_out = "", False, []
        project.absorb(part)


def read_pixi_lock(project: Project, path: Path) -> None:
    """Read one environment: the one that `--group` names, or else the default. Its URLs tell all that is needed."""
    label = project.label(path)
    document = Table({}, label).child("", load_yaml(_PACKAGE_DETAILS.sub("", project.text(path)), label))
    environments = document.table("environments")
    filled = [name for name in environments if environments.table(name, "packages")]
    project.groups.update(canonicalize_name(name) for name in filled if name != "default")
    preferred = sorted(
        filled, key=lambda name: (canonicalize_name(name) not in project.chosen_groups, name != "default")
    )
    if not preferred:
        return
    platforms, parts = environments.table(preferred[0], "packages"), dict[str, Project]()
    for name in platforms:
        entries = platforms.tables(name)
        folders = (url.split("/")[-2] for entry in entries if "/" in (url := entry.text("conda")))
        subdir = next((folder for folder in folders if folder in _MARKERS), name)
        if subdir not in parts:
            parts[subdir] = _locked_platform(project.part(), entries, label, path.parent)
    _merge(project, parts, label)


def _locked_platform(part: Project, entries: list[Table], label: str, folder: Path) -> Project:
    packages = [conda_file(entry.text("conda")) for entry in entries]
    for url in filter(None, (entry.text("pypi").removeprefix("direct+") for entry in entries)):
        if package := _pypi_file(file_name(url)):
            packages.append(package)
        elif "://" in url:
            add_requirement(part, url, label, folder)
    add_installed(part, ((package, label) for package in packages if package))
    return part


def _pypi_file(name: str) -> ListedPackage | None:
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with suppress(ValueError):
            parsed = parse(name)
            return ListedPackage(parsed[0], str(parsed[1]))
    return None
