"""The packages that a text shows to be installed: in collect_env, `pip list`, `pip freeze`, `conda list` and prose."""

from __future__ import annotations

import re
from enum import IntEnum

from packaging.version import Version

from envpin.compat.context import TORCH
from envpin.matrix.store import Matrix
from envpin.model.requirements import name_of
from envpin.model.spans import version_or_none
from envpin.project.conda import variant_of_build
from envpin.project.listings import HEADING, find_rows

_MENTION = re.compile(
    r"(?<![\w.-])(?P<name>[A-Za-z][\w-]{1,40}?)"
    r"(?P<link>==|=|-|\(|\s{1,4}Version:\ |(?:\.__version__|[ _][Vv]ersion)?\ {0,30}[:=]\ {0,30}"
    r"|\ [Vv]ersion\ |\ {1,80})"
    r"(?P<version>\d{1,4}\.\d{1,4}(?:\.\d{1,4}){0,2}"
    r"(?:\.?(?:a|b|rc|post|dev)\d{1,10}){0,2}(?:\+[a-zA-Z\d][\w.]{0,40})?)"
    r"(?![\d*]|\.[x*])",
    re.ASCII,
)
_DEMANDED = re.compile(
    r"(?i)(?:requires?|needs?|depends on|built for:?|\(from|at least|to|since|before|after|in|tried|install|[<>])"
    r"[\s`'\"]*\Z"
)
_ASKED_FOR = re.compile(r"(?:requirement|Collecting|found for|install [^\n]{0,100}|install)[\s`'\"]*\Z")
_OPEN_ENDED = re.compile(r"\+| (?:or|and) (?:later|newer|higher|above|greater)| release| as it may")
_YOU_HAVE = re.compile(r"PyTorch [\w.+]{1,30} with CUDA \w{1,6} \(you have (\d[\w.+]{1,30})\)")
_SATISFIED = re.compile(r"already satisfied: (\w[\w-]{0,40})\S{0,40} in [^\n]{1,300}? \((\d[\w.+]{1,30})\)")
_NUMPY_RUNNING = re.compile(r"NumPy (\d\.\d{1,2}\.\d{1,2}) as it may crash")
_TORCH_CUDA = (
    r"CUDA used to build PyTorch *: +(None|\d{1,2}\.\d)",
    r"used to compile\s+PyTorch \((\d{1,2}\.\d)",
    r"py3\d{1,2}_cu(\d{1,2})(\d)\b",  # The directory in which torch builds extensions.
    r"torch\.version\.cuda\W{1,6}(\d{1,2}\.\d)",
)


class _Trust(IntEnum):
    ASKED_FOR = 1
    PROSE = 2
    INSTALLED_ONCE = 3
    LISTED = 4
    RUNNING = 5


def read_packages(text: str, matrix: Matrix) -> dict[str, Version]:
    """Return the most trustworthy mention of each package that the matrix knows."""
    heading = HEADING.search(text)
    rows = {offset for offset, _ in find_rows(text) if offset > heading.start()} if heading else set()
    best: dict[str, tuple[_Trust, str]] = {}
    for match in _MENTION.finditer(text):
        name = name_of(match["name"])
        name = TORCH if name == "pytorch" else name
        if name in matrix.names and (trust := _trust(match, match.start() in rows)):
            version = match["version"].rstrip(".")
            if name not in best or trust > best[name][0] or version.startswith(f"{best[name][1]}+"):
                best[name] = (trust, version)
    for written, version in _SATISFIED.findall(text):
        if name_of(written) in matrix.names:
            best.setdefault(name_of(written), (_Trust.LISTED, version))
    for name, pattern in ((TORCH, _YOU_HAVE), ("numpy", _NUMPY_RUNNING)):
        if running := pattern.search(text):
            best[name] = (_Trust.RUNNING, running[1])
    return {name: version for name, (_, written) in best.items() if (version := version_or_none(written))}


def _trust(match: re.Match[str], is_row: bool) -> _Trust | None:
    text, link = match.string, match["link"]
    before, after = text[max(0, match.start() - 120) : match.start()], text[match.end() : match.end() + 20]
    if "ersion" in link or before.endswith("you have "):
        return _Trust.RUNNING
    if link == "-":
        installed = "Successfully installed" in text[max(0, match.start() - 3000) : match.start()].rpartition("\n")[2]
        return _Trust.INSTALLED_ONCE if installed else None
    if link in ("==", "=") and _ASKED_FOR.search(before):
        return _Trust.ASKED_FOR
    if _DEMANDED.search(before[-24:]) and not before.endswith("\n") and not is_row:
        return None
    if _OPEN_ENDED.match(after) or before.rstrip().endswith("built for:"):
        return None
    if link == "==" or link.startswith("  ") or before.endswith("\n") or is_row:
        return _Trust.LISTED
    return _Trust.PROSE


def read_torch_variant(text: str) -> str:
    """Return torch's variant, such as `cu117` or `cpu`, if the text shows it apart from the version."""
    for pattern in _TORCH_CUDA:
        if match := re.search(pattern, text, re.ASCII):
            found = "".join(match.groups()).replace(".", "")
            if found == "None" and re.search(r"ROCM used to build PyTorch *: +\d", text):
                return ""
            return "cpu" if found in ("None", "cpu") else f"cu{found}"
    builds = (row.build for _, row in find_rows(text) if row.name in ("pytorch", "torchvision", "torchaudio"))
    return next(filter(None, map(variant_of_build, builds)), "")
