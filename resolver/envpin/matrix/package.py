"""Everything that the matrix knows of one package."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from packaging.version import Version

from envpin.matrix.builds import make_build
from envpin.matrix.rows import Row, words
from envpin.model import Build, Cause, Severity
from envpin.model.requirements import name_of
from envpin.model.spans import parse_version, within


class Rule(NamedTuple):
    id: str
    cause: Cause
    message: str
    versions: str = ""
    when: Row = MappingProxyType({})
    needs: Row = MappingProxyType({})
    severity: Severity = "error"
    fix: str = ""
    source: str = ""
    pull: bool = False
    build: bool = False

    @property
    def peer(self) -> str:
        """The other package that the rule speaks of, if any."""
        return name_of(self.needs.get("package") or self.when.get("package") or "")


class Releases(NamedTuple):
    rows: dict[str, list[Row]]
    """By public version, newest first."""
    mentions: list[str]
    """Every package that some build requires."""
    checked: list[str]
    """Every package that some build checks at import."""


def _offers(build: Build, extra: str) -> bool:
    markers = " ".join(text.partition(";")[2] for text in build.requires)
    return f'"{name_of(extra)}"' in markers.replace("_", "-").replace("'", '"')


class Package:
    """One package. Its attributes are the keys of `rules/NAME.toml`, and its builds are read on first use."""

    def __init__(
        self, name: str, documents: Sequence[Row], load: Callable[[], Releases], nvidia_libraries: Sequence[str]
    ) -> None:
        keys: dict[str, Any] = {key: value for document in documents for key, value in document.items()}
        self.name = name
        self.optional: bool = keys.get("optional", False)
        self.cpu_is_enough: bool = keys.get("cpu_is_enough", False)
        self.follows = name_of(keys.get("follows", ""))
        self.cuda_from: str = keys.get("cuda_from", "wheels")
        self.jit: str = keys.get("jit", "")
        self.imports = words(keys.get("imports"))
        self.requires = words(keys.get("requires"))
        self.companions = words(keys.get("companions"))
        self.gpu_extras = words(keys.get("gpu_extras"))
        self.served_by = words(keys.get("served_by"))
        self.vendors = words(keys.get("vendors", "nvidia"))
        self.system_packages = words(keys.get("system_packages"))
        self.compiles: list[Row]
        self.facts, self.compiles, self.prebuilt, rules = (
            [row for document in documents for row in document.get(table, ())]
            for table in ("fact", "compile", "prebuilt", "rule")
        )
        self.rules = [
            Rule(**{**{key: row[key] for key in Rule._fields if key in row}, "cause": Cause(row["cause"])})
            for row in {row.get("id"): row for row in rules}.values()
            if not row.get("disabled")
        ]
        self.rules_on: dict[str, list[Rule]] = {}
        """By the other package that they name, or under "" if none."""
        for rule in self.rules:
            self.rules_on.setdefault(rule.peer, []).append(rule)
        self._stated_kind: str | None = keys.get("kind")
        self._load = load
        self._nvidia_libraries = nvidia_libraries
        self._requirements: dict[Build, dict[str, list[str]]] = {}
        self._made: dict[int, tuple[Build, ...]] = {}

    @cached_property
    def kind(self) -> str:
        """The kind that its rules state, or else the one that its harvested files show."""
        if self._stated_kind:
            return self._stated_kind
        rows = [row for same in self._releases.rows.values() for row in same]
        if any("links" in row for row in rows) or any(row.get("against") != "none" for row in self.compiles):
            return "extension"
        unread = any(row["platform"] == "source" or row.get("declared") for row in rows)
        gpu_code = any(row.get(key) for row in rows for key in ("cuda", "cubin", "ptx", "gfx", "libraries"))
        return "library" if gpu_code or unread or self.compiles else "plain"

    @cached_property
    def is_inert(self) -> bool:
        """Whether it neither holds, compiles nor loads GPU code."""
        return self.kind == "plain" and not (self.compiles or self.jit or self.cuda_from == "system")

    @cached_property
    def _releases(self) -> Releases:
        return self._load()

    @cached_property
    def versions(self) -> dict[Version, list[Row]]:
        """Public versions, newest first."""
        return {parse_version(version): rows for version, rows in self._releases.rows.items()}

    @cached_property
    def dependencies(self) -> frozenset[str]:
        """The packages that some release can bring into a stack."""
        pulled = (rule.peer for rule in self.rules if rule.pull)
        stated = (*self.requires, *self.companions, *(text for fact in self.facts for text in fact.get("requires", ())))
        return frozenset((*self._releases.mentions, *map(name_of, stated), *pulled, self.follows)) - {"", self.name}

    @cached_property
    def bounded(self) -> frozenset[str]:
        """The packages whose version some release has a say in."""
        return self.dependencies | {*self._releases.checked, *(rule.peer for rule in self.rules if rule.peer)}

    def builds_of(self, version: Version, platform: str | None = None) -> list[Build]:
        """A release's builds for a platform, with one copy for each GPU extra that it offers."""
        rows = self.versions.get(version, [])
        fitting = [row for row in rows if platform is None or row["platform"] in (platform, "any", "source")]
        return [build for row in fitting for build in self._builds_of_row(row, rows)]

    @property
    def builds(self) -> list[Build]:
        """All of its builds, newest first."""
        return [build for version in self.versions for build in self.builds_of(version) if not build.extra]

    def _builds_of_row(self, row: Row, siblings: Sequence[Row]) -> tuple[Build, ...]:
        if id(row) not in self._made:
            build = make_build(self.name, row, siblings, self.facts, self._nvidia_libraries)
            extras = [replace(build, extra=extra) for extra in self.gpu_extras if _offers(build, extra)]
            self._made[id(row)] = (*extras, build)
        return self._made[id(row)]

    def requirements_of(self, build: Build) -> dict[str, list[str]]:
        """A build's requirements, and those that its metadata omits, by name."""
        if build not in self._requirements:
            by_name = self._requirements[build] = {}
            for text in (*build.requires, *self.requires):
                by_name.setdefault(name_of(text), []).append(text)
        return self._requirements[build]

    def unread(self, version: Version, variant: str = "", **facts: object) -> Build:
        """A stand-in for a build that the matrix lacks, so that the rules for its version still apply."""
        row = {"version": str(version), "platform": "any", "variant": variant, "declared": True, "confirmed": False}
        return make_build(self.name, {**row, **facts}, (), self.facts, ())

    def compile_of(self, build: Build) -> Row | None:
        """How this build compiles CUDA code on the user's machine, if it does."""
        for row in reversed(self.compiles):
            if (build.platform == "source" or row.get("at") == "run") and within(
                build.version, row.get("versions", "")
            ):
                return row
        return None
