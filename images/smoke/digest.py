"""The hash that names this edition of the checks in evidence records. It imports nothing of its package."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Sequence

_PRESENTATION = ("cli.py", "__main__.py")


def checks_hash(extra: Sequence[Path] = ()) -> str:
    own = [path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".cu", ".ini")]
    digest = hashlib.sha256()
    for path in [*sorted(path for path in own if path.name not in _PRESENTATION), *extra]:
        digest.update(path.name.encode() + b"\0" + path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()
