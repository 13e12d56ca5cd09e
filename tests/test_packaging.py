"""The product as users get it: outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from uv import find_uv_bin

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.mark.network
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_runs_when_installed(tmp_path, form):
    uv = find_uv_bin()
    if form == "wheel":
        run(uv, "build", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        source = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "venv", source, cwd=tmp_path)
    answer = json.loads(run(tmp_path / "venv/bin/envpin", "resolve", "--gpu", "a100", "--json", cwd=tmp_path))
    assert "torch" in answer["stack"]["packages"]
