"""Install a lock: wheels by hash, then isolated source builds, then the builds against the locked torch."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envpin.compat.install import check_lock
from envpin.compat.overlaps import families
from envpin.harvest.confirm import replaced
from envpin.host.machine import detect_system
from envpin.index.settings import read_settings
from envpin.index.urls import holds_token, is_url
from envpin.install.credentials import Credentials
from envpin.install.mirrors import default_index, with_mirrors
from envpin.install.run_time import supply_nvcc
from envpin.install.toolchain import build_variables, max_jobs, script_variables, with_library_headers
from envpin.install.venv import Venv, prepare
from envpin.install.wheelhouse import Wheelhouse
from envpin.lock.assemble import glibc_floor
from envpin.lock.uv_resolver import index_entry
from envpin.lockfile import requirements_txt, store
from envpin.lockfile.model import Lock, LockedPackage
from envpin.matrix import build_tools
from envpin.matrix.store import Matrix
from envpin.model import Target
from envpin.model.finding import FindingsError
from envpin.util import toml_text
from envpin.util.errors import EnvpinError, OutsideError
from envpin.util.paths import cache_dir
from envpin.util.variables import destinations, expand
from envpin.util.wording import counted
from envpin.uv.process import Progress, Uv, UvOutput, raise_if_outside, scratch

_OUTPUT_LINES = 40
_VERSIONS = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION")


class BuildError(EnvpinError):
    def __init__(self, message: str, hint: str, package: str) -> None:
        super().__init__(message, hint)
        self.package = package

    @property
    def line(self) -> str:
        """The line of the build's output that says most: a compiler's fatal error, or else the last."""
        lines = [line.strip() for line in self.message.splitlines()]
        return next((line for line in lines if "fatal error:" in line), lines[-1])


def sync(
    lock_dir: Path,
    venv_dir: Path,
    *,
    matrix: Matrix | None = None,
    python: Path | None = None,
    project: bool = True,
    wheels_only: bool = False,
    progress: Progress | None = None,
    wheelhouse: Path | None = None,
) -> Path:
    """Make `venv_dir` hold exactly the lock, and return its Python.

    Raises `OutsideError` for the network, the disk or a missing Python, and `EnvpinError` for a toolchain or a build.
    """
    folder = Path(os.path.abspath(lock_dir if store.holds_lock(lock_dir) else store.find_lock(lock_dir)))
    venv, say = Venv(Path(os.path.abspath(venv_dir))), progress or (lambda _: None)
    syncing = VenvSync(folder, venv, matrix or Matrix.load(), say, python, project, wheels_only, wheelhouse)
    syncing.install(store.read_lock(folder))
    return venv.python


@dataclass(frozen=True)
class VenvSync:
    """An environment, and how locks are installed into it."""

    folder: Path
    """The lock's directory, to which its paths are relative."""
    venv: Venv
    matrix: Matrix
    say: Progress
    python: Path | None = None
    with_project: bool = True
    wheels_only: bool = False
    wheelhouse: Path | None = None
    """If there is one, every file comes from it."""

    def skipped(self, lock: Lock) -> set[str]:
        names = {package.name for package in lock.packages if self.wheels_only and package.kind != "wheel"}
        return names | {package.name for package in lock.packages if package.is_project and not self.with_project}

    def restore(self, lock: Lock) -> None:
        """Install an earlier lock again: from uv's cache if it can be, since the network may be what failed."""
        self.say("Going back to the last good lock")
        quiet = replace(self, say=lambda _: None)
        try:
            quiet.install(lock, rebuild=False, offline=True)
        except EnvpinError:
            quiet.install(lock, rebuild=False)

    def install(self, whole: Lock, *, rebuild: bool = True, offline: bool = False) -> None:
        """Install what differs. `rebuild` also builds the directories again, whose files may have changed."""
        folder, venv, say = self.folder, self.venv, self.say
        matrix, skipped = whole.weigh(self.matrix), self.skipped(whole)
        lock = replace(whole, packages=tuple(package for package in whole.packages if package.name not in skipped))
        _check_machine(lock)
        variables = build_variables(lock, matrix, venv.path) if lock.torch_builds else {}
        settings = read_settings()
        settings = replace(settings, uv={**settings.uv, "offline": True}) if offline or self.wheelhouse else settings
        for location in () if self.wheelhouse else filter(is_url, lock.locations(lock.packages)):
            expand(location, str(folder / store.PYLOCK))
            for name, host in destinations(location):
                say(f"Sending the value of {name} to {host}")
        lock = with_mirrors(lock, matrix, settings)
        with scratch(settings) as uv:
            scripts, page = script_variables(lock, matrix, venv.path), None
            if self.wheelhouse:
                lock = Wheelhouse(self.wheelhouse).serve(lock, page := uv.folder / "wheelhouse.html")
                # An archive of a repository has no tags to take a version from.
                for package in (package for package in lock.packages if package.commit and package.version):
                    scripts[package.name] = {
                        **scripts.get(package.name, {}),
                        **dict.fromkeys(_VERSIONS, package.version),
                    }
            prepare(uv, venv, lock, self.python, say)
            credentials = Credentials(settings, folder)
            with venv.changing():
                _Installer(uv, lock, folder, venv, matrix, variables, scripts, credentials, say, page).run(
                    skipped, rebuild
                )
        for line in supply_nvcc(lock, venv, matrix):
            say(line)


def _check_machine(lock: Lock) -> None:
    system = detect_system(Path("/"))
    machine = Target(platform=system.platform, glibc=system.glibc)
    if errors := list(check_lock(lock.target["platform"], glibc_floor(lock.wheels, lock.read), machine)):
        raise FindingsError(errors)


@dataclass
class _Installer:
    uv: Uv
    lock: Lock
    folder: Path
    venv: Venv
    matrix: Matrix
    variables: Mapping[str, str]
    scripts: Mapping[str, Mapping[str, str]]
    """Package -> the variables of its own build script."""
    credentials: Credentials
    say: Progress
    links: Path | None
    """A page of links that stands in for every index."""

    def run(self, skipped: set[str], rebuild: bool) -> None:
        record, lock = self.venv.record(), self.lock
        current = {
            package.name
            for package in lock.packages
            if record.get(package.name) == [self._identity(package), self.venv.stamp(package.name)]
        }
        keep_pip = {"pip"} if not lock.get("pip") else set()
        # Of the wheels that share a module, one comes last and alone. uv would mix their files, differently each time.
        shared = list(families({package.name for package in lock.wheels}, self.matrix))
        modules = {family.names[0]: family.module for family in shared}
        current -= {family.names[0] for family in shared if not current.issuperset(family.names)}
        groups: dict[tuple[str, str, bool, bool], list[LockedPackage]] = {}
        for package in (package for package in lock.wheels if package.name not in current):
            key = (
                modules.get(package.name, ""),
                package.index,
                package.direct and self._has_token([package]),
                not package.hashes,
            )
            groups.setdefault(key, []).append(package)
        if extra := sorted(self.venv.installed() - current - skipped - keep_pip):
            for packages in groups.values():
                self._fetch_wheels(packages)
            self.say(f"Removing {counted(len(extra), 'package')}: not in the lock, or not as locked")
            self._check(self.uv.run(["pip", "uninstall", "--python", str(self.venv.python), *extra]), "uninstall")
        damaged = current & self.venv.damaged() if current else set()
        damaged -= {name for family in shared for name in family.names[1:]}
        for (module, *_), packages in sorted(groups.items(), key=lambda group: group[0][0]):
            if module:
                self.say(f"Taking {module} from {packages[0].name} alone")
                self.venv.remove_module(module)
            self._install_wheels(packages)
        for package in (package for package in lock.wheels if package.name in damaged):
            self.say(f"{package.name} has lost files")
            self._install_wheels([package], "--reinstall")
        sources = (*lock.isolated_builds, *lock.torch_builds)
        builds = [source for source in sources if source.name not in current or (rebuild and _may_have_changed(source))]
        for number, package in enumerate(builds, 1):
            self.say(f"Building {package.name} {package.version} ({number} of {len(builds)})")
            (self._build_against_torch if package.needs_torch else self._build_isolated)(package)
            self.venv.redact_origins()
            self.venv.remember({package.name: self._identity(package)})

    def _has_token(self, packages: Sequence[LockedPackage]) -> bool:
        locations = self.lock.locations(map(self.credentials.package, packages))
        return any(map(holds_token, locations))

    def _needs_private_cache(self, packages: Sequence[LockedPackage]) -> bool:
        return self._has_token(packages) or holds_token(default_index(self.lock, self.uv.settings))

    def _identity(self, package: LockedPackage) -> str:
        """Return a hash of what the installed files depend on: for an extension, torch and the toolchain too."""
        against = [self.lock.get(name) for name in ("torch", "numpy")] if package.needs_torch else []
        parts = [(part.version, part.hashes, part.commit, part.editable) for part in (package, *against) if part]
        variables = {**(self.variables if package.needs_torch else {}), **self.scripts.get(package.name, {})}
        content = json.dumps([parts, variables], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def _fetch_wheels(self, packages: Sequence[LockedPackage]) -> None:
        """Fill uv's cache before anything is removed, so that a lost network or a full disk changes nothing."""
        flags = ["--no-build", "--target", "fetched"]
        self._check(self._install(packages, flags, {"link-mode": "symlink"}), "install the wheels")

    def _install_wheels(self, packages: Sequence[LockedPackage], *flags: str) -> None:
        size = sum(package.files[0].size or 0 for package in packages)
        source = f" from {packages[0].index}" if packages[0].index else ""
        self.say(
            f"Installing {counted(len(packages), 'wheel')}{source}" + (f" ({size / 1e6:,.0f} MB)" if size > 1e6 else "")
        )
        self._check(self._install(packages, ["--no-build", *flags]), "install the wheels")
        self.venv.redact_origins()
        self.venv.remember({package.name: self._identity(package) for package in packages})

    def _build_isolated(self, package: LockedPackage) -> None:
        tried, own = [self.lock.build_constraints], self.scripts.get(package.name)
        config = {"extra-build-variables": {package.name: own}} if own else {}
        while True:
            constraints = self.uv.write("build-constraints.txt", "\n".join(tried[-1]))
            outcome = self._install([package], ["--build-constraints", constraints] if tried[-1] else [], config)
            remedy = None if outcome.ok else build_tools.remedy(self.matrix, outcome.error, tried)
            if remedy is None:
                return self._check(outcome, f"build {package.name}", package)
            self.say(f"  trying again with {', '.join(remedy) or 'the newest build tools'}")
            tried.append(remedy)

    def _build_against_torch(self, package: LockedPackage) -> None:
        """Build without isolation. uv's cache is keyed by the variables, so no build for another torch is reused."""
        own = self.scripts.get(package.name, {})
        keyed = {**with_library_headers(self.variables, self.venv.path), **own, "ENVPIN_BUILD": self._identity(package)}
        shown = {"TORCH_CUDA_ARCH_LIST": self.variables.get("TORCH_CUDA_ARCH_LIST", ""), **own, "MAX_JOBS": max_jobs()}
        self.say("  " + " ".join(f"{name}={value}" for name, value in shown.items() if value))
        # CMake looks for torch and CUDA's libraries under its prefixes, and for nvcc on the PATH.
        toolkit = [os.path.join(home, "bin")] if (home := self.variables.get("CUDA_HOME")) else []
        prefixes = [os.environ.get("CMAKE_PREFIX_PATH"), *self.venv.path.glob("[Ll]ib/*/site-packages/torch")]
        prefixes.append(self.variables.get("CUDA_LIB_PATH"))
        variables = {
            "MAX_JOBS": max_jobs(),
            "PATH": os.pathsep.join([str(self.venv.scripts), *toolkit, *os.get_exec_path()]),
            "CMAKE_PREFIX_PATH": os.pathsep.join(map(str, filter(None, prefixes))),
        }
        config = {"extra-build-variables": {package.name: keyed}}
        flags = ["--no-build-isolation"]
        if package.kind == "git" and not self._needs_private_cache([package]):
            # uv builds inside its own checkout, where another environment's build leaves generated files behind.
            flags += [
                "--cache-dir",
                str(cache_dir().absolute() / "builds" / f"{self._identity(package)}-{self.lock.python}"),
            ]
        outcome = self._install([package], flags, config, {**keyed, **variables})
        self._check(outcome, f"build {package.name}", package)

    def _install(
        self,
        packages: Sequence[LockedPackage],
        flags: Sequence[str],
        config: Mapping[str, object] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> UvOutput:
        lines = (requirements_txt.line(self.credentials.package(package), self.folder) for package in packages)
        file = self.uv.write("requirements.txt", "".join(f"{line}\n" for line in lines))
        arguments = ["pip", "install", "--python", str(self.venv.python), "--no-deps", "--no-sources", "-r", file]
        arguments += flags
        if packages[0].hashes:
            arguments.append("--require-hashes")
        elif _may_have_changed(packages[0]):
            arguments.append("--reinstall")
        if self._needs_private_cache(packages):
            arguments += self.uv.private_cache
        config = {**self._index_config(packages), **(config or {})}
        outcome = self.uv.run(arguments, config, variables, self.say)
        if outcome.error.startswith("No solution") and not (self.links or self.uv.settings.offline):
            # The lock may name a release that is newer than the page in uv's cache.
            outcome = self.uv.run([*arguments, "--refresh"], config, variables, self.say)
        return outcome

    def _index_config(self, packages: Sequence[LockedPackage]) -> dict[str, object]:
        """Return uv's index settings. It looks packages up by name and hash, so this machine's mirror serves them."""
        lock, settings, own = self.lock, self.uv.settings, packages[0].index
        if self.links:
            return {"no-index": True, "find-links": [self.links.as_uri()]}
        default = default_index(lock, settings)
        if own:
            own = self.matrix.publishers.mirror_of(
                own, [package.name for package in lock.packages if package.index == own]
            )
        entries = [index_entry(self.credentials.index(own, "first"))] if own else []
        entries += [index_entry(self.credentials.index(default, "default"))] if default else []
        entries += self.credentials.for_files(package.files[0].url for package in packages if package.direct)
        links = [index.url for index in settings.indexes if index.role == "links"] if settings.no_index else []
        return toml_text.present({"index": [] if links else entries, "no-index": bool(links), "find-links": links})

    def _check(self, outcome: UvOutput, action: str, package: LockedPackage | None = None) -> None:
        if outcome.ok:
            return
        if "Hash mismatch" in outcome.error:
            published = self.lock.publishers.items()
            if not self.links and (
                named := {name: source for name, source in published if f"mismatch for `{name} @" in outcome.error}
            ):
                raise replaced(named, " ".join(outcome.error.split()))
            hint = "The file is not the one that was locked. Do not install it until you know why."
            raise OutsideError(" ".join(outcome.error.split()), hint)
        raise_if_outside(outcome)
        lines = [line for line in outcome.error.splitlines() if line.strip() and not line.lstrip().startswith("hint:")]
        if package is None or outcome.error.startswith("No solution"):
            raise OutsideError(
                f"cannot {action}: " + "\n".join(lines),
                f"Check that the {'wheelhouse' if self.links else 'index still'} has these files.",
            )
        errors = [line for line in lines[:-_OUTPUT_LINES] if re.search(r"\berror:", line)][:10]
        hint = f"Pass {'--no-project' if package.is_project else '--wheels-only'} to install the rest."
        hint = f"{build_tools.system_advice(self.matrix, outcome.error)} {hint}".strip()
        raise BuildError(f"cannot {action}:\n" + "\n".join([*errors, *lines[-_OUTPUT_LINES:]]), hint, package.name)


def _may_have_changed(package: LockedPackage) -> bool:
    """Tell whether an installed package may be out of date. A directory's files are not locked."""
    return package.kind == "directory" and (package.needs_torch or not package.editable)
