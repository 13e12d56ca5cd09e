"""Version ranges, applied to package versions and to numbers that may be partial."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envpin.model.versions import PartialVersion

_Parts = tuple[int, ...]
_CLAUSE = re.compile(r"\s*(>=|<=|==|!=|>|<)\s*(\d+(?:\.\d+)*)(?:\.\*)?\s*", re.ASCII)
_OPERATORS: dict[str, Callable[[_Parts, _Parts], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}

parse_version = cache(Version)
parse_specifier = cache(SpecifierSet)


def version_or_none(text: str) -> Version | None:
    """Return the version that a text from outside spells, if it is one."""
    try:
        return Version(text)
    except InvalidVersion:
        return None


@cache
def within(version: Version, span: str) -> bool:
    """PEP 440 containment; an empty span holds everything."""
    return not span or parse_specifier(span).contains(version, prereleases=True)


@cache
def are_disjoint(first: str, second: str) -> bool:
    """Tell whether no version is in both of two PEP 440 ranges."""
    return (parse_specifier(first) & parse_specifier(second)).is_unsatisfiable()


@cache
def clauses(span: str) -> tuple[tuple[str, PartialVersion], ...]:
    matches = [_CLAUSE.fullmatch(clause) for clause in span.split(",")]
    if not all(matches):
        raise ValueError(f"{span!r} is not a range such as '>=11.8,<13'")
    return tuple((match[1], PartialVersion.parse(match[2])) for match in matches if match)


@cache
def in_range(value: PartialVersion, span: str) -> bool | None:
    """Compare at each bound's precision, so `<=12.4` holds 12.4.131. `None` if `value` is too partial to tell."""
    answers = {_clause_holds(value.parts, sign, bound.parts) for sign, bound in clauses(span)}
    return False if False in answers else None if None in answers else True


def _clause_holds(value: _Parts, sign: str, bound: _Parts) -> bool | None:
    compare = _OPERATORS[sign]
    absent = len(bound) - len(value)
    if absent <= 0:
        return compare(value[: len(bound)], bound)
    if value != bound[: len(value)]:
        return compare(value, bound)
    answers = {compare(value + rest, bound) for rest in ((0,) * absent, bound[len(value) :], (10**9,) * absent)}
    return answers.pop() if len(answers) == 1 else None
