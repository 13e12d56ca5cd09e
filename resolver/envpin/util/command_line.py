"""Spell the commands that envpin tells people to run."""

from __future__ import annotations

import os


def command_line(*arguments: object) -> str:
    """Return the command that gives envpin these arguments, quoted for this system's shell."""
    import shlex

    words = ["envpin"]
    for argument in arguments:
        looks_like_flag = isinstance(argument, os.PathLike) and str(argument).startswith("-")
        words.append(os.path.join(os.curdir, str(argument)) if looks_like_flag else str(argument))
    if os.name == "nt":  # cmd.exe knows only double quotes, and a backslash needs none.
        return " ".join(word if shlex.quote(word.replace("\\", "/"))[0] != "'" else f'"{word}"' for word in words)
    return shlex.join(words)
