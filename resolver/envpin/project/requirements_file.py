"""pip's requirements format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from envpin.index.model import Index
from envpin.index.urls import index_location
from envpin.project.links import add_requirement, parse_link
from envpin.project.model import Dependency, Project
from envpin.project.requirement import parse_requirement
from envpin.util.errors import InputError
from envpin.util.files import read_text
from envpin.util.redact import excerpt
from envpin.util.variables import destinations, expand

_COMMENT = re.compile(r"(?:^|\s)#.*")
_INVISIBLE = re.compile("[\ufeff\u200b]")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}|md5:[0-9a-f]{32}")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ROLES = {"--index-url": "default", "--extra-index-url": "extra", "--find-links": "links"}
_IGNORED_WITH_VALUE = ("--trusted-host", "--use-feature", "--config-settings", "--global-option", "--install-option")
_WITH_VALUE = {*_SHORT.values(), *_ROLES, *_IGNORED_WITH_VALUE, "--hash", "--no-binary", "--only-binary"}
_IGNORED_FLAGS = ("--prefer-binary", "--no-deps", "--no-cache-dir", "--upgrade", "-u")
_FLAGS = {*_IGNORED_FLAGS, "--pre", "--no-index", "--require-hashes", "--no-build-isolation"}
_DEEPEST = 50


def read_requirements(project: Project, path: Path) -> None:
    RequirementsReader(project).file(path)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined at backslashes, each with the number of its first line."""
    parts: list[str] = []
    for number, raw in enumerate([*_INVISIBLE.sub("", text).split("\n"), ""], 1):
        line = _COMMENT.sub("", raw).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join("".join(parts).split()):
                yield number - len(parts) + 1, joined
            parts = []


@dataclass
class RequirementsReader:
    project: Project
    _open: list[Path] = field(default_factory=list)
    _done: set[tuple[Path, bool]] = field(default_factory=set)

    def file(self, path: Path, origin: str = "", *, constraints: bool = False) -> None:
        """Read a file; `origin` is the line that includes it."""
        real = Path(os.path.realpath(path))
        if real in self._open or len(self._open) > _DEEPEST:
            chain = " -> ".join(self.project.label(step) for step in (*self._open, real))
            problem = "an include cycle" if real in self._open else "includes nested too deeply"
            raise InputError(f"{origin}: {problem}: {chain}", "Remove one of these -r or -c lines.")
        if (real, constraints) in self._done:
            return
        try:
            text = read_text(path, coding_line=True)
        except InputError as error:
            raise InputError(f"{origin}: {error.message}" if origin else error.message, error.hint) from None
        path = Path(os.path.abspath(path))
        if path not in self.project.files:
            self.project.files.append(path)
        self._done.add((real, constraints))
        self._open.append(real)
        label = self.project.label(path)
        for number, line in logical_lines(text):
            self.line(line, f"{label}:{number}", path.parent, constraints=constraints)
        self._open.pop()

    def line(self, line: str, origin: str, folder: Path, *, constraints: bool = False) -> None:
        self.project.noticed += [f"{origin} sends the value of {name} to {host}" for name, host in destinations(line)]
        line = expand(line, origin, strict=not self.project.pins_only)
        start = re.search(r"(?:^|\s)-(?:-|[A-Za-z])", line)
        text = line[: start.start()] if start else line
        options = list(_options(line[start.start() :] if start else "", origin))
        hashes = [_hash(value, origin) for name, value in options if name == "--hash"]
        if text and constraints:
            self._constraint(text, origin, folder, hashes)
        elif text:
            add_requirement(self.project, text, origin, self._base(text, folder), hashes=hashes)
        elif hashes:
            raise InputError(f"{origin}: --hash follows no requirement", "End the line before it with a backslash.")
        for name, value in options:
            self._option(name, value, origin, folder)
            if name == "--no-build-isolation" and text:
                self.project.no_isolation.append(canonicalize_name(re.split(r"[^\w.-]", text)[0]))

    def _base(self, text: str, folder: Path) -> Path:
        """pip reads paths from where it is run, which is the project's root; some authors mean the file's folder."""
        root, path = self.project.root or folder, re.split(r"[\[;]", text)[0].strip()
        return folder if os.path.exists(folder / path) and not os.path.exists(root / path) else root

    def _constraint(self, text: str, origin: str, folder: Path, hashes: list[str]) -> None:
        if parse_link(text, origin, folder):
            self.project.left_out.append(f"{origin}: a constraint that is a URL or a path")
            return
        requirement = parse_requirement(text, origin)
        requirement.extras = set()
        self.project.constraints.append(Dependency(requirement, origin, tuple(hashes)))

    def _option(self, name: str, value: str, origin: str, folder: Path) -> None:
        project = self.project
        if name in ("--requirement", "--constraint"):
            if "://" in value:
                raise InputError(f"{origin}: includes a URL", "Save that file in the project and include the copy.")
            self.file(folder / value.replace("\\", "/"), origin, constraints=name == "--constraint")
        elif name == "--editable":
            add_requirement(project, value, origin, self._base(value, folder), editable=True)
        elif name in _ROLES:
            project.indexes.append(Index(index_location(value, origin, folder), _ROLES[name]))
        elif name in ("--no-binary", "--only-binary"):
            names = project.no_binary if name == "--no-binary" else project.only_binary
            names.extend(word for word in value.lower().split(",") if word and word != ":none:")
        elif name == "--pre":
            project.prereleases = True
        elif name == "--no-index":
            project.no_index = True
        elif name in _IGNORED_WITH_VALUE or name in _IGNORED_FLAGS:
            project.left_out.append(f"{origin}: the option {name}")


def _options(text: str, origin: str) -> Iterator[tuple[str, str]]:
    words = _WORD.findall(text)[::-1]
    while words:
        word = words.pop()
        name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:].lstrip("="))
        name = _SHORT.get(name.lower(), name.lower())
        if name not in _WITH_VALUE and name not in _FLAGS:
            raise InputError(f"{origin}: {excerpt(word)} is not an option of pip's", "Correct or remove it.")
        if name in _WITH_VALUE and not value:
            if not words:
                raise InputError(f"{origin}: {name} needs a value", "Give one, or remove the line.")
            value = words.pop()
        while name == "--editable" and words and not words[-1].startswith("-"):
            value += " " + words.pop()
        if "\0" in value:
            raise InputError(f"{origin}: the value of {name} is not text", "Correct that line.")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        yield name, value[1:-1] if quoted else value


def _hash(value: str, origin: str) -> str:
    if not _HASH.fullmatch(value.lower()):
        raise InputError(f"{origin}: {excerpt(value)} is not a hash", "Write it as --hash=sha256: and 64 hex digits.")
    return value.lower()
