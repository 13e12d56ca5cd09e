"""The install commands in a project's README, install scripts and Dockerfile. They are untrusted text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from envpin.index.model import Index
from envpin.project.commands import Shell
from envpin.project.dockerfile import read_dockerfile
from envpin.project.model import Dependency, Link, Project
from envpin.util.errors import InputError

_MANUAL = re.compile(r"(?:readme(?:[_.-]en)?|install(?:ation)?|setup|usage|getting.started)(?:\.(?:md|rst|txt))?")
_SCRIPT = re.compile(r"(?:.*(?:install|setup).*|env|environment)\.sh")
_COMMAND = re.compile(
    r"[ \t>]*(?:[!%$][ \t]?)?((?:\w+=\S+ +)*(?:sudo|pip[\d.]*|python[\d.]*|uv|conda|mamba|micromamba|cd) .*)"
)
_INLINE = re.compile(r"`((?:python[\d.]* -m |uv )?pip[\d.]* install [^`]{1,500})`")
_RUNS = re.compile(r"([\w./-]{1,200})\.py\b|-m ([\w.]{1,200})")
_BUILDS = re.compile(r"python[\d.]* [\w./-]{0,200}setup\.py (?:build\w*|develop|install)(?: --[\w-]{1,30}){0,3}")
_LONGEST_LINE = 5_000
_MOST_COMMANDS = 300


@dataclass
class Instructions:
    """What the commands ask for. Of two mentions of a package, the first stands."""

    packages: dict[str, Dependency] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """Those that only a branch of a script, or a sentence, installs."""
    links: dict[Link, bool] = field(default_factory=dict)
    """Each URL, and whether it is optional."""
    indexes: list[Index] = field(default_factory=list)
    python: str = ""
    scripts: set[str] = field(default_factory=set)
    """The Python files that the manuals run."""
    builds: list[str] = field(default_factory=list)
    """The commands with which the manuals build something in the checkout."""

    def add(self, step: Project, *, optional: bool) -> None:
        for dependency in step.dependencies:
            name = dependency.name
            if name not in ("pip", "uv") and (name not in self.packages or (name in self.optional and not optional)):
                self.packages[name] = dependency
                self.optional = self.optional | {name} if optional else self.optional - {name}
        self.links.update({replace(link, editable=False): optional for link in step.links if "://" in link.location})
        self.indexes += step.indexes


@dataclass
class _Collector(Shell):
    """A shell that takes every branch, and passes over a command that it cannot read."""

    found: Instructions = field(default_factory=Instructions)
    commands: list[bool] = field(default_factory=list)
    """Whether each install command so far was under a condition."""

    def _command(self, words: list[str], origin: str, conditional: bool) -> None:
        if len(self.commands) < _MOST_COMMANDS and not {"install", "create"}.isdisjoint(words):
            self.commands.append(conditional)
            with suppress(InputError):
                super()._command(words, origin, conditional=False)
            self.found.python = self.found.python or self.project.python

    def install(self, step: Project, *, upgrade: bool = False, reinstall: bool = False) -> None:
        self.found.add(step, optional=self.commands[-1])


def read_instructions(root: Path) -> Instructions:
    found = Instructions()
    for path in _files(root):
        # Variables in its URLs stay as they are written.
        scratch, name = Project(root=root, pins_only=True), path.name.lower()
        shell = _Collector(scratch, root.resolve(), "/project", [("/project", root.resolve())], found=found)
        with suppress(InputError):
            if name == "dockerfile":
                read_dockerfile(scratch, path)
                found.add(scratch, optional=bool(found.packages))
            elif name.endswith(".sh"):
                shell.run(scratch.text(path), scratch.label(path), 1)
            else:
                _read_manual(shell, scratch.text(path), scratch.label(path))
    return found


def _files(root: Path) -> Iterator[Path]:
    """Yield the README first, then other manuals, scripts and the Dockerfile."""
    folders = [folder for folder in (root, root / "docs", root / "scripts", root / "docker") if not folder.is_symlink()]
    paths = [
        path for folder in folders for path in sorted(folder.glob("*")) if path.is_file() and not path.is_symlink()
    ]
    manuals = [path for path in paths if _MANUAL.fullmatch(path.name.lower())]
    yield from (path for path in manuals if path.parent == root and path.name.lower().startswith("readme"))
    yield from (path for path in manuals if not path.name.lower().startswith("readme"))
    yield from (path for path in paths if _SCRIPT.fullmatch(path.name.lower()))
    yield from (path for path in paths if path.name.lower() == "dockerfile")


def _read_manual(shell: _Collector, text: str, label: str) -> None:
    number = 1
    for line in re.split(r"(?<!\\)\n", text):
        if len(line) <= _LONGEST_LINE:
            if command := _COMMAND.fullmatch(line.replace("\\\n", " ")):
                # A manual's `cd` most often enters the clone, where the shell already is.
                shell.subshell().run(re.sub(r"^cd \S+ *(&&|;)", "", command[1]), label, number)
            for command_text in _INLINE.findall(line) if not command else ():
                shell.subshell().run(command_text, label, number, conditional=True)
            if re.search(r"\b(?:python[\d.]*|torchrun|launch|deepspeed) ", line):
                runs = (file or module.replace(".", "/") for file, module in _RUNS.findall(line))
                shell.found.scripts.update(f"{stem.removeprefix('./')}.py" for stem in runs)
                shell.found.builds += _BUILDS.findall(line)
        number += line.count("\n") + 1
