"""Numbers that are not Python package versions: drivers, toolkits, glibc and GPU architectures."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

_DOTTED = re.compile(r"\d{1,9}(\.\d{1,9}){0,3}", re.ASCII)
_ARCH = re.compile(r"(?:(\d{1,2})\.(\d)|(?:sm|compute)_?(\d{1,2})(\d))([af]?)", re.ASCII)


class PartialVersion(NamedTuple):
    """A version such as `535.54.03` that may be partial (`535`) and prints as it was written."""

    parts: tuple[int, ...]
    text: str

    @staticmethod
    @cache
    def parse(text: str) -> PartialVersion:
        if not _DOTTED.fullmatch(text):
            raise ValueError(f"{text!r} is not a version such as 12.4")
        return PartialVersion(tuple(map(int, text.split("."))), text)

    @property
    def major(self) -> int:
        return self.parts[0]

    def first(self, count: int) -> PartialVersion:
        """The leading parts: `first(2)` of 12.4.131 is 12.4."""
        return PartialVersion.parse(".".join(self.text.split(".")[:count]))

    def below(self, other: PartialVersion) -> bool:
        """Whether this is lower whatever the missing parts are: 520 is below 525.60, and 525 is not."""
        shared = min(len(self.parts), len(other.parts))
        return self.parts[:shared] < other.parts[:shared]

    def agrees(self, other: PartialVersion) -> bool:
        """Whether the two are equal as far as both go."""
        return not self.below(other) and not other.below(self)

    def __str__(self) -> str:
        return self.text


class Arch(NamedTuple):
    """A compute capability, or a compiler target; suffix `a` binds code to one GPU, `f` to its family."""

    major: int
    minor: int
    suffix: str = ""

    @staticmethod
    @cache
    def parse(text: str) -> Arch:
        """Read `8.6`, `9.0a`, `sm_86` or `compute_100f`."""
        match = _ARCH.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not an architecture such as 8.6 or sm_86")
        return Arch(int(match[1] or match[3]), int(match[2] or match[4]), match[5])

    @property
    def sm(self) -> str:
        return f"sm_{self.major}{self.minor}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"
