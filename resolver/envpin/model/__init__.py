"""Frozen values that every other layer shares."""

from envpin.model.answer import Alternative, Resolution, Verdict
from envpin.model.build import PYPI, Build, Stack
from envpin.model.finding import Cause, Finding, Level, Severity
from envpin.model.target import PLATFORMS, VERSION_FIELDS, Gpu, Target
from envpin.model.versions import Arch, PartialVersion

Dotted = PartialVersion
"""The name under which programs written for 0.1 make a `Target`'s versions."""

__all__ = [
    "PLATFORMS",
    "PYPI",
    "VERSION_FIELDS",
    "Alternative",
    "Arch",
    "Build",
    "Cause",
    "Dotted",
    "Finding",
    "Gpu",
    "Level",
    "PartialVersion",
    "Resolution",
    "Severity",
    "Stack",
    "Target",
    "Verdict",
]
