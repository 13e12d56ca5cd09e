"""What a smoke run showed, and how much that proves."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from envpin.model import Level
from envpin.model.evidence import shows_kernels
from envpin.util.redact import redact

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Outcome(NamedTuple):
    name: str
    needs_gpu: bool
    status: Literal["passed", "failed", "not-run"]
    detail: str
    arch: str | None = None
    """Set if it speaks of one architecture only, such as `8.0`."""
    seconds: float = 0.0
    output: str = ""
    """The end of what a failed check printed."""
    inconclusive: bool = False
    """It failed by a fault of the machine or of the check itself, which is no evidence against the set."""


@dataclass(frozen=True)
class SmokeReport:
    checks: tuple[Outcome, ...]
    document: Mapping[str, Any]
    """The rest of the JSON: date, python, platform, glibc, packages, hardware, driver, archs, checks_hash, partial."""

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> SmokeReport:
        checks = (Outcome(**{key: row[key] for key in Outcome._fields if key in row}) for row in document["checks"])
        return SmokeReport(tuple(checks), {key: value for key, value in document.items() if key != "checks"})

    @property
    def failed(self) -> tuple[Outcome, ...]:
        return tuple(check for check in self.checks if check.status == "failed")

    def checks_for(self, arch: str) -> tuple[Outcome, ...]:
        """Those that speak of this architecture. What ran on other GPUs does not."""
        hardware = self.document["hardware"]
        elsewhere = bool(hardware) and not any(gpu["arch"] == arch for gpu in hardware)
        return tuple(
            check for check in self.checks if check.arch in (None, arch) and not (check.needs_gpu and elsewhere)
        )

    def level(self, arch: str) -> Level | None:
        """`None` if a check failed, if only some were chosen, or if none showed kernels for the architecture."""
        checks = self.checks_for(arch)
        if (
            self.document["partial"]
            or self.document.get("stand_in")
            or any(check.status == "failed" for check in checks)
        ):
            return None
        passed = [check for check in checks if check.status == "passed" and not check.name.startswith("file:")]
        if any(gpu["arch"] == arch for gpu in self.document["hardware"]) and any(check.needs_gpu for check in passed):
            return Level.RAN
        return Level.BUILT if shows_kernels({check.name: check.status for check in checks}) else None

    def to_json(self) -> dict[str, Any]:
        levels = {arch: self.level(arch) for arch in self.document["archs"]}
        return {
            "checks": [check._asdict() for check in self.checks],
            **self.document,
            "evidence": {arch: None if level is None else str(level) for arch, level in levels.items()},
        }

    def to_junit(self) -> bytes:
        def text(value: object) -> str:
            return _NOT_XML.sub("\ufffd", redact(str(value)))

        statuses = [check.status for check in self.checks]
        counts = {"tests": len(statuses), "failures": statuses.count("failed"), "skipped": statuses.count("not-run")}
        root = ElementTree.Element("testsuites")
        attributes = {"name": "envpin smoke", "errors": "0", "timestamp": self.document["date"].removesuffix("Z")}
        suite = ElementTree.SubElement(
            root, "testsuite", attributes | {key: str(count) for key, count in counts.items()}
        )
        for check in self.checks:
            group = "smoke.gpu" if check.needs_gpu else "smoke.cpu"
            case = ElementTree.SubElement(
                suite, "testcase", classname=group, name=text(check.name), time=str(check.seconds)
            )
            if check.status == "passed":
                ElementTree.SubElement(case, "system-out").text = text(check.detail)
            else:
                kind = "failure" if check.status == "failed" else "skipped"
                ElementTree.SubElement(case, kind, message=text(check.detail)).text = text(check.output)
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return document + b"\n"
