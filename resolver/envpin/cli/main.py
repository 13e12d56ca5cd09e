# PYTHON_ARGCOMPLETE_OK
"""Find the command, run it, and turn its errors into exit codes."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from envpin.util.errors import EnvpinError, InputError, OutsideError

_GROUPS = {"matrix": "Check, prove and update the matrix of known sets.", "image": "Build container images."}
_EXAMPLES = """examples:
  envpin resolve --gpu a100
  envpin resolve --gpu t4 --driver 535 "torch<2.5" torchvision
  envpin check --gpu rtx5090 torch==2.5.1+cu121

exit codes: 0 done, 1 no solution or broken, 2 bad input, 3 something outside failed, 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str | None = None, **options: object) -> None:
        # A fixed width also spares each start the import of shutil, with which argparse measures the terminal.
        options.update(formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100), allow_abbrev=False)
        super().__init__(prog, **options)  # type: ignore[arg-type]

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
    """Every command at once, for `--help`, completion and mistyped names."""
    from importlib.metadata import version

    parser = _Parser("envpin", description="Sets of GPU software versions that work together.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"envpin {version('envpin')}")
    levels = {"": parser.add_subparsers(metavar="COMMAND", required=True)}
    for name in _command_names():
        group, _, word = name.rpartition("_")
        if group not in levels:
            parent = levels[""].add_parser(group, help=_GROUPS[group], description=_GROUPS[group])
            levels[group] = parent.add_subparsers(metavar="COMMAND", required=True)
        module, summary, epilog = _load(name)
        command = levels[group].add_parser(word, help=summary, description=summary, epilog=epilog)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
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
        return int(args.run(args))
    module, summary, epilog = _load("_".join(words))
    parser = _Parser(" ".join(["envpin", *words]), description=summary, epilog=epilog)
    module.add_arguments(parser)
    return int(module.run(parser.parse_intermixed_args(argv[len(words) :])))


def _report(error: EnvpinError, as_json: bool) -> int:
    print(f"error: {error}", file=sys.stderr)
    if as_json and error.exit_code == 1:
        import json

        print(json.dumps({"schema": 1, "error": error.message, "hint": error.hint}))
    return error.exit_code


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
    gc.set_threshold(100_000)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with _termination_interrupts():
            code = _run(arguments)
        sys.stdout.flush()
    except EnvpinError as error:
        return _report(error, "--json" in arguments)
    except KeyboardInterrupt:
        print("interrupted; run the same command to start again", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _report(OutsideError(str(error), "Check the path, its permissions and the free disk space."), False)
    return code
