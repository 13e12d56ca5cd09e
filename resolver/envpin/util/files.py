"""Read files as people save them, and write them whole or not at all."""

from __future__ import annotations

import codecs
import math
import os
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from envpin.util.errors import InputError, OutsideError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_TEXT_BYTES = 5_000_000
TEMPORARY = f".*.{'[0-9a-f]' * 8}.tmp"

WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
NARROW = ["utf_8", "cp1252", "cp1251", "cp866", "cp932", "gb18030", "latin_1"]
"""UTF-8 and the code pages of Windows' messages. Latin-1 takes any bytes, so there is always a match."""
_DECLARABLE = ["iso8859_2", "iso8859_15", "cp1250", "koi8_r", "gbk", "gb2312", "big5", "shift_jis", "euc_jp", "cp949"]


def encoding_of(data: bytes, among: list[str], *, coding_line: bool = False) -> str:
    """Return the name of the encoding of `data`. With `coding_line`, a `# coding: NAME` line is honoured."""
    from charset_normalizer import from_bytes

    candidates = among + _DECLARABLE if coding_line else among
    matches = from_bytes(data, threshold=math.inf, cp_isolation=candidates, preemptive_behaviour=coding_line)
    return max(matches, key=_preference).encoding


def _preference(match: CharsetMatch) -> tuple[bool, bool]:
    """Put first the matches that hold ASCII and few zero bytes, then UTF-8.

    The library ranks for prose. By itself it takes a progress bar, or a short list of pins, for Chinese.
    """
    head = str(match)[:1000].encode("ascii", "ignore")
    return len(head) > 4 * head.count(0), match.encoding == "utf_8"


def to_text(data: bytes, *, coding_line: bool = False, verbatim: bool = False) -> str:
    """Return `data` as text with `\\n` line ends.

    `verbatim` is for a file that is written back: `write_atomic` then restores its line ends and its legacy bytes.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    encoding = encoding_of(data, NARROW + WIDE, coding_line=coding_line)
    text = data.decode("utf_8" if verbatim and encoding not in WIDE else encoding, "surrogateescape").lstrip("\ufeff")
    return text if verbatim else text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, *, coding_line: bool = False, verbatim: bool = False) -> str:
    try:
        with path.open("rb") as stream:
            return stream_text(stream, path, limit, coding_line=coding_line, verbatim=verbatim)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None


def stream_text(stream: IO[bytes], name: object, limit: int, **options: bool) -> str:
    """Return all of `stream` as text, refusing binary and oversized input. `options` are those of `to_text`."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is over {limit // 1_000_000} MB", "Check that this is the file you meant.")
    text = to_text(data, **options)
    if "\0" in text:
        raise InputError(f"{name} is not a text file", "Check that this is the file you meant.")
    return text


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    # Here, since the quickest commands find all that they read in the cache.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}", "Correct that line and run again.") from None


def parse_json(text: str, origin: object) -> Any:
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON: {error}", "Correct that line and run again.") from None


def read_toml(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    return parse_toml(read_text(path, limit), path)


def temporary_beside(path: Path) -> Path:
    """Return a name that nobody could have planted a link at. It matches `TEMPORARY`."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def write_new(path: Path, data: bytes, *, durable: bool = True) -> None:
    with path.open("xb") as stream:
        stream.write(data)
        if durable:
            stream.flush()
            os.fsync(stream.fileno())


def write_atomic(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole.

    It follows links, as users expect of a path that they chose. Any other path comes through `util.guard` first.
    """
    path = Path(os.path.realpath(path))
    temporary = temporary_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
            write_new(temporary, data, durable=durable)
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        hint = "Free some disk space, or choose a directory that you can write to."
        raise OutsideError(f"cannot write {path}: {error.strerror}", hint) from None
