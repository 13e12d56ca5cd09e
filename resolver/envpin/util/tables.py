"""Typed access to the tables of a user's TOML file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from envpin.util.errors import InputError

T = TypeVar("T")
_KINDS = {dict: "a table", list: "a list", str: "a string", bool: "true or false", int: "a number"}


@dataclass(frozen=True)
class Table:
    """A table in which a value of the wrong type is an error that names the file and the key."""

    data: dict[str, Any]
    file: str
    path: str = ""
    source: str = ""
    """The file's text, in which `origin` looks for line numbers."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __bool__(self) -> bool:
        return bool(self.data)

    def get(self, key: str, kind: type[T]) -> T:
        """Return the value, or an empty one."""
        return self._checked(key, self.data.get(key, kind()), kind)

    def text(self, key: str) -> str:
        return self.get(key, str)

    def texts(self, key: str) -> list[str]:
        """Return a list of strings; one string stands for a list of one."""
        values = [self.data[key]] if isinstance(self.data.get(key), str) else self.get(key, list)
        return [self._checked(key, value, str) for value in values]

    def table(self, *keys: str) -> Table:
        table = self
        for key in keys:
            table = table.child(key, table.get(key, dict))
        return table

    def tables(self, key: str) -> list[Table]:
        """Return a list of tables; one table stands for a list of one."""
        values = [self.data[key]] if isinstance(self.data.get(key), dict) else self.get(key, list)
        return [self.child(key, value) for value in values]

    def child(self, key: str, data: object) -> Table:
        return Table(self._checked(key, data, dict), self.file, f"{self.path}{key}.", self.source)

    def origin(self, *spellings: str) -> str:
        return locate(self.file, self.source, *spellings)

    def _checked(self, key: str, value: object, kind: type[T]) -> T:
        if not isinstance(value, kind):
            where = self.origin(f"\n{key} =", f"\n{key}=")
            raise InputError(f"{where}: {self.path}{key} must be {_KINDS[kind]}", "Correct it and run again.")
        return value


def locate(file: str, source: str, *spellings: str) -> str:
    """Return `file:line` of the first of `spellings` that is in `source`, or just the file."""
    for spelling in spellings:
        if (position := source.find(spelling)) >= 0:
            line = source.count("\n", 0, position + len(spelling)) + 1
            return f"{file}:{line}"
    return file
