"""What a project's Python files import and call. They are searched as text, which is fast and takes any syntax."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from envpin.util.errors import InputError
from envpin.util.files import read_text

SKIPPED = {"node_modules", "site-packages", "__pycache__", "build", "dist", "wandb", "docs", "doc"}
_MOST_ENTRIES = 100_000
_MOST_FILES = 1_000
_MOST_CHARACTERS = 5_000_000
_LARGEST_FILE = 1_000_000
_NATIVE = (".c", ".cc", ".cpp", ".h", ".hpp", ".cuh", ".pyx", ".so", ".pyd")
VENDORED = re.compile(r"third.?party|3rd.?party|vendor(ed)?|extern(al)?s?|submodules|deps", re.IGNORECASE)
SIDE_FOLDER = re.compile(
    r"tests?|testing|examples?|samples|demos?|benchmarks?|notebooks?|tools|docker|deploy(ment)?|ci|assets|"
    + VENDORED.pattern,
    re.IGNORECASE,
)
_SIDE_SCRIPT = re.compile(
    r"(?i)setup|conftest|noxfile|hubconf|tasks|launcher|cog_.*|tests?_.*|.*_tests?|(export|convert|bench|plot).*"
)
_NOT_CODE = re.compile(
    r'''"""[^"]*(?:"(?!"")[^"]*)*"""|\'\'\'[^']*(?:'(?!'')[^']*)*\'\'\'|"[^"\n]*"|'[^'\n]*'|#[^\n]*''',
)
_IMPORT = re.compile(r"(?m)^([ \t]*)(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\([^()]*\)|(?:[^\n;\\]|\\\n)+)")
_BRACKET = re.compile(r"[()]")
_FORMER_STANDARD = frozenset(
    [
        "aifc",
        "asynchat",
        "asyncore",
        "audioop",
        "cgi",
        "chunk",
        "crypt",
        "distutils",
        "imghdr",
        "imp",
        "lib2to3",
        "pipes",
        "sndhdr",
        "sunau",
        "telnetlib",
        "tomllib",
        "uu",
        "wave",
        "zoneinfo",
        "graphlib",
    ]
)


class Import(NamedTuple):
    name: str
    """Dotted, with what is taken from the module: `a.b.c` for `from a.b import c`."""
    bound: str
    """The name that it gets in the file."""
    is_unconditional: bool


class SourceFiles(NamedTuple):
    """Paths within the project, with forward slashes."""

    python: list[str]
    cuda: list[str]
    native: list[str]
    """Compiled modules, and their other sources."""


def source_files(root: Path) -> SourceFiles:
    """Return a project's Python and CUDA files, shallowest first, outside environments, builds and hidden folders."""
    found, waiting, seen = SourceFiles([], [], []), [""], 0
    for prefix in waiting:
        # One level at a time: before Python 3.12, os.walk overflows the stack in a deep tree.
        _, folders, names = next(os.walk(os.path.join(root, prefix)), ("", [], []))
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            continue
        below = [prefix + name for name in sorted(folders) if name not in SKIPPED and not name.startswith(".")]
        waiting += [f"{path}/" for path in below if not os.path.islink(os.path.join(root, path))]
        found.python.extend(prefix + name for name in sorted(names) if name.endswith(".py"))
        found.cuda.extend(prefix + name for name in sorted(names) if name.lower().endswith(".cu"))
        found.native.extend(prefix + name for name in names if name.endswith(_NATIVE))
        if (seen := seen + len(names) + len(below)) > _MOST_ENTRIES:
            break
    return found


def is_standard(module: str) -> bool:
    """Tell whether some Python has a top-level module of its own."""
    return module in sys.stdlib_module_names or module in _FORMER_STANDARD


def lies_in(path: str, folders: re.Pattern[str]) -> bool:
    return any(map(folders.fullmatch, path.split("/")[:-1]))


class Code:
    """The Python files under `root`. Each is read when a question first needs it, within a budget for them all."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = source_files(root)
        self.is_whole = True
        """False once a file has been passed over for the budget."""
        self._paths = set(self.files.python)
        self._texts: dict[str, str] = {}
        self._imports: dict[str, list[Import]] = {}
        self._characters = 0

    def text(self, path: str) -> str:
        """Return a file without its comments and strings. One that is a link, huge or unreadable is empty."""
        if path not in self._texts:
            if len(self._texts) >= _MOST_FILES or self._characters >= _MOST_CHARACTERS:
                self.is_whole = False
                return ""
            text, file = "", self.root / path
            with suppress(InputError):
                text = read_text(file, _LARGEST_FILE) if os.path.isfile(file) and not os.path.islink(file) else ""
            self._characters += len(text)
            self._texts[path] = _NOT_CODE.sub("", text)
        return self._texts[path]

    def imports(self, path: str) -> list[Import]:
        if path not in self._imports:
            found = self._imports[path] = []
            for indent, module, names in _IMPORT.findall(self.text(path)):
                prefix = module + "." * (module[-1:] not in ("", "."))
                for words in filter(None, map(str.split, re.sub(r"[()\\]", " ", names).split(","))):
                    found.append(Import(prefix + words[0], words[-1], not indent))
        return self._imports[path]

    def files_of(self, name: str, importer: str) -> list[str]:
        """Return the project's files that an import runs."""
        folder, parts = importer.split("/")[:-1], name.lstrip(".").split(".")
        dots = len(name) - len(name.lstrip("."))
        # A module of a package does not see its siblings by their bare names, but a script does.
        beside = [] if "/".join([*folder, "__init__.py"]) in self._paths else [folder]
        for base in [folder[: len(folder) - dots + 1]] if dots else [*beside, [], ["src"]]:
            stems = ("/".join([*base, *parts[:count]]) for count in range(1, len(parts) + 1))
            files = (path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py"))
            if found := [path for path in files if path in self._paths]:
                return found
        return []

    def entry_points(self, named: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the sure entry points, and the likely ones. `named` has the scripts that the README runs.

        Sure are the scripts at the top, and what importing or running a package there starts. Likely are the named
        scripts and, in a library with no such scripts, the other modules directly in its packages.
        """
        has_cog = (self.root / "cog.yaml").is_file()
        scripts, packages, modules = list[str](), list[str](), list[str]()
        likely = [path for path in sorted(named) if path in self._paths]
        for path in islice(self.files.python, 2 * _MOST_FILES):
            *folders, stem = path.removeprefix("src/").removesuffix(".py").split("/")
            if _SIDE_SCRIPT.fullmatch(stem) or lies_in(path, SIDE_FOLDER) or (has_cog and stem == "predict"):
                likely = [other for other in likely if other != path]
            elif not folders:
                scripts.append(path)
            elif len(folders) == 1 and f"{path.rpartition('/')[0]}/__init__.py" in self._paths:
                (packages if stem in ("__init__", "__main__") else modules).append(path)
        return [*scripts, *packages], likely if scripts else [*likely, *modules]

    def side_modules(self) -> list[str]:
        """Return the files directly in the top folders, except those of tests, examples and the like."""
        paths = (path for path in islice(self.files.python, 2 * _MOST_FILES) if not lies_in(path, SIDE_FOLDER))
        shallow = (path for path in paths if path.removeprefix("src/").count("/") == 1)
        return [path for path in shallow if not _SIDE_SCRIPT.fullmatch(path.rpartition("/")[2][:-3])]

    def reached_from(self, entries: Collection[str]) -> list[str]:
        """Return these files, and all of the project's that they always import."""
        files = dict.fromkeys(entries)
        waiting = list(files)
        for path in waiting:
            names = (found.name for found in self.imports(path) if found.is_unconditional)
            for file in (file for name in names for file in self.files_of(name, path) if file not in files):
                files[file] = None
                waiting.append(file)
        return waiting

    def outside_imports(self, paths: Collection[str]) -> dict[str, str]:
        """Return what these files always import from outside the project and Python, each with the first that does."""
        found: dict[str, str] = {}
        # Code that changes the search path can reach any of the project's modules by its bare name.
        is_open = any("sys.path." in self.text(path) for path in paths)
        hidden = {part for path in self.files.python for part in path[:-3].split("/")[:3]} if is_open else set()
        for path in paths:
            for name, _, is_unconditional in self.imports(path):
                top = name.partition(".")[0]
                is_at_hand = is_standard(top) or top in hidden
                if is_unconditional and top and not is_at_hand and name not in found and not self.files_of(name, path):
                    found[name] = path
        return found

    def uses(self, pattern: str) -> bool | None:
        """Tell whether the code names something, as `torch.fft.*` or, for a call, `torch.load(!weights_only)`.

        Return None if it was not found, and some files were not searched.
        """
        wanted, _, absent = pattern.removesuffix(")").partition("(!")
        top, literal = wanted.partition(".")[0], max(re.split(r"[.*]", wanted)[1:] or [wanted], key=len)
        for path in self.readable():
            if literal in (text := self.text(path)) and top in text:
                for name, end in self._references(path, top):
                    if fnmatchcase(name, wanted) and not (absent and _may_pass(absent, text, end)):
                        return True
        return False if self.is_whole else None

    def readable(self) -> Iterator[str]:
        """Yield the files that have been read, and then others until the budget is spent."""
        yield from list(self._texts)
        yield from takewhile(lambda _: self.is_whole, (path for path in self.files.python if path not in self._texts))

    def _references(self, path: str, top: str) -> Iterator[tuple[str, int]]:
        """Yield each full name under the module `top` that a file has, and where it ends."""
        own = [found for found in self.imports(path) if found.name.partition(".")[0] == top]
        meanings = {top: top, **{found.bound: found.name for found in own if found.bound.isidentifier()}}
        yield from ((found.name, 0) for found in own)
        for match in re.finditer(rf"(?<![\w.])({'|'.join(meanings)})((?:\.\w+)*)\b", self.text(path)) if own else ():
            yield meanings[match[1]] + match[2], match.end()


def _may_pass(keyword: str, text: str, start: int) -> bool:
    """Return False only for a call, at `start`, that surely lacks a keyword argument."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start, start + 1000) if text.startswith("(", start) else ():
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return any(sign in text[start : bracket.start()] for sign in (keyword, "**"))
    return True
