"""The entries of uses.ini: what to import of a package, and one small use of it."""

from __future__ import annotations

from configparser import ConfigParser
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from smoke.check import compare, require
from smoke.installed import present

_FILE = Path(__file__).with_suffix(".ini")


class Use(NamedTuple):
    package: str
    """A name, in which `*` is a wildcard."""
    imports: list[str]
    needs: list[str]
    code: str

    @property
    def applies(self) -> bool:
        """Whether it has code, and all that the code needs is installed."""
        return bool(self.code) and all(map(present, self.needs))


@lru_cache(maxsize=None)
def uses(purpose: str) -> dict[str, Use]:
    """Return the entries that are for `smoke` or for `start`, by package."""
    parser = ConfigParser(interpolation=None)
    parser.read(_FILE, encoding="utf-8")
    return {
        name: Use(
            name,
            row.get("imports", "").split(),
            row.get("with", f"{name} {row.get('needs', '')}").split(),
            row.get("use", ""),
        )
        for name, row in parser.items()
        if name != parser.default_section and purpose in row.get("for", "smoke").split()
    }


def run_use(code: str) -> str:
    exec(compile(code, f"{_FILE} (a use)", "exec"), {"compare": compare, "require": require, "__name__": "use"})
    return "its small use gave the right result"
