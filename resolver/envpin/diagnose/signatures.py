"""Known wordings of errors, from `signatures/*.toml` in every layer of the matrix. See docs/diagnose.md."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.model import Arch
from envpin.model.requirements import parse_stored

CODE_FAULTS = frozenset({"device-placement", "index-out-of-range", "out-of-memory", "shape-or-dtype", "user-code"})
OUTSIDE_FAULTS = frozenset({"network", "disk", "daemon"})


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
    fix_on_windows: str = ""
    pins: tuple[tuple[Requirement, ...], ...] = ()
    """The ways out, best first."""

    @property
    def conditions(self) -> int:
        of_the_machine = (self.platform, self.installed, self.gpu_below, self.when, self.cleared)
        return sum(map(bool, (self.beside, self.frame, *of_the_machine)))


def load_signatures(matrix: Matrix) -> tuple[Signature, ...]:
    """Return all signatures. A later layer replaces one with the same id, or removes it with `disabled = true`."""
    documents = matrix.documents_in("signatures").values()
    rows = {row["id"]: row for document in documents for row in document.get("signature", ())}
    return tuple(_signature(row) for row in rows.values() if not row.get("disabled"))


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
        fix_on_windows=row.get("fix_on_windows", ""),
        pins=tuple(tuple(map(parse_stored, way.split())) for way in row.get("pins", ())),
    )
