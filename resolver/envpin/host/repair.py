"""The command that mends an environment on this machine. Nothing here runs it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from envpin.compat.context import TORCH, Context
from envpin.host.environment import Environment, Installed
from envpin.host.installer import Installer
from envpin.host.inventory import Inventory
from envpin.host.overlaps import Overlap
from envpin.host.probe import path_list
from envpin.model import Finding
from envpin.solve.repair import Repair, RepairSearch


def installer_of(environment: Environment, packages: Mapping[str, Installed]) -> Installer:
    """Return the environment's own pip, or uv where it has none."""
    return Installer(str(environment.executable), "pip" not in packages, os.name == "nt")


def fewest_changes(errors: Sequence[Finding], inventory: Inventory, context: Context) -> Repair | None:
    if TORCH in inventory.read.keys() - inventory.listed.keys():
        return None
    return RepairSearch(inventory.listed, _versions(inventory), context).fewest_changes(errors)


def _versions(inventory: Inventory) -> dict[str, Version]:
    return {name: package.version for name, package in inventory.packages.items()}


class Commands:
    """Shell steps for one environment."""

    def __init__(self, environment: Environment, inventory: Inventory, context: Context) -> None:
        self._context, self._inventory = context, inventory
        self._installer = installer_of(environment, inventory.packages)
        self.steps: list[str] = []

    def drop_from_library_path(self, directories: Collection[Path]) -> None:
        kept = os.pathsep.join(str(place) for place in path_list("LD_LIBRARY_PATH") if place not in directories)
        self.steps.append(f"export LD_LIBRARY_PATH={shlex.quote(kept)}" if kept else "unset LD_LIBRARY_PATH")

    def separate(self, overlaps: Sequence[Overlap]) -> None:
        keep = [package for overlap in overlaps for package in overlap.keep]
        remove = [package for overlap in overlaps for package in overlap.remove]
        self.steps += [
            self._installer.command("uninstall", *(package.name for package in (*keep, *remove))),
            self._installer.command("install", "--no-deps", *(f"{kept.name}=={kept.version}" for kept in keep)),
        ]

    def change(self, change: Repair) -> None:
        self.steps += self._installer.change(change, _versions(self._inventory), self._context)

    def rebuild(self, package: Installed) -> None:
        """Compile a package again from where it came, if its metadata says, or else from the index."""
        url, vcs = str(package.origin.get("url", "")), package.origin.get("vcs_info")
        if package.tree and package.tree.suffix != ".egg":
            self._compile("-e", str(package.tree))
        elif isinstance(vcs, dict):
            self._compile(f"{package.name} @ {vcs.get('vcs')}+{url}@{vcs.get('commit_id')}")
        elif "dir_info" in package.origin:
            self._compile(f"{package.name} @ {url}")
        elif package.name in self._context.matrix.names and not package.from_conda:
            self._compile("--no-binary", package.name, f"{package.name}=={package.version.public}")

    def _compile(self, *what: str) -> None:
        self.steps.append(self._installer.compile(self._context, *what))
