"""The command that mends an environment with the fewest changes. Nothing here runs it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.bounds import bounds_outside
from envpin.compat.context import TORCH, Context
from envpin.host.environment import Environment, Installed
from envpin.host.inventory import Inventory
from envpin.host.overlaps import Overlap
from envpin.host.probe import path_list
from envpin.model import PYPI, Build, Finding, Stack
from envpin.model.requirements import name_of
from envpin.solve.choose import Request
from envpin.solve.options import Options
from envpin.solve.smallest_change import ChangeSearch
from envpin.util.redact import redact

_MAX_SMALL_SETS = 24
_MAX_GROUPS = 5000


class Repair(NamedTuple):
    builds: tuple[Build, ...] = ()
    bounds: tuple[str, ...] = ()
    """On installed packages that the matrix has no builds of."""


def fewest_changes(errors: Sequence[Finding], inventory: Inventory, context: Context) -> Repair | None:
    """Return the smallest repair, or `None` if no change of versions helps. Raises `GaveUp` when out of steps."""
    unlisted = inventory.read.keys() - inventory.listed.keys()
    faults = [faulted for error in errors if (faulted := inventory.listed.keys() & set(error.packages))]
    if not faults or TORCH in unlisted:
        return None
    search = ChangeSearch("a repair", "Run `envpin resolve` with the packages that you need, and install its answer.")

    def is_enough(free: Collection[str]) -> bool:
        return _request(free, inventory, context).any_stack() is not None

    repairs: list[Repair] = []
    small_sets = islice(_sets_to_free(faults, inventory, context), _MAX_SMALL_SETS)
    could_be_smaller = takewhile(lambda free: all(len(free) <= _cost(repair)[0] for repair in repairs), small_sets)
    for free in search.passing(could_be_smaller, is_enough):
        repairs += filter(None, [_with_free(free, inventory, context)])
    if repairs or not is_enough(inventory.listed):
        return min(repairs, key=_cost, default=None)
    # The faults are many, or a repair must move packages that are not at fault. Frameworks are spared first.
    installed = sorted(inventory.listed, key=lambda name: (name != TORCH, not inventory.listed[name].cuda, name))
    return _with_free(search.minimal(installed, is_enough), inventory, context)


def _cost(change: Repair) -> tuple[int, int]:
    """Return a sort key: the number of changes, then how many of them download a framework's gigabytes."""
    heavy = sum(bool(build.cuda) + (build.name == TORCH) for build in change.builds)
    return len(change.builds) + len(change.bounds), heavy


def _sets_to_free(faults: list[set[str]], inventory: Inventory, context: Context) -> Iterator[set[str]]:
    """Yield the sets that touch every fault, smallest first. A package may take along what is built for it."""
    suspects = sorted(set().union(*faults))
    tied = [
        name
        for name, build in inventory.listed.items()
        if name not in suspects
        and context.package(build).kind != "plain"
        and any(context.required(build, suspect) for suspect in suspects)
    ]
    yield set()  # The fault may lie with a package outside the matrix, which only needs a bound.
    for size in range(1, len(suspects) + len(tied) + 1):
        groups = map(set, islice(combinations([*suspects, *tied], size), _MAX_GROUPS))
        yield from (group for group in groups if all(group & fault for fault in faults))


def _request(free: Collection[str], inventory: Inventory, context: Context, *limits: Requirement) -> Request:
    """Return the request for the installed packages in which only those of `free` may change."""
    known = inventory.listed
    brought = {name for owner in free for name in context.mentioned(known[owner]) if name in known}
    carried = {name for name in brought if context.package(known[name]).optional}
    held = [Requirement(build.pin) for name, build in known.items() if name not in free and name not in carried]
    loose = [Requirement(f"{name}[{known[name].extra}]" if known[name].extra else name) for name in sorted(free)]
    asked = [pin for pin in held if not context.package(known[name_of(pin.name)]).optional] + loose
    keeps_pypi_torch = TORCH in known and TORCH not in free and known[TORCH].index == PYPI
    options = Options(pypi_only=keeps_pypi_torch, prefer="newest", constraints=(*held, *limits), explain=False)
    return Request(asked, context.target, context.matrix, options)


def _with_free(free: Collection[str], inventory: Inventory, context: Context) -> Repair | None:
    """Return the repair that changes only `free`. Another variant of a framework is preferred to another release."""
    known = inventory.listed
    same = [Requirement(f"{name}=={known[name].version.public}") for name in free if known[name].cuda or name == TORCH]
    for limits in (same, []) if same else ([],):
        if answer := _request(free, inventory, context, *limits).answer():
            repair = _difference(answer.stack, inventory, context)
            return repair if repair.builds or repair.bounds else None
    return None


def _difference(stack: Stack, inventory: Inventory, context: Context) -> Repair:
    """Return how a stack differs from what is installed. A companion that the solver adds is no part of that."""
    known, packages = inventory.listed, inventory.packages
    builds = tuple(
        build
        for build in stack.builds
        if (old := known.get(build.name)) and (old.version.public, old.variant) != (build.version.public, build.variant)
    )
    bounds = tuple(
        f"{bound.name}{bound.specifier}"
        for bound in bounds_outside(stack, context)
        if (package := packages.get(name_of(bound.name))) and not bound.specifier.contains(package.version, True)
    )
    return Repair(builds, bounds)


class Commands:
    """Shell steps for one environment: with its own pip, or with uv where it has none."""

    def __init__(self, environment: Environment, inventory: Inventory, context: Context) -> None:
        self._context, self._inventory = context, inventory
        self._python = str(environment.executable)
        self._has_pip = "pip" in inventory.packages
        self.steps: list[str] = []

    def _run(self, verb: str, *arguments: str, before: str = "") -> None:
        if self._has_pip:
            words = [self._python, "-m", "pip", verb, *(["-y"] if verb == "uninstall" else [])]
        else:
            words = ["uv", "pip", verb, "--python", self._python]
        self.steps.append(before + " ".join(map(_quote, [*words, *arguments])))

    def drop_from_library_path(self, directories: Collection[Path]) -> None:
        kept = os.pathsep.join(str(place) for place in path_list("LD_LIBRARY_PATH") if place not in directories)
        self.steps.append(f"export LD_LIBRARY_PATH={shlex.quote(kept)}" if kept else "unset LD_LIBRARY_PATH")

    def separate(self, overlaps: Sequence[Overlap]) -> None:
        keep = [package for overlap in overlaps for package in overlap.keep]
        remove = [package for overlap in overlaps for package in overlap.remove]
        self._run("uninstall", *(package.name for package in (*keep, *remove)))
        self._run("install", "--no-deps", *(f"{package.name}=={package.version}" for package in keep))

    def change(self, change: Repair) -> None:
        wheels = [build for build in change.builds if build.platform != "source"]
        # An installer takes 2.1.2+cpu to satisfy ==2.1.2, and would leave it.
        installed = self._inventory.packages
        if stuck := [build.name for build in wheels if installed[build.name].version.public == str(build.version)]:
            self._run("uninstall", *stuck)
        urls = sorted({url for build in wheels if (url := self._context.matrix.index_url(build.index, build.variant))})
        flags = [word for url in urls for word in ("--extra-index-url", redact(url))]
        flags += ["--index-strategy", "unsafe-best-match"] if urls and not self._has_pip else []
        if wheels or change.bounds:
            self._run("install", *(build.pin for build in wheels), *change.bounds, *flags)
        for build in change.builds:
            if build.platform == "source":
                self._compile(build.pin)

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
        archs = ";".join(dict.fromkeys(str(sm) for _, sm in self._context.target.nvidia))
        setting = (
            f'set "TORCH_CUDA_ARCH_LIST={archs}" && ' if os.name == "nt" else f"TORCH_CUDA_ARCH_LIST={_quote(archs)} "
        )
        flags = ("--no-build-isolation", "--no-cache-dir", "--force-reinstall", "--no-deps")
        self._run("install", *flags, *what, before=setting if archs else "")


def _quote(word: str) -> str:
    if os.name != "nt":
        return shlex.quote(word)
    return '"' + word.replace('"', "") + '"' if set(word) & set(" <>&|^;") else word
