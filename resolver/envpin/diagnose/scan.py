"""One pass over a log, in bounded memory: where each known phrase first stands, and the parts worth a closer look."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from envpin.diagnose.lines import LogLevel, complaints, exceptions, frame_at, level_at, quote_at, was_raised
from envpin.diagnose.phrases import Phrase, PhraseIndex, Words
from envpin.diagnose.reader import blocks
from envpin.diagnose.signatures import Signature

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
    signatures = [signature for signature in signatures if signature.role != "hint"] + _hint_conditions(signatures)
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
        tuple(islice(_unrecognised(kept, offsets, search.index, unconditional), _UNRECOGNISED))
        for offsets in (exceptions, complaints)
    )
    return Scan(search.occurrences, "\n".join(kept.values()), raised, printed)


def _hint_conditions(signatures: Sequence[Signature]) -> list[Signature]:
    """Return the hints with only their `with` and `without`: their own phrases are too loose for a whole log."""
    return [signature._replace(phrases=()) for signature in signatures if signature.role == "hint"]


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
    return Occurrence((number, offset), level, quote_at(text, offset), frame_at(text, offset), was_raised(text, offset))


def _unrecognised(
    kept: dict[int, str], offsets: Callable[[str], list[int]], index: PhraseIndex, known: set[str]
) -> Iterator[Unrecognised]:
    found = ((number, text, offset) for number, text in kept.items() for offset in offsets(text))
    for number, text, offset in islice(found, _EXCEPTIONS):
        message = text[offset : offset + 400]
        following = exceptions(message)[1:]
        words = Words(" ".join(message[: following[0] if following else None].split())[:200])
        phrases = (phrase for phrase in index.candidates(words, set()) if phrase.text in known)
        recognised = any(phrase.is_in(words) for phrase in phrases)
        if not recognised and level_at(text, offset) is not LogLevel.SOURCE:
            yield Unrecognised(_occurrence(number, text, offset, LogLevel.ERROR), Words(_END.split(words.text)[0]))
