"""Write `libraries.toml`: the shared libraries in NVIDIA's wheels, from the last release of each major."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from envpin.index.archive import UNREADABLE, Archive
from envpin.index.http import Client
from envpin.index.listing import read_page
from envpin.index.model import Index
from envpin.matrix.rows import Row, words
from envpin.matrix.store import Matrix
from envpin.util import toml_text
from envpin.util.errors import OutsideError
from envpin.util.files import write_atomic
from envpin.util.guard import inside

_HEAD = "format = 1\n\n# Written by `envpin harvest --libraries`, from the member names of these wheels.\n"
_LIBRARIES = {"linux": ["nvidia/*/lib*.so.*"], "windows": ["nvidia/*.dll"]}


def harvest_libraries(layers: Sequence[Path], client: Client, index: Index) -> list[Row]:
    """Read the wheels that harvest.toml lists into the last layer, and return their rows."""
    names = words(Matrix([layer for layer in layers if layer.is_dir()]).merged("harvest.toml").get("libraries"))
    rows = [row for name in names for row in _rows(name, client, index)]
    text = "".join("\n" + toml_text.table("[[wheel]]", row) for row in rows)
    write_atomic(inside(layers[-1], "libraries.toml"), _HEAD + text)
    return rows


def _rows(name: str, client: Client, index: Index) -> Iterator[Row]:
    page = read_page(client, index, name)
    if page.fault:
        raise OutsideError(f"cannot list {name}: {page.fault}", "Nothing was written. Run the command again.")
    files = sorted((file for file in page.files if not file.yanked), key=lambda file: file.version)
    for platform, globs in _LIBRARIES.items():
        usable = (file for file in files if file.wheel and file.wheel.runs_on(platform))
        for file in {file.version.major: file for file in usable if not file.version.is_prerelease}.values():
            try:
                with Archive(client, file) as archive:
                    members = sorted(archive.find(globs))
            except UNREADABLE as error:
                raise OutsideError(f"cannot read {file.name}: {error}", "Run the command again.") from None
            if members:
                yield {"package": name, "version": str(file.version), "platform": platform, "files": " ".join(members)}
