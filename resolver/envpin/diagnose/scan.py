"""One pass over a log, in bounded memory: where each known phrase first stands, and the parts worth a closer look."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from envpin.diagnose.phrases import Phrase, PhraseIndex, Words
from envpin.diagnose.reader import blocks
from envpin.diagnose.signatures import Signature
from envpin.util.redact import redact

# A block with one of these describes the environment or holds an exception, and is kept wherever it stands.
_HEADINGS = (
    "PyTorch version",
    "Versions of relevant libraries",
    "NVIDIA-SMI",
    "Cuda compilation tools",
    "Package Version",
    "Name Version Build",
    "Successfully installed",
    "Traceback (most recent call last)",
    "gencode",
)
_END = re.compile(r"Traceback \(|File \"|During handling|The above exception|```")
_BLOCKS_AT_EACH_END = 2
_BLOCKS_BETWEEN = 12
_WEAK_OCCURRENCES = 12
_EXCEPTIONS = 200
_UNRECOGNISED = 6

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
# Failures that are no Python exception with a message.
_COMPLAINT = re.compile(
    r"Check failed:|what\(\):|\bERROR\b|\b(?:[Ff]atal|FATAL):|\bassert (?=[^\n]{1,200}?\s{1,200}AssertionError(?!:))"
)
TRACEBACK_REACH = 3000
"""How many characters before an error can belong to its traceback."""
_FRAME = re.compile(r"(?<![\w./\\~+@-])[\w./\\~+@-]{1,300}\.py(?=\", line|:\d|\ in\ )|<ipython-input|Cell In|<stdin>")
_PLUMBING = ("torch/_ops.py", "torch/autograd/function.py", "torch/nn/modules/module.py")
_INSTALLED = re.compile(r"-packages/|/lib/python\d|/python\d*/lib/", re.IGNORECASE)


class LogLevel(IntEnum):
    """How a phrase was said."""

    SOURCE = 0
    """In a listing of source code: it did not happen."""
    WARNING = 1
    ERROR = 2


class Occurrence(NamedTuple):
    place: tuple[int, int]
    """The block, and the offset in it."""
    level: LogLevel
    line: str
    frame: str
    raised: bool


class Unrecognised(NamedTuple):
    """An exception or another failure that no signature knows."""

    occurrence: Occurrence
    message: Words


class Scan(NamedTuple):
    occurrences: dict[str, Occurrence]
    """By phrase: the first of its strongest occurrences."""
    excerpt: str
    exceptions: tuple[Unrecognised, ...]
    complaints: tuple[Unrecognised, ...]

    @property
    def unrecognised(self) -> Occurrence | None:
        return self.exceptions[0].occurrence if self.exceptions else None


def scan(pieces: Iterable[str], signatures: Sequence[Signature]) -> Scan:
    # Of a hint, only `with` and `without` are searched for: its own phrases are too loose for a whole log.
    signatures = [signature._replace(phrases=()) if signature.role == "hint" else signature for signature in signatures]
    search = _Search(_index(tuple(signatures)))
    kept: dict[int, str] = {}
    last: deque[tuple[int, str]] = deque(maxlen=_BLOCKS_AT_EACH_END + 1)
    for number, block in enumerate(blocks(pieces)):
        news = search.feed(number, Words(block))
        if number < _BLOCKS_AT_EACH_END or (news and len(kept) < _BLOCKS_AT_EACH_END + _BLOCKS_BETWEEN):
            kept[number] = block
        last.append((number, block))
    kept = dict(sorted({**kept, **dict(last)}.items()))
    unconditional = {phrase for signature in signatures if not signature.conditions for phrase in signature.phrases}
    raised, printed = (
        tuple(islice(_unrecognised(kept, pattern, search.index, unconditional), _UNRECOGNISED))
        for pattern in (_EXCEPTION_NAME, _COMPLAINT)
    )
    return Scan(search.occurrences, "\n".join(kept.values()), raised, printed)


@lru_cache(maxsize=2)
def _index(signatures: tuple[Signature, ...]) -> PhraseIndex:
    phrases = (
        phrase for signature in signatures for phrase in (*signature.phrases, *signature.beside, *signature.without)
    )
    return PhraseIndex([*phrases, *_HEADINGS])


class _Search:
    def __init__(self, index: PhraseIndex) -> None:
        self.index = index
        self.occurrences: dict[str, Occurrence] = {}
        self._settled: set[str] = set()
        self._weak: Counter[str] = Counter()

    def feed(self, number: int, words: Words) -> bool:
        """Whether this block showed anything new."""
        return sum(self._look(phrase, number, words) for phrase in self.index.candidates(words, self._settled)) > 0

    def _look(self, phrase: Phrase, number: int, words: Words) -> bool:
        """Record a phrase's strongest occurrence in a block, and tell whether that is stronger than any before."""
        earlier = best = self.occurrences.get(phrase.text)
        for offset in phrase.starts(words):
            level = level_at(words.text, offset)
            if best is None or level > best.level:
                best = self.occurrences[phrase.text] = _occurrence(number, words.text, offset, level)
            self._weak[phrase.text] += 1
            if level is LogLevel.ERROR or self._weak[phrase.text] >= _WEAK_OCCURRENCES:
                self._settled.add(phrase.text)
                break
        return best is not earlier


def _occurrence(number: int, text: str, offset: int, level: LogLevel) -> Occurrence:
    line, frame = quote_at(text, offset), _frame_at(text, offset)
    return Occurrence((number, offset), level, line, frame, _was_raised(text, offset))


def _unrecognised(
    kept: dict[int, str], pattern: re.Pattern[str], index: PhraseIndex, known: set[str]
) -> Iterator[Unrecognised]:
    found = ((number, text, match.start()) for number, text in kept.items() for match in pattern.finditer(text))
    for number, text, offset in islice(found, _EXCEPTIONS):
        message = text[offset : offset + 400]
        following = [match.start() for match in _EXCEPTION_NAME.finditer(message)][1:]
        words = Words(" ".join(message[: following[0] if following else None].split())[:200])
        phrases = (phrase for phrase in index.candidates(words, set()) if phrase.text in known)
        recognised = any(phrase.is_in(words) for phrase in phrases)
        if not recognised and level_at(text, offset) is not LogLevel.SOURCE:
            yield Unrecognised(_occurrence(number, text, offset, LogLevel.ERROR), Words(_END.split(words.text)[0]))


def level_at(text: str, offset: int) -> LogLevel:
    before = text[max(0, offset - 300) : offset]
    if _OPEN_STRING.search(before) or _NOTEBOOK_HEADING.match(text, offset):
        return LogLevel.SOURCE
    labels = _LABEL.findall(" ".join(text[max(0, offset - 600) : offset].split())[-260:] + " ")
    own_label = _LABEL.search(text[offset : offset + 24])
    warned = own_label[1] if own_label else labels and labels[-1]
    return LogLevel.WARNING if warned else LogLevel.ERROR


def _was_raised(text: str, offset: int) -> bool:
    """Whether the phrase belongs to an exception's message, rather than to a line that a program can get past."""
    before = " ".join(text[max(0, offset - 400) : offset].split())[-160:]
    return bool(_EXCEPTION_NAME.search(before + " ") or _EXCEPTION_NAME.match(text, offset))


def quote_at(text: str, offset: int) -> str:
    """The line at `offset`. A long one is cut between words only, so that no credential loses what marks it as one."""
    start = text.rfind("\n", 0, offset) + 1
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


def frames_before(text: str, offset: int) -> tuple[tuple[str, ...], str]:
    """Return the paths of the traceback before `offset`, with forward slashes, and the text after the last of them."""
    start = max(0, offset - TRACEBACK_REACH)
    written = list(_FRAME.finditer(text, start, offset))
    paths = (match[0].replace("\\\\", "/").replace("\\", "/") for match in written)
    return tuple(path for path in paths if not path.endswith(_PLUMBING)), text[
        written[-1].end() if written else start : offset
    ]


def _frame_at(text: str, offset: int) -> str:
    return "".join(frames_before(text, offset)[0][-1:])


def message_at(text: str, line: str) -> str:
    """Return a quoted line with the lines that go on from it, up to the next traceback."""
    flat = " ".join(text.split())
    start = flat.find(line.removesuffix(" ...")[:200])
    return _END.split(flat[start : start + 900])[0] if start >= 0 else line


def module_of(frame: str) -> str:
    """Return the dotted name of an installed package's file, and nothing for any other."""
    _, found, path = frame.rpartition("-packages/")
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") if found else ""


def is_own_code(frame: str) -> bool:
    return bool(frame) and not _INSTALLED.search(frame)
