"""The facts of `matrix/periods.toml`, which describes each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from envpin.matrix.rows import Row, words
from envpin.matrix.store import Matrix
from envpin.model.period import days_after


class PeriodFacts(NamedTuple):
    active_days: int
    settle_days: int
    old_days: int
    retreat_days: int
    python_days: int
    ahead_days: int
    behind_days: int
    tight_days: int
    current: tuple[str, ...]
    stable: tuple[str, ...]
    tightly_bound: tuple[str, ...]
    earliest: Mapping[str, str]
    pythons: Mapping[str, str]
    upheaval: Sequence[Row]

    def settled(self, name: str, day: str) -> str:
        """Return the day to take a package from, for a period that ends on `day`."""
        rows = (row for row in self.upheaval if row["package"] == name and row["from"] <= day < row["until"])
        return next((days_after(row["from"], -1) for row in rows), day)


@lru_cache(maxsize=8)
def period_facts(matrix: Matrix) -> PeriodFacts:
    merged = matrix.merged("periods.toml")
    if not merged.keys() >= set(PeriodFacts._fields):  # A base matrix from an earlier release.
        merged = {**matrix.bundled_documents("periods.toml")[0], **merged}
    lists = {key: words(merged[key]) for key in ("current", "stable", "tightly_bound")}
    return PeriodFacts._make(lists.get(key, merged[key]) for key in PeriodFacts._fields)
