"""Resolve a request within the period of its pins, as far as the matrix dates them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from envpin.matrix.store import Matrix
from envpin.model import Resolution, Target
from envpin.model.finding import by_severity
from envpin.period import dating
from envpin.period.history import Release, releases_in
from envpin.solve.options import Options
from envpin.solve.period import with_record
from envpin.solve.resolve import resolve


def resolve_by_pins(
    requirements: Sequence[Requirement], target: Target, matrix: Matrix, options: Options, today: str
) -> Resolution:
    def history(name: str) -> list[Release]:
        return releases_in(matrix.package_named(name))

    period = dating.date_project(requirements, history, matrix, today=today, python=target.python, caps_count=True)
    options = replace(options, period=period, pythons=dating.pythons_for(period, matrix.pythons, matrix))
    answer = resolve(requirements, target, matrix, with_record(requirements, target, matrix, options))
    return replace(answer, findings=by_severity((*dating.describe(answer.period), *answer.findings)))
