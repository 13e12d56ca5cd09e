"""The errors in a log that say that a name does not exist, with the frames that led to each."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from envpin.diagnose.scan import TRACEBACK_REACH, LogLevel, frames_before, is_own_code, level_at, quote_at
from envpin.names.module import ITSELF

Kind = Literal["import", "module", "attribute", "member", "keyword"]

_Q = r"""['"`\u2018\u2019]?"""
_WORD, _DOTTED = r"[A-Za-z_]\w{0,100}", r"[A-Za-z_][\w.]{0,200}(?<!\.)"
_NAME, _OWNER = rf"{_Q}(?P<name>{_WORD})", rf"{_Q}(?P<owner>{_DOTTED}){_Q}"
_CLASS = rf"(?<![\w.])(?:[\w.]{{0,80}}\.)?(?P<owner>[A-Z]\w{{0,100}}){_Q}"
_WORDINGS: tuple[tuple[Kind | Literal["model"], str], ...] = (
    ("import", rf"[Cc]annot import name {_NAME}{_Q}(?:\s+from\s+(?:partially initialized module\s+)?{_OWNER})?"),
    ("module", rf"No module named {_OWNER}"),
    ("model", rf"has model type {_Q}(?P<owner>[\w-]{{1,60}}){_Q} but Transformers does not recognize"),
    ("attribute", rf"module {_OWNER}\s+has no attribute\s+{_NAME}"),
    ("attribute", rf"Error: No {_OWNER} attribute {_NAME}"),  # As lazy_loader says it.
    ("attribute", rf"Error: (?P<owner>{_DOTTED})\.{_NAME} (?:was|has been) removed"),
    ("member", rf"{_CLASS}(?: object)?\s+has no attribute\s+{_NAME}"),
    ("keyword", rf"(?<![\w.])(?P<owner>{_DOTTED})\(\) got an unexpected keyword argument\s+{_NAME}"),
)
_SIGNS = re.compile(r"annot import name|No module named|attribute| removed|unexpected keyword|has model type")
_FROM_IMPORT = re.compile(rf"from ({_DOTTED}) import\s+\(?([\w\s,]{{1,600}})")
_LOCATION = re.compile(r"(?: \(most likely due to a circular import\))?\s{0,4}\((?!most)([^\n)]{1,400})\)")
_ENTERED = re.compile(r'\b(?:import|from) (\w+)\b[^\n]{0,200}\s+File "([^"\n]{0,300}[\\/]\1(?:[\\/]__init__)?\.py)"')
_MAX_ERRORS, _MAX_SIGNS = 8, 200


class MissingName(NamedTuple):
    kind: Kind
    owner: str
    """A module, a class or a function."""
    name: str
    line: str
    frames: tuple[str, ...]
    """The innermost last."""
    source: str
    """What the traceback shows of the code that failed."""
    location: str
    """Where Python says that the module lies."""
    hiding: str = ""
    """A module of Python's own for which the traceback shows a file of the program."""

    @property
    def dotted(self) -> str:
        return self.owner if self.name == ITSELF else f"{self.owner}.{self.name}"

    @property
    def imported(self) -> list[str]:
        """The other names that the failing statement takes from the same module."""
        statements = [names for module, names in _FROM_IMPORT.findall(self.source) if module == self.owner]
        return [words[0] for part in "".join(statements[-1:]).split(",") if (words := part.split())]


def missing_names(text: str) -> list[MissingName]:
    """Return the first few distinct errors of that kind, in the order of the text."""
    found: dict[tuple[str, str], MissingName] = {}
    for sign in islice(_SIGNS.finditer(text), _MAX_SIGNS):
        if (missing := next(_around(text, sign.start()), None)) and len(found) < _MAX_ERRORS:
            earlier = found.setdefault((missing.owner, missing.name), missing)
            found[missing.owner, missing.name] = earlier if earlier.frames else missing
    return list(found.values())


def _around(text: str, offset: int) -> Iterator[MissingName]:
    for kind, wording in _WORDINGS:
        matches = re.compile(wording, re.ASCII).finditer(text, max(0, offset - 320), offset + 420)
        match = next((match for match in matches if match.start() <= offset < match.end()), None)
        if match and level_at(text, match.start()) is not LogLevel.SOURCE:
            frames, source = frames_before(text, match.start())
            # Before Python 3.7, the message does not name the module.
            owner = match["owner"] or next((module for module, _ in reversed(_FROM_IMPORT.findall(source))), "")
            location = _LOCATION.match(text, match.end())
            name, line = match.groupdict().get("name", ITSELF), quote_at(text, match.start())
            if kind == "model":
                yield MissingName("module", f"transformers.models.{owner.replace('-', '_')}", name, line, (), "", "")
            else:
                yield MissingName(
                    kind, owner, name, line, frames, source, location[1] if location else "", _hiding(text, offset)
                )


def _hiding(text: str, offset: int) -> str:
    entered = _ENTERED.finditer(text, max(0, offset - TRACEBACK_REACH), offset)
    own = (found[1] for found in entered if is_own_code(found[2].replace("\\", "/")))
    return next((name for name in own if name in sys.stdlib_module_names), "")
