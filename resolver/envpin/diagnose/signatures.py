"""Known wordings of errors, from `signatures/*.toml` in every layer of the matrix. See docs/diagnose.md."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from envpin.diagnose.phrases import Phrase
from envpin.matrix.store import Matrix, read_document
from envpin.model import PLATFORMS, Arch, Cause
from envpin.util.cache import cached_from_files
from envpin.util.errors import InputError

FORMAT = 1
ROLES = ("cause", "symptom", "warning", "wrapper", "harmless", "hint")
CIRCUMSTANCES = ("toolkit-differs", "driver-behind-toolkit", "cpu-torch")
CODE_FAULTS = frozenset({"device-placement", "index-out-of-range", "out-of-memory", "shape-or-dtype", "user-code"})
OUTSIDE_FAULTS = frozenset({"network", "disk", "daemon"})

_CAUSES = {cause.value for cause in Cause}
_CONDITION_KEYS = ("frame", "platform", "installed", "gpu_below", "when", "cleared", "unless")
_TEXT_KEYS = ("id", "role", "cause", "maybe", *_CONDITION_KEYS, "message", "fix", "source")
_PHRASE_KEYS = ("phrases", "with", "without")
_MAX_PHRASE, _MAX_GAPS = 200, 3


class Signature(NamedTuple):
    id: str
    role: str
    cause: str
    maybe: tuple[str, ...]
    phrases: tuple[str, ...]
    beside: tuple[str, ...]
    without: tuple[str, ...]
    frame: tuple[str, ...]
    platform: tuple[str, ...]
    installed: tuple[str, ...]
    gpu_below: Arch | None
    when: frozenset[str]
    cleared: str
    unless: str
    message: str
    fix: str
    source: str

    @property
    def conditions(self) -> int:
        of_the_machine = (self.platform, self.installed, self.gpu_below, self.when, self.cleared)
        return sum(map(bool, (self.beside, self.frame, *of_the_machine)))


def load_signatures(matrix: Matrix) -> tuple[Signature, ...]:
    """A later layer replaces the signature with the same id, or removes it with `disabled = true`."""
    rows: dict[str, Mapping[str, Any]] = {}
    for path in matrix.files("signatures"):
        rows.update((row["id"], row) for row in cached_from_files([path], "signatures", partial(_checked_rows, path)))
    return tuple(_signature(row) for row in rows.values() if not row.get("disabled"))


def _checked_rows(path: Path) -> list[dict[str, Any]]:
    document = read_document(path)
    if problems := lint_signatures(document):
        raise InputError(f"{path}: {problems[0]}", "Correct it; `envpin matrix lint` lists every fault.")
    return list(document.get("signature", ()))


def _signature(row: Mapping[str, Any]) -> Signature:
    return Signature(
        id=row["id"],
        role=row.get("role", "cause"),
        cause=row.get("cause", ""),
        maybe=tuple(row.get("maybe", "").split()),
        phrases=tuple(row["phrases"]),
        beside=tuple(row.get("with", ())),
        without=tuple(row.get("without", ())),
        frame=tuple(row.get("frame", "").split()),
        platform=tuple(row.get("platform", "").split()),
        installed=tuple(row.get("installed", "").split()),
        gpu_below=Arch.parse(row["gpu_below"]) if "gpu_below" in row else None,
        when=frozenset(row.get("when", "").split()),
        cleared=row.get("cleared", ""),
        unless=row.get("unless", ""),
        message=row["message"],
        fix=row["fix"],
        source=row["source"],
    )


def lint_signatures(document: Mapping[str, Any]) -> list[str]:
    """Every fault of one parsed signatures file, each naming its signature and key."""
    problems = [f"unknown key `{key}`" for key in document if key not in ("format", "signature")]
    if document.get("format") != FORMAT:
        problems.append(f"`format` must be {FORMAT}")
    rows = document.get("signature", [])
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return [*problems, "`signature` must be written as [[signature]] tables"]
    seen = set()
    for number, row in enumerate(rows, 1):
        name = str(row.get("id", f"number {number}"))
        faults = list(_type_faults(row)) or list(_meaning_faults(row))
        if name in seen:
            faults.append("its `id` is used twice")
        seen.add(name)
        problems += [f"signature {name}: {fault}" for fault in faults]
    return problems


def _type_faults(row: Mapping[str, Any]) -> Iterator[str]:
    for key, value in row.items():
        if key in _TEXT_KEYS:
            if not isinstance(value, str):
                yield f"`{key}` must be a string"
        elif key in _PHRASE_KEYS:
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                yield f"`{key}` must be a list of strings"
        elif key != "disabled":
            yield f"unknown key `{key}`"
        elif not isinstance(value, bool):
            yield "`disabled` must be true or false"


def _meaning_faults(row: Mapping[str, Any]) -> Iterator[str]:
    required = ("id",) if row.get("disabled") else ("id", "phrases", "message", "fix", "source")
    yield from (f"`{key}` is missing" for key in required if not row.get(key))
    role = row.get("role", "cause")
    if role not in ROLES:
        yield f"`role` must be one of {', '.join(ROLES)}"
    if role in ("cause", "warning", "harmless") and not row.get("cause") and not row.get("disabled"):
        yield "`cause` is missing"
    if role == "wrapper" and row.get("cause"):
        yield "a wrapper has no `cause`; list what it can hide in `maybe`"
    causes = [*filter(None, [row.get("cause")]), *row.get("maybe", "").split()]
    yield from (f"unknown cause `{cause}`" for cause in causes if cause not in _CAUSES)
    yield from _condition_faults(row)
    for text in (text for key in _PHRASE_KEYS for text in row.get(key, ())):
        yield from _phrase_faults(text)


def _condition_faults(row: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"unknown platform `{name}`" for name in row.get("platform", "").split() if name not in PLATFORMS)
    yield from (f"unknown circumstance `{name}`" for name in row.get("when", "").split() if name not in CIRCUMSTANCES)
    if "gpu_below" in row:
        try:
            Arch.parse(row["gpu_below"])
        except ValueError as error:
            yield f"`gpu_below`: {error}"


def _phrase_faults(text: str) -> Iterator[str]:
    phrase = Phrase(text)
    if len(text) > _MAX_PHRASE or len(phrase.gaps) > _MAX_GAPS:
        yield f"the phrase {text[:40]!r} has over {_MAX_PHRASE} characters or {_MAX_GAPS} gaps"
    elif not phrase.literal and not (phrase.words and all(run.strip() for run in phrase.runs)):
        yield f"the phrase {text!r} needs one whole word, and a word between any two gaps"
