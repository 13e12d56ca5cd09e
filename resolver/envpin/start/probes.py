"""What the start check tries: which of a project's files, and how each is started."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from envpin.project.code import Code

MOST_FILES = 150


class Probe(NamedTuple):
    kind: Literal["file", "import", "use", "kernel", "verify"]
    subject: str
    """A path in the project, a distribution, a smoke check or a command."""
    arguments: tuple[str, ...] = ()
    is_main: bool = True
    """Whether the verdict hangs on it."""

    @property
    def is_repaired(self) -> bool:
        """Whether a fault in it is worth a repair. One in a stray script of a side folder is not."""
        return self.is_main or self.kind != "file" or self.arguments[1] != "stray"

    @property
    def name(self) -> str:
        return self.subject if self.kind == "file" else f"{self.kind}:{self.subject}"


def file_probes(code: Code, named: Collection[str], commands: Collection[str]) -> list[Probe]:
    """Return the entry points, then the side modules.

    `named` has the scripts that the README runs, and `commands` the modules of the package's console scripts.
    """
    sure, likely = code.entry_points(named)
    scripts = [path for module in commands for path in code.files_of(module, "")[-1:]]
    main = dict.fromkeys([*sorted(sure, key=lambda path: path not in named), *scripts, *likely])
    paths = [
        path
        for path in dict.fromkeys([*main, *code.side_modules()])
        if code.imports(path) or (path in sure and code.text(path).strip())
    ]
    imported = {
        file for path in code.readable() for found in code.imports(path) for file in code.files_of(found.name, path)
    }
    # Only a module that the project itself imports is known to be fit for that. Any other may do its work at once.
    importable = {path for path in imported - {*named} if "/" in path.removeprefix("src/")}
    return [_probe(code, path, path in importable, path in main) for path in paths[:MOST_FILES]]


def _probe(code: Code, path: str, is_importable: bool, is_main: bool) -> Probe:
    top = "src" if path.startswith("src/") and "src/__init__.py" not in code.files.python else ""
    top = "" if any(found.name.startswith("src.") for found in code.imports(path)) else top
    *folders, stem = path.removeprefix(f"{top}/").removesuffix(".py").split("/")
    search = list(dict.fromkeys([*_own_folder(code, path), top, ""]))
    if _climbs_to_the_root(code, path):  # The checkout is itself a package, as a plugin is.
        folders, search = [re.sub(r"\W|^(?=\d)", "_", code.root.name), *path.split("/")[:-1]], [*search, ".."]
    elif search[0] != top:
        folders = []
    if stem == "__init__" and folders:
        return Probe("file", path, (".".join(folders), "import", *search), is_main)
    folder = path.rpartition("/")[0]
    side = "module" if folder == "scripts" or f"{folder}/__init__.py" in code.files.python else "stray"
    role = "import" if is_importable and stem != "__main__" else "main" if is_main else side
    return Probe("file", path, (".".join([*folders, stem]), role, *search), is_main)


def _climbs_to_the_root(code: Code, path: str) -> bool:
    return any(
        found.is_unconditional and found.name.startswith("." * (file.count("/") + 1))
        for file in code.reached_from([path])
        for found in code.imports(file)
    )


def _own_folder(code: Code, path: str) -> Iterator[str]:
    """Yield a script's folder if it imports a neighbour by its bare name, as only running it by its path allows."""
    folder, names = path.rpartition("/")[0], [found.name for found in code.imports(path)]
    if folder and not path.endswith("__init__.py") and not any(name.startswith(".") for name in names):
        files = (file for name in names for file in code.files_of(f".{name}", path) if not code.files_of(name, ""))
        if any(file != path for file in files):
            yield folder
