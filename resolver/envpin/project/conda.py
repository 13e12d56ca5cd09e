"""conda's environment.yml, translated to PyPI's names."""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from envpin.project.model import Dependency, Project
from envpin.project.requirement import parse_requirement
from envpin.project.requirements_file import RequirementsReader, logical_lines
from envpin.util.errors import InputError
from envpin.util.files import read_text
from envpin.util.redact import excerpt

_RENAMED = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "torchtriton": "triton",
    "pyg": "torch-geometric",
    "pytorch-geometric": "torch-geometric",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch-cluster": "torch-cluster",
    "pytorch-spline-conv": "torch-spline-conv",
    "tensorflow-gpu": "tensorflow",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "matplotlib-base": "matplotlib",
    "seaborn-base": "seaborn",
    "numpy-base": "numpy",
    "dask-core": "dask",
    "pytables": "tables",
    "pyqt": "pyqt5",
    "faiss": "faiss-cpu",
    "msgpack-python": "msgpack",
    "brotli-python": "brotli",
    "py-xgboost": "xgboost",
    "python-devtools": "devtools",
    "python-graphviz": "graphviz",
    "python-kaleido": "kaleido",
    "python-lmdb": "lmdb",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
}
_CUDA = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda", "cudatoolkit-dev", "cuda-nvcc")
# Several of these names belong to unrelated projects on PyPI.
_NOT_PYTHON = re.compile(
    r"_.*|r-.*|xorg-.*|cuda-(?!python).*|lib(?!rosa|cst|clang|sass|tmux|pysal|igl).*|mkl.*|intel-.*|.*-linux-64|"
    r".*-compilers?|conda.*|mamba|anaconda.*|python-abi|pytorch-mutex|cpuonly|cudnn|nccl|magma.*|(open)?blas|"
    r"llvm.*|g(cc|xx|fortran)|clang|make|git|git-lfs|curl|wget|ffmpeg|sox|graphviz|nodejs|openjdk|rust|openmpi|mpich|"
    r"ca-certificates|openssl|readline|ncurses|sqlite|tk|tzdata|xz|zlib|zstd|bzip2|lz4-c|jpeg|freetype|hdf5|boost.*|"
    r"eigen|yaml|icu|qt|glib|expat|gmp|mpfr|mpc|x264|lame|pkg-config|ninja-base|vc|vs20\d\d-runtime|ucrt|tbb|nomkl"
)
_SPEC = re.compile(r"(?:\S+::)?([\w.-]+)\s*((?:[<>!~=]=?\s*)?[\d*][^\s=]*(?:=?(?<=[<>!]=)[^\s=]+)*)?(?:[=\s]+(\S+))?")


def read_conda(project: Project, path: Path, *, packages: bool = True) -> None:
    """Without `packages`, take only the Python and CUDA that it names."""
    label = project.label(path)
    project.files.append(path)
    skipped: list[str] = []
    reader = RequirementsReader(project)
    for node in _entries(read_text(path), label):
        origin = f"{label}:{node.start_mark.line + 1}"
        if isinstance(node, yaml.ScalarNode):
            dependency = _translate(project, node.value.strip().lower(), origin, skipped)
            if dependency and packages:
                project.dependencies.append(dependency)
        elif packages:
            for item in _items(node, "pip", origin):
                origin = f"{label}:{item.start_mark.line + 1}"
                if not isinstance(item, yaml.ScalarNode):
                    raise InputError(f"{origin}: not a requirement", "Put the line in quotes.")
                for _, line in logical_lines(item.value):
                    reader.line(line, origin, path.parent)
    if skipped and packages:
        project.left_out.append(f"{label}: conda packages that pip does not install: {', '.join(skipped)}")


def _entries(text: str, label: str) -> list[yaml.Node]:
    try:
        document = yaml.compose(text.expandtabs(4).replace("\u00a0", " "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"{label}:{mark.line + 1 if mark else 1}: not valid YAML ({getattr(error, 'problem', 'unreadable')})"
        raise InputError(problem, "Correct that line and run again.") from None
    return _items(document, "dependencies", f"{label}:1")


def _items(node: yaml.Node | None, key: str, origin: str) -> list[yaml.Node]:
    for name, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(name.value).lower() == key and (isinstance(value, yaml.SequenceNode) or not value.value):
            return list(value.value)
    raise InputError(f"{origin}: expected a list under `{key}:`", "See conda's format for environment.yml.")


def _translate(project: Project, text: str, origin: str, skipped: list[str]) -> Dependency | None:
    match = _SPEC.fullmatch(re.sub(r"\s*([,|])\s*", r"\1", text))
    if not match or (match[3] and not match[2]):
        raise InputError(f"{origin}: {excerpt(text)} is not a conda package", "Write it like numpy=1.26.")
    name, version, build = re.sub(r"(?<=.)_", "-", match[1]), (match[2] or "").replace(" ", ""), match[3] or ""
    project.cpu_only |= name in ("cpuonly", "pytorch-cpu") or (name == "pytorch" and "cpu" in build)
    number = re.match(r"=*(\d+\.\d+(?:\.\d+)?)", version)
    if name == "python":
        project.python = number[1] if number else project.python
        if not number and not project.requires_python:
            project.requires_python = _specifier(version)
    elif name in _CUDA:
        if number and (name == "pytorch-cuda" or not project.cuda):
            project.cuda = ".".join(number[1].split(".")[:2])
    elif name in _RENAMED or not (_NOT_PYTHON.fullmatch(name) or re.match(r"h[0-9a-f]{7}_|\d+$", build)):
        if name == "pytorch" and (cuda := re.search(r"cuda(\d+)\.?(\d)", build)):
            project.cuda = f"{cuda[1]}.{cuda[2]}"
        if name != "pip":
            requirement = parse_requirement(_RENAMED.get(name, name) + _specifier(version), origin)
            return Dependency(requirement, origin, conda=True)
    else:
        skipped.append(match[1])
    return None


def _specifier(version: str) -> str:
    """conda's `=1.7` is PEP 440's `==1.7.*`. Of alternatives, the last stands for all."""
    clauses = []
    for clause in version.split("|")[-1].split(","):
        number = clause.lstrip("<>!~=")
        operator, plain = clause.removesuffix(number), number.rstrip(".*")
        if plain and operator in ("", "=", "=="):
            prefix = (operator != "==" or plain != number) and re.fullmatch(r"[\d.]+", plain)
            clauses.append(f"=={plain}.*" if prefix else f"=={plain}")
        elif plain:
            clauses.append(operator + plain)
    return ",".join(clauses)
