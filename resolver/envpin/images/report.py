"""What a smoke run showed, and how much that proves."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from envpin.model import Arch, Level
from envpin.util.redact import redact

T = TypeVar("T")
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class CheckResult(NamedTuple):
    name: str
    needs_gpu: bool
    status: str
    """`passed`, `failed` or `not-run`."""
    detail: str
    arch: str | None = None
    """Set if it speaks of one architecture only, such as `8.0`."""
    seconds: float = 0.0
    output: str = ""
    """The end of what a failed check printed."""
    inconclusive: bool = False
    """It failed by a fault of the machine or of the check itself, which is no evidence against the set."""

    @property
    def kind(self) -> str:
        """The name without its subject: `import` for `import:torch`, and `file` for a check of the user's."""
        return self.name.partition(":")[0]


class ReportedGpu(NamedTuple):
    name: str
    arch: str


def typed_value(row: Mapping[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """Return a value of a JSON object. Raise ValueError if it has another type, or is absent and has no default."""
    value = default if row.get(key) is None else row[key]
    if not isinstance(value, kind):
        raise ValueError(f"`{key}` is missing" if value is None else f"`{key}` has the wrong type")
    return value


def _rows(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    rows: list[Any] = typed_value(document, key, list, [])
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError(f"`{key}` must hold objects")
    return rows


def _arch(text: object) -> str:
    return str(Arch(*Arch.parse(str(text))[:2]))


def _check(row: Mapping[str, Any]) -> CheckResult:
    if row.get("status") not in ("passed", "failed", "not-run"):
        raise ValueError("`status` must be passed, failed or not-run")
    return CheckResult(
        name=typed_value(row, "name", str),
        needs_gpu=typed_value(row, "needs_gpu", bool),
        status=row["status"],
        detail=typed_value(row, "detail", str, ""),
        arch=_arch(row["arch"]) if row.get("arch") else None,
        seconds=row.get("seconds", 0.0),
        output=typed_value(row, "output", str, ""),
        inconclusive=typed_value(row, "inconclusive", bool, False),
    )


@dataclass(frozen=True)
class SmokeReport:
    checks: tuple[CheckResult, ...]
    archs: tuple[str, ...]
    devices: tuple[ReportedGpu, ...]
    partial: bool
    """Only some of the checks were chosen."""
    stand_in: bool
    """It ran against a stand-in for the driver."""
    document: Mapping[str, Any]
    """All of the JSON but the checks: also date, python, platform, glibc, packages, driver and checks_hash."""

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> SmokeReport:
        """Read what the smoke kernels print. Raise ValueError, naming the key, if it has another form."""
        hardware = _rows(document, "hardware")
        return SmokeReport(
            checks=tuple(map(_check, _rows(document, "checks"))),
            archs=tuple(dict.fromkeys(map(_arch, typed_value(document, "archs", list)))),
            devices=tuple(ReportedGpu(typed_value(row, "name", str, ""), _arch(row.get("arch"))) for row in hardware),
            partial=typed_value(document, "partial", bool, False),
            stand_in=typed_value(document, "stand_in", bool, False),
            document={key: value for key, value in document.items() if key != "checks"},
        )

    @property
    def failed(self) -> tuple[CheckResult, ...]:
        return tuple(check for check in self.checks if check.status == "failed")

    @property
    def imports_passed(self) -> bool:
        return {check.status for check in self.checks if check.kind == "import"} == {"passed"}

    def gpu_of(self, arch: str) -> ReportedGpu | None:
        return next((device for device in self.devices if device.arch == arch), None)

    def checks_for(self, arch: str) -> tuple[CheckResult, ...]:
        """Return the checks that speak of an architecture. What ran on other GPUs does not."""
        elsewhere = bool(self.devices) and not self.gpu_of(arch)
        return tuple(
            check for check in self.checks if check.arch in (None, arch) and not (check.needs_gpu and elsewhere)
        )

    def level(self, arch: str) -> Level | None:
        """Return the evidence level that the run proves for an architecture, if it proves any."""
        checks = self.checks_for(arch)
        if self.partial or self.stand_in or not self.imports_passed or any(check in self.failed for check in checks):
            return None
        # A user's own check may never touch the GPU, so its pass proves nothing.
        passed = [check for check in checks if check.status == "passed" and check.kind != "file"]
        if self.gpu_of(arch) and any(check.needs_gpu for check in passed):
            return Level.RAN
        kernels = {check.status for check in checks if check.arch and check.kind in ("kernels", "jittor-compile")}
        return Level.BUILT if kernels == {"passed"} else None

    def to_json(self) -> dict[str, Any]:
        levels = {arch: self.level(arch) for arch in self.archs}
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
        root = Element("testsuites")
        attributes = {"name": "envpin smoke", "errors": "0", "timestamp": self.document["date"].removesuffix("Z")}
        attributes |= {key: str(count) for key, count in counts.items()}
        suite = SubElement(root, "testsuite", attributes)
        for check in self.checks:
            group = "smoke.gpu" if check.needs_gpu else "smoke.cpu"
            case = SubElement(suite, "testcase", classname=group, name=text(check.name), time=str(check.seconds))
            if check.status == "passed":
                SubElement(case, "system-out").text = text(check.detail)
            else:
                kind = "failure" if check.status == "failed" else "skipped"
                SubElement(case, kind, message=text(check.detail)).text = text(check.output)
        indent(root)
        document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
        return document + b"\n"
