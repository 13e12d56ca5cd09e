"""A `Lock` as PEP 751's pylock.toml, and back."""

from __future__ import annotations

import re
from datetime import datetime

from envpin.index.urls import is_url
from envpin.lockfile.model import FORMAT, Change, File, Kind, Lock, LockedPackage
from envpin.model import PLATFORMS, PartialVersion
from envpin.model.requirements import marker_environment
from envpin.project.links import file_name
from envpin.project.read import GENERATED
from envpin.util.errors import InputError
from envpin.util.files import parse_toml
from envpin.util.tables import Table
from envpin.util.toml_text import present, table

_AGAIN = "Restore the file from version control, or run `envpin lock --upgrade`."


def render(lock: Lock) -> str:
    platform = "linux" if lock.target["platform"] == "wsl" else lock.target["platform"]
    system = marker_environment(platform, PartialVersion.parse(lock.python))
    head = {
        "lock-version": "1.0",
        "created-by": "envpin",
        "requires-python": lock.requires_python or f"=={lock.python}.*",
        "environments": [" and ".join(f"{key} == '{system[key]}'" for key in ("sys_platform", "platform_machine"))],
    }
    own = {
        "format": FORMAT,
        "inputs": lock.inputs,
        "cuda": lock.cuda,
        "min-driver": lock.min_driver,
        "arch-list": lock.arch_list,
        "build-constraints": lock.build_constraints,
        "default-index": lock.default_index,
        "mirror": lock.mirror,
        "relaxed": [change._asdict() for change in lock.changes],
    }
    listed = [package for package in lock.packages if not package.is_project]
    parts = [
        f"{GENERATED} Install it with `envpin sync`.\n" + table("", head if listed else {**head, "packages": []}),
        table("[tool.envpin]", present(own)),
        table("[tool.envpin.target]", lock.target),
        table("[tool.envpin.request]", lock.request),
        table("[tool.envpin.stack]", lock.stack),
        *(table("[tool.envpin.project]", _entry(package)) for package in lock.packages if package.is_project),
        *(table("[[packages]]", _entry(package)) for package in listed),
    ]
    return "\n".join(parts)


def _entry(package: LockedPackage) -> dict[str, object]:
    entry: dict[str, object] = {"name": package.name}
    own: dict[str, object] = {"needs-torch": package.needs_torch, "compiles-cuda": package.compiles_cuda}
    inside = {"subdirectory": package.subdirectory}
    if package.kind == "git":
        vcs = {"type": "git", "url": package.location, "requested-revision": package.revision}
        entry["vcs"] = present({**vcs, "commit-id": package.commit, **inside})
    elif package.kind == "directory":
        entry["directory"] = {"path": package.location, "editable": package.editable}
    elif package.direct:
        entry.update(version=package.version, archive=present({**_file(package.files[0]), **inside}))
        own["file"] = package.files[0].name if "${" in file_name(package.files[0].url) else ""
    else:
        files = [{"name": file.name, **_file(file)} for file in package.files]
        entry.update(version=package.version, index=package.index)
        entry.update({"wheels": files} if package.kind == "wheel" else {"sdist": files[0]})
    if "version" not in entry:
        own["version"] = package.version  # PEP 751 forbids a version beside a source tree.
    return present({**entry, "tool": present({"envpin": present(own)})})


def _file(file: File) -> dict[str, object]:
    uploaded = datetime.fromisoformat(file.uploaded) if file.uploaded else None
    place = "url" if is_url(file.url) else "path"
    return present({place: file.url, "size": file.size, "upload-time": uploaded, "hashes": {"sha256": file.sha256}})


def parse(text: str, origin: str) -> Lock:
    document = Table(parse_toml(text, origin), origin)
    own = document.table("tool", "envpin")
    if not own.get("format", int):
        raise InputError(f"{origin} was not written by envpin", "Give it to `envpin lock` as the project's path.")
    if own.get("format", int) > FORMAT:
        raise InputError(f"{origin} has format {own.data['format']}; this envpin reads {FORMAT}", "Upgrade envpin.")
    if document.text("lock-version").partition(".")[0] != "1":
        raise InputError(f"{origin} has lock-version {document.text('lock-version')!r}", "Upgrade envpin.")
    target = own.table("target")
    if not re.fullmatch(r"3\.\d+", target.text("python")) or target.text("platform") not in PLATFORMS:
        raise InputError(f"{origin} does not state its Python and platform", _AGAIN)
    return Lock(
        packages=(
            *map(parse_package, document.tables("packages")),
            *(parse_package(entry, is_project=True) for entry in own.tables("project")),
        ),
        target=target.data,
        stack={name: own.table("stack").text(name) for name in own.table("stack")},
        cuda=own.text("cuda"),
        min_driver=own.text("min-driver"),
        arch_list=own.text("arch-list"),
        build_constraints=tuple(own.texts("build-constraints")),
        default_index=own.text("default-index"),
        mirror=own.text("mirror"),
        requires_python=document.text("requires-python"),
        changes=tuple(Change(*map(entry.text, Change._fields)) for entry in own.tables("relaxed")),
        request=own.table("request").data,
        inputs=own.text("inputs"),
    )


def parse_package(entry: Table, *, is_project: bool = False) -> LockedPackage:
    """One `[[packages]]` entry, of ours or of uv's. Where wheels fit, the source archive is dropped."""
    own, vcs, directory = entry.table("tool", "envpin"), entry.table("vcs"), entry.table("directory")
    files = tuple(map(_parse_file, entry.tables("wheels") or entry.tables("sdist") or entry.tables("archive")))
    files = (files[0]._replace(name=own.text("file")),) if files and own.text("file") else files
    built = bool(files) and files[0].name.endswith(".whl")
    kind: Kind = "git" if vcs else "directory" if directory else "wheel" if built else "source"
    package = LockedPackage(
        name=entry.text("name"),
        version=entry.text("version") or own.text("version"),
        kind=kind,
        files=tuple(sorted(files, key=lambda file: file.name)),
        index=entry.text("index"),
        direct="archive" in entry,
        location=vcs.text("url") or directory.text("path"),
        revision=vcs.text("requested-revision"),
        commit=vcs.text("commit-id"),
        subdirectory=vcs.text("subdirectory") or entry.table("archive").text("subdirectory"),
        editable=directory.get("editable", bool),
        needs_torch=own.get("needs-torch", bool),
        compiles_cuda=own.get("compiles-cuda", bool),
        is_project=is_project,
    )
    if not (re.fullmatch(r"\w[\w.-]*", package.name) and re.fullmatch(r"[\w.+!-]*", package.version)):
        raise InputError(f"{entry.file}: {package.name!r} {package.version!r} is not a package and version", _AGAIN)
    hashed = bool(files) and all(re.fullmatch(r"[0-9a-f]{64}", file.sha256) for file in files)
    if not (hashed or kind == "directory" or re.fullmatch(r"[0-9a-f]{40,64}", package.commit)):
        raise InputError(f"{entry.file}: {package.name} has no SHA-256 hash or commit", _AGAIN)
    return package


def _parse_file(entry: Table) -> File:
    url, uploaded = entry.text("url") or entry.text("path"), entry.data.get("upload-time")
    return File(
        name=entry.text("name") or file_name(url),
        url=url,
        sha256=entry.table("hashes").text("sha256"),
        size=entry.get("size", int) or None,
        uploaded=uploaded.isoformat() if isinstance(uploaded, datetime) else "",
    )
