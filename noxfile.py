"""Run with `nox`, from the `dev` extra. Arguments after `--` go to the session's command.

nox -s lint types quick                 what to run before a commit
nox -l                                  tonight's cells
nox -s "cell(torch-2.7.1_py3.12)"       one cell, planned or not
nox -t nightly -- --runner venv         all of them, without Docker
"""

import os
import sys
import sysconfig

import nox

from envpin.runs.sessions import session_cells

nox.options.default_venv_backend = "none"
QUICK = ("model", "compat/test_judge.py", "project", "snapshots", "test_redact.py")
CELLS = [nox.param(name, id=name, tags=tags) for name, tags in session_cells(sys.argv[1:]).items()]


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, formatting and the order of the layers."""
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")
    session.run(os.path.join(sysconfig.get_path("scripts"), "lint-imports"))


@nox.session(default=False)
def types(session: nox.Session) -> None:
    """Check the types of the source."""
    session.run(sys.executable, "-m", "mypy", "--strict")


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """Run the tests that take under a minute together."""
    session.run(sys.executable, "-m", "pytest", "-n", "auto", *(f"tests/{name}" for name in QUICK), *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the test suite."""
    session.run(sys.executable, "-m", "pytest", *session.posargs)


@nox.session(default=False)
def loop(session: nox.Session) -> None:
    """Show a real failure becoming a bound: torch 2.1.2 with NumPy 2."""
    session.run(sys.executable, "examples/numpy_loop.py", *session.posargs)


if CELLS:

    @nox.session(default=False)
    @nox.parametrize("name", CELLS)
    def cell(session: nox.Session, name: str) -> None:
        """Lock, build and smoke one cell, and write its result file."""
        session.run(sys.executable, "-m", "envpin", "matrix", "run", name, *session.posargs)
