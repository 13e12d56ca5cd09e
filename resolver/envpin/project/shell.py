"""Split shell text into commands, without running any."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"""(?P<ignored>\\\n|\#[^\n]*|[\d&]?>>?(?!=)&?[ \t]*[^\s;&|]*)
       | (?P<operator>&&|\|\||[;|&\n()])
       | (?P<word>(?:{_QUOTED}|\$\((?:{_QUOTED}|[^)'"]){{0,500}}\)|`[^`]*`|\\[^\n]|[^\s;&|()\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(rf"""{_QUOTED}|\\.|[^'"\\]+|.""", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?([-+])([^{}]*))?\}")
_NESTING = {"if": 1, "case": 1, "for": 1, "while": 1, "until": 1, "fi": -1, "esac": -1, "done": -1}
_LEADING = {*_NESTING, "then", "elif", "else", "do", "{", "}", "!"}
_LONGEST_VALUE = 10_000


class ShellCommand(NamedTuple):
    words: list[str]
    """With quotes removed and variables put in. A variable with no known value stays as it is written."""
    line: int
    """The number of lines before it."""
    conditional: bool
    """Whether only running the script would tell if it is reached."""


def split_commands(script: str, variables: Mapping[str, str]) -> Iterator[ShellCommand]:
    """Yield the simple commands of a script. Each sees `variables` as they are when it is yielded."""
    words: list[str] = []
    line = first_line = depth = 0
    guarded = False
    for token in _TOKEN.finditer(script + "\n\n"):
        if token["word"] in _LEADING and not words:
            depth = max(0, depth + _NESTING.get(token["word"], 0))
        elif token["word"]:
            first_line = first_line if words else line
            words += _expanded(token["word"], variables)
        elif token["operator"] and words:
            yield ShellCommand(words, first_line, guarded or depth > 0)
            tested = guarded or words[0] in ("[", "[[", "test")
            guarded, words = token["operator"] == "||" or (token["operator"] == "&&" and tested), []
        line += token[0].count("\n")


def split_words(text: str, variables: Mapping[str, str]) -> list[str]:
    return [word for command in split_commands(text, variables) for word in command.words]


def _expanded(word: str, variables: Mapping[str, str]) -> list[str]:
    """Return what one written word becomes. An unquoted variable may hold several words, except in `NAME=value`."""
    if "$(" in word or "`" in word:
        return [word]
    words, splits = [""], not re.match(r"\w+=(?!=)", word)
    for piece in _PIECE.findall(word):
        if piece[1:] and piece[0] in "'\\":
            words[-1] += piece[1:-1] if piece[0] == "'" else piece[1]
        elif piece[1:] and piece[0] == '"':
            words[-1] += _substituted(re.sub(r'\\\n|\\(["\\])', r"\1", piece[1:-1]), variables)
        else:
            value = _substituted(piece, variables)
            first, *others = re.split(r"\s+", value) if splits else [value]
            words[-1:] = [words[-1] + first, *others]
    return list(filter(None, words))


def _substituted(text: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2])
        if match[3]:
            return (known or match[4]) if match[3] == "-" else (match[4] if known else "")
        return match[0] if known is None or len(known) > _LONGEST_VALUE else known

    return _VARIABLE.sub(value, text)
