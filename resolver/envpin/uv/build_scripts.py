"""Keep uv from running a build script before envpin has had its say."""

from __future__ import annotations

import os
import zlib

from envpin.util.errors import OutsideError
from envpin.uv.process import Uv, UvOutput

_MARK = "envpin stopped a build script"
# uv asks an interpreter about itself with -I, and starts a build backend without. Python runs this line before either.
_GUARD = f"import os, sys; sys.flags.isolated or (os.write(2, {_MARK.encode()!r}), os._exit(1))\n"


def without_builds(uv: Uv, python: str) -> list[str]:
    """Return the arguments under which uv resolves as usual, but fails where it would have to run a build script.

    uv's own `--no-build` would not do: it passes over source releases in silence, and so changes the answer.
    """
    environment = uv.folder / f"no-builds-{zlib.crc32(os.fsencode(python))}"
    if not environment.exists():
        made = uv.run(["venv", "--no-project", "--python", python, str(environment)])
        sites = list(environment.glob("[Ll]ib/**/site-packages"))
        if not made.ok or not sites:
            raise OutsideError(f"cannot make a temporary environment: {made.error}", "Check TMPDIR and the disk.")
        (sites[0] / "envpin.pth").write_text(_GUARD, encoding="ascii")
    return ["--python", str(environment), "--no-build-isolation"]


def was_stopped(output: UvOutput) -> bool:
    return not output.ok and _MARK in output.text
