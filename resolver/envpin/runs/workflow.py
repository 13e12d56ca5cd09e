"""Write the nightly GitHub Actions workflow: envpin's own, or a project's with its overlay."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from textwrap import indent

from envpin.matrix.cells import FILE, parse_runner
from envpin.matrix.schema import FLEET_RUNNER, FORMAT, faults
from envpin.matrix.store import Matrix
from envpin.matrix.targets import make_target, parse_number
from envpin.project.read import read_project
from envpin.runs import OVERLAY
from envpin.util import toml_text
from envpin.util.errors import InputError
from envpin.util.files import read_text, write_atomic
from envpin.util.guard import inside
from envpin.util.redact import redact

_CHECKOUT = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1"
_UPLOAD = "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1"
_DOWNLOAD = "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1"
_SETUP_UV = "astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0"
_TEMPLATES = Path(__file__).parent / "templates"
WORKFLOW = ".github/workflows/envpin-nightly.yml"
_RUNNER = re.compile(r"(?P<label>[^=]+)=(?P<gpu>[^@]+)(?:@(?P<driver>.+))?")


def runner_row(text: str, matrix: Matrix) -> dict[str, str]:
    match = _RUNNER.fullmatch(text)
    if not match:
        raise InputError(f"{text!r} is not a runner", "Write LABEL=GPU or LABEL=GPU@DRIVER, as in gpu-a100=a100@535.")
    row = {key: value.strip() for key, value in match.groupdict().items() if value}
    for fault in faults(row, FLEET_RUNNER):
        raise InputError(f"--runner {text}: {fault.text}", "Write it as in gpu-a100=a100@535.")
    parse_runner(row, matrix)
    return row


def cells_file(gpus: Sequence[str], pythons: Sequence[str], runners: Sequence[str], matrix: Matrix) -> str:
    rows = [runner_row(text, matrix) for text in runners]
    if not gpus and not rows:
        hint = "Give --runner LABEL=GPU@DRIVER for each runner, or --gpu if you have none."
        raise InputError("no GPU is named", hint)
    make_target(matrix, gpus)
    head = "# What the nightly loop runs for this project. See envpin's docs/nightly.md."
    keys = {"format": FORMAT, "project": "..", "gpus": gpus, "drivers": [], "requests": [], "coverage": []}
    keys["pythons"] = [str(parse_number("python", text).first(2)) for text in pythons]
    tables = [toml_text.table("[[runner]]", row) for row in rows]
    return "\n".join([toml_text.table(head, keys if rows else {**keys, "runner": []}), *tables])


def installed_from() -> str:
    """Return a requirement for this very envpin, if it came from a repository that needs no login."""
    origin = json.loads(distribution("envpin").read_text("direct_url.json") or "{}")
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    return f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs and url.startswith("https://") and redact(url) == url else ""


def init(root: Path, cells: str, source: str, budget: int, *, force: bool) -> list[Path]:
    """Write the overlay and the workflow, and return their paths. Nothing is written unless all can be."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory", "Name the root of the project's repository.")
    if "${{" in source or redact(source) != source or not source.isprintable():
        hint = "Leave --source out, and set the repository variable ENVPIN_SOURCE."
        raise InputError("--source holds credentials, an expression or a line break", hint)
    read_project(root)
    files = {
        inside(root, f"{OVERLAY}/{FILE}"): cells,
        inside(root, f"{OVERLAY}/.gitignore"): ".lock\n.*.tmp\n",
        inside(root, WORKFLOW): project_workflow(source, budget),
    }
    for path, text in files.items():
        if path.exists() and not force and read_text(path) != text:
            raise InputError(f"{path} exists and differs", "Give --force to replace it.")
    for path, text in files.items():
        write_atomic(path, text)
    return list(files)


def own_workflow() -> str:
    """Return the text of `.github/workflows/nightly.yml`."""
    run = 'nox -s "cell($CELL)" --'
    return _render(MATRIX="matrix", BUDGET="40", VARIABLES="", INSTALL="--editable . nox", RUN=run)


def project_workflow(source: str, budget: int) -> str:
    """Return a project's workflow. `source` is a pip requirement for envpin; the default is a repository variable."""
    spelled = json.dumps(source) if source else "${{ vars.ENVPIN_SOURCE }}"
    return _render(
        MATRIX=OVERLAY,
        BUDGET=str(budget),
        VARIABLES=f"  ENVPIN_MATRIX: {OVERLAY}\n  ENVPIN_SOURCE: {spelled}\n",
        INSTALL='-- "${ENVPIN_SOURCE:?set this repository variable to a pip requirement for envpin}"',
        RUN='envpin matrix run "$CELL"',
    )


def _render(**values: str) -> str:
    text = (_TEMPLATES / "nightly.yml").read_text("utf-8")
    for steps in (_TEMPLATES / "steps").glob("*.yml"):
        text = text.replace(f"@{steps.stem.upper()}@", indent(steps.read_text("utf-8").strip(), " " * 6))
    values.update(CHECKOUT=_CHECKOUT, UPLOAD=_UPLOAD, DOWNLOAD=_DOWNLOAD, SETUP_UV=_SETUP_UV)
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text.replace("@VARIABLES@\n", "@VARIABLES@"))


if __name__ == "__main__":
    print(own_workflow(), end="")
