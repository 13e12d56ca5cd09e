"""What surrounds a phrase: its line, its label, and the traceback frame that it came from."""

from __future__ import annotations

import re
from enum import IntEnum

from envpin.util.redact import redact

_LEAD, _TRAIL = 160, 320
# The group marks what a program gets past. NCCL calls its errors WARN, and its failed probes INFO.
_LABEL = re.compile(
    r"(?i)NCCL WARN\b|(warn(?:ing)?\b|NCCL INFO\b|(?<![\w/.-])(?-i:W)(?:\d{4})? )"
    r"|(?<!dl)error\b|assertion\b|exception\b|fatal\b|traceback\b"
)
# Jupyter, pytest and rich print the source around each frame, with every message that it could have raised.
_OPEN_STRING = re.compile(
    r"""(?:\braise\ [\w.]{1,60}\(|\bassert\ [^\n]{0,120},|\bwarn(?:ing)?\(|\b(?:if|or|and|not)\ |\s\d{1,5}[ \u2502]\ )
        [\s\d\u2502]{0,80}[fr]?(?:"[^"\n]{0,200}|'[^'\n]{0,200})\Z""",
    re.VERBOSE,
)
_NOTEBOOK_HEADING = re.compile(r"\w{1,40}Error {1,80}Traceback \(")
_EXCEPTION_NAME = re.compile(r"(?<![\w.])[\w.]{0,80}(?:Error|Exception): ")
_COMPLAINT = re.compile(
    r"Check failed:|what\(\):|\bERROR\b|\b(?:[Ff]atal|FATAL):|\bassert (?=[^\n]{1,200}?\s{1,200}AssertionError(?!:))"
)
_FRAME = re.compile(r"(?<![\w./\\~+@-])[\w./\\~+@-]{1,300}\.py(?=\", line|:\d|\ in\ )|<ipython-input|Cell In|<stdin>")
_PLUMBING = ("torch/_ops.py", "torch/autograd/function.py", "torch/nn/modules/module.py")
_INSTALLED = re.compile(r"-packages/|/lib/python\d|/python\d*/lib/", re.IGNORECASE)


class LogLevel(IntEnum):
    """How a phrase was said."""

    SOURCE = 0
    """In a listing of source code: it did not happen."""
    WARNING = 1
    ERROR = 2


def level_at(text: str, offset: int) -> LogLevel:
    before = text[max(0, offset - 300) : offset]
    if _OPEN_STRING.search(before) or _NOTEBOOK_HEADING.match(text, offset):
        return LogLevel.SOURCE
    labels = _LABEL.findall(" ".join(text[max(0, offset - 600) : offset].split())[-260:] + " ")
    own_label = _LABEL.search(text[offset : offset + 24])
    warned = own_label[1] if own_label else labels and labels[-1]
    return LogLevel.WARNING if warned else LogLevel.ERROR


def was_raised(text: str, offset: int) -> bool:
    """Whether the phrase belongs to an exception's message, rather than to a line that a program can get past."""
    before = " ".join(text[max(0, offset - 400) : offset].split())[-160:]
    return bool(_EXCEPTION_NAME.search(before + " ") or _EXCEPTION_NAME.match(text, offset))


def quote_at(text: str, offset: int) -> str:
    """The line at `offset`. A long one is cut between words only, so that no credential loses what marks it as one."""
    start = max(text.rfind("\n", 0, offset) + 1, 0)
    end = text.find("\n", offset)
    end = len(text) if end < 0 else end
    line = text[start:end]
    if len(line) > _LEAD + _TRAIL:
        first, last = max(start, offset - _LEAD), min(end, offset + _TRAIL)
        names = list(_EXCEPTION_NAME.finditer(text, first, offset))
        first = names[-1].start() if names else first
        words = text[first:last].split(" ")
        cut_left = first > start and not names and text[first - 1] != " "
        line = " ".join(words[2 if cut_left else 0 : -1 if last < end else None]) + (" ..." if last < end else "")
    return redact(" ".join(line.split()))


def frame_at(text: str, offset: int) -> str:
    """The path of the innermost traceback frame before `offset`, with forward slashes."""
    paths = [
        path.replace("\\\\", "/").replace("\\", "/") for path in _FRAME.findall(text, max(0, offset - 3000), offset)
    ]
    return next((path for path in reversed(paths) if not path.endswith(_PLUMBING)), "")


def is_own_code(frame: str) -> bool:
    return bool(frame) and not _INSTALLED.search(frame)


def complaints(text: str) -> list[int]:
    """The offsets of failures that are no Python exception with a message, such as `Check failed:` or a bare assert."""
    return [match.start() for match in _COMPLAINT.finditer(text)]


def exceptions(text: str) -> list[int]:
    """The offsets of lines such as `KeyError: 'x'`."""
    return [match.start() for match in _EXCEPTION_NAME.finditer(text)]
