"""Read which modules each distribution holds, from the member names of its wheel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envpin.index.archive import Archive
from envpin.index.faults import FetchError
from envpin.index.http import Client
from envpin.index.listing import read_page
from envpin.index.model import Index
from envpin.matrix.modules import FILE
from envpin.matrix.rows import words
from envpin.matrix.store import Matrix
from envpin.util import toml_text
from envpin.util.errors import CorruptError, OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside

_HEAD = """format = 1

# Written by `envpin harvest --modules`, from the newest wheel of each distribution. Only the order is chosen: where two
# hold one module and neither is named after it, the first is taken.
"""
_CODE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[A-Za-z]\w*/)*\w+)(?:\.[\w-]+)?\.(?:py|so|pyd)")
_STRAY = re.compile(
    r"backports|bin|py|.*__mypyc|tests?|testing|docs?|examples?|samples|demos?|scripts?|tools|utils?|bench(marks?)?|src|lib|build|conftest|"
    r"(ez_)?setup|third_party|data|models?|configs?|common|core|app|main|cli|train|eval|experiments?|tutorials?|notebooks|version"
)


def modules_in(members: Iterable[str], distribution: str) -> list[str]:
    """Return the public modules among a wheel's or an archive's files. In a namespace, they are dotted."""
    paths = {tuple(match[1].split("/")) for match in map(_CODE.fullmatch, members) if match}
    found = set()
    for path in paths:
        depth = next((at for at in range(1, len(path)) if (*path[:at], "__init__") in paths), len(path))
        depth = 1 if path[0] == distribution.replace("-", "_") else depth
        if depth <= 3 and not _STRAY.fullmatch(path[0]) and not any(part.startswith("_") for part in path[:depth]):
            found.add(".".join(path[:depth]))
    return sorted(found)


def harvest_modules(
    layers: Sequence[Path], names: Sequence[str], client: Client, index: Index, jobs: int
) -> dict[str, str]:
    """Read `names`, or else all that the matrix has, into the last layer. Return the modules of each, if it has any."""
    matrix, file = Matrix([layer for layer in layers if layer.is_dir()]), inside(layers[-1], FILE)
    own = Matrix([layers[-1]]).documents(FILE)[0].get("modules", {}) if file.is_file() else {}
    # A package with only declared builds is on no index, where a stranger may hold its name.
    covered = sorted(path.stem for path in matrix.files("builds"))

    def read(name: str) -> str:
        page = read_page(client, index, name)
        if page.fault:
            raise OutsideError(f"cannot list {name}: {page.fault}", "Nothing was written. Run the command again.")
        usable = [file for file in page.files if not file.yanked and (not file.wheel or file.wheel.runs_on("linux"))]
        if not usable:
            return ""
        newest = max(usable, key=lambda file: (bool(file.wheel), not file.version.is_prerelease, file.version))
        try:
            with Archive(client, newest) as archive:
                own = name.replace("-", "_")
                in_sdist = ["*.egg-info/top_level.txt", f"{own}.py", f"{own}/__init__.py"]
                members = archive.find(["*"]) if newest.wheel else archive.texts(in_sdist)
                lists = (str(text) for member, text in members.items() if not newest.wheel and member.endswith(".txt"))
                stated = [f"{word}.py" for text in lists for word in words(text)]
        except CorruptError:
            return ""
        except FetchError as error:
            raise OutsideError(f"cannot read {newest.name}: {error}", error.hint) from None
        return " ".join(modules_in(stated or members, name))

    wanted = list(dict.fromkeys(names or [*matrix.merged(FILE).get("modules", {}), *covered]))
    with ThreadPoolExecutor(jobs) as pool:
        found = dict(zip(wanted, pool.map(read, wanted), strict=True))
    write_atomic(file, _HEAD + toml_text.table("[modules]", toml_text.present({**own, **found})))
    return found
