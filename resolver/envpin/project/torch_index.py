"""Recognise PyTorch's index, and its mirrors, by URL."""

from __future__ import annotations

import re
from typing import NamedTuple

from envpin.index.urls import split_url

TAGGED = ("torch", "torchvision", "torchaudio")
"""The packages whose versions on that index always carry the variant."""
_VARIANT = re.compile(r"cu\d{2,3}|rocm[\d.]+|cpu|xpu")
_PAGES = ("torch_stable.html", "torch_nightly.html", "torch_test.html", "torch_lts.html")


class TorchIndex(NamedTuple):
    base: str
    """The URL that the variants stand below."""
    variant: str
    """Empty for the pages that list every variant."""


def split_variant(url: str) -> TorchIndex | None:
    """Any URL that ends in a variant, whoever serves it."""
    base, _, last = url.rstrip("/").rpartition("/")
    return TorchIndex(base, last.lower()) if _VARIANT.fullmatch(last.lower()) else None


def torch_index(url: str) -> TorchIndex | None:
    folder, _, last = url.rstrip("/").rpartition("/")
    if last.lower() in (*_PAGES, *TAGGED):
        inside = split_variant(folder)
        return inside or (TorchIndex(folder, "") if last.lower() in _PAGES else None)
    parts = split_url(url.lower())
    if not re.search(r"pytorch(?![-_]?geometric|3d)", f"{parts.hostname}{parts.path}"):
        return None
    return split_variant(url) or (TorchIndex(url.rstrip("/"), "") if last.lower() in ("whl", "nightly") else None)
