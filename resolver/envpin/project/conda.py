"""conda's package specs and environment.yml, translated to PyPI's names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from envpin.model.requirements import parse_requirement
from envpin.model.tags import cuda_of_variant
from envpin.project.model import Dependency, Project
from envpin.project.requirements_file import RequirementsReader, logical_lines
from envpin.util.errors import InputError
from envpin.util.redact import excerpt

if TYPE_CHECKING:
    from yaml import Node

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
    """Read an environment.yml. Without `packages`, take only the Python and CUDA that it names."""
    import yaml

    label, part = project.label(path), project.part()
    project.files.append(path)
    with _yaml_errors(label):
        document = yaml.compose(project.text(path).expandtabs(4), yaml.SafeLoader)
    nodes = [(node, f"{label}:{node.start_mark.line + 1}") for node in _items(document, "dependencies", f"{label}:1")]
    add_conda_specs(part, [(node.value, origin) for node, origin in nodes if isinstance(node.value, str)])
    if packages:
        reader = RequirementsReader(part)
        for item in (item for node, at in nodes if not isinstance(node.value, str) for item in _items(node, "pip", at)):
            origin = f"{label}:{item.start_mark.line + 1}"
            if not isinstance(item.value, str):
                raise InputError(f"{origin}: not a requirement", "Put the line in quotes.")
            for _, line in logical_lines(item.value):
                reader.line(line, origin, path.parent)
    else:
        part.dependencies, part.left_out = [], []
    project.absorb(part)


def load_yaml(text: str, label: str) -> object:
    import yaml

    with _yaml_errors(label):
        return yaml.load(text, yaml.BaseLoader)


@contextmanager
def _yaml_errors(label: str) -> Iterator[None]:
    from yaml import YAMLError

    try:
        yield
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"{label}:{mark.line + 1 if mark else 1}: not valid YAML ({getattr(error, 'problem', 'unreadable')})"
        raise InputError(problem, "Correct that line and run again.") from None


def _items(node: Node | None, key: str, origin: str) -> list[Node]:
    import yaml

    for name, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(name.value).lower() == key and (isinstance(value, yaml.SequenceNode) or not value.value):
            return list(value.value)
    raise InputError(f"{origin}: expected a list under `{key}:`", "See conda's format for environment.yml.")


def add_conda_specs(project: Project, specs: Sequence[tuple[str, str]]) -> None:
    """Add conda specs such as `numpy=1.26`, each given with its origin."""
    skipped = []
    for text, origin in specs:
        match = _SPEC.fullmatch(re.sub(r"\s*([,|])\s*", r"\1", text.strip().lower()))
        if not match or (match[3] and not match[2]):
            raise InputError(f"{origin}: {excerpt(text)} is not a conda package", "Write it like numpy=1.26.")
        name, version, build = _normal_name(match[1]), (match[2] or "").replace(" ", ""), match[3] or ""
        _note_platform(project, name, version, build)
        if is_python_package(name, build):
            requirement = parse_requirement(pypi_name(name) + _specifier(version), origin)
            project.dependencies.append(Dependency(requirement, origin, conda=True))
        elif name not in ("python", "pip", *_CUDA):
            skipped.append(match[1])
    if skipped:
        label = specs[0][1].rpartition(":")[0] or specs[0][1]
        project.left_out.append(f"{label}: conda packages that pip does not install: {', '.join(skipped)}")


def _note_platform(project: Project, name: str, version: str, build: str) -> None:
    """Take the Python, the CUDA or the choice of a CPU build from a spec that names one."""
    variant = variant_of_build(build) if name == "pytorch" else ""
    project.cpu_only |= name in ("cpuonly", "pytorch-cpu") or variant == "cpu"
    number = re.match(r"=*(\d+\.\d+(?:\.\d+)?)", version)
    if name == "python" and number:
        project.python = number[1]
    elif name == "python":
        project.requires_python = project.requires_python or _specifier(version)
    elif name in _CUDA and number and (name == "pytorch-cuda" or not project.cuda):
        project.cuda = ".".join(number[1].split(".")[:2])
    else:
        project.cuda = cuda_of_variant(variant) or project.cuda


def _normal_name(name: str) -> str:
    return re.sub(r"(?<=.)_", "-", name.lower())


def pypi_name(conda_name: str) -> str:
    return _RENAMED.get(_normal_name(conda_name), _normal_name(conda_name))


def is_python_package(conda_name: str, build: str) -> bool:
    """Tell whether a conda package may have a twin on PyPI. A build string with no Python in it shows a C library."""
    name = _normal_name(conda_name)
    foreign = name in ("python", "pip", *_CUDA) or _NOT_PYTHON.fullmatch(name) or re.match(r"h[0-9a-f]{7}_|\d+$", build)
    return name in _RENAMED or not foreign


def variant_of_build(build: str) -> str:
    """Return `cu118`, `cpu` or nothing for a conda build string of torch or a companion."""
    cuda = re.search(r"(?:cuda|_cu|^py3\.\d+_(?=\d+\.\d))(\d{1,2})\.?(\d)", build)
    return f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu" if "cpu" in build else ""


def _specifier(version: str) -> str:
    """Return conda's `=1.7` as PEP 440's `==1.7.*`. Of alternatives, the last stands for all."""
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
