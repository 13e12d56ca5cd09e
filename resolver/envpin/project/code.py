"""What a project's own code shows that its dependency files do not."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

_SKIPPED = {"node_modules", "site-packages", "__pycache__", "build", "dist", "wandb", "docs", "doc"}
_MOST_ENTRIES = 50_000
_MOST_READ = 2_000
_HEAD_BYTES = 16_000
# An indented import is often optional.
_IMPORT = re.compile(rb"^(?:\xef\xbb\xbf)?(?:from|import)[ \t]+(?:[\w.]+,[ \t]*)*(torch(?:vision|audio)?)\b", re.M)


def source_files(root: Path) -> tuple[list[Path], list[Path]]:
    """Return a project's Python files and CUDA files, outside environments, build output and hidden folders."""
    python: list[Path] = []
    cuda: list[Path] = []
    seen = 0
    waiting = [root]
    while waiting and seen <= _MOST_ENTRIES:
        folder = waiting.pop()
        # One level at a time: before Python 3.12, os.walk overflows the stack in a deep tree.
        _, folders, names = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            continue
        below = [folder / name for name in sorted(folders) if name not in _SKIPPED and not name.startswith(".")]
        waiting += [path for path in reversed(below) if not os.path.islink(path)]
        python += [folder / name for name in sorted(names) if name.endswith(".py")]
        cuda += [folder / name for name in sorted(names) if name.lower().endswith(".cu")]
        seen += len(names) + len(below)
    return python, cuda


def unlisted_imports(files: list[Path], listed: Collection[str]) -> dict[str, Path]:
    """Return torch, torchvision and torchaudio, where imported and not listed, each with a file that imports it."""
    found: dict[str, Path] = {}
    for path in files[:_MOST_READ]:
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            continue
        with path.open("rb") as stream:
            for name in _IMPORT.findall(stream.read(_HEAD_BYTES)):
                if name.decode() not in listed:
                    found.setdefault(name.decode(), path)
    return found
