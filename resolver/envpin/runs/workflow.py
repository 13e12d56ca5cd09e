"""The nightly GitHub Actions workflow, for envpin's own repository or for a user's project."""

from __future__ import annotations

import json
import re
from pathlib import Path
from textwrap import dedent, indent

_CHECKOUT = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1"
_UPLOAD = "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1"
_DOWNLOAD = "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1"
_SETUP_UV = "astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0"

_SETUP = """
- uses: @CHECKOUT@
  with:
    persist-credentials: false
- uses: @SETUP_UV@
  with:
    enable-cache: false
- name: Install envpin
  run: |
    uv venv --python 3.12 "$RUNNER_TEMP/envpin"
    uv pip install --python "$RUNNER_TEMP/envpin" @INSTALL@
    echo "$RUNNER_TEMP/envpin/bin" >> "$GITHUB_PATH"
"""
_ROOM = """
- name: Make room for the packages
  run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
"""
_HARVESTED = """
- uses: @DOWNLOAD@
  with:
    name: harvested
    path: ${{ env.MATRIX }}
"""
_RESULTS = """
- uses: @UPLOAD@
  if: ${{ !cancelled() }}
  with:
    name: results-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
    path: ${{ runner.temp }}/results
"""


def own_workflow() -> str:
    """Return the text of `.github/workflows/nightly.yml`."""
    run = 'nox -s "cell($CELL)" --'
    return _render(MATRIX="matrix", BUDGET="40", VARIABLES="", INSTALL="--editable . nox", RUN=run)


def project_workflow(overlay: str, source: str, budget: int) -> str:
    """Return a project's workflow. `source` is a pip requirement for envpin; the default is a repository variable."""
    spelled = json.dumps(source) if source else "${{ vars.ENVPIN_SOURCE }}"
    return _render(
        MATRIX=overlay,
        BUDGET=str(budget),
        VARIABLES=f"  ENVPIN_MATRIX: {overlay}\n  ENVPIN_SOURCE: {spelled}\n",
        INSTALL='-- "${ENVPIN_SOURCE:?set this repository variable to a pip requirement for envpin}"',
        RUN='envpin matrix run "$CELL"',
    )


def _render(**values: str) -> str:
    text = (Path(__file__).parent / "templates" / "nightly.yml").read_text(encoding="utf-8")
    for name, steps in {"SETUP": _SETUP, "ROOM": _ROOM, "HARVESTED": _HARVESTED, "RESULTS": _RESULTS}.items():
        text = text.replace(f"@{name}@", indent(dedent(steps).strip(), " " * 6))
    values.update(CHECKOUT=_CHECKOUT, UPLOAD=_UPLOAD, DOWNLOAD=_DOWNLOAD, SETUP_UV=_SETUP_UV)
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text.replace("@VARIABLES@\n", "@VARIABLES@"))


if __name__ == "__main__":
    print(own_workflow(), end="")
