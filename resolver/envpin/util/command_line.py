"""Spell the commands that envpin tells people to run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable


def shell_line(words: Iterable[str], *, windows: bool) -> str:
    """Return a command for a POSIX shell, or for cmd.exe, which knows only double quotes."""
    import shlex

    if not windows:
        return shlex.join(words)
    return " ".join(
        word if re.fullmatch(r"[\w.:/\\=+@-]+", word) else '"' + word.replace('"', "") + '"' for word in words
    )


def command_line(*arguments: object) -> str:
    """Return the command that gives envpin these arguments, quoted for this system's shell."""
    words = ["envpin"]
    for argument in arguments:
        looks_like_flag = isinstance(argument, os.PathLike) and str(argument).startswith("-")
        words.append(os.path.join(os.curdir, str(argument)) if looks_like_flag else str(argument))
    return shell_line(words, windows=os.name == "nt")
