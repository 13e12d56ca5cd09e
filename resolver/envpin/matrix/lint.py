"""Check what the matrix's files mean, beyond their form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, pairwise
from pathlib import Path

from envpin.matrix.builds import declared_rows
from envpin.matrix.evidence import lint_evidence
from envpin.matrix.gpus import lint_gpus
from envpin.matrix.rows import Row, words
from envpin.matrix.schema import SCHEMAS, faults
from envpin.matrix.store import PACKAGE_DIRECTORIES, Matrix, read_document
from envpin.model import PYPI, Arch, PartialVersion
from envpin.model.requirements import name_of
from envpin.model.spans import parse_specifier, parse_version
from envpin.model.tags import cuda_of_variant
from envpin.util.errors import InputError

Linter = Callable[[Row], list[str]]


def lint(matrix: Matrix, others: Mapping[str, Linter] | None = None) -> list[str]:
    """Every fault, with its file and key. `others` lints the kinds of file that higher layers own."""
    found, readable = [], []
    for at, layer in enumerate(matrix.layers):
        below = Matrix(matrix.layers[:at])
        linters: dict[str, Linter] = {
            "gpus.toml": lambda document, below=below: lint_gpus(document, below.documents("gpus.toml")),  # type: ignore[misc]
            "evidence": lint_evidence,
            **(others or {}),
        }
        for path in sorted(path for path in layer.rglob("*") if path.suffix.lower() == ".toml"):
            kind = path.relative_to(layer).parts[0]
            try:
                document = read_document(path)
                own = (
                    list(faults(document, SCHEMAS[kind]))
                    if kind in SCHEMAS
                    else linters.get(kind, lambda _: [])(document)
                )
            except InputError as error:
                found.append(error.message)
                continue
            found += (f"{path}: {fault}" for fault in own)
            readable.append((path, kind, document))
    if found:
        return found  # Meaning is only checked in files whose form is right.
    kinds = {path.name for path in matrix.layers[0].iterdir()} | {*SCHEMAS, "evidence", "files", "gpus.toml"}
    for path, kind, document in readable:
        own = list(_meaning(path, kind, document, matrix)) if kind in kinds else ["envpin reads no file of this name"]
        found += (f"{path}: {fault}" for fault in own)
    return found + list(_default_python(matrix))


def _meaning(path: Path, kind: str, document: Row, matrix: Matrix) -> Iterator[str]:
    if kind in PACKAGE_DIRECTORIES and name_of(document.get("package", path.stem)) != name_of(path.stem):
        yield f"package: {document['package']!r} is not the name of the file"
    if kind in ("declared", "rules", "learned", "cuda.toml"):
        for table, rows in document.items():
            for number, row in enumerate(rows if isinstance(rows, list) else (), 1):
                if isinstance(row, dict) and not row.get("source") and not row.get("disabled"):
                    yield f"{table}[{number}].source: is missing"
    if kind in ("builds", "declared"):
        yield from _builds(document, kind, matrix)
    if kind in ("rules", "learned"):
        yield from _rules(document, name_of(path.stem), matrix)
        yield from _overlaps(document)
    if kind == "cuda.toml":
        yield from _toolkits(document)


def _builds(document: Row, kind: str, matrix: Matrix) -> Iterator[str]:
    seen: dict[tuple[str, ...], tuple[int, set[str]]] = {}
    for number, compact in enumerate(document.get("build", ()), 1):
        index = compact.get("index", PYPI)
        if index != PYPI and compact["platform"] != "source" and not matrix.index_url(index):
            yield f"build[{number}].index: {index!r} is neither a URL nor a name in matrix.toml"
        for row in declared_rows(compact) if kind == "declared" else (compact,):
            key, pythons = (
                (row["version"], row["platform"], index, row.get("variant", "")),
                set(words(row.get("pythons"))),
            )
            first, served = seen.setdefault(key, (number, pythons))
            if first != number and kind == "declared" and (pythons & served or not pythons or not served):
                yield f"build[{number}]: overlaps build[{first}] at {row['version']} on {row['platform']}"
            cuda = row.get("cuda") or cuda_of_variant(row.get("variant", ""))
            if kind == "declared" and cuda and matrix.cuda.matching(PartialVersion.parse(cuda)):
                for arch in map(Arch.parse, words(row.get("cubin"))):
                    if not matrix.cuda.compiles(PartialVersion.parse(cuda), arch):
                        yield f"build[{number}].cubin: CUDA {cuda} does not compile for {arch}"


def _rules(document: Row, name: str, matrix: Matrix) -> Iterator[str]:
    for key in ("follows", "companions", "served_by"):
        for other in words(document.get(key)):
            if name_of(other) not in matrix.names:
                yield f"{key}: the matrix has no package {other!r}"
    package = matrix.package(name)
    if package and package.kind != "plain" and not package.versions and not package.served_by:
        yield f"no file in builds/ or declared/ lists a release; run `envpin harvest {name}`"
    rules = document.get("rule", ())
    for rule_id, count in Counter(rule.get("id") for rule in rules).items():
        if count > 1:
            yield f"rule: {count} rules have the id {rule_id!r}"
    for number, rule in enumerate(rules, 1):
        conditions = [rule.get("when", {}), rule.get("needs", {})]
        peers = {name_of(each["package"]) for each in conditions if "package" in each}
        if len(peers) > 1 or name in peers:
            yield f"rule[{number}]: may name one other package, not {' and '.join(sorted(peers))}"
        if not peers and any(key.startswith("package_") for each in conditions for key in each):
            yield f"rule[{number}]: package_cuda and package_variant need a `package`"
        if rule.get("pull") and ("package" not in conditions[1] or not peers <= matrix.names):
            yield f"rule[{number}].pull: needs.package must name a package in the matrix"
        if parse_specifier(rule.get("versions", "")).is_unsatisfiable():
            yield f"rule[{number}].versions: no version is in {rule['versions']!r}"


def _overlaps(document: Row) -> Iterator[str]:
    """Two rows that speak of one release and say different things."""
    for table in ("compile", "fact"):
        for (first, one), (second, other) in combinations(enumerate(document.get(table, ()), 1), 2):
            spans = parse_specifier(one.get("versions", "")) & parse_specifier(other.get("versions", ""))
            platforms = [set(words(row["platform"])) for row in (one, other) if "platform" in row]
            keys = one.keys() & other.keys() - {"versions", "platform", "source", "note"}
            differ = table == "compile" or any(one[key] != other[key] for key in keys)
            if (
                differ
                and not spans.is_unsatisfiable()
                and not (len(platforms) == 2 and platforms[0].isdisjoint(platforms[1]))
            ):
                yield f"{table}[{second}].versions: overlaps {table}[{first}]"


def _toolkits(document: Row) -> Iterator[str]:
    for table, key in (("toolkit", "cuda"), ("major", "cuda"), ("branch", "branch"), ("target", "sm")):
        for value, count in Counter(row[key] for row in document.get(table, ())).items():
            if count > 1:
                yield f"{table}: {count} rows have {key} = {value!r}"
    drivers = sorted(
        (PartialVersion.parse(row["cuda"]), PartialVersion.parse(row["linux"]))
        for row in document.get("toolkit", ())
        if "linux" in row
    )
    for (older, low), (newer, high) in pairwise(drivers):
        if high.below(low):
            yield f"toolkit: CUDA {newer} has an older driver than CUDA {older}"
    for (first, one), (second, other) in combinations(enumerate(document.get("last_branch", ()), 1), 2):
        if not (parse_specifier(one["gpu"]) & parse_specifier(other["gpu"])).is_unsatisfiable():
            yield f"last_branch[{second}].gpu: overlaps last_branch[{first}]"


def _default_python(matrix: Matrix) -> Iterator[str]:
    """Of the base layer alone: an overlay's packages need not move the default."""
    base, served = Matrix(matrix.layers[:1]), Counter[PartialVersion]()
    for package in filter(None, map(base.package, base.names)):
        newest = package.builds_of(next(iter(package.versions), parse_version("0")), "linux")
        served.update(python for python in base.pythons if any(build.serves(python) for build in newest))
    if served and served[base.pythons[0]] < max(served.values()):
        best = served.most_common(1)[0][0]
        yield f"{base.layers[0] / 'matrix.toml'}: pythons: more packages serve {best} than {base.pythons[0]}"
