"""Read a log of any size and encoding as overlapping blocks of plain text."""

from __future__ import annotations

import codecs
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from envpin.util.errors import InputError
from envpin.util.files import wide_or_marked_encoding

MAX_BYTES = 1_000_000_000
BLOCK = 65_536
OVERLAP = 4_096
"""Longer than any phrase with its gaps, so that each lies whole in some block, with its traceback frame."""

_CONTROLS = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_CHINESE_BYTES = re.compile(rb"[\xa1-\xfe]{4}")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
_SPELLED_ESCAPES = ("\\x1b[", "\\u001b[", "\\033[", "ESC[", "^[[", "\u241b[", "\ufffd[")
_COLOUR_WITHOUT_ESCAPE = re.compile(r"\[\d[\d;]{0,20}m(?!s\b|in\b)")
_ESCAPED_NEWLINE = re.compile(r"\\n(?![a-z])")
# onnxruntime logs UTF-16 on Windows, and a console shows each zero byte as a space.
_SPACED_LETTERS = re.compile(r"\S (?:. ){12,2000}.?")
_REPLACEMENTS = {
    "\0": "",
    "\r\n": "\n",
    "\r": "\n",
    "\t": "  ",
    "\xa0": " ",
    "\u3000": " ",
    "\uff1a": ": ",
    "\u200b": "",
    "\ufeff": "",
    "\\_": "_",
}
_ENTITIES = {"&gt;": ">", "&lt;": "<", "&quot;": '"', "&#39;": "'", "&#x27;": "'", "&nbsp;": " ", "&amp;": "&"}
_PREFIXES = re.compile(
    r"""\n(?:\ {0,4}(?:
        >+                                                          # Markdown
      | \[(?:rank|default)?\ ?[\d,]{1,9}\](?:<std\w{3}>)?:          # torchrun, mpirun
      | \[?(?:\d{4}[-/]\d\d[-/]\d\d[T\ ])?\d\d:\d\d:\d\d[.,\d]{0,10}(?:Z|[+-]\d\d:?\d\d)?\]?:?
      | \([\w.]{1,40}\ pid=\d{1,9}[^)\n]{0,40}\)                    # Ray, vLLM
      | ERROR\ (?:[\d-]{5}\ [\d:]{8}\ )?\[?[\w./]{1,60}:\d{1,6}\]    # vLLM
      | \#\d{1,4}\ \d{1,6}\.\d{1,3}(?=\ )                           # BuildKit
    )\ ?){1,6}""",
    re.VERBOSE,
)


def read_stream(stream: IO[bytes], name: str) -> Iterator[str]:
    """The text of `stream`, in pieces. Binary and oversized input is refused before any of it is searched."""
    size = _size(stream)
    _check_size(size or 0, name)
    head = stream.read(BLOCK)
    _check_text(head, name)
    if size is not None:
        yield from _decode(chain([head], _chunks(stream, name)))
        return
    # A pipe shows its size only at its end, and copying is many times faster than searching.
    with tempfile.SpooledTemporaryFile(max_size=64 * BLOCK) as spool:
        for chunk in _chunks(stream, name):
            spool.write(chunk)
        spool.seek(0)
        yield from _decode(chain([head], _chunks(spool, name)))


def _size(stream: IO[bytes]) -> int | None:
    try:
        status = os.fstat(stream.fileno())
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    total = 0
    while chunk := stream.read(BLOCK):
        total += len(chunk)
        _check_size(total, name)
        yield chunk


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is over 1 GB", "Pass the part around the first error: `tail -c 100M FILE`.")


def _check_text(head: bytes, name: str) -> None:
    """A few stray control bytes are usual in a log; one byte in fifty is not."""
    text = head.decode(wide_or_marked_encoding(head) or "latin-1", errors="replace")
    if len(_CONTROLS.findall(text)) * 50 > len(text) or text.count("\0") * 10 > len(text):
        raise InputError(f"{name} is not text", "Unpack an archive first, and copy a screenshot's error as text.")


def _decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """ASCII reads the same in all but the wide encodings, so the choice waits for the first other byte."""
    decoder = None
    for number, chunk in enumerate(chunks):
        encoding = wide_or_marked_encoding(chunk) if number == 0 else None
        if decoder is None and (encoding or not chunk.isascii()):
            decoder = codecs.getincrementaldecoder(encoding or _narrow_encoding(chunk))("replace")
        yield decoder.decode(chunk) if decoder else chunk.decode("ascii")


def _narrow_encoding(chunk: bytes) -> str:
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(chunk)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    if text.count("\ufffd") * 4 <= beyond_ascii:
        return "utf-8"
    return "gb18030" if _CHINESE_BYTES.search(chunk) else "cp1252"


def blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Plain blocks of bounded size, however long the lines are."""
    tail = ""
    for piece in pieces:
        for start in range(0, len(piece), BLOCK):
            block = tail + piece[start : start + BLOCK]
            tail = block[-OVERLAP:]
            yield plain(block)


def plain(text: str) -> str:
    """Undo what terminals, launchers, web pages and JSON add to a log."""
    for spelled in _SPELLED_ESCAPES:
        text = text.replace(spelled, "\x1b[")
    text = _COLOUR_WITHOUT_ESCAPE.sub("", _TERMINAL_CODE.sub("", text))
    if "r r o r" in text:
        text = _SPACED_LETTERS.sub(lambda match: match[0][::2], text)
    if "\\" in text and text.count("\\n") > text.count("\n"):
        # In a Windows path, a backslash and an n may start a name such as nvcc.exe.
        text = _ESCAPED_NEWLINE.sub("\n", text) if ":\\" in text.replace(":\\n", "") else text.replace("\\n", "\n")
        text = text.replace('\\"', '"')
    for old, new in chain(_REPLACEMENTS.items(), _ENTITIES.items() if "&" in text else ()):
        if old[0] in text:
            text = text.replace(old, new)
    return _PREFIXES.sub("\n", "\n" + text)
