"""Tiny matrices with made-up packages on the real GPUs and toolkits."""

import shutil

import tomlkit

from envpin.matrix.store import Matrix
from envpin.util.paths import bundled


def write(directory, relative, **keys):
    path = directory / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps({"format": 1, **keys}))
    return path


def wheel(version, **facts):
    return {"version": version, "platform": "linux", **facts}


def rule(cause="package-version-conflict", **keys):
    return {"id": keys.pop("id", "r"), "cause": cause, "message": "made up", "source": "a test", **keys}


def world(directory, **packages):
    """Each keyword is a package: `builds` and `declared` hold its rows, and the rest goes into its rules file."""
    directory.mkdir(exist_ok=True)
    for name in ("gpus.toml", "cuda.toml", "matrix.toml"):
        shutil.copy(bundled("matrix") / name, directory)
    for name, keys in packages.items():
        name, keys = name.replace("_", "-"), dict(keys)
        for kind in ("builds", "declared"):
            if kind in keys:
                write(directory, f"{kind}/{name}.toml", build=keys.pop(kind))
        write(directory, f"rules/{name}.toml", **keys)
    return Matrix([directory])


def causes(answer, severity="error"):
    return {str(finding.cause) for finding in answer.findings if finding.severity == severity}
