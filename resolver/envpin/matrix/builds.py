"""Turn a package's harvested and declared rows into builds, one release at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from packaging.version import Version

from envpin.matrix.rows import Row, fits_any, words
from envpin.model import PYPI, Arch, Build, Level, PartialVersion
from envpin.model.requirements import name_of
from envpin.model.spans import parse_version, within
from envpin.model.tags import PLATFORM_TAGS, cuda_of_variant

_CUDNN_PIN = re.compile(r"nvidia-cudnn\S*?\s*\(?==(\d+)")
_FROM_TWIN = (
    "pythons",
    "requires_python",
    "uploaded",
    "glibc",
    "numpy_abi",
    "checks",
    "links",
    "cxx_default",
    "cxx_min",
)
_KERNELS = ("cubin", "ptx", "ptx_isa")


@cache
def _archs(text: str) -> tuple[Arch, ...]:
    return tuple(map(Arch.parse, text.split()))


_CONVERT: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("glibc", "cuda", "ptx_isa"), PartialVersion.parse),
    **dict.fromkeys(("pythons", "gfx", "libraries", "requires", "checks"), words),
    **dict.fromkeys(("cubin", "ptx"), _archs),
    "ptxas": lambda text: tuple(map(PartialVersion.parse, text.split())),
    "version": parse_version,
}


def declared_rows(row: Row) -> Iterator[dict[str, Any]]:
    shared = {key: value for key, value in row.items() if key not in ("versions", "variants", "local")}
    tagged = row.get("index", PYPI) != PYPI and row.get("local", True)
    for version in words(row["versions"]):
        for platform in words(row["platform"]):
            for variant in words(row.get("variants")) or (row.get("variant", ""),):
                full = f"{version}+{variant}" if tagged and variant and "+" not in version else version
                yield {**shared, "version": full, "platform": platform, "variant": variant, "declared": True}


def group_by_release(layers: Sequence[tuple[Row, Row]]) -> dict[str, list[Row]]:
    """Merge each layer's (declared, harvested) documents into rows by public version, newest first."""
    merged: dict[tuple[str, ...], list[Row]] = {}
    for declared, harvested in layers:
        expanded = [row for compact in declared.get("build", ()) for row in declared_rows(compact)]
        for rows in (expanded, filter(_is_installable, harvested.get("build", ()))):
            own: dict[tuple[str, ...], list[Row]] = {}
            for row in rows:
                # An index may be named or given by its URL, and a local tag already tells it from PyPI.
                index = "" if "+" in row["version"] else row.get("index", PYPI)
                index += row.get("variant", "") if index not in ("", PYPI) else ""
                own.setdefault((row["version"], row["platform"], index), []).append(row)
            merged.update(own)
    releases: dict[Version, list[Row]] = {}
    for (version, _, _), same in merged.items():
        releases.setdefault(parse_version(version.partition("+")[0]), []).extend(same)
    return {str(version): releases[version] for version in sorted(releases, reverse=True)}


def _is_installable(row: Row) -> bool:
    """Tell a row from one that envpin 0.1 read from a wheel for Intel Macs."""
    read = row.get("read", "")
    return "-macosx_" not in read or bool(re.search(PLATFORM_TAGS["macos"], read))


def _twin(rows: Sequence[Row], platform: str) -> Row:
    """Return PyPI's harvested row for the same release, on this platform if it has one."""
    harvested = [row for row in rows if not row.get("declared") and "+" not in row["version"]]
    if same := [row for row in harvested if row["platform"] == platform]:
        pythons = dict.fromkeys(word for row in same for word in words(row.get("pythons")))
        return {**same[-1], "pythons": " ".join(pythons)}
    other = next((row for row in harvested if row["platform"] == "linux"), {})
    return {key: value for key, value in other.items() if key not in ("glibc", "variant", *_KERNELS)}


def _completed(row: Row, siblings: Sequence[Row], nvidia_libraries: Sequence[str]) -> dict[str, Any]:
    # Symbols are read on Linux, and other builds of the release call the same functions.
    links = None if row["platform"] == "source" else _twin(siblings, "linux").get("links")
    if not row.get("declared"):
        return {"links": links, "source": row.get("read", ""), **row}
    twin = _twin(siblings, row["platform"])
    facts = {**{key: twin[key] for key in _FROM_TWIN if key in twin}, **row, "level": Level.DECLARED}
    requires = twin.get("requires", ())
    if twin.get("variant") == row["variant"]:
        if "cubin" in twin:
            facts.update({key: twin.get(key) for key in _KERNELS})
        facts.setdefault("cxx11_abi", twin.get("cxx11_abi"))
    else:
        # Other variants bring other GPU libraries, and only CUDA builds bring PyPI's triton.
        other = nvidia_libraries if cuda_of_variant(row["variant"]) else (*nvidia_libraries, "triton")
        cudnn = next(filter(None, map(_CUDNN_PIN.match, requires)), None)
        if cudnn and cuda_of_variant(row["variant"]):
            facts.setdefault("libraries", f"libcudnn.so.{cudnn[1]}")  # All variants of a release share its cuDNN major.
        requires = [text for text in requires if not fits_any(name_of(text), tuple(other))]
    return {"requires": requires, "links": links, **facts}


def make_build(name: str, row: Row, siblings: Sequence[Row], facts: Sequence[Row], nvidia: Sequence[str]) -> Build:
    values = {key: value for key, value in _completed(row, siblings, nvidia).items() if value is not None}
    version = parse_version(row["version"])
    for fact in reversed(facts):
        if within(version, fact.get("versions", "")) and row["platform"] in words(
            fact.get("platform", row["platform"])
        ):
            values = {**{key: fact[key] for key in fact if key not in ("source", "note")}, **values}
    if "cuda" not in values and (cuda := cuda_of_variant(values.get("variant", ""))):
        values["cuda"] = cuda
    if row["platform"] == "source":
        values["level"] = Level.DECLARED
    fields = Build.__dataclass_fields__
    converted = {
        key: _CONVERT[key](value) if key in _CONVERT else value for key, value in values.items() if key in fields
    }
    return Build(name=name, **converted)  # type: ignore[arg-type]
