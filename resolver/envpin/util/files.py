"""Read files as people save them, and write them whole or not at all."""

from __future__ import annotations

import codecs
import os
import sys
from pathlib import Path
from typing import Any

from envpin.util.errors import InputError, OutsideError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT_BYTES = 5_000_000
TEMPORARY = f".*.{'[0-9a-f]' * 8}.tmp"

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_or_marked_encoding(head: bytes) -> str | None:
    """The encoding that a BOM, or UTF-16's pattern of zero bytes, gives away."""
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    even, odd = head[0:512:2].count(0), head[1:512:2].count(0)
    if max(even, odd) * 4 > len(head[:512]) and min(even, odd) * 8 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode(data: bytes, *, verbatim: bool = False) -> str:
    """Text with `\\n` line ends. Bytes of a legacy code page, which only comments hold, become U+FFFD.

    `verbatim` is for a file that is written back: `write_atomic` then restores those bytes and the line ends.
    """
    encoding = wide_or_marked_encoding(data) or "utf-8"
    text = data.decode(encoding, "surrogateescape" if verbatim and encoding.startswith("utf-8") else "replace")
    if verbatim:
        return text.lstrip("\ufeff")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, *, verbatim: bool = False) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None
    if len(data) > limit:
        raise InputError(f"{path} is over {limit // 1_000_000} MB", "Check that this is the file you meant.")
    text = decode(data, verbatim=verbatim)
    if "\0" in text:
        raise InputError(f"{path} is not a text file", "Check that this is the file you meant.")
    return text


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}", "Correct that line and run again.") from None


def read_toml(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    return parse_toml(read_text(path, limit), path)


def temporary_beside(path: Path) -> Path:
    """Return a name that nobody could have planted a link at. It matches `TEMPORARY`."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def write_atomic(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole.

    It follows links, as users expect of a path that they chose. Any other path comes through `util.guard` first.
    """
    path = Path(os.path.realpath(path))
    temporary = temporary_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as stream:
                stream.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        hint = "Free some disk space, or choose a directory that you can write to."
        raise OutsideError(f"cannot write {path}: {error.strerror}", hint) from None
