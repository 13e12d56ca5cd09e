"""Fill the placeholders in a signature's fix from what the log shows."""

from __future__ import annotations

import re

from envpin.diagnose.pasted import PastedEnvironment
from envpin.diagnose.scan import Occurrence, module_of
from envpin.diagnose.signatures import Signature
from envpin.matrix.build_tools import library_advice
from envpin.matrix.store import Matrix
from envpin.model import VERSION_FIELDS
from envpin.names.table import Libraries
from envpin.util.command_line import shell_line

_PLACEHOLDER = re.compile(r" ?\{(target|package|torch|packages|apt)\}")
_WORD = re.compile(r"[A-Za-z][\w-]{1,60}")
_FRAMEWORKS_OWN = ("torch", "setuptools", "pip")


def fix_of(
    signature: Signature, at: Occurrence, pasted: PastedEnvironment, libraries: Libraries, matrix: Matrix
) -> str:
    """Return the fix for the platform. A placeholder with nothing to fill it drops out: `envpin` then detects it."""
    target, pins = pasted
    windows = target.platform == "windows"

    def package() -> list[str]:
        """Return the package that the line or the frame names, or else the only extension that is installed."""
        words = [*_WORD.findall(at.line), module_of(at.frame)]
        named = (name for word in words for name in (word.replace("_", "-"), *libraries.modules.providers(word)))
        extensions = [name for name in pins if matrix.package_named(name).kind == "extension"]
        shown = (name for name in named if name in matrix.names and name not in _FRAMEWORKS_OWN)
        return [name] if (name := next(shown, None)) else extensions

    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1] == "apt":
            return f" {library_advice(matrix, at.line)}".rstrip()
        if placeholder[1] == "target":
            arguments = [
                word for gpu in target.gpus for word in ("--gpu", gpu.sm.sm if gpu.sm else gpu.gfx or gpu.name)
            ]
            # Python and CUDA are left open, since a change of either may be the fix.
            known = (field for field in (*VERSION_FIELDS, "platform") if field in ("driver", "glibc", "platform"))
            arguments += [
                word for field in known if (value := getattr(target, field)) for word in (f"--{field}", str(value))
            ]
        elif placeholder[1] == "packages":
            arguments = [name for name in pins if name in matrix.names]
        else:
            arguments = package() if placeholder[1] == "package" else [str(pins.get("torch", "torch"))]
        return f" {shell_line(arguments, windows=windows)}".rstrip()

    return _PLACEHOLDER.sub(fill, (windows and signature.fix_on_windows) or signature.fix)
