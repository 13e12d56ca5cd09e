"""Errors that end a command, with their exit codes."""

from __future__ import annotations

from envpin.util.redact import redact


class EnvpinError(Exception):
    """A failure told as its cause and the next step. Neither can carry credentials."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        self.message = redact(message)
        self.hint = redact(hint)
        super().__init__(f"{self.message}\n{self.hint}" if hint else self.message)


class InputError(EnvpinError):
    """A name, version, requirement or file that envpin cannot use."""

    exit_code = 2


class OutsideError(EnvpinError):
    """Something outside failed: an index, Docker or the disk."""

    exit_code = 3


class CorruptError(ValueError):
    """A file does not hold what its format promises."""
