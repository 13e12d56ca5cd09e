"""The machine that a text describes: in collect_env, nvidia-smi, `nvcc -V`, compiler command lines and paths."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from envpin.host import smi_text
from envpin.host.machine import identify, look_up
from envpin.matrix.store import Matrix
from envpin.matrix.targets import parse_number
from envpin.model import Gpu, PartialVersion, Target
from envpin.util.errors import InputError

_V = r"(\d{1,4}\.\d{1,3}(?:\.\d{1,3})?)"
_MINOR = r"(\d{1,2}\.\d{1,2})"
# For each field, the most trustworthy wording comes first.
_NUMBERS = {
    "driver": (
        rf"Nvidia driver version: +{_V}",
        smi_text.DRIVER.pattern,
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


def read_machine(text: str, matrix: Matrix) -> Target:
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
    for _, name in _distinct(smi_text.TABLE_ROW, text):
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
