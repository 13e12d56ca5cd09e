"""An index's files for one package, grouped by release and platform."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch

from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import ACCEPT_ANY, DistributionPackage
from requests import Response

from envpin.harvest.recipes import Recipe
from envpin.index.page import files_on
from envpin.index.remote import Client, FetchError

PLATFORMS = ("linux", "linux-aarch64", "windows", "macos", "any", "source")

_PLATFORM_TAGS = {
    "linux": re.compile(r"(many)?linux\w*_x86_64"),
    "linux-aarch64": re.compile(r"(many)?linux\w*_aarch64"),
    "windows": re.compile(r"win_amd64"),
    "macos": re.compile(r"macosx_\w+"),
    "any": re.compile(r"any"),
}
_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@dataclass(frozen=True)
class File:
    name: str
    url: str = field(repr=False)
    version: Version
    platform: str
    sha256: str = ""
    size: int | None = None
    uploaded: str = ""
    yanked: bool = False
    requires_python: str = ""
    minors: tuple[int, ...] = ()
    """The x of each CPython 3.x that it is for; empty for any."""
    later: bool = False
    """Whether later Pythons take it too, as with abi3."""
    glibc: tuple[int, int] | None = None
    build: int = 0


@dataclass(frozen=True)
class Release:
    """One version's files for one platform, oldest Python first."""

    version: Version
    platform: str
    files: tuple[File, ...]

    @property
    def chosen(self) -> tuple[File, ...]:
        """For each Python the file that serves most machines; of rebuilt files, the last."""
        best: dict[object, File] = {}
        for file in sorted(self.files, key=lambda f: (f.yanked, f.glibc or (), -f.build, "arm64" not in f.name)):
            best.setdefault((file.minors, file.later), file)
        return tuple(file for file in self.files if file in best.values())

    @property
    def sample(self) -> File:
        """The file whose binaries are read: the newest Python's, since an old one may lack NumPy 2 or a compiler."""
        return max(self.chosen, key=lambda file: (not file.yanked, file.minors))


def list_releases(client: Client, recipe: Recipe) -> list[Release]:
    files = list_files(client, recipe.name)
    return releases((file for file in files if not any(fnmatch(file.name, glob) for glob in recipe.skip)), recipe.first)


def list_files(client: Client, name: str) -> list[File]:
    def fetch() -> Response:
        url = f"{client.index}{name}/"
        response = client.session(url).get(url, headers={"Accept": ACCEPT_ANY}, timeout=client.timeout)
        response.raise_for_status()
        return response

    try:
        packages = files_on(client.retrying(fetch), name)
    except ValueError as error:
        raise FetchError(str(error)) from None
    own = (package for package in packages if canonicalize_name(package.project or name) == name)
    return list({file.name: file for file in map(_file, own) if file}.values())


def releases(files: Iterable[File], first: Version | None) -> list[Release]:
    """Final releases from `first` on, newest first. An sdist counts only where Linux has no wheel."""
    groups: dict[tuple[Version, str], list[File]] = defaultdict(list)
    for file in files:
        if not file.version.is_prerelease and (first is None or file.version >= first):
            groups[file.version, file.platform].append(file)
    found = [
        Release(version, platform, tuple(sorted(group, key=lambda file: (file.minors, file.name))))
        for (version, platform), group in groups.items()
        if platform != "source" or not ((version, "linux") in groups or (version, "any") in groups)
    ]
    return sorted(found, key=lambda release: (release.version, -PLATFORMS.index(release.platform)), reverse=True)


def _file(package: DistributionPackage) -> File | None:
    """None for a file that no ordinary CPython 3 on a covered platform would install."""
    platform, tags, build = "source", [], 0
    try:
        if package.filename.endswith(".whl"):
            _, version, build_tag, all_tags = parse_wheel_filename(package.filename)
            tags = [tag for tag in all_tags if re.match(r"(cp|py)3", tag.interpreter) and not tag.abi.endswith("t")]
            platform, build = next(_platforms(tags), ""), build_tag[0] if build_tag else 0
        else:
            version = parse_sdist_filename(package.filename)[1]
    except ValueError:
        return None
    if not platform:
        return None
    return File(
        name=package.filename,
        url=package.url,
        version=version,
        platform=platform,
        sha256=package.digests.get("sha256", "").lower(),
        size=package.size,
        uploaded=package.upload_time.date().isoformat() if package.upload_time else "",
        yanked=package.is_yanked,
        requires_python=package.requires_python or "",
        minors=tuple(sorted({int(m[1]) for tag in tags if (m := re.fullmatch(r"..3(\d+)", tag.interpreter))})),
        later=any(tag.abi == "abi3" or tag.interpreter.startswith("py") for tag in tags),
        glibc=min(filter(None, map(_glibc, tags)), default=None),
        build=build,
    )


def _platforms(tags: list[Tag]) -> Iterator[str]:
    return (name for name, pattern in _PLATFORM_TAGS.items() if any(pattern.fullmatch(tag.platform) for tag in tags))


def _glibc(tag: Tag) -> tuple[int, int] | None:
    if match := re.match(r"manylinux_(\d+)_(\d+)_", tag.platform):
        return int(match[1]), int(match[2])
    return _LEGACY_GLIBC.get(tag.platform.partition("_")[0])
