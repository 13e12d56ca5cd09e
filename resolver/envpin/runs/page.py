"""A report as one HTML file that loads nothing. Its data is inert JSON, which the script shows only as text."""

from __future__ import annotations

import base64
import hashlib
import json
from pathlib import Path
from string import Template

from envpin.matrix.gpus import all_gpus
from envpin.runs.report import Report, SetStatus
from envpin.util.redact import redact

_TEMPLATES = Path(__file__).parent / "templates"
_OLDEST_BRANCH = 450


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
    html, style, script = ((_TEMPLATES / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    data = json.dumps(report_data(report), separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:"
    return Template(html).substitute(policy=policy, style=style, script=script, data=data)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
