"""A report as a table of sets by GPUs, for a terminal or for Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from envpin.model.evidence import Record
from envpin.runs.report import Report, SetStatus

LEGEND = (
    "ran: kernels passed on such a GPU. built: installed, checked on the CPU and compiled for it. "
    "inspected, declared: not run for it. -: does not fit."
)


def grid(report: Report, entries: Sequence[SetStatus], driver: int | None) -> tuple[list[str], list[list[str]]]:
    names = [re.sub(r"^(GeForce|Tesla) ", "", gpu.name) for gpu in report.gpus.values()]
    rows = [
        [entry.records[-1].cell, entry.cuda, *(entry.state(arch, driver) or "-" for arch in report.gpus)]
        for entry in entries
    ]
    return ["cell", "CUDA", *names], rows


def failures(entries: Sequence[SetStatus]) -> list[Record]:
    """Return the latest open failure of each set, Python and group of architectures."""
    latest = {
        (record.stack, record.python, record.archs): record for entry in entries for record in entry.failures[::-1]
    }
    return list(latest.values())


def markdown(report: Report, entries: Sequence[SetStatus], driver: int | None) -> str:
    header, rows = grid(report, entries, driver)
    lines = [_row(header), "|---" * len(header) + "|", *map(_row, rows), "", LEGEND] if rows else ["No set was run."]
    for record in failures(entries):
        lines += ["", f"### {_escaped(record.cell)} failed", "", f"{record.cause}, on {_escaped(record.hardware)}:", ""]
        lines += _fenced(f"{record.summary}\n\n{record.log}")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|@#&!~]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], text)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _fenced(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence]
