"""What is installed where a log comes from, and with which installer: as its text shows, or as a directory does."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.context import Context
from envpin.diagnose.pasted import PastedEnvironment, read_environment
from envpin.host.installer import Installer
from envpin.matrix.store import Matrix
from envpin.model import Target
from envpin.model.requirements import applies, exact_pin, name_of
from envpin.names.table import Libraries
from envpin.project.listings import HEADING, find_rows

if TYPE_CHECKING:
    from envpin.host.environment import Environment, Installed

# A log is untrusted, so only a path of plain characters reaches a command.
_SITE = re.compile(
    r"(?<![\w.:/\\~-])(?P<prefix>[A-Za-z]:(?:\\[\w.+-][\w .+-]{0,80}){1,16}?|(?:/[\w.+-]{1,80}){1,16}?)"
    r"[\\/](?:[Ll]ib|lib(?:64)?/python3[\d.]{0,4}t?)[\\/]site-packages"
)
_NOT_AN_ENVIRONMENT = re.compile(r"^/usr(?:/local)?$|\.local$|pip-build-env|[\\/](?:builds|archive)-v\d|\.\.")
_PACKAGE = re.compile(r"-packages[\\/]{1,2}((?:google[\\/]{1,2})?[A-Za-z]\w{0,60})(?=[\\/.])")
_UV = re.compile(r"\buv (run|sync|add|pip|venv)\b|[\\/]uv[\\/]python[\\/]")
_MAX_PATHS = 400


@dataclass
class Installation:
    versions: dict[str, Version]
    present: set[str]
    """Every package that shows, with a version or without."""
    installer: Installer
    prefix: str = ""
    site: str = ""
    from_conda: set[str] = field(default_factory=set)
    is_uv_project: bool = False
    packages: Mapping[str, Installed] = field(default_factory=dict)
    """Only if the directory was read."""

    def meets(self, need: Requirement) -> bool:
        """Tell whether the installed release is known to lie in a range."""
        installed = self.versions.get(need.name)
        return bool(installed and need.specifier and need.specifier.contains(installed, prereleases=True))

    def requirements(self, dependent: str, name: str, context: Context) -> Sequence[Requirement]:
        """Return what an installed package's metadata asks of another, without its extras."""
        stated = (Requirement(text) for text in self.packages[dependent].requires if name_of(text) == name)
        platform, python = context.target.wheel_platform or "linux", context.target.python or context.matrix.pythons[0]
        return [need for need in stated if applies(need, platform, python)]


def read_installation(
    text: str,
    target: Target,
    pins: Sequence[Requirement],
    venv: Environment | None,
    libraries: Libraries,
    matrix: Matrix,
) -> tuple[PastedEnvironment, Installation]:
    """Return the environment for the judge, and what a fix has to know of it."""
    modules = {re.sub(r"[\\/]+", ".", module) for module in _PACKAGE.findall(text)[:_MAX_PATHS]}
    in_paths = {(libraries.modules.providers(module) or [name_of(module)])[0] for module in modules}
    pasted = read_environment(text, target, pins, matrix, {*libraries.names, *in_paths})
    if venv is None:
        return pasted, _from_log(text, pasted, in_paths)
    from envpin.host import machine
    from envpin.host.environment import installed_packages
    from envpin.host.inventory import take_inventory

    own = Target(python=venv.python, platform=machine.detect_system(machine.ROOT).platform)
    target = target.over(own.over(replace(pasted.target, cuda=None)))
    packages = installed_packages(venv)
    notable = {
        name: packages[name] for name in packages if name in matrix.names or name in libraries or name in in_paths
    }
    found = {
        **take_inventory(notable, Context(target, matrix)).pins,
        **{pin.name: pin for pin in pins if pin.specifier},
    }
    installation = _from_directory(venv, packages)
    installation.versions.update(_versions({pin.name: pin for pin in pins}))
    return PastedEnvironment(target, found), installation


def _versions(pins: Mapping[str, Requirement]) -> dict[str, Version]:
    return {name: version for name, pin in pins.items() if (version := exact_pin(pin.specifier))}


def _from_log(text: str, pasted: PastedEnvironment, in_paths: set[str]) -> Installation:
    versions, present = _versions(pasted.pins), {*pasted.pins, *in_paths}
    windows, uv = pasted.target.platform == "windows", _UV.search(text)
    sites = Counter((found["prefix"], found[0]) for found in _SITE.finditer(text.replace("\\\\", "\\")))
    prefix, site = next((pair for pair, _ in sites.most_common() if not _NOT_AN_ENVIRONMENT.search(pair[0])), ("", ""))
    python = _interpreter(prefix) if prefix else r"python_embeded\python.exe" * ("python_embeded" in text)
    heading = HEADING.search(text)
    rows = find_rows(text[heading.end() :]) if heading and not heading["pip"] else ()
    from_conda = {name_of(row.name) for _, row in rows if row.build}
    is_project = bool(uv and uv[1] in ("run", "sync", "add"))
    return Installation(versions, present, Installer(python, bool(uv), windows), prefix, site, from_conda, is_project)


def _interpreter(prefix: str) -> str:
    if "\\" not in prefix:
        return f"{prefix}/bin/python"
    # conda, an installer of python.org and an embedded Python keep it at the top, and a virtual environment does not.
    at_the_top = re.search(r"(?i)\\envs\\[^\\]+$|\\[^\\]*(?:conda|forge|python)[^\\]*$|installer_files\\env$", prefix)
    return prefix + ("\\python.exe" if at_the_top else "\\Scripts\\python.exe")


def _from_directory(environment: Environment, packages: Mapping[str, Installed]) -> Installation:
    from envpin.host.repair import installer_of

    installer, prefix = installer_of(environment, packages), environment.prefix
    site = next((site for site in environment.sites if site.is_relative_to(prefix.resolve())), "")
    records = (record.name.rsplit("-", 2)[0] for record in (prefix / "conda-meta").glob("*.json"))
    from_conda = {name for name in records if name in packages and packages[name].from_conda}
    versions = {name: package.version for name, package in packages.items()}
    is_project = prefix.name == ".venv" and (prefix.parent / "uv.lock").is_file()
    return Installation(versions, set(packages), installer, str(prefix), str(site), from_conda, is_project, packages)
