"""Find many phrases in text, in linear time.

Text and phrases are both reduced to lower-case words, so punctuation, quoting and line breaks never matter.
"""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

_GAPS = {"*": 60, "...": 400}
_GAP = re.compile(r"(\*|\.\.\.)")
_KEPT = (string.ascii_letters + string.digits).encode()
_TO_WORDS = bytes(byte if byte in _KEPT else 32 for byte in range(256)).lower()
_MANY_CANDIDATES = 24
_MAX_OCCURRENCES = 12


def _spaced(text: str) -> bytes:
    """Return a text in lower case with spaces for punctuation, one byte a character so that offsets carry over."""
    return text.encode("ascii", "replace").translate(_TO_WORDS)


class Words:
    """A text as its words."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spaced = _spaced(text)
        self.words = self._spaced.split()

    @cached_property
    def joined(self) -> bytes:
        return b" " + b" ".join(self.words) + b" "

    def offset(self, position: int) -> int:
        """Where in the text the word at `position` of `joined` starts."""
        skipped = self.joined.count(b" ", 1, position + 1)
        return len(self._spaced) - len(self._spaced.split(None, skipped)[-1])


class Phrase:
    """Words, with `*` for a few characters and `...` for a few lines. One in another script is matched as it stands."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.literal = not text.isascii()
        parts = _GAP.split(text)
        self.gaps = [_GAPS[gap] for gap in parts[1::2]]
        self.runs = [_run(parts, index) for index in range(0, len(parts), 2)]
        for edge in (0, -1):
            if self.gaps and not self.runs[edge].strip():
                del self.runs[edge], self.gaps[edge]
        whole = [run.split(b" ")[1:-1] for run in self.runs]
        self.words = frozenset(word for words in whole for word in words)
        self._dotted = re.findall(r"\w+\.(?=\*)", text.lower())
        self.pairs = frozenset(pair for words in whole for pair in pairwise(words))

    def starts(self, words: Words) -> Iterator[int]:
        """The offset in the text of each of the first occurrences."""
        if self.literal:
            yield from (match.start() for match in re.finditer(re.escape(self.text), words.text))
            return
        position = -1
        for _ in range(_MAX_OCCURRENCES):
            if (position := self._find(words.joined, position + 1)) < 0:
                return
            offset = words.offset(position)
            # The one place where punctuation counts: `torch.*` is a part of torch, and neither torch nor torch_scatter.
            if all(name in words.text[offset : offset + len(self.text) + 40].lower() for name in self._dotted):
                yield offset

    def is_in(self, words: Words) -> bool:
        return next(self.starts(words), None) is not None

    def _find(self, joined: bytes, start: int) -> int:
        reach = sum(self.gaps) + sum(map(len, self.runs))
        while (first := joined.find(self.runs[0], start)) >= 0:
            end = first + len(self.runs[0])
            for run, gap in zip(self.runs[1:], self.gaps, strict=True):
                found = joined.find(run, end - 1)
                if found < 0:
                    return -1
                if found - end > gap:
                    start = max(first + 1, found - reach)
                    break
                end = found + len(run)
            else:
                return first
        return -1


def _run(parts: list[str], index: int) -> bytes:
    """The words between two gaps. A `*` that touches a word stands for the rest of it."""
    spaced = _spaced(parts[index])
    open_left = index > 0 and parts[index - 1] == "*" and spaced[:1].isalnum()
    open_right = index + 1 < len(parts) and parts[index + 1] == "*" and spaced[-1:].isalnum()
    return (b"" if open_left else b" ") + b" ".join(spaced.split()) + (b"" if open_right else b" ")


class PhraseIndex:
    """Tells in one pass over a text's words which phrases can be in it."""

    def __init__(self, texts: Iterable[str]) -> None:
        phrases = [Phrase(text) for text in dict.fromkeys(texts)]
        self._literals = [phrase for phrase in phrases if phrase.literal]
        self._by_word: dict[bytes, list[Phrase]] = defaultdict(list)
        for phrase in phrases:
            if phrase.words and not phrase.literal:
                self._by_word[max(sorted(phrase.words), key=len)].append(phrase)
        self._vocabulary = frozenset(word for phrase in phrases for word in phrase.words)
        self._pairs = frozenset(pair for phrase in phrases for pair in phrase.pairs)

    def candidates(self, words: Words, settled: set[str]) -> list[Phrase]:
        present = self._vocabulary.intersection(words.words)
        listed = (phrase for word in sorted(present) for phrase in self._by_word.get(word, ()))
        found = [phrase for phrase in listed if phrase.text not in settled and phrase.words <= present]
        if len(found) > _MANY_CANDIDATES:
            pairs = self._pairs.intersection(pairwise(words.words))
            found = [phrase for phrase in found if phrase.pairs <= pairs]
        if not words.text.isascii():
            found += [phrase for phrase in self._literals if phrase.text not in settled and phrase.text in words.text]
        return found
