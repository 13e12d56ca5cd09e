"""The rows of gpus.toml, checked and read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from envpin.model import PLATFORMS, Arch, Gpu
from envpin.util.errors import InputError

Document = Mapping[str, Any]

VENDORS = ("nvidia", "amd", "intel", "ascend", "cpu")

_COMMON: dict[str, type] = {"source": str, "note": str}
_KEYS: dict[str, dict[str, type]] = {
    "gpu": {
        **dict.fromkeys(("models", "sm", "gfx", "vendor", "family", "chips", "also", "platform"), str),
        "integrated": bool,
        **_COMMON,
    },
    "alias": {"names": str, "gpus": str, "ask": bool, **_COMMON},
}


class Row(NamedTuple):
    """The models of one architecture."""

    gpu: Gpu
    """Named for the architecture itself: `sm_86`, `gfx942`."""
    models: str
    chips: str
    also: str
    layer: int


class Alias(NamedTuple):
    names: str
    gpus: str
    ask: bool


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def read_rows(documents: Sequence[Document]) -> tuple[list[Row], list[Alias]]:
    """The rows of every layer, and the aliases with the last layer's first."""
    rows: list[Row] = []
    aliases: list[Alias] = []
    for layer, document in enumerate(documents):
        for fault in faults(document):
            raise InputError(f"gpus.toml: {fault}", "Correct that row in your overlay; see docs/hardware.md.")
        rows += [_row(row, layer) for row in document.get("gpu", ())]
        aliases[:0] = [Alias(row["names"], row["gpus"], row.get("ask", False)) for row in document.get("alias", ())]
    return rows, aliases


def faults(document: Document) -> Iterator[str]:
    """What makes a document unusable."""
    for key in sorted(document.keys() - {"format", "sources", *_KEYS}):
        yield f"unknown key {key!r}"
    for table, keys in _KEYS.items():
        rows = document.get(table, [])
        if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
            yield f"{table} must be an array of tables"
            continue
        for number, row in enumerate(rows, 1):
            if fault := _shape_fault(row, keys) or (_gpu_fault(row) if table == "gpu" else _alias_fault(row)):
                yield f"{table} row {number}: {fault}"


def _shape_fault(row: Document, keys: Mapping[str, type]) -> str | None:
    for key, value in row.items():
        if key not in keys:
            return f"unknown key {key!r}"
        if not isinstance(value, keys[key]):
            return f"{key} must be {'true or false' if keys[key] is bool else 'a string in quotes'}"
    return None


def _gpu_fault(row: Document) -> str | None:
    vendor = _vendor(row)
    if vendor not in VENDORS:
        return f"vendor must be one of {', '.join(VENDORS)}"
    if ("sm" in row) != (vendor == "nvidia") or ("gfx" in row) != (vendor == "amd"):
        return "give sm for an NVIDIA GPU, gfx for an AMD one, or only vendor for any other"
    if "sm" in row and not _is_capability(row["sm"]):
        return f"sm {row['sm']!r} is not a compute capability such as 8.6"
    if "gfx" in row and not (row["gfx"].startswith("gfx") and row["gfx"][3:].isalnum()):
        return f"gfx {row['gfx']!r} is not a target such as gfx942"
    if row.get("platform", PLATFORMS[0]) not in PLATFORMS:
        return f"platform must be one of {', '.join(PLATFORMS)}"
    return None


def _alias_fault(row: Document) -> str | None:
    return next((f"{key} is missing" for key in ("names", "gpus") if not row.get(key, "").strip(", ")), None)


def _is_capability(text: str) -> bool:
    try:
        return not Arch.parse(text).suffix
    except ValueError:
        return False


def _vendor(row: Document) -> str:
    return str(row.get("vendor", "amd" if "gfx" in row else "nvidia"))


def _row(row: Document, layer: int) -> Row:
    sm = Arch.parse(row["sm"]) if "sm" in row else None
    gfx = row.get("gfx")
    name = sm.sm if sm else gfx or _vendor(row)
    gpu = Gpu(name, _vendor(row), sm, gfx, row.get("family", ""), row.get("platform"), row.get("integrated", False))
    return Row(gpu, row.get("models", ""), row.get("chips", ""), row.get("also", ""), layer)
