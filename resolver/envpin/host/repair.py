"""The command that mends an environment with the fewest changes. Nothing here runs it."""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.bounds import bounds_outside
from envpin.compat.context import TORCH, Context
from envpin.host.environment import Environment
from envpin.host.inventory import Inventory
from envpin.host.overlaps import Overlap
from envpin.host.packages import Installed
from envpin.host.probe import path_list
from envpin.model import PYPI, Build, Finding, Stack
from envpin.model.requirements import name_of
from envpin.solve.choose import Request
from envpin.solve.options import Options
from envpin.util.errors import EnvpinError
from envpin.util.redact import redact

_MAX_TRIES = 24
_MAX_GROUPS = 5000
_SECONDS = 10


class Change(NamedTuple):
    builds: tuple[Build, ...] = ()
    bounds: tuple[str, ...] = ()
    """On installed packages that the matrix has no builds of."""


def fewest_changes(errors: Sequence[Finding], inventory: Inventory, context: Context) -> Change | None:
    """The best change found in time. With many faults at once, the resolver can search for minutes."""
    unlisted = inventory.read.keys() - inventory.listed.keys()
    faults = [faulted for error in errors if (faulted := inventory.listed.keys() & set(error.packages))]
    if not faults or TORCH in unlisted:
        return None
    solutions: list[Change] = []
    search = threading.Thread(target=_search, args=(faults, inventory, context, solutions), daemon=True)
    search.start()
    search.join(_SECONDS)
    return min(solutions, key=_cost, default=None)


def _search(faults: list[set[str]], inventory: Inventory, context: Context, solutions: list[Change]) -> None:
    """Free ever larger sets of packages, holding the rest, until no smaller change is possible."""
    with suppress(EnvpinError):
        for free in islice(_sets_to_free(faults, inventory, context), _MAX_TRIES):
            if solutions and len(free) > min(map(_cost, solutions))[0]:
                return
            if change := _with_free(free, inventory, context):
                solutions.append(change)
        if not solutions and (change := _with_free(inventory.listed.keys(), inventory, context)):
            solutions.append(change)


def _cost(change: Change) -> tuple[int, int]:
    """Of two equally short repairs, the one that leaves a framework's gigabytes alone."""
    return len(change.builds) + len(change.bounds), sum(
        bool(build.cuda) + (build.name == TORCH) for build in change.builds
    )


def _sets_to_free(faults: list[set[str]], inventory: Inventory, context: Context) -> Iterator[set[str]]:
    """Sets that touch every fault. A faulted package may take along what is built for it."""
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


def _with_free(free: Collection[str], inventory: Inventory, context: Context) -> Change | None:
    """A freed framework is tried at its own version first, since another variant is the smaller change."""
    known = inventory.listed
    brought = {name for owner in free for name in context.mentioned(known[owner]) if name in known}
    carried = {name for name in brought if context.package(known[name]).optional}
    held = [Requirement(build.pin) for name, build in known.items() if name not in free and name not in carried]
    same = [Requirement(f"{name}=={known[name].version.public}") for name in free if known[name].cuda or name == TORCH]
    loose = [Requirement(f"{name}[{known[name].extra}]" if known[name].extra else name) for name in free]
    asked = [pin for pin in held if not context.package(known[name_of(pin.name)]).optional] + loose
    keeps_pypi_torch = TORCH in known and TORCH not in free and known[TORCH].index == PYPI
    for constraints in ([*held, *same], held) if same else (held,):
        options = Options(pypi_only=keeps_pypi_torch, prefer="newest", constraints=tuple(constraints), explain=False)
        if answer := Request(asked, context.target, context.matrix, options).answer():
            change = _difference(answer.stack, inventory, context)
            return change if change.builds or change.bounds else None
    return None


def _difference(stack: Stack, inventory: Inventory, context: Context) -> Change:
    """What the resolver merely likes to add, such as a companion, is no part of a repair."""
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
    return Change(builds, bounds)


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

    def separate(self, overlaps: Iterable[Overlap]) -> None:
        keep, remove = [p for o in overlaps for p in o.keep], [p for o in overlaps for p in o.remove]
        self._run("uninstall", *(package.name for package in (*keep, *remove)))
        self._run("install", "--no-deps", *(f"{package.name}=={package.version}" for package in keep))

    def change(self, change: Change) -> None:
        wheels = [build for build in change.builds if build.platform != "source"]
        # An installer takes 2.1.2+cpu to satisfy ==2.1.2, and would leave it.
        installed = self._inventory.packages
        if stuck := [
            b.name for b in wheels if not b.version.local and installed[b.name].version.public == str(b.version)
        ]:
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
        """From where it came, if its metadata says; else from the index."""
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
