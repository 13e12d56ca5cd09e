"""Which distribution holds a module, as `envpin harvest --modules` has read from wheels into `modules.toml`."""

from __future__ import annotations

from envpin.matrix.rows import words
from envpin.matrix.store import Matrix

FILE = "modules.toml"


class Modules:
    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._held: dict[str, str] = matrix.merged(FILE).get("modules", {})
        self._providers: dict[str, list[str]] = {}
        for name, modules in self._held.items():
            for module in words(modules):
                self._providers.setdefault(module, []).append(name)

    def knows(self, distribution: str) -> bool:
        return distribution in self._held

    def held_by(self, distribution: str) -> tuple[str, ...]:
        return tuple(words(self._held.get(distribution)))

    def is_framework(self, distribution: str) -> bool:
        return self._matrix.package_named(distribution).kind == "framework"

    def providers(self, imported: str) -> tuple[str, ...]:
        """Return the distributions that hold a dotted name: one that is named after it, then in the file's order."""
        parts = imported.split(".")
        module = next((name for count in (3, 2, 1) if (name := ".".join(parts[:count])) in self._providers), "")
        own = module.lower().replace("_", "-").replace(".", "-")
        if self._matrix.package_named(own).served_by:  # The solver picks among these by the CUDA.
            return own, *self._providers[module]
        return tuple(sorted(self._providers.get(module, ()), key=lambda name: name != own))
