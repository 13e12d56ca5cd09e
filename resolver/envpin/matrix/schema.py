"""The keys that each matrix file may hold, and the form of their values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from envpin.model import PLATFORMS, Arch, Cause, PartialVersion
from envpin.model.requirements import parse_stored
from envpin.model.spans import clauses, parse_specifier, parse_version

FORMAT = 1
Check = Callable[[Any], object]


class Table(NamedTuple):
    keys: Mapping[str, Check | Table | list[Table]]
    """A list stands for an array of tables."""
    required: str = ""


def _typed(kind: type, name: str) -> Check:
    def check(value: object) -> None:
        if type(value) is not kind:
            raise ValueError(f"{value!r} must be {name}")

    return check


_TEXT = _typed(str, "a string in quotes")
_FLAG = _typed(bool, "true or false")
_NUMBER = _typed(int, "a whole number")
_LIST = _typed(list, "a list")
_MAP = _typed(dict, "a table")


def _text(parse: Check) -> Check:
    return lambda value: (_TEXT(value), parse(value))


def _words(parse: Check) -> Check:
    return _text(lambda value: [parse(word) for word in value.split()])


def _each(check: Check) -> Check:
    return lambda value: (_LIST(value), [check(item) for item in value])


def _values(check: Check) -> Check:
    return lambda value: (_MAP(value), [check(item) for item in value.values()])


def _like(pattern: str, example: str) -> Check:
    def check(value: str) -> None:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} must be {example}")

    return _text(check)


def _one_of(*choices: str) -> Check:
    return _like("|".join(map(re.escape, choices)), "one of " + ", ".join(choices))


def _names(value: object) -> None:
    """Words in one string, or a list of them."""
    (_each(_TEXT) if isinstance(value, list) else _TEXT)(value)


def _variables(table: object) -> None:
    _values(_like(r"([^{}\n]|\{(archs|numbers):[;, ]\})+", "text, with {archs:;} or {numbers:,} for the GPUs"))(table)
    assert isinstance(table, dict)
    _each(_like(r"[A-Za-z_]\w*", "the name of a variable"))(list(table))


_DOTTED = _text(PartialVersion.parse)
_DATE = _like(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])", 'a date such as "2026-01-31"')
_VERSIONS = _text(parse_specifier)
_RANGE = _text(clauses)
_REQUIREMENT = _text(parse_stored)
_BUILD_PLATFORM = _one_of(*(name for name in PLATFORMS if name != "wsl"), "any", "source")
_SOURCED = {"source": _names, "note": _TEXT, "confirmed": _FLAG}

_FACTS = {
    **_SOURCED,
    **dict.fromkeys(("index", "variant", "read", "gfx", "libraries", "url"), _TEXT),
    **dict.fromkeys(("glibc", "cuda", "ptx_isa"), _DOTTED),
    **dict.fromkeys(("yanked", "cxx11_abi", "clamps_arch", "local"), _FLAG),
    **dict.fromkeys(("numpy_abi", "cxx_default", "cxx_min"), _NUMBER),
    **dict.fromkeys(("requires", "checks"), _each(_REQUIREMENT)),
    **dict.fromkeys(("cubin", "ptx"), _words(Arch.parse)),
    "pythons": _words(_like(r"[23]\.\d+\+?", "a Python such as 3.11, or 3.9+")),
    "requires_python": _VERSIONS,
    "uploaded": _DATE,
    "ptxas": _words(PartialVersion.parse),
    "links": _words(parse_version),
}
_CONDITIONS = Table(
    {
        **dict.fromkeys(("gpu", "driver", "python", "glibc", "nvcc", "gcc", "clang", "msvc", "cuda"), _RANGE),
        **dict.fromkeys(("platform", "vendor", "gfx", "variant", "package_variant"), _names),
        "package": _REQUIREMENT,
        "package_cuda": lambda value: value == "same" or _RANGE(value),
    }
)
_RULE = Table(
    {
        **_SOURCED,
        **dict.fromkeys(("id", "message", "fix"), _TEXT),
        **dict.fromkeys(("pull", "build", "disabled"), _FLAG),
        "versions": _VERSIONS,
        "when": _CONDITIONS,
        "needs": _CONDITIONS,
        "cause": _one_of(*(cause.value for cause in Cause)),
        "severity": _one_of("error", "warning", "note"),
    },
    "id cause message",
)
_COMPILE = Table(
    {
        **_SOURCED,
        "versions": _VERSIONS,
        "against": _one_of("torch", "none"),
        "at": _one_of("install", "run"),
        "nvcc": _one_of("required", "optional"),
        "archs": _words(lambda word: Arch.parse(word.removesuffix("+PTX"))),
        "cxx": _NUMBER,
        "variables": _variables,
    }
)
_PREBUILT = Table(
    {
        **_SOURCED,
        **dict.fromkeys(("versions", "torch"), _VERSIONS),
        "cuda": _words(PartialVersion.parse),
        "platform": _words(_BUILD_PLATFORM),
        "python": _RANGE,
        "glibc": _DOTTED,
        "url": _TEXT,
        "automatic": _FLAG,
    },
    "url",
)
_HEAD = {"format": _NUMBER, "package": _TEXT, "note": _TEXT, "sources": _values(_names)}
_DRIVERS = {**_SOURCED, "cuda": _DOTTED, "linux": _DOTTED, "windows": _DOTTED}
_LIMITS = dict.fromkeys(("gcc", "gcc_min", "clang", "msvc", "cxx"), _NUMBER)
_NAME_LISTS = ("imports", "companions", "gpu_extras", "served_by", "vendors", "system_packages")

SCHEMAS: Mapping[str, Table] = {
    "builds": Table(
        {
            **_HEAD,
            "harvested": _DATE,
            "build": [
                Table({**_FACTS, "version": _text(parse_version), "platform": _BUILD_PLATFORM}, "version platform")
            ],
        }
    ),
    "declared": Table(
        {
            **_HEAD,
            "build": [
                Table(
                    {
                        **_FACTS,
                        "versions": _words(parse_version),
                        "variants": _TEXT,
                        "platform": _words(_BUILD_PLATFORM),
                    },
                    "versions platform",
                )
            ],
        }
    ),
    "rules": Table(
        {
            **_HEAD,
            **dict.fromkeys(_NAME_LISTS, _names),
            **dict.fromkeys(("optional", "cpu_is_enough"), _FLAG),
            "source": _names,
            "kind": _one_of("framework", "extension", "compiler", "library", "plain"),
            "requires": _each(_REQUIREMENT),
            "follows": _TEXT,
            "cuda_from": _one_of("wheels", "system"),
            "jit": _one_of("ptx", "cubin"),
            "rule": [_RULE],
            "fact": [Table({**_FACTS, "versions": _VERSIONS, "platform": _words(_BUILD_PLATFORM)})],
            "compile": [_COMPILE],
            "prebuilt": [_PREBUILT],
        }
    ),
    "machine-faults.toml": Table(
        {
            **_HEAD,
            "fault": [
                Table({**_SOURCED, "what": _TEXT, "phrases": _each(_like(".{8,}", "a phrase"))}, "what phrases source")
            ],
        }
    ),
    "learned": Table({**_HEAD, "rule": [_RULE]}),
    "cuda.toml": Table(
        {
            **_HEAD,
            "toolkit": [Table({**_DRIVERS, **_LIMITS, "ptx": _DOTTED}, "cuda")],
            "major": [Table(_DRIVERS, "cuda")],
            "branch": [Table({**_SOURCED, "branch": _NUMBER, "cuda": _DOTTED}, "branch cuda")],
            "last_branch": [Table({**_SOURCED, "gpu": _RANGE, "branch": _NUMBER}, "gpu branch")],
            "target": [
                Table(
                    {
                        **_SOURCED,
                        **dict.fromkeys(("sm", "same_as"), _text(Arch.parse)),
                        **dict.fromkeys(("first", "last"), _DOTTED),
                        "own_code": _FLAG,
                    },
                    "sm first",
                )
            ],
        }
    ),
    "matrix.toml": Table(
        {
            **_HEAD,
            "harvested": _DATE,
            "source_ages_after_months": _NUMBER,
            "default_request": _each(_REQUIREMENT),
            "pythons": _like(r"\s*(3\.\d+\s*)+", 'Pythons such as "3.12 3.11"'),
            "indexes": _values(_TEXT),
            "backends": _values(_TEXT),
            "gcc_for_cxx": _values(_NUMBER),
            **dict.fromkeys(("gpu_names", "nvidia_libraries", "one_copy", "numbered_as_cuda", "build_tools"), _names),
        }
    ),
}


def faults(table: Mapping[str, Any], schema: Table, where: str = "") -> Iterator[str]:
    """Each fault with the path of its key."""
    if not table.get("disabled"):
        yield from (f"{where}{key}: is missing" for key in schema.required.split() if key not in table)
    for key, value in table.items():
        check = schema.keys.get(key)
        try:
            if check is None:
                raise ValueError(_unknown_key(key, schema))
            if isinstance(check, Table):
                _MAP(value)
                yield from faults(value, check, f"{where}{key}.")
            elif isinstance(check, list):
                _each(_MAP)(value)
                for number, row in enumerate(value, 1):
                    yield from faults(row, check[0], f"{where}{key}[{number}].")
            else:
                check(value)
        except ValueError as error:
            yield f"{where}{key}: {str(error).splitlines()[0]}"


def _unknown_key(key: str, schema: Table) -> str:
    from difflib import get_close_matches

    near = get_close_matches(key, list(schema.keys), 1)
    return f"unknown key (did you mean {near[0]}?)" if near else "unknown key"
