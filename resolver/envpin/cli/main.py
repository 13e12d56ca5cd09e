# PYTHON_ARGCOMPLETE_OK
"""Find the command, run it, and turn its errors into exit codes."""

from __future__ import annotations

import argparse
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from envpin.util.errors import EnvpinError, InputError, OutsideError
from envpin.util.log import LOGGER, debug

_ABOUT = "Find versions of GPU packages that work together on your machine, and get your code to start."
_GROUPS = {"matrix": "Prove sets by running them, and keep the evidence.", "image": "Build container images."}
_SECTIONS = {
    "": {
        "Get a repository running": "up",
        "Find out what is wrong": "diagnose doctor smoke",
        "Choose and judge versions": "resolve check audit",
        "Lock and install a project": "lock sync pin wheelhouse",
        "Make an image": "dockerfile image",
        "Prove sets on your own machines": "matrix harvest",
    },
    "matrix": {
        "Run sets": "plan run share init",
        "Keep and read the results": "record list report",
        "Learn where sets stop working": "bisect bounds",
        "Look after the data": "lint update",
    },
    "image": {"Commands": "build base"},
}
"""The commands of each level, by what people come for."""
_WORDS = {
    "matrix": "The matrix is envpin's data: what it knows of each GPU package, and which sets have been run.",
    "cell": "A cell is one set of versions under one Python, such as torch-2.7.1_py3.12.",
}
_EXAMPLES = """examples:
  envpin up
  envpin resolve --gpu t4 --driver 535 "torch<2.5" torchvision
  envpin check --gpu rtx5090 torch==2.5.1+cu121

exit codes: 0 done, 1 no solution or broken, 2 bad input, 3 something outside failed, 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str | None = None, **options: object) -> None:
        # A fixed width also spares each start the import of shutil, with which argparse measures the terminal.
        options.update(formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100), allow_abbrev=False)
        super().__init__(prog, **options)  # type: ignore[arg-type]

    listing = ""
    """For a parser of several commands, what takes the place of argparse's list."""

    def format_help(self) -> str:
        text = super().format_help()
        if self.listing:
            parts = (self.format_usage().rstrip(), self.description, self.listing, self.epilog)
            text = "\n\n".join(filter(None, parts)) + "\n"
        own = text.replace("--matrix", "").replace(self.prog, "")
        meanings = [meaning for word, meaning in _WORDS.items() if re.search(rf"\b{word}s?\b", own)]
        return "\n".join([text, *meanings, ""]) if meanings else text

    def error(self, message: str) -> None:  # type: ignore[override]
        raise InputError(message, f"See `{self.prog} --help`.")


def _command_names() -> list[str]:
    files = os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
    return sorted(name[:-3] for name in files if name.endswith(".py") and not name.startswith("_"))


def _load(name: str) -> tuple[ModuleType, str, str]:
    module = import_module(f"envpin.cli.commands.{name}")
    summary, _, epilog = (module.__doc__ or "").partition("\n")
    return module, summary, epilog


def _whole_parser() -> argparse.ArgumentParser:
    """Return a parser of every command, for `--help`, completion and mistyped names."""
    from importlib.metadata import version

    parser = _Parser("envpin", description=_ABOUT, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"envpin {version('envpin')}")
    levels, parsers, summaries = (
        {"": parser.add_subparsers(metavar="COMMAND", required=True)},
        {"": parser},
        {**_GROUPS},
    )
    for name in _command_names():
        group, _, word = name.rpartition("_")
        if group not in levels:
            parsers[group] = levels[""].add_parser(group, help=_GROUPS[group], description=_GROUPS[group])
            levels[group] = parsers[group].add_subparsers(metavar="COMMAND", required=True)
        module, summary, epilog = _load(name)
        summaries[name] = summary
        _add_command(levels[group].add_parser(word, help=summary, description=summary, epilog=epilog), module)
    for group, sections in _SECTIONS.items():
        parsers[group].listing = "\n\n".join(
            "\n  ".join(
                [f"{title}:", *(f"{word:12}{summaries[f'{group}_{word}'.lstrip('_')]}" for word in words.split())]
            )
            for title, words in sections.items()
        )
    return parser


def _run(argv: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from envpin.cli.completion import complete

        complete(_whole_parser())
    if not argv:
        _whole_parser().print_help(sys.stderr)
        return InputError.exit_code
    words = argv[: 2 if argv and argv[0] in _GROUPS else 1]
    if "_".join(words) not in _command_names():
        args = _whole_parser().parse_args(argv)
    else:
        module, summary, epilog = _load("_".join(words))
        parser = _Parser(" ".join(["envpin", *words]), description=summary, epilog=epilog)
        args = _add_command(parser, module).parse_intermixed_args(argv[len(words) :])
    with _logging() if args.verbose else nullcontext():
        debug("envpin %s, under Python %s", " ".join(argv), sys.version.split()[0])
        return int(args.run(args))


def _add_command(parser: argparse.ArgumentParser, module: ModuleType) -> argparse.ArgumentParser:
    module.add_arguments(parser)
    parser.add_argument("--verbose", action="store_true", help="log each step and its reason to standard error")
    parser.set_defaults(run=module.run)
    return parser


@contextmanager
def _logging() -> Iterator[None]:
    import logging

    from envpin.cli.output import clean

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return clean(f"debug: {record.getMessage()}")

    logger, handler = logging.getLogger(LOGGER), logging.StreamHandler()
    handler.setFormatter(Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(logging.NOTSET)
        logger.removeHandler(handler)


@contextmanager
def _one_json_object() -> Iterator[None]:
    """Hold back what a command prints, so that an error joins it in one object."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    except EnvpinError as error:
        import json

        # On exit 1, programs already read the message as a string.
        fields = {"message": error.message, "hint": error.hint}
        told = {"error": error.message, "hint": error.hint} if error.exit_code == 1 else {"error": fields}
        printed = io.StringIO(
            json.dumps({"schema": 1, **json.loads(printed.getvalue() or "{}"), **told}, indent=2) + "\n"
        )
        raise
    finally:
        sys.stdout.write(printed.getvalue())


@contextmanager
def _short_errors() -> Iterator[None]:
    """Turn the faults that any code can meet into errors with a next step."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutsideError(str(error), "Check the path, its permissions and the free disk space.") from None
    except RecursionError:
        raise InputError("a file or a directory is nested too deeply", "Give a path without it.") from None


@contextmanager
def _flushed() -> Iterator[None]:
    """Flush the output. If it cannot be written, drop it, or Python would try again at exit and print a traceback."""
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


@contextmanager
def _termination_interrupts() -> Iterator[None]:
    """Make `kill` and a closed terminal act as Ctrl-C does, so that children end and temporary files go."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    taken = []
    with suppress(ValueError):  # Only the main thread may set a handler.
        for number in (number for number in numbers if signal.getsignal(number) == signal.SIG_DFL):
            signal.signal(number, signal.default_int_handler)
            taken.append(number)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def program() -> int:
    """The process's entry point. Start-up makes many lasting objects, which the collector need not keep visiting."""
    gc.set_threshold(100_000, 100)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 (Python has None for a stream that was closed.)
    try:
        if sys.stdout is None:
            raise InputError("standard output is closed", "To discard the output, send it to /dev/null.")
        as_json = _one_json_object() if "--json" in arguments else nullcontext()
        with _short_errors(), _flushed(), as_json, _short_errors(), _termination_interrupts():
            if sys.stdin is None and "-" in arguments:
                raise InputError("standard input is closed", "Pipe the text in, or give a file in place of -.")
            return _run(arguments)
    except EnvpinError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("interrupted; run the same command to start again", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
