"""How each package is read: `harvest.toml` of every layer. docs/harvest.md describes the keys."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from envpin.util.errors import InputError
from envpin.util.files import read_toml

PROBES_REVISION = 1
"""Raise it when a probe changes its answers, so that existing rows are read again."""

TEXT_KEYS = ("cuda", "variant", "archs", "libraries", "cxx_default", "cxx_min")

_LISTS = (
    "kernels",
    "loads",
    "links",
    "exports",
    "opens",
    "numpy",
    "ptxas",
    "cpu",
    "extras",
    "check_files",
    "check_in",
    "skip",
)
_TYPES: dict[str, Any] = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys(("from", "deep_from", "like"), str),
    **dict.fromkeys(("separate", "per_cuda", "clang"), bool),
    "text": list,
}


@dataclass(frozen=True)
class TextProbe:
    file: str
    pattern: str
    key: str
    value: str = r"\1"


@dataclass(frozen=True)
class HarvestRecipe:
    name: str
    first: Version | None = None
    deep_from: Version | None = None
    skip: Sequence[str] = ()
    kernels: Sequence[str] = ()
    loads: Sequence[str] = ()
    links: Sequence[str] = ()
    exports: Sequence[str] = ()
    opens: Sequence[str] = ()
    numpy: Sequence[str] = ()
    ptxas: Sequence[str] = ()
    cpu: Sequence[str] = ()
    extras: Sequence[str] = ()
    check_files: Sequence[str] = ()
    check_in: Sequence[str] = ()
    separate: bool = False
    per_cuda: bool = False
    clang: bool = False
    text: Sequence[TextProbe] = ()
    modules: Mapping[str, str] = field(default_factory=dict)
    """The packages that provide each module named in an import-time check."""
    toolkits: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The CUDA versions that emit each PTX ISA."""

    @property
    def fingerprint(self) -> str:
        """Changes when rows would; the choice of releases is no part of it."""
        aside = {"first", "skip", "toolkits"} if self.check_files else {"first", "skip", "toolkits", "modules"}
        probing = sorted(f"{key}={value!r}" for key, value in vars(self).items() if value and key not in aside)
        return hashlib.sha256(f"{PROBES_REVISION} {probing}".encode()).hexdigest()[:12]


class HarvestRecipes:
    def __init__(self, layers: Sequence[Path]) -> None:
        self._layers = layers
        self._tables: dict[str, dict[str, Any]] = {}
        self._generic: dict[str, Any] = {}
        self._modules: dict[str, str] = {}
        for path, document in self._documents("harvest.toml"):
            self._add(path, document)
        self._toolkits: dict[str, list[str]] = {}
        for _, document in self._documents("cuda.toml"):
            for row in document.get("toolkit", []):
                self._toolkits.setdefault(str(row.get("ptx")), []).append(str(row.get("cuda")))

    @property
    def names(self) -> list[str]:
        return list(self._tables)

    def get(self, name: str) -> HarvestRecipe:
        table = dict(self._tables.get(name, self._generic))
        if like := table.pop("like", None):
            if like != "generic" and like not in self._tables:
                raise InputError(f"harvest.toml: {name} is like {like}, which is not listed", "Correct `like`.")
            table = {**self._tables.get(like, self._generic), **table}
            table.pop("like", None)
        extras = list(table.pop("extras", []))
        for _, rules in self._documents(f"rules/{name}.toml"):
            declared = rules.get("gpu_extras", [])
            extras += declared.split() if isinstance(declared, str) else declared
        first, deep_from = (Version(table.pop(key)) if key in table else None for key in ("from", "deep_from"))
        table["text"] = [TextProbe(**probe) for probe in table.get("text", [])]
        table["extras"] = sorted({canonicalize_name(extra) for extra in extras})
        return HarvestRecipe(name, first, deep_from, modules=self._modules, toolkits=self._toolkits, **table)

    def _documents(self, name: str) -> list[tuple[Path, dict[str, Any]]]:
        return [(layer / name, read_toml(layer / name)) for layer in self._layers if (layer / name).is_file()]

    def _add(self, path: Path, document: dict[str, Any]) -> None:
        try:
            if document.get("format") != 1:
                raise ValueError("it must start with `format = 1`")
            if unknown := sorted(document.keys() - {"format", "generic", "modules", "package"}):
                raise ValueError(f"unknown key `{unknown[0]}`")
            self._generic.update(_checked("generic", document.get("generic", {})))
            self._modules.update({module: str(names) for module, names in document.get("modules", {}).items()})
            for name, table in document.get("package", {}).items():
                self._tables.setdefault(canonicalize_name(name, validate=True), {}).update(_checked(name, table))
        except (ValueError, TypeError, AttributeError, re.error) as error:
            raise InputError(f"{path}: {error}", "docs/harvest.md lists the keys and their values.") from None


def _checked(name: str, table: dict[str, Any]) -> dict[str, Any]:
    for key, value in table.items():
        if key not in _TYPES:
            raise ValueError(f"{name} has the unknown key `{key}`")
        if type(value) is not _TYPES[key] or (key in _LISTS and not all(isinstance(item, str) for item in value)):
            raise ValueError(f"`{key}` of {name} has a value of the wrong kind")
        if key in ("from", "deep_from"):
            Version(value)
    for probe in (TextProbe(**entry) for entry in table.get("text", [])):
        re.compile(probe.pattern).sub(probe.value, "")
        if probe.key not in TEXT_KEYS or not isinstance(probe.file, str):
            raise ValueError(f"a text probe of {name} needs a file, and a key among {', '.join(TEXT_KEYS)}")
    return table
