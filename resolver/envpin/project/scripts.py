"""Code that names its own requirements: a script with inline metadata (PEP 723), and a notebook."""

from __future__ import annotations

import re
from pathlib import Path

from envpin.project.commands import Shell
from envpin.project.model import Project
from envpin.project.package import read_package
from envpin.project.pyproject import add_all, read_uv_settings
from envpin.util.errors import InputError
from envpin.util.files import parse_json, parse_toml
from envpin.util.tables import Table

_METADATA = re.compile(r"(?m)^# /// script[ \t]*\n((?:#.*\n)*?)# ///[ \t]*$")
_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|shell|system|script (?:ba)?sh)\b")
_MAGIC = re.compile(
    r"[ \t]*(?:(!+)|%(?=(?:pip|conda|mamba|micromamba|uv|cd|env) )|(?=(?:pip|conda) install ))(.+)", re.S
)
_BRANCHES = re.compile(r"(?m)^\s*(?:else\s*:|elif\b)")


def read_script(project: Project, path: Path) -> None:
    """Read a script's inline metadata. One that has none may be a setup.py under another name."""
    text, label = project.text(path), project.label(path)
    block = _METADATA.search(text)
    if block is None:
        if "# /// script" in text:
            raise InputError(f"{label}: the `# /// script` block has no end", "Close it with the line `# ///`.")
        read_package(project, {"setup.py": path}, project.chosen_extras)
        return
    toml = "\n" * text.count("\n", 0, block.start(1)) + re.sub(r"(?m)^# ?", "", block[1])
    document = Table(parse_toml(toml, label), label, source=toml)
    project.requires_python = document.text("requires-python")
    add_all(project, document, document.texts("dependencies"), path.parent)
    read_uv_settings(project, document, path.parent, ())


def read_notebook(project: Project, path: Path) -> None:
    label, shell = project.label(path), Shell.beside(project, path)
    for number, cell in enumerate(Table({}, label).child("", parse_json(project.text(path), label)).tables("cells"), 1):
        if cell.text("cell_type") == "code":
            _run_cell(shell, "".join(cell.texts("source")).replace("\r\n", "\n"), f"{label}, cell {number}")
    shell.finish()


def _run_cell(shell: Shell, source: str, label: str) -> None:
    if _SHELL_CELL.match(source):
        shell.subshell().run(source, label, 1)
        return
    number, branches = 1, bool(_BRANCHES.search(source))
    for line in re.split(r"(?<!\\)\n", source):
        if magic := _MAGIC.fullmatch(line):
            command = re.sub(r"^env (\w+)[ =]", r"export \1=", magic[2])
            # `!` starts a new shell each time, so its `cd` and `export` do not last.
            runner = shell.subshell() if magic[1] else shell
            runner.run(command, label, number, conditional=branches and line[0] in " \t")
        number += line.count("\n") + 1
