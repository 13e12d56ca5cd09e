"""The environment of a report: the machine and the packages that its text shows, under what the user stated."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from envpin.compat.context import TORCH
from envpin.host.devices import SMI_DRIVER, SMI_TABLE_ROW
from envpin.host.machine import identify, look_up
from envpin.matrix.store import Matrix
from envpin.matrix.targets import parse_number
from envpin.model import Gpu, PartialVersion, Target
from envpin.model.requirements import name_of
from envpin.model.spans import version_or_none
from envpin.model.tags import cuda_of_variant
from envpin.project.conda import variant_of_build
from envpin.project.listings import HEADING, find_rows
from envpin.util.errors import InputError

_V = r"(\d{1,4}\.\d{1,3}(?:\.\d{1,3})?)"
_MINOR = r"(\d{1,2}\.\d{1,2})"
# For each field, the most trustworthy wording comes first.
_NUMBERS = {
    "driver": (
        rf"Nvidia driver version: +{_V}",
        SMI_DRIVER.pattern,
        r"(?i)driver(?: version)?[: =]{1,4}(\d{3}\.[\d.]{1,7}\d)",
    ),
    "python": (
        rf"Python [Vv]ersion ?: +{_V}",
        r"python(3\.\d{1,2})t?[/\\](?:site|dist)-packages",
        r"py(3\d{1,2})_c(?:u\d|pu)",
        r"cp(?:ython-)?(3\d{1,2})m?-(?:x86|aarch64|win|darwin)",
        r"Python(3\d{1,2})\\",
        r"/py(3\.\d{1,2}\.\d{1,2})/",
        r"Python: +(3\.\d{1,2}(?:\.\d{1,2})?)",
        r"Python (3\.\d{1,2}\.\d{1,2}) (?![ (]*you have|or )",
    ),
    "nvcc": (
        rf"detected CUDA version \({_MINOR}",
        rf"Found nvcc\({_MINOR}",
        rf"cuda-?{_MINOR}\w{{0,20}}/bin/nvcc",
        rf"CUDA[\\/]{{1,2}}v{_MINOR}[\\/]{{1,2}}(?:bin[\\/]{{1,2}}nvcc|include)",
        rf"Cuda compilation tools, release {_MINOR}",
        rf"CUDA runtime version *: +{_MINOR}",
        rf"nvcc(?: version)?[: =]{{1,4}}{_MINOR}",
    ),
    "gcc": (
        rf"Found g\+\+\({_V}",
        rf"current installed version of \S{{1,80}} \({_V}",
        rf"GCC version *: +(?:\([^)\n]{{0,80}}\) )?{_V}",
        rf"g(?:cc|\+\+) \([^)\n]{{0,80}}\) {_V}",
        rf"gcc version {_V}",
        r"/usr/include/c\+\+/(\d{1,2})\b",
        rf"g(?:cc|\+\+):? ?{_V}",
    ),
    "msvc": (r"MSVC[\\/]{1,2}(14\.\d\d)\.", r"Compiler Version (19\.\d\d)", r"MSVC (19\.\d\d)"),
    "glibc": (rf"Libc version *: +glibc-{_MINOR}", rf"ldd \([^)\n]{{0,60}}\) {_MINOR}", rf"glibc:? {_MINOR}\b(?! or)"),
}
_PLATFORMS = (
    ("wsl", r"microsoft-standard|/usr/lib/wsl/"),
    ("windows", r"OS: +(?:Microsoft )?Windows|[A-Za-z]:\\{1,2}\w|\\site-packages\\|WinError|win_amd64|platform: win32"),
    ("macos", r"OS: +mac|-darwin\.so|\.dylib"),
    ("linux-aarch64", r"aarch64-linux|linux[_-]aarch64|\(aarch64\)"),
    ("linux", r"x86_64-linux|linux[_-]x86_64|OS: +(?:Ubuntu|Debian|CentOS|[Ll]inux)|/lib/python3|\.so\b|/bin/nvcc"),
)
_DRIVER_CUDA = re.compile(r"too old \(found version (\d{1,2})0(\d)0\)")
_NAME = r"([A-Za-z][\w .-]{1,60})"
_GPU_WITH_CAPABILITY = (
    r"((?:NVIDIA |GeForce |Tesla |Quadro )[\w .-]{1,40}?|[\w-]{1,30}) with CUDA capability sm_(\d{1,2})(\d)\b",
    rf"Found GPU\d {_NAME} which is of (?:cuda|compute) capability (?:\(CC\) )?(\d{{1,2}})\.(\d)",
    rf"Your {_NAME} GPU has compute capability (\d{{1,2}})\.(\d)",
    rf"name: {_NAME}, pci bus id: [\w:.]{{1,20}}, compute capability: (\d{{1,2}})\.(\d)",
)
_GPU_NAMES = re.compile(rf"(?:GPU ?[\d,]{{0,16}}|GPU models and configuration|Product Name {{0,60}}): (?={_NAME})")
_GPU_TARGETS = re.compile(r"arch=compute_(\d{1,2})(\d)\b|-arch[= ]sm_(\d{1,2})(\d)\b")
_GPU_IN_PROSE = re.compile(r"(?a)\b(?:[RG]TX ?\d{3,4}(?: ?Ti)?|Tesla [A-Z]\d{1,3}|[AHV]100|H200)\b")
_MAX_MATCHES = 32

_MENTION = re.compile(
    r"(?<![\w.-])(?P<name>[A-Za-z][\w-]{1,40}?)"
    r"(?P<link>==|=|-|\(|\s{1,4}Version:\ |(?:\.__version__|[ _][Vv]ersion)?\ {0,30}[:=]\ {0,30}"
    r"|\ [Vv]ersion\ |\ {1,80})"
    r"(?P<version>\d{1,4}\.\d{1,4}(?:\.\d{1,4}){0,2}"
    r"(?:\.?(?:a|b|rc|post|dev)\d{1,10}){0,2}(?:\+[a-zA-Z\d][\w.]{0,40})?)"
    r"(?![\d*]|\.[x*])",
    re.ASCII,
)
_DEMANDED = re.compile(
    r"(?i)(?:requires?|needs?|depends on|built for:?|\(from|at least|to|since|before|after|in|tried|install|[<>])"
    r"[\s`'\"]*\Z"
)
_ASKED_FOR = re.compile(r"(?:requirement|Collecting|found for|install [^\n]{0,100}|install)[\s`'\"]*\Z")
_OPEN_ENDED = re.compile(r"\+| (?:or|and) (?:later|newer|higher|above|greater)| release| as it may")
_YOU_HAVE = re.compile(r"PyTorch [\w.+]{1,30} with CUDA \w{1,6} \(you have (\d[\w.+]{1,30})\)")
_SATISFIED = re.compile(r"already satisfied: (\w[\w-]{0,40})\S{0,40} in [^\n]{1,300}? \((\d[\w.+]{1,30})\)")
_NUMPY_RUNNING = re.compile(r"NumPy (\d\.\d{1,2}\.\d{1,2}) as it may crash")
_TORCH_CUDA = (
    r"CUDA used to build PyTorch *: +(None|\d{1,2}\.\d)",
    r"used to compile\s+PyTorch \((\d{1,2}\.\d)",
    r"py3\d{1,2}_cu(\d{1,2})(\d)\b",  # The directory in which torch builds extensions.
    r"torch\.version\.cuda\W{1,6}(\d{1,2}\.\d)",
)


class PastedEnvironment(NamedTuple):
    target: Target
    pins: dict[str, Requirement]

    def to_json(self) -> dict[str, object]:
        versions = {name: str(pin.specifier).removeprefix("==") or None for name, pin in self.pins.items()}
        return {**self.target.to_json(), "packages": versions}


def read_environment(
    text: str, stated: Target, pins: Sequence[Requirement], matrix: Matrix, further: Collection[str] = ()
) -> PastedEnvironment:
    """Read the machine, and the versions of the matrix's packages and of `further` ones."""
    versions, variant = _read_packages(text, {*matrix.names, *further}), _read_torch_variant(text)
    torch = versions.get(TORCH)
    variant = (torch.local if torch else None) or variant
    found = {}
    for name, version in versions.items():
        # conda's builds carry no tag. Read as PyPI's, torch's companions would seem to be for another CUDA.
        package = matrix.package(name)
        untagged = not version.local and package and (name == TORCH or package.follows == TORCH)
        borrows = untagged and variant and not (torch and torch.local and "[conda]" not in text)
        found[name] = Requirement(f"{name}=={version}+{variant}" if borrows else f"{name}=={version}")
    target = _read_machine(text, matrix)
    if cuda := cuda_of_variant(variant):
        target = replace(target, cuda=PartialVersion.parse(cuda))
        found.setdefault(TORCH, Requirement(TORCH))
    for pin in pins:
        if pin.specifier or name_of(pin.name) not in found:
            found[name_of(pin.name)] = pin
    return PastedEnvironment(stated.over(target), found)


def _read_machine(text: str, matrix: Matrix) -> Target:
    """Return the machine that collect_env, nvidia-smi, `nvcc -V`, compiler command lines and paths describe."""
    numbers: dict[str, Any] = {field: _number(field, text) for field in _NUMBERS}
    numbers["driver"] = numbers["driver"] or _driver_from_its_cuda(text, matrix)
    platform = next((name for name, pattern in _PLATFORMS if re.search(pattern, text)), None)
    return Target(gpus=_gpus(text, matrix), platform=platform, **numbers)


def _number(field: str, text: str) -> PartialVersion | None:
    for pattern in _NUMBERS[field]:
        if match := re.search(pattern, text, re.ASCII):
            with suppress(InputError):
                return parse_number(field, match[1])
    return None


def _driver_from_its_cuda(text: str, matrix: Matrix) -> PartialVersion | None:
    """Return the driver branch that torch's "found version 11040" implies, which is that of CUDA 11.4."""
    match = _DRIVER_CUDA.search(text)
    branches = (PartialVersion.parse(str(branch)) for branch, _ in matrix.cuda.branches if match)
    cuda = match and PartialVersion.parse(f"{int(match[1])}.{int(match[2])}")
    return next((branch for branch in branches if matrix.cuda.paired_cuda(branch) == cuda), None)


def _gpus(text: str, matrix: Matrix) -> tuple[Gpu, ...]:
    """Return the GPUs from the most trustworthy kind of evidence that names any."""
    for source in (_with_capability, _by_name, _compiled_for, _in_prose):
        if gpus := tuple(dict.fromkeys(filter(None, source(text, matrix)))):
            return gpus
    return ()


def _distinct(pattern: re.Pattern[str], text: str) -> list[tuple[str, ...]]:
    found = (tuple(filter(None, match.groups())) or (match[0],) for match in pattern.finditer(text))
    return list(islice(dict.fromkeys(found), _MAX_MATCHES))


def _with_capability(text: str, matrix: Matrix) -> Iterator[Gpu | None]:
    for pattern in _GPU_WITH_CAPABILITY if "capability" in text else ():
        for name, major, minor in _distinct(re.compile(rf"\b{pattern}", re.ASCII), text):
            yield identify(name, f"{major}.{minor}", matrix)


def _by_name(text: str, matrix: Matrix) -> Iterator[Gpu | None]:
    for _, name in _distinct(SMI_TABLE_ROW, text):
        yield identify(name, "", matrix)
    for (phrase,) in _distinct(_GPU_NAMES, text):
        # In flattened text nothing marks the end of the name, so the longest known one is taken.
        words = re.split(r" (?:GPU \d|Nvidia driver|[Dd]river|CUDA)", phrase)[0].split()[:7]
        names = (" ".join(words[:count]) for count in range(len(words), 0, -1))
        yield next((gpu for name in names if (gpu := look_up(name, matrix)) and (gpu.sm or gpu.gfx)), None)


def _compiled_for(text: str, matrix: Matrix) -> Iterator[Gpu | None]:
    """Yield the GPU of a build for one architecture. A list of them says nothing about the machine."""
    targets = _distinct(_GPU_TARGETS, text)
    if len(targets) == 1:
        yield look_up("sm_" + "".join(targets[0]), matrix)


def _in_prose(text: str, matrix: Matrix) -> Iterator[Gpu | None]:
    """Yield the GPU that prose names, if it names only one: a second is often the one where it works."""
    gpus = {look_up(name, matrix) for (name,) in _distinct(_GPU_IN_PROSE, text)}
    if len(gpus) == 1:
        yield from gpus


class _Trust(IntEnum):
    ASKED_FOR = 1
    PROSE = 2
    INSTALLED_ONCE = 3
    LISTED = 4
    RUNNING = 5


def _read_packages(text: str, names: Collection[str]) -> dict[str, Version]:
    """Return the most trustworthy mention of each of the packages, in any listing or in prose."""
    heading = HEADING.search(text)
    rows = {offset for offset, _ in find_rows(text) if offset > heading.start()} if heading else set()
    best: dict[str, tuple[_Trust, str]] = {}
    for match in _MENTION.finditer(text):
        name = name_of(match["name"])
        name = TORCH if name == "pytorch" else name
        if name in names and (trust := _trust(match, match.start() in rows)):
            version = match["version"].rstrip(".")
            if name not in best or trust > best[name][0] or version.startswith(f"{best[name][1]}+"):
                best[name] = (trust, version)
    for written, version in _SATISFIED.findall(text):
        if name_of(written) in names:
            best.setdefault(name_of(written), (_Trust.LISTED, version))
    for name, pattern in ((TORCH, _YOU_HAVE), ("numpy", _NUMPY_RUNNING)):
        if running := pattern.search(text):
            best[name] = (_Trust.RUNNING, running[1])
    return {name: version for name, (_, written) in best.items() if (version := version_or_none(written))}


def _trust(match: re.Match[str], is_row: bool) -> _Trust | None:
    text, link = match.string, match["link"]
    before, after = text[max(0, match.start() - 120) : match.start()], text[match.end() : match.end() + 20]
    if "ersion" in link or before.endswith("you have "):
        return _Trust.RUNNING
    if link == "-":
        installed = "Successfully installed" in text[max(0, match.start() - 3000) : match.start()].rpartition("\n")[2]
        return _Trust.INSTALLED_ONCE if installed else None
    if link in ("==", "=") and _ASKED_FOR.search(before):
        return _Trust.ASKED_FOR
    if _DEMANDED.search(before[-24:]) and not before.endswith("\n") and not is_row:
        return None
    if _OPEN_ENDED.match(after) or before.rstrip().endswith("built for:"):
        return None
    if link == "==" or link.startswith("  ") or before.endswith("\n") or is_row:
        return _Trust.LISTED
    return _Trust.PROSE


def _read_torch_variant(text: str) -> str:
    """Return torch's variant, such as `cu117` or `cpu`, if the text shows it apart from the version."""
    for pattern in _TORCH_CUDA:
        if match := re.search(pattern, text, re.ASCII):
            found = "".join(match.groups()).replace(".", "")
            if found == "None" and re.search(r"ROCM used to build PyTorch *: +\d", text):
                return ""
            return "cpu" if found == "None" else f"cu{found}"
    builds = (row.build for _, row in find_rows(text) if row.name in ("pytorch", "torchvision", "torchaudio"))
    return next(filter(None, map(variant_of_build, builds)), "")
