"""pip's requirements format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from envpin.index.model import Index
from envpin.index.urls import index_location
from envpin.model.requirements import parse_requirement
from envpin.project.links import add_requirement, parse_link
from envpin.project.model import Dependency, Project
from envpin.project.pip_options import IN_FILE, parse_options
from envpin.util.errors import InputError
from envpin.util.redact import excerpt
from envpin.util.variables import destinations, expand

_COMMENT = re.compile(r"(?:^|\s)#.*")
_INVISIBLE = re.compile("[\ufeff\u200b]")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}|md5:[0-9a-f]{32}")
_PIN_OR_TORCH = re.compile(r"[A-Za-z][\w.\[\],-]*[=<>~!]=?\d\S*|torch[\w-]*", re.IGNORECASE)
_BARE_NAME = re.compile(r"[A-Za-z][\w.-]*")
_ROLES = {"--index-url": "default", "--extra-index-url": "extra", "--find-links": "links"}
_DEEPEST = 50


def read_requirements(project: Project, path: Path) -> None:
    RequirementsReader(project).file(path)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines without comments, joined at backslashes, each with the number of its first line."""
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
    """Adds the lines of requirements files to a project, following their includes."""

    project: Project
    _open: list[Path] = field(default_factory=list)
    _done: set[tuple[Path, bool]] = field(default_factory=set)

    def file(self, path: Path, origin: str = "", *, constraints: bool = False) -> None:
        """Read a file; `origin` is the line that includes it."""
        with self.reading(path, origin) as real:
            if (real, constraints) in self._done:
                return
            self._done.add((real, constraints))
            try:
                text = self.project.text(path)
            except InputError as error:
                raise InputError(f"{origin}: {error.message}" if origin else error.message, error.hint) from None
            path = Path(os.path.abspath(path))
            label = self.project.label(path)
            for number, line in logical_lines(text):
                self.line(line, f"{label}:{number}", path.parent, constraints=constraints)

    @contextmanager
    def reading(self, path: Path, origin: str = "") -> Iterator[Path]:
        """Count a file as open for the block, so that including it again is a cycle. Yield its real path."""
        real = Path(os.path.realpath(path))
        if real in self._open or len(self._open) > _DEEPEST:
            chain = " -> ".join(self.project.label(step) for step in (*self._open, real))
            problem = "an include cycle" if real in self._open else "includes nested too deeply"
            raise InputError(f"{origin}: {problem}: {chain}", "Remove one of these -r or -c lines.")
        if (absolute := Path(os.path.abspath(path))) not in self.project.files:
            self.project.files.append(absolute)
        self._open.append(real)
        yield real
        self._open.pop()

    def line(self, line: str, origin: str, folder: Path, *, constraints: bool = False) -> None:
        self.project.noticed += [f"{origin} sends the value of {name} to {host}" for name, host in destinations(line)]
        line = expand(line, origin, strict=not self.project.pins_only)
        start = re.search(r"(?:^|\s)-(?:-|[A-Za-z])", line)
        text = line[: start.start()] if start else line
        options = _options(line[start.start() :] if start else "", origin)
        hashes = [_hash(value, origin) for name, value in options if name == "--hash"]
        if text and constraints:
            self._constraint(text, origin, folder, hashes)
        elif text:
            for written in _requirements_in(text, before_index=any(name in _ROLES for name, _ in options)):
                add_requirement(self.project, written, origin, self._base(written, folder), hashes=hashes)
        elif hashes:
            raise InputError(f"{origin}: --hash follows no requirement", "End the line before it with a backslash.")
        for name, value in options:
            self.option(name, value, origin, folder)
            if name == "--no-build-isolation" and text:
                self.project.no_isolation.append(canonicalize_name(re.split(r"[^\w.-]", text)[0]))

    def _base(self, text: str, folder: Path) -> Path:
        """Return where a relative path starts: the project's root, as for pip, unless only `folder` has it."""
        root, path = self.project.root or folder, re.split(r"[\[;]", text)[0].strip()
        return folder if folder != root and os.path.exists(folder / path) and not os.path.exists(root / path) else root

    def _constraint(self, text: str, origin: str, folder: Path, hashes: list[str]) -> None:
        if parse_link(text, origin, folder):
            self.project.left_out.append(f"{origin}: a constraint that is a URL or a path")
            return
        requirement = parse_requirement(text, origin)
        requirement.extras = set()
        self.project.constraints.append(Dependency(requirement, origin, tuple(hashes)))

    def option(self, name: str, value: str, origin: str, folder: Path) -> None:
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
        elif name == "--pre" or (name, value) == ("--all-releases", ":all:"):
            project.prereleases = True
        elif name == "--no-index":
            project.no_index = True
        elif name not in ("--hash", "--require-hashes", "--no-build-isolation"):
            project.left_out.append(f"{origin}: the option {name}")


def _options(text: str, origin: str) -> list[tuple[str, str]]:
    options: list[tuple[str, str]] = []
    for name, value in parse_options(_WORD.findall(text), IN_FILE, origin):
        if name:
            options.append((name, value))
        elif options[-1][0] == "--editable":
            options[-1] = ("--editable", f"{options[-1][1]} {value}")
        else:
            raise InputError(f"{origin}: {excerpt(value)} is not an option of pip's", "Correct or remove it.")
    return [(name, _unquoted(value)) for name, value in options]


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'" else word


def _requirements_in(text: str, *, before_index: bool) -> list[str]:
    """Return the requirements on a line: one, or the several that were copied from an install command."""
    words = [_unquoted(word) for word in text.split()]
    pasted = all(_PIN_OR_TORCH.fullmatch(word) or (before_index and _BARE_NAME.fullmatch(word)) for word in words)
    return words if pasted and len(words) > 1 and ";" not in text else [text]


def _hash(value: str, origin: str) -> str:
    if not _HASH.fullmatch(value.lower()):
        raise InputError(f"{origin}: {excerpt(value)} is not a hash", "Write it as --hash=sha256: and 64 hex digits.")
    return value.lower()
