"""The version bounds that a package checks at import, read from its source without running it."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from packaging.version import InvalidVersion, Version

from envpin.util.errors import CorruptError

_OPERATORS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SUBJECT = re.compile(r"_?([a-z0-9]+)(?:_version|\.__version__)")

Literal = str | tuple[int, ...]


def import_checks(source: str, modules: Mapping[str, str], within: Collection[str]) -> list[str]:
    """Return the PEP 508 bounds in a module's asserts and its `if ...: raise`.

    `within` names the functions to read as well, and the flags and functions whose value must be true.
    """
    try:
        statements = list(_statements(ast.parse(source).body, within))
    except (SyntaxError, ValueError, RecursionError):
        raise CorruptError("its import-time check is not Python that this interpreter reads") from None
    constants: dict[str, Literal] = {}
    bounds: dict[str, list[str]] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign) and (value := _literal(statement.value, constants)):
            constants.update({ast.unparse(target): value for target in statement.targets})
        for module, operator, limit in _demands(statement, within, constants):
            bounds.setdefault(module, []).extend(_clause(operator, limit))
    return [
        package + ",".join(dict.fromkeys(clauses))
        for module, clauses in bounds.items()
        for package in modules.get(module, "").split()
        if clauses
    ]


def _statements(body: list[ast.stmt], within: Collection[str]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        if isinstance(statement, (ast.If, ast.Try)):
            yield from _statements(statement.body + statement.orelse, within)
        elif isinstance(statement, ast.FunctionDef) and statement.name in within:
            yield from _statements(statement.body, within)


def _demands(
    statement: ast.stmt, within: Collection[str], constants: Mapping[str, Literal]
) -> Iterator[tuple[str, str, Literal]]:
    match statement:
        case ast.Assert(test=test) | ast.Return(value=ast.expr() as test):
            yield from _bounds(test, True, constants)
        case ast.Assign(targets=[ast.Name(id=flag)], value=test) if flag in within:
            yield from _bounds(test, True, constants)
        case ast.If(test=test, body=[*_, ast.Raise()]):
            yield from _bounds(test, False, constants)


def _bounds(test: ast.expr, holds: bool, constants: Mapping[str, Literal]) -> Iterator[tuple[str, str, Literal]]:
    """Yield the bounds that follow for certain if `test` must come out as `holds`."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from _bounds(operand, not holds, constants)
        case ast.BoolOp(op=joiner, values=parts) if isinstance(joiner, ast.And) == holds:
            for part in parts:
                yield from _bounds(part, holds, constants)
        case ast.Compare(left=first, ops=operators, comparators=rest) if holds or len(operators) == 1:
            for (left, right), node in zip(pairwise([first, *rest]), operators, strict=True):
                if operator := _OPERATORS.get(type(node)):
                    operator = operator if holds else _NEGATED[operator]
                    yield from _bound(left, operator, right, constants)
                    yield from _bound(right, _MIRRORED[operator], left, constants)


def _bound(
    subject: ast.expr, operator: str, limit: ast.expr, constants: Mapping[str, Literal]
) -> Iterator[tuple[str, str, Literal]]:
    named, value = _SUBJECT.fullmatch(ast.unparse(_unwrapped(subject))), _literal(limit, constants)
    if named and value:
        yield named[1], operator, value


def _unwrapped(node: ast.expr) -> ast.expr:
    """Return `x` for `parse(x)`, whatever the parser is called."""
    while isinstance(node, ast.Call) and len(node.args) == 1:
        node = node.args[0]
    return node


def _literal(node: ast.expr, constants: Mapping[str, Literal]) -> Literal | None:
    match _unwrapped(node):
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return constants.get(name)
        case ast.Tuple(elts=items):
            numbers = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, int)]
            return tuple(numbers) if len(numbers) == len(items) else None
    return None


def _clause(operator: str, limit: Literal) -> list[str]:
    if isinstance(limit, tuple):
        # The version is cut to the tuple's length before it is compared: `<= (1, 23)` admits 1.23.5.
        if operator in ("<=", ">"):
            operator, limit = "<" if operator == "<=" else ">=", (*limit[:-1], limit[-1] + 1)
        limit = ".".join(map(str, limit))
    try:
        return [f"{operator}{Version(limit)}"]
    except InvalidVersion:
        return []
