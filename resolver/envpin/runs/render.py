"""Show a report: as a table of sets by GPUs, as Markdown, or as one HTML file that loads nothing."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from envpin.matrix.gpus import all_gpus
from envpin.model.evidence import Record
from envpin.runs.report import Report, SetStatus
from envpin.util.redact import redact

LEGEND = (
    "ran: kernels passed on such a GPU. built: installed, checked on the CPU and compiled for it. "
    "inspected, declared: not run for it. -: does not fit."
)
_TEMPLATES = Path(__file__).parent / "templates"
_OLDEST_BRANCH = 450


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


def markdown(report: Report, driver: int | None) -> str:
    entries = report.recorded()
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


def _entry_data(entry: SetStatus) -> dict[str, object]:
    failures = [
        {"archs": run.archs, "about": f"{run.when[:10]}, {run.hardware}, {run.cause}"}
        | {"summary": redact(run.summary), "log": redact(run.log)}
        for run in entry.failures[:5]
    ]
    last = entry.records[-1] if entry.records else None
    return {
        "title": entry.title,
        "python": entry.python,
        "platform": entry.platform,
        "cuda": entry.cuda,
        "driver": entry.min_driver,
        "install": entry.install,
        "date": last and last.when[:10],
        "steps": entry.steps,
        "failures": failures,
    }


def report_data(report: Report) -> dict[str, object]:
    others = [gpu for gpu in all_gpus(report.matrix.documents("gpus.toml")) if not gpu.platform]
    branches = reversed(report.matrix.cuda.branches)
    gpus = {gpu.name: str(gpu.sm) for gpu in (*report.gpus.values(), *others) if str(gpu.sm) in report.gpus}
    return {
        "harvested": report.matrix.harvested,
        "gpus": list(gpus.items()),
        "first": report.first_gpu,
        "drivers": [[branch, str(cuda)] for branch, cuda in branches if branch >= _OLDEST_BRANCH],
        "sets": [_entry_data(entry) for entry in report.everything()],
    }


def page(report: Report) -> str:
    """Return the HTML page. Its data is inert JSON, which the script shows only as text."""
    html, style, script = ((_TEMPLATES / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    data = json.dumps(report_data(report), separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:"
    return Template(html).substitute(policy=policy, style=style, script=script, data=data)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
