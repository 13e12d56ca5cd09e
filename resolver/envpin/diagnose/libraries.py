"""The NVIDIA wheel that holds a shared library which a log says is missing."""

from __future__ import annotations

import re
from collections.abc import Iterable
from posixpath import basename, dirname

from packaging.version import Version

from envpin.compat.context import Context
from envpin.diagnose.installation import Installation
from envpin.diagnose.remedy import Remedy
from envpin.matrix.rows import words
from envpin.model import Build
from envpin.util.command_line import shell_line

_LIBRARY = re.compile(r"(?<![\w/\\.])(?:lib\w{1,60}\.so\.\d{1,2}|\w{1,60}\.dll)\b")
_APART = "nvidia-libraries"


def library_remedy(line: str, builds: Iterable[Build], here: Installation, context: Context) -> Remedy:
    """Return the command that installs the wheel, unless a framework has brought it, and puts it on the path."""
    windows, cuda = here.installer.on_windows, context.target.cuda
    rows = [row for document in context.matrix.with_bundled("libraries.toml") for row in document.get("wheel", ())]
    wanted = _LIBRARY.findall(line)
    holding = [
        (row["package"], Version(row["version"]).major, dirname(path))
        for row in rows
        for path in words(row["files"])
        if basename(path) in wanted and (row["platform"] == "windows") == windows
    ]
    if not holding:
        return Remedy()
    needs = [
        need for build in builds for name in {name for name, *_ in holding} for need in context.required(build, name)
    ]
    brought = {need.name for need in needs}
    suffix = f"-cu{cuda.parts[0]}" if cuda else "-"
    name, major, directory = min(holding, key=lambda found: (found[0] not in brought, not found[0].endswith(suffix)))
    pin = f"{name}>={major},<{major + 1}"
    clashes = any((need.specifier & pin.removeprefix(name)).is_unsatisfiable() for need in needs if need.name == name)
    pins: list[str]
    if clashes or (name in here.versions and here.versions[name].major != major):
        # In the environment itself, it would replace the release that the framework needs.
        steps = [here.installer.command("install", "--no-deps", "--target", _APART, pin)]
        root, pins = f"%CD%\\{_APART}" if windows else f"$PWD/{_APART}", []
    else:
        is_there = name in brought or name in here.versions
        steps, pins = ([], []) if is_there else ([here.installer.command("install", pin)], [pin])
        python = [here.installer.python or "python", "-c", 'import sysconfig; print(sysconfig.get_path("purelib"))']
        root = here.site if windows else f"$({shell_line(python, windows=False)})"
    if not windows:
        steps.append(f'export LD_LIBRARY_PATH="{root}/{directory}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    elif root:
        steps.append('set "PATH={};%PATH%"'.format(f"{root}/{directory}".replace("/", "\\")))
    return Remedy(tuple(pins), " && ".join(steps) or None)
