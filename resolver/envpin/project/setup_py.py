"""setup.py, read as text."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name

from envpin.project.links import add_requirement
from envpin.project.model import Project
from envpin.project.requirements_file import logical_lines, read_requirements
from envpin.project.static import Script, Text, Unknown, Value, leaves

IMPORTS_TORCH = re.compile(r"^[ \t]*(?:from|import)[ \t]+torch\b", re.MULTILINE)


def read_setup_py(project: Project, path: Path, extras: Collection[str]) -> bool:
    """Read setup.py, and tell whether it lists the dependencies."""
    label = project.label(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            arguments = Script(ast.parse(project.text(path))).arguments
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        project.left_out.append(f"{label}:{getattr(error, 'lineno', 1)}: not Python 3, so the file was not read")
        project.complete = False
        return False
    project.name = project.name or canonicalize_name(_text(arguments.get("name")))
    project.version = project.version or _text(arguments.get("version"))
    project.requires_python = project.requires_python or _text(arguments.get("python_requires"))
    _add(project, arguments.get("install_requires", arguments.get("**", [])), path, "")
    optional = arguments.get("extras_require", {})
    for key, value in optional.items() if isinstance(optional, dict) else ():
        extra, _, marker = key.partition(":")
        if extra and extra != "**":
            project.extras.add(canonicalize_name(extra))
        if not extra or canonicalize_name(extra) in extras:
            _add(project, value, path, marker)
    return "install_requires" in arguments


def _text(value: Value | None) -> str:
    return value.value if isinstance(value, Text) else ""


def _add(project: Project, value: Value, path: Path, marker: str) -> None:
    label = project.label(path)
    for leaf in leaves(value):
        if isinstance(leaf, Unknown):
            _read_mentioned(project, leaf, path)
            continue
        for _, line in logical_lines(leaf.value):
            text, _, own = line.partition(";")
            markers = " and ".join(f"({part})" for part in (own, leaf.marker, marker) if part.strip())
            add_requirement(project, f"{text} ; {markers}" if markers else text, f"{label}:{leaf.line}", path.parent)


def _read_mentioned(project: Project, value: Unknown, path: Path) -> None:
    """Read the requirements files that a computed value names."""
    words = [word for word in value.mentions if re.fullmatch(r"[\w./-]{1,200}", word)]
    folders = [path.parent, *(path.parent / word for word in words if os.path.isdir(path.parent / word))]
    files = []
    for word in words:
        if word.endswith((".txt", ".in", ".pip")) and not re.search("version|readme|licen|cmake", word.lower()):
            files += [folder / word for folder in folders if os.path.isfile(folder / word)][-1:]
    for file in files:
        read_requirements(project, file)
    if not files:
        project.complete = False
        project.left_out.append(f"{project.label(path)}:{value.line}: requirements that only running it would tell")
