"""The target file that `doctor --save` writes and `--target` reads."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from envpin.matrix.store import Matrix
from envpin.matrix.targets import target_flags
from envpin.model import VERSION_FIELDS, Target
from envpin.util import toml_text
from envpin.util.errors import InputError
from envpin.util.files import parse_json, parse_toml, read_text, write_atomic

FORMAT = 1
_KEYS = ("platform", *VERSION_FIELDS)
_AGAIN = "Write it again with `envpin doctor --save FILE`."


def write_target(path: Path, target: Target, matrix: Matrix) -> None:
    """Write TOML, or JSON to a name that ends in .json."""
    document = {"format": FORMAT, "gpu": ["cpu"], **target_flags(target, matrix)}
    if path.suffix.lower() == ".json":
        write_atomic(path, json.dumps(document, indent=2) + "\n")
    else:
        write_atomic(path, toml_text.table("# A machine, for envpin's --target flag.", document))


def read_target(path: Path) -> dict[str, Any]:
    """The keyword arguments of `make_target`: `gpu` is a list of names, and the rest are strings."""
    document = {key.lower(): value for key, value in _parse(path).items()}
    version = document.pop("format", None)
    if version is None:
        raise InputError(f"{path} is not a target file: it has no `format`", _AGAIN)
    if str(version) != str(FORMAT):
        raise InputError(f"{path} has format {version!r}; this envpin reads format {FORMAT}", "Upgrade envpin.")
    gpu = document.pop("gpu", [])
    names = [gpu] if isinstance(gpu, str) else gpu
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: `gpu` must be a list of names", 'Write it as gpu = ["a100"].')
    return {"gpu": names, **{key: _setting(path, key, value) for key, value in document.items()}}


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    return dict(parse_json(text, path)) if text.lstrip().startswith("{") else parse_toml(text, path)


def _setting(path: Path, key: str, value: object) -> str:
    if key not in _KEYS:
        raise InputError(f"{path}: unknown key `{key}`", f"The keys are gpu, {', '.join(_KEYS)}.")
    if isinstance(value, bool) or not isinstance(value, (str, int)):
        raise InputError(f"{path}: `{key}` must be a string", "Put it in quotes: as a number, 3.10 would be 3.1.")
    return str(value)
