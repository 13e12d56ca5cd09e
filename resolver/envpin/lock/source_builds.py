"""Tell which packages are built against torch, and lock the tools that they need."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement

from envpin.lock.inputs import Inputs
from envpin.lock.uv_resolver import UvResolver, UvResult
from envpin.lockfile.model import LockedPackage
from envpin.matrix import build_tools
from envpin.model import PartialVersion, Stack
from envpin.model.requirements import applies
from envpin.project.requirement import parse_requirement, with_marker
from envpin.project.sdist import SourceFacts, read_sdist
from envpin.util.errors import InputError

# The environment has the locked torch and NumPy, whatever an isolated build would have fetched.
_SUPPLIED = ("torch", "numpy", "oldest-supported-numpy")


class SourceBuilds:
    def __init__(self, inputs: Inputs, uv_resolver: UvResolver, has_cuda_sources: bool) -> None:
        self.inputs, self.uv_resolver, self.matrix = inputs, uv_resolver, uv_resolver.sources.matrix
        self.linked = {link.name for link in inputs.links} | {package.name for package, _ in inputs.trees}
        """The packages that do not come from an index."""
        self.own_cuda = has_cuda_sources or any(package.compiles_cuda for package, _ in inputs.trees)
        """Whether there is CUDA code to compile that the matrix does not know."""
        self._build_requires = list(inputs.build_requires)
        self._facts: dict[tuple[str, str], SourceFacts] = {}

    @property
    def wants_torch(self) -> bool:
        return bool(self._build_requires)

    def foresee(self, stack: Stack) -> None:
        """Keep uv from running the build scripts that the matrix says need torch."""
        for build in stack.builds:
            recipe = self.matrix.package_of(build).compile_of(build)
            if recipe and build.platform == "source" and recipe.get("against") != "none" and not build.url:
                self.uv_resolver.read_source(build.name, str(build.version))

    def tools(self, stack: Stack, asked: Sequence[Requirement]) -> list[Requirement]:
        recipes = (self.matrix.package_of(build).compile_of(build) for build in stack.builds)
        if not self.wants_torch and not any(recipe and recipe.get("against") != "none" for recipe in recipes):
            return []
        bounded = {one.name for one in asked if one.specifier}
        texts = ["torch", *build_tools.beside_torch(self.matrix), *build_tools.standing_caps(self.matrix)]
        tools = [*map(Requirement, texts), *(one for one in self._build_requires if one.name not in _SUPPLIED)]
        return [one for one in tools if one.name not in bounded and one.name not in self.linked]

    def inspect(self, packages: UvResult) -> bool:
        """Read the source archives. Tell whether one needs something that the last round did not ask for."""
        before = set(self._build_requires), self.own_cuda
        for package in packages.values():
            if package.kind != "source" or (package.name, package.version) in self._facts:
                continue
            facts = read_sdist(self.uv_resolver.sources, package.files[0].url, package.files[0].sha256)
            if self._compiles_when_run(package):
                facts = facts._replace(needs_torch=False)
            self._facts[package.name, package.version] = facts
            if facts.needs_torch:
                self.own_cuda |= facts.has_cuda and package.name not in self.matrix.names
                for text in ("torch", *facts.build_requires):
                    with suppress(InputError):
                        self._build_requires.append(parse_requirement(text, package.name))
        return before != (set(self._build_requires), self.own_cuda)

    def importing_pkg_resources(self, packages: UvResult) -> list[str]:
        facts = ((name, self._facts.get((name, package.version))) for name, package in packages.items())
        return [name for name, known in facts if known and known.imports_pkg_resources]

    def _compiles_when_run(self, package: LockedPackage) -> bool:
        """Such a package, like DeepSpeed, installs without torch and without a uv_resolver."""
        known = self.matrix.package(package.name)
        return bool(known and known.compiles and all(recipe.get("at") == "run" for recipe in known.compiles))

    def complete(self, packages: UvResult, python: PartialVersion) -> UvResult:
        """With the trees that uv never saw, and each source package marked with how it is built."""
        whole = dict(packages)
        for name, package in packages.items():
            if package.kind == "source" and (facts := self._facts.get((name, package.version))):
                compiles = facts.needs_torch and facts.has_cuda
                whole[name] = replace(package, needs_torch=facts.needs_torch, compiles_cuda=compiles)
            elif package.kind == "git":
                whole[name] = replace(package, revision=self.inputs.revisions.get(package.commit, ""))
        for package, marker in self.inputs.trees:
            if applies(with_marker(Requirement("tree"), marker), self.uv_resolver.listing.platform, python):
                whole[package.name] = package
        return whole
