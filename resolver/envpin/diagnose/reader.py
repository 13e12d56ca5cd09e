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
from envpin.util.files import NARROW, WIDE, encoding_of

MAX_BYTES = 1_000_000_000
BLOCK = 65_536
OVERLAP = 4_096
"""Longer than any phrase with its gaps, so that each lies whole in some block, with its traceback frame."""

_CONTROLS = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_ASCII = bytes(range(128))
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
    head = next(_chunks(stream, name), b"")
    encoding = encoding_of(head[: min(len(head) // 4 * 4, 1024)], NARROW + WIDE)
    wide = encoding if encoding in WIDE else ""
    _check_text(head.decode(wide or "latin-1", "replace"), name)
    if size is not None:
        yield from _decode(chain([head], _chunks(stream, name)), wide)
        return
    # A pipe shows its size only at its end, and copying is many times faster than searching.
    with tempfile.SpooledTemporaryFile(max_size=64 * BLOCK) as spool:
        for chunk in _chunks(stream, name):
            spool.write(chunk)
        spool.seek(0)
        yield from _decode(chain([head], _chunks(spool, name)), wide)


def _size(stream: IO[bytes]) -> int | None:
    try:
        status = os.fstat(stream.fileno())
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    total = 0
    while chunk := stream.read(BLOCK) + stream.readline(OVERLAP):
        total += len(chunk)
        _check_size(total, name)
        yield chunk


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is over 1 GB", "Pass the part around the first error: `tail -c 100M FILE`.")


def _check_text(head: str, name: str) -> None:
    """Refuse binary input. A few stray control characters are usual in a log; one in fifty is not."""
    if len(_CONTROLS.findall(head)) * 50 > len(head) or head.count("\0") * 10 > len(head):
        raise InputError(f"{name} is not text", "Unpack an archive first, and copy a screenshot's error as text.")


def _decode(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Yield each chunk as text. With no `encoding`, that of the first chunk which is not ASCII holds from there on."""
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    for chunk in chunks:
        if decoder is None and not chunk.isascii():
            # The library samples what it is given, and would miss one translated line among a thousand.
            line = max(chunk.splitlines(), key=lambda line: len(line.translate(None, _ASCII)))
            decoder = codecs.getincrementaldecoder(encoding_of(line, NARROW))("replace")
        yield decoder.decode(chunk) if decoder else chunk.decode("ascii")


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
