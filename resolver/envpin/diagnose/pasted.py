"""The environment of a report: what its text shows, under what the user stated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.context import TORCH
from envpin.diagnose.pasted_machine import read_machine
from envpin.diagnose.pasted_packages import read_packages, read_torch_variant
from envpin.matrix.store import Matrix
from envpin.model import PartialVersion, Target
from envpin.model.requirements import name_of
from envpin.model.tags import cuda_of_variant


class PastedEnvironment(NamedTuple):
    target: Target
    pins: dict[str, Requirement]

    def to_json(self) -> dict[str, object]:
        versions = {name: str(pin.specifier).removeprefix("==") or None for name, pin in self.pins.items()}
        return {**self.target.to_json(), "packages": versions}


def read_environment(text: str, stated: Target, pins: Sequence[Requirement], matrix: Matrix) -> PastedEnvironment:
    versions, variant = read_packages(text, matrix), read_torch_variant(text)
    torch = versions.get(TORCH)
    variant = (torch.local if torch else None) or variant
    found = {}
    for name, version in versions.items():
        # conda's builds carry no tag. Read as PyPI's, torch's companions would seem to be for another CUDA.
        package = matrix.package(name)
        untagged = not version.local and package and (name == TORCH or package.follows == TORCH)
        borrows = untagged and variant and not (torch and torch.local and "[conda]" not in text)
        found[name] = Requirement(f"{name}=={version}+{variant}" if borrows else f"{name}=={version}")
    target = read_machine(text, matrix)
    if cuda := cuda_of_variant(variant):
        target = replace(target, cuda=PartialVersion.parse(cuda))
        found.setdefault(TORCH, Requirement(TORCH))
    for pin in pins:
        if pin.specifier or name_of(pin.name) not in found:
            found[name_of(pin.name)] = pin
    return PastedEnvironment(stated.over(target), found)
