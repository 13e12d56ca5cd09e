"""Every `envpin ...` that the source, the help and the matrix spell out is a command that the parser takes."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import envpin
from envpin.cli.main import _whole_parser
from envpin.util.errors import InputError
from envpin.util.paths import bundled

QUOTED = re.compile(r"`(envpin [^`]+)`")
EXAMPLE = re.compile(r"(?m)(?:^ +|[|&] |: )(envpin [a-z].*?)(?= {3}| [|>&] | && |$)")


def texts(path):
    """Yield the strings of a module, with `1` for each value that is filled in, or else the file's text."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        yield text
        return
    nodes = list(ast.walk(ast.parse(text)))
    pieces = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in pieces:
            yield node.value


def spelled_commands():
    written = [path for path in bundled("matrix").rglob("*.toml") if path.parent.name not in ("builds", "files")]
    for path in [*Path(envpin.__file__).parent.rglob("*.py"), *written]:
        for text in texts(path):
            for line in {*QUOTED.findall(text), *(EXAMPLE.findall(text) if "cli" in path.parts else ())}:
                yield path.name, line


def fault_of(parser, line):
    words = shlex.split(line)[1:]
    if any(word[0] in "<>" or "[" in word or "<" in word for word in re.sub(r"\"[^\"]*\"|'[^']*'", "x", line).split()):
        return "the shell would not pass it on as it is"
    try:
        parser.parse_args([word for word in words if word != "--help"])
    except InputError as error:
        # A sentence may name a command, or a flag, without the value that its reader will give.
        return None if re.search("expected one argument|arguments are required", error.message) else error.message
    return None


def test_each_command_that_envpin_spells_out_parses():
    parser, commands = _whole_parser(), sorted(set(spelled_commands()))
    assert len(commands) > 100
    assert [(file, line, fault) for file, line in commands if (fault := fault_of(parser, line))] == []


@pytest.mark.parametrize("line", ["envpin matrix rum", "envpin lock --upgarde", "envpin resolve torch<2"])
def test_a_wrong_command_would_be_noticed(line):
    assert fault_of(_whole_parser(), line)
