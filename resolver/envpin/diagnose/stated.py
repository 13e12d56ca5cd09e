"""The requirements that an error message itself states."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envpin.model.requirements import name_of

_V = r"v?(\d{1,4}(?:\.\d{1,4}){0,3}(?:\.?(?:rc|a|b|post|dev)\d{1,3})?)"
_CLAUSE = rf"(?:>=|<=|==|!=|~=|>|<)\s?{_V}(?:\.\*)?"
_NAME = r"(?<![\w./\\-])(?P<name>[A-Za-z][\w-]{1,40})(?P<extra>\[[\w,-]{1,40}\])?"
_FILLER = r"[`'\"]?(?:\ (?:package|library|versions?|to|be|of|must|should|is|needs|\w{1,8}_version)){0,5}\ ?[`'\"(]?"
_SPAN = re.compile(rf"{_NAME}{_FILLER}(?P<span>{_CLAUSE}(?:(?:\s?,\s?|\ and\ ){_CLAUSE}){{0,5}})")
_IN_WORDS = (
    (re.compile(rf"{_NAME}{_FILLER}{_V}(?:\.x)? or (?:less|lower|older|earlier|below)"), "<"),
    (re.compile(rf"{_NAME}{_FILLER}{_V}(?:\.x)?(?:\+| (?:or|and) (?:higher|greater|newer|later|above))"), ">="),
    (
        re.compile(rf"{_NAME}{_FILLER}(?:at least|greater or equal than|greater than or equal to) (?:version )?{_V}"),
        ">=",
    ),
    (re.compile(rf"at least {_NAME}{_FILLER}{_V}"), ">="),
    (re.compile(rf"version of {_NAME}\.? Found version \S{{1,30}} but only versions? above {_V}"), ">"),
    (re.compile(rf"{_NAME} is version \S{{1,30}} but this version of \w{{1,30}} requires version >= {_V}"), ">="),
)
_IS_INSTALLED = re.compile(r"(?i)(?:found|have|got|installed|current(?:ly)?|requested|using|from)\W{1,3}\Z")
_IS_USED = re.compile(r"\W{0,2}(?:is used|is installed|was found|depends on|requires|and \S+ because)")
_INSTALL = re.compile(
    r"pip3? install (?P<flags>(?:-U |--upgrade |-q |-i \S+ ){0,3})[`'\"]?" + _NAME + r"(?![\w+:/=<>~!-])"
)
_VERSION_OF = re.compile(rf"{_NAME}(?: version:?| ?=?=| v(?=\d)| (?=\d))[ (]{{0,2}}{_V}")
_MUST_MATCH = re.compile(r"(?i)mismatch|(?:not|must|should) match|same version|incompatible with|not compatible with")
_SPELLINGS = {"pytorch": "torch", "flash-attention": "flash-attn", "pil": "pillow", "sklearn": "scikit-learn"}


def _known(match: re.Match[str], is_known: Callable[[str], bool]) -> str:
    name = _SPELLINGS.get(name := name_of(match["name"]), name)
    return name if is_known(name) else ""


def stated_requirements(message: str, is_known: Callable[[str], bool]) -> list[Requirement]:
    """Return the bounds that a message asks for, or else what it says to install. Only known names count."""
    spans: dict[str, list[str]] = {}
    for match, span in _spans(message):
        if name := _known(match, is_known):
            spans.setdefault(name, []).append(span)
    if not spans:
        spans = _equal_versions(message, is_known)
    for match in () if spans else _INSTALL.finditer(message):
        if name := _known(match, is_known):
            return [Requirement(name + (match["extra"] or "").lower())]
    try:
        found = [Requirement(name + ",".join(dict.fromkeys(texts))) for name, texts in spans.items()]
    except InvalidRequirement:
        return []
    return [requirement for requirement in found if not requirement.specifier.is_unsatisfiable()]


def _spans(message: str) -> Iterator[tuple[re.Match[str], str]]:
    for match in _SPAN.finditer(message):
        span = match["span"].replace(" and ", ",").replace(" ", "")
        is_a_fact = _IS_INSTALLED.search(message[: match.start()]) or _IS_USED.match(message, match.end())
        if not (is_a_fact and span.startswith("==")):
            yield match, span
    for pattern, sign in _IN_WORDS:
        for match in pattern.finditer(message):
            *start, last = (version := Version(match[pattern.groups])).release
            # "1.24 or less" takes in 1.24.4.
            yield match, "<" + ".".join(map(str, (*start, last + 1))) if sign == "<" else f"{sign}{version}"


def _equal_versions(message: str, is_known: Callable[[str], bool]) -> dict[str, list[str]]:
    """Pin the parts of a project, such as `xlib` and `x-cu12`, to the version of `x`."""
    mentions = _VERSION_OF.finditer(message) if _MUST_MATCH.search(message) else ()
    versions = {name_of(match["name"]): match[_VERSION_OF.groups] for match in mentions}
    pairs = ((part, main) for part in filter(is_known, versions) for main in versions if part.startswith(main))
    return {part: [f"=={versions[main]}"] for part, main in pairs if versions[part] != versions[main]}
