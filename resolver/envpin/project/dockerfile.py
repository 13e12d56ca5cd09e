"""What a Dockerfile installs in its final stage."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envpin.project.commands import Shell, assignments
from envpin.project.links import add_requirement
from envpin.project.model import Project
from envpin.project.shell import split_words

_HEREDOC = re.compile(r"""(?<!<)<<-?["']?([A-Za-z_]\w*)["']?""")
_FLAGS = re.compile(r"(?:--[\w-]+(?:=\S*)?\s+)*")
_PYTHON_IMAGE = re.compile(r"(?:^|/)python:(3\.\d+)|/uv:\S*python(3\.\d+)")
_PYTORCH_IMAGE = re.compile(r"(?:^|/)pytorch/pytorch:(\d+\.\d+\.\d+)-cuda(\d+)\.(\d)")
_FRAMEWORK_IMAGE = re.compile(r"torch|tensorflow|jax|vllm|sglang|transformers|\$")


class Instruction(NamedTuple):
    keyword: str
    flags: str
    text: str
    line: int


class Stage(NamedTuple):
    base: str
    line: int
    instructions: list[Instruction]


def read_dockerfile(project: Project, path: Path) -> None:
    label, shell = project.label(path), Shell.beside(project, path)
    global_arguments, stages = _stages(project.text(path))
    # The context is usually the Dockerfile's folder, and for docker/Dockerfile the repository.
    contexts = list(dict.fromkeys([Path(os.path.realpath(path.parent)), shell.top]))
    shell.directory, shell.mounts = "/", []
    for stage in _stages_in_image(stages):
        if stage.base not in stages:
            shell.directory, shell.variables = "/", {}
            _start_from(shell, stage.base, f"{label}:{stage.line}")
        for instruction in stage.instructions:
            _follow(shell, instruction, label, contexts, global_arguments)
    shell.finish()


def _instructions(text: str) -> Iterator[Instruction]:
    """Yield each instruction with its continued lines joined, and the body of a here-document as its text."""
    lines = enumerate([*text.split("\n"), "END"], 1)
    joined, first = "", 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if joined else number
        joined += line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\"):
            continue
        keyword, _, rest = " ".join(joined.split()).partition(" ")
        rest, joined = _FLAGS.sub("", arguments := rest, count=1), ""
        flags = arguments.removesuffix(rest)
        if heredoc := _HEREDOC.search(rest):
            body = "\n".join(iter(lambda: next(lines, (0, heredoc[1]))[1].strip(), heredoc[1]))
            is_script = keyword.upper() == "RUN" and _HEREDOC.sub("", rest).strip() in ("", "sh", "bash")
            rest = f"\n{body}" if is_script else _HEREDOC.sub("", rest)
        yield Instruction(keyword.upper(), flags, rest, first)


def _stages(text: str) -> tuple[dict[str, str], dict[str, Stage]]:
    """Return the arguments that precede the first FROM, and the stages by number and by name, the final one last."""
    arguments: dict[str, str] = {}
    stages: dict[str, Stage] = {}
    stage, count = None, 0
    for instruction in _instructions(text):
        if instruction.keyword == "FROM":
            base, *naming = split_words(instruction.text, arguments) or [""]
            stage = Stage(base.lower(), instruction.line, [])
            stages.update(dict.fromkeys([str(count), *map(str.lower, naming[1:])], stage))
            count += 1
        elif stage:
            stage.instructions.append(instruction)
        elif instruction.keyword == "ARG":
            arguments.update(assignments(split_words(instruction.text, arguments)))
    return arguments, stages


def _stages_in_image(stages: dict[str, Stage]) -> list[Stage]:
    """Return the final stage after those that it starts from or copies from."""
    ordered = sorted({stage.line: stage for stage in stages.values()}.values(), key=lambda stage: stage.line)
    needed = {stage.line for stage in ordered[-1:]}
    for stage in reversed(ordered):
        if stage.line in needed:
            copied = re.findall(r"from=([\w.-]+)", " ".join(step.flags for step in stage.instructions).lower())
            needed.update(stages[name].line for name in (stage.base, *copied) if name in stages)
    return [stage for stage in ordered if stage.line in needed]


def _start_from(shell: Shell, image: str, origin: str) -> None:
    if python := _PYTHON_IMAGE.search(image):
        shell.project.python = python[1] or python[2]
    elif torch := _PYTORCH_IMAGE.search(image):
        step = shell.project.part()
        add_requirement(step, f"torch=={torch[1]}+cu{torch[2]}{torch[3]}", origin, shell.top)
        shell.install(step)
        shell.directory = "/workspace"
    elif _FRAMEWORK_IMAGE.search(image):
        shell.project.skip(f"{origin}: the packages that come with the image {image}")


def _follow(
    shell: Shell, instruction: Instruction, label: str, contexts: list[Path], arguments: dict[str, str]
) -> None:
    text = _shell_form(instruction.text)
    if instruction.keyword == "RUN":
        subshell = shell.subshell()
        for mount in re.findall(r"--mount=(\S+)", instruction.flags):
            _bind(subshell, dict(assignments(mount.split(","))), contexts)
        subshell.run(text, label, instruction.line)
        return
    words = split_words(text, shell.variables)
    if not words:
        return
    if instruction.keyword == "ARG":
        shell.variables.update({name: arguments.get(name, "") for name in words if "=" not in name})
        shell.variables.update(assignments(words))
    elif instruction.keyword == "ENV":
        shell.variables.update(assignments(words) if "=" in words[0] else [(words[0], " ".join(words[1:]))])
    elif instruction.keyword == "WORKDIR":
        shell.directory = shell.absolute(words[0])
    elif instruction.keyword in ("COPY", "ADD") and "--from" not in instruction.flags:
        _copy(shell, words[:-1], words[-1], contexts)


def _shell_form(text: str) -> str:
    """Return the arguments of an instruction as a shell would take them, also if they are a JSON list."""
    try:
        return shlex.join(json.loads(text)) if text.startswith("[") else text
    except (ValueError, TypeError, RecursionError):
        return text


def _sources(pattern: str, contexts: list[Path]) -> list[Path]:
    relative = posixpath.normpath(f"/{pattern}").lstrip("/") or "."
    if relative.count("/") > 50:
        return []
    # Later mounts hide earlier ones, so the likelier context goes last.
    return [context / name for context in reversed(contexts) for name in sorted(glob.glob(relative, root_dir=context))]


def _copy(shell: Shell, patterns: list[str], destination: str, contexts: list[Path]) -> None:
    place = shell.absolute(destination)
    for source in (source for pattern in patterns for source in _sources(pattern, contexts)):
        if source.is_dir() or not destination.endswith(("/", ".")):
            shell.mounts.append((place, source))
        if not source.is_dir():
            shell.mounts.append((posixpath.join(place, source.name), source))


def _bind(shell: Shell, mount: dict[str, str], contexts: list[Path]) -> None:
    if mount.get("type", "bind") == "bind" and "from" not in mount:
        place = shell.absolute(mount.get("target") or mount.get("dst") or mount.get("destination") or ".")
        shell.mounts += [(place, source) for source in _sources(mount.get("source") or mount.get("src", ""), contexts)]
