"""The names that one Python file or stub defines, and those that it takes from other packages."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

ITSELF = "."
"""Among the names of a module, a class or a function: that it exists."""
ANY = "*"
"""Among a module's names: that it has more than can be read."""
BASE = "<"
"""Stands before the name of a base class, among a class's attributes."""

_IS_LAZY = ("__getattr__ = ", "\n__getattr__", "\ndef __getattr__", "_LazyModule", "\nsys.modules[__name__]")
_IS_OPEN = ("globals().update", "setattr(sys.modules", " exec(", "\nexec(")
_SETS_A_GLOBAL = re.compile(r"globals\(\)\[[^\n]*\] = ")
_PATH = re.compile(r"[\w.:]+")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass
class Module:
    names: set[str] = field(default_factory=set)
    exported: set[str] | None = None
    """`__all__`, if it is spelled out."""
    stars: list[str] = field(default_factory=list)
    """The modules that it imports `*` from."""
    members: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The attributes of each `Class`, and the parameters of each `function()` and `Class.method()`."""
    uses: set[str] = field(default_factory=set)
    """The dotted names of other packages that it refers to, except in imports that it can do without."""


def parse_module(text: str, name: str, *, is_package: bool = False, is_stub: bool = False) -> Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(text.removeprefix("\ufeff")).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Module({ANY})
    is_open = any(sign in text for sign in _IS_OPEN) or bool(_SETS_A_GLOBAL.search(text))
    is_lazy = any(sign in text for sign in _IS_LAZY)
    module, package = Module({ANY} if is_open else set()), name if is_package else name.rpartition(".")[0]
    # A module that makes its names at run time lists them for type checkers. Any other only borrows them there.
    for node in _statements(body, typed=is_open or is_lazy or is_stub):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            _import(node, module, package, reexports=is_package)
        elif isinstance(node, ast.ClassDef):
            _class(node, module)
        elif isinstance(node, _FUNCTIONS):
            module.names.update([node.name, *(_served_by(node) if node.name == "__getattr__" else ())])
            module.members[f"{node.name}()"].update(_parameters(node))
        elif isinstance(node, ast.Delete):
            module.names.difference_update(_bound(node.targets))
        else:
            module.names.update(_bound(_targets(node)), _listed_in(node) if is_lazy else ())
            _dunder_all(node, module)
    module.uses = _uses(body, text, name.partition(".")[0])
    module.names = {name for name in module.names if name == ANY or (name.isidentifier() and name.isascii())}
    return module


def _statements(body: Sequence[ast.stmt], *, typed: bool = False) -> Iterator[ast.stmt]:
    """Yield the statements of one scope, from all its branches."""
    for node in body:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) or not hasattr(node, "body"):
            yield node
            continue
        test = getattr(node, "test", None)
        if typed or getattr(test, "id", getattr(test, "attr", "")) != "TYPE_CHECKING":
            yield from _statements(node.body, typed=typed)
        handlers = (handler.body for handler in getattr(node, "handlers", ()))
        for branch in (*handlers, getattr(node, "orelse", ()), getattr(node, "finalbody", ())):
            yield from _statements(branch, typed=typed)


def _targets(node: ast.stmt) -> Sequence[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else ()


def _bound(targets: Sequence[ast.expr], owner: str = "") -> Iterator[str]:
    """Yield the plain names among the targets of an assignment, or else the attributes of `owner`."""
    for target in targets:
        if isinstance(target, (ast.Tuple, ast.List)):
            yield from _bound(target.elts, owner)
        elif isinstance(target, ast.Name) and not owner:
            yield target.id
        elif isinstance(target, ast.Attribute) and getattr(target.value, "id", None) == owner:
            yield target.attr


def _strings(node: ast.AST | None) -> list[str]:
    items = getattr(node, "elts", [node])
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]


def _import(node: ast.Import | ast.ImportFrom, module: Module, package: str, *, reexports: bool) -> None:
    """Note what an import binds. Another package's names count only where they seem to be offered on purpose."""
    source = getattr(node, "module", None) or ""
    if isinstance(node, ast.ImportFrom) and node.level:
        source = f"{package.rsplit('.', node.level - 1)[0]}.{source}".strip(".")
    is_own = source.partition(".")[0] == package.partition(".")[0]
    for alias in node.names:
        if alias.name == "*":
            module.stars.append(source)
        elif source and (is_own or reexports or alias.asname):
            module.names.add(alias.asname or alias.name)
        elif alias.asname and "." in alias.name:
            module.names.add(alias.asname)


def _dunder_all(node: ast.stmt, module: Module) -> None:
    call = getattr(node, "value", None)
    target: object = next(iter(_targets(node)), getattr(node, "target", None))
    values: Sequence[ast.expr | None] = [call]
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        target, values = call.func.value, call.args
    if getattr(target, "id", "") == "__all__":
        module.names.update(name for value in values for name in _strings(value))
        spelled = isinstance(call, (ast.List, ast.Tuple)) and len(_strings(call)) == len(call.elts)
        module.exported = set(_strings(call)) if spelled and _targets(node) else None


def _listed_in(node: ast.AST) -> Iterator[str]:
    """Yield the names in a lazy module's tables.

    They are `{"module": ["name"]}`, `{"name": "module"}` and `{"name": ("warning", value)}`. One with only a
    message, or with None for its value, is gone.
    """
    table = getattr(node, "value", None)
    for key, value in zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ():
        if isinstance(value, (ast.List, ast.Set)):
            yield from _strings(value)
        elif isinstance(value, ast.Tuple):
            if not any(isinstance(item, ast.Constant) and item.value is None for item in value.elts):
                yield from _strings(key)
        elif isinstance(value, ast.Constant) and _PATH.fullmatch(str(value.value)):
            yield from _strings(key)


def _served_by(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    """Yield the names for which a module's `__getattr__` returns something."""
    for node in ast.walk(function):
        yield from _listed_in(node)
        if isinstance(node, ast.If) and isinstance(node.test, ast.Compare) and isinstance(node.body[-1], ast.Return):
            yield from _strings(node.test.comparators[0])


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """Return the keywords that a function takes, with those that a decorator still lets through as deprecated."""
    names = {argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)} - {"self", "cls"}
    for decorator in function.decorator_list:
        if isinstance(decorator, ast.Call) and "deprecate" in getattr(decorator.func, "id", ""):
            names.update(filter(str.isidentifier, _strings(next(iter(decorator.args), None))))
    return {ITSELF, *names}


def _class(node: ast.ClassDef, module: Module) -> None:
    module.names.add(node.name)
    bases = (getattr(base, "id", getattr(base, "attr", "")) for base in node.bases)
    attributes = module.members[node.name]
    attributes.update([ITSELF], (BASE + base for base in bases if base not in ("", "object", node.name)))
    for member in _statements(node.body):
        if isinstance(member, _FUNCTIONS):
            attributes.add(member.name)
            module.members[f"{node.name}.{member.name}()"].update(_parameters(member))
            attributes.update(name for line in _statements(member.body) for name in _bound(_targets(line), "self"))
        else:
            attributes.update(_bound(_targets(member)))
            if isinstance(member, ast.AnnAssign) and node.decorator_list:  # A dataclass's field.
                module.members[f"{node.name}.__init__()"].update([ITSELF], _bound([member.target]))


def _uses(body: Sequence[ast.stmt], text: str, own: str) -> set[str]:
    meanings: dict[str, str] = {}
    uses = set()
    for node in _sure_imports(body):
        for alias in node.names:
            source = getattr(node, "module", None)
            full = f"{source}.{alias.name}" if source else alias.name
            top = full.partition(".")[0]
            if top != own and not getattr(node, "level", 0):
                uses.add(full.removesuffix(".*"))
                meanings.update({alias.asname or alias.name: full} if alias.asname or source else {top: top})
    dotted = (name for name in meanings if name.isidentifier() and f"{name}." in text)
    return uses | {meanings[name] + rest for name in dotted for rest in _attributes_of(name).findall(text)}


@cache
def _attributes_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"{name}(?<![\w.]{name})((?:\.[A-Za-z_]\w*)+)", re.ASCII)


def _sure_imports(body: Sequence[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    """Yield the imports of every scope, except those in a `try` or in an `if` with an `else`."""
    for node in body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node
        elif not (isinstance(node, ast.Try) or getattr(node, "orelse", None)):
            yield from _sure_imports(getattr(node, "body", ()))
