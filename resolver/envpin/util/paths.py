"""Where envpin's own data lives."""

from __future__ import annotations

import os
from pathlib import Path


def bundled(name: str) -> Path:
    """Return the `matrix` or `images` directory: inside the installed package, or beside a checkout's source."""
    package = Path(__file__).parents[1]
    installed = package / "_data" / name
    return installed if installed.is_dir() else package.parent.parent / name


def _user_dir(own: str, xdg: str, below_home: str) -> Path:
    if chosen := os.environ.get(own):
        return Path(chosen)
    base = os.environ.get(xdg) or os.environ.get("LOCALAPPDATA") or os.path.expanduser(f"~/{below_home}")
    return Path(base) / "envpin"


def cache_dir() -> Path:
    """Return the cache's directory, which holds only what can be made again."""
    return _user_dir("ENVPIN_CACHE_DIR", "XDG_CACHE_HOME", ".cache")


def data_dir() -> Path:
    """Return the directory for the matrix that `envpin matrix update` installs."""
    return _user_dir("ENVPIN_DATA_DIR", "XDG_DATA_HOME", ".local/share")
