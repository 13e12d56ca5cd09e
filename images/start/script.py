"""Resolve a script's imports without running its body.

What runs are the imports, the definitions, and the statements that only work out paths and settings or check a version.
Of every other statement, only the names that it takes from modules are looked up.
"""

from __future__ import annotations
import __future__

import ast
import builtins
from contextlib import suppress
from pathlib import PurePath
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

_SETUP_MODULES = {"genericpath", "matplotlib", "ntpath", "os", "pathlib", "posixpath", "site"}
_SETUP_MODULES |= {"nt", "posix", "sys", "warnings"}
_SETUP_CALLS = {"Path", "abspath", "absolute", "addsitedir", "append", "as_posix", "basename", "chdir", "cwd"}
_SETUP_CALLS |= {"dirname", "endswith", "exists", "expanduser", "extend", "filterwarnings", "get", "getcwd", "getenv"}
_SETUP_CALLS |= {"hasattr", "insert", "int", "isdir", "join", "joinpath", "lower", "normpath", "pop", "realpath"}
_SETUP_CALLS |= {"relpath", "resolve", "setdefault", "simplefilter", "split", "startswith", "str", "use"}
_VERSION_NAMES = {"__version__", "version_info", "check_min_version", "require_version"}
_VERSION_CALLS = {"LooseVersion", "StrictVersion", "Version", "check_min_version", "float", "int", "map", "parse"}
_VERSION_CALLS |= {"parse_version", "require_version", "split", "startswith", "str", "tuple"}
_PLAIN = (str, int, float, type(None), list, tuple, PurePath)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CONDITIONAL = (ast.Lambda, ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the expressions that are evaluated whenever a statement is."""
    yield node
    for field, value in ast.iter_fields(node):
        if field not in ("body", "orelse", "handlers", "finalbody", "cases", "annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and not isinstance(child, _CONDITIONAL):
                    yield from _nodes(child)


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        head = _dotted(node.value)
        return [*head, node.attr] if head else []
    return [node.id] if isinstance(node, ast.Name) else []


def _bound(statement: ast.AST) -> set[str]:
    """Return the names that a statement may bind, with the attributes that it sets."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(getattr(node, "id", None) or getattr(node, "attr", ""))
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def _ends_the_program(statements: Sequence[ast.stmt]) -> bool:
    calls = (statement.value for statement in statements if isinstance(statement, ast.Expr))
    exits = any(isinstance(call, ast.Call) and _dotted(call.func)[-1:] in (["exit"], ["quit"]) for call in calls)
    return exits or any(isinstance(statement, ast.Raise) for statement in statements)


class Script:
    def __init__(self, path: str, namespace: dict[str, Any], on_error: Callable[[BaseException], None]) -> None:
        """`on_error` gets each fault, and raises it to end the walk."""
        with open(path, "rb") as stream:
            self.body = ast.parse(stream.read(), path).body
        self._path, self._namespace, self._on_error, self._flags = path, namespace, on_error, 0
        self._unknown: set[str] = set()
        """The names whose values only the body could give."""
        self._functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self.may_define: Callable[[], bool] = lambda: True
        self.is_main = False
        self.steps = 0
        """How many statements have been begun, which tells how far a walk got."""

    def resolve(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._on_error(error)
                self._unknown |= _bound(statement)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        self.steps += 1
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            if getattr(statement, "module", "") == "__future__":
                self._flags |= sum(getattr(__future__, alias.name).compiler_flag for alias in statement.names)
            self._run(statement)
        elif isinstance(statement, ast.Try):
            self._try(statement)
        elif isinstance(statement, ast.If):
            self._if(statement)
        elif isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
            self._define(statement)
        elif (isinstance(statement, ast.Assert) and self._checks_version(statement.test)) or (
            isinstance(statement, ast.Expr) and self._checks_version(statement)
        ):
            self._run(statement)
        elif isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr)) and self._is_setup(statement):
            try:
                self._run(statement)
            except Exception:
                self._pass_over(statement)
        else:
            self._pass_over(statement)
            if isinstance(statement, ast.With):
                self.resolve(statement.body)

    def _run(self, statement: ast.stmt) -> None:
        module = ast.parse("")
        module.body = [statement]
        exec(compile(module, self._path, "exec", self._flags, True), self._namespace)
        if not isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
            self._unknown -= _bound(statement)

    def _try(self, statement: ast.Try) -> None:
        on_error, self._on_error = self._on_error, _raise
        try:
            self._block(statement.body)
            rest = statement.orelse
        except (Exception, SystemExit) as error:
            kinds = {kind.__name__ for kind in type(error).__mro__}
            catching = (
                handler
                for handler in statement.handlers
                if handler.type is None or any(kinds & set(_dotted(node)) for node in ast.walk(handler.type))
            )
            handler = next(catching, None)
            if handler is None or _ends_the_program(handler.body):
                raise
            self._unknown |= _bound(statement)
            rest = handler.body
        finally:
            self._on_error = on_error
        self.resolve(rest)

    def _if(self, statement: ast.If) -> None:
        is_guard = self._checks_version(statement.test)
        if is_guard or self._is_setup(statement.test):
            name = "__main__" if self.is_main else self._namespace["__name__"]
            try:
                test = compile(ast.Expression(statement.test), self._path, "eval", self._flags, True)
                holds = bool(eval(test, {**self._namespace, "__name__": name}))
            except Exception:
                return self._pass_over(statement)
            branch = statement.body if holds else statement.orelse
            self.resolve(branch)
            return self._run(branch[-1]) if is_guard and _ends_the_program(branch[-1:]) else None
        return self._pass_over(statement)

    def _define(self, statement: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        if isinstance(statement, _FUNCTIONS):
            self._functions[statement.name] = statement
        # A decorator may read or compile the whole function, and a class's body runs.
        is_plain = isinstance(statement, _FUNCTIONS) and not statement.decorator_list
        parts = _nodes(statement) if is_plain else ast.walk(statement)
        if self.may_define() and not any(getattr(node, "id", "") in self._unknown for node in parts):
            with suppress(NameError):
                self._run(statement)
                return
        self._look_up(statement)
        self._unknown.add(statement.name)

    def _pass_over(self, statement: ast.stmt) -> None:
        """Look a statement's names up, and enter the script's own functions that it calls or hands on."""
        self._look_up(statement)
        called = [node.id for node in _nodes(statement) if isinstance(node, ast.Name) and node.id in self._functions]
        self._unknown |= _bound(statement)
        for function in filter(None, [self._functions.pop(name, None) for name in called]):
            outer, unknown, self._namespace = self._namespace, set(self._unknown), dict(self._namespace)
            self._unknown |= {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            try:
                self._enter(function.body)
            finally:
                self._namespace, self._unknown = outer, unknown

    def _enter(self, body: Sequence[ast.stmt]) -> None:
        """Resolve a function's statements, up to the first that may leave it."""
        for statement in body:
            self.resolve([statement])
            if not isinstance(statement, _FUNCTIONS) and any(isinstance(n, ast.Return) for n in ast.walk(statement)):
                return

    def _look_up(self, statement: ast.stmt) -> None:
        """Evaluate each `module.name`, which raises if a release has dropped it."""
        for node in _nodes(statement):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                names = _dotted(node)
                if names and self._unknown.isdisjoint(names) and self._is_module(names[:-1]):
                    self._run(ast.copy_location(ast.Expr(node), node))

    def _is_module(self, names: Sequence[str]) -> bool:
        value = self._namespace.get(names[0])
        for name in names[1:]:
            value = getattr(value, name, None) if isinstance(value, ModuleType) else None
        return isinstance(value, ModuleType)

    def _is_setup(self, tree: ast.AST) -> bool:
        """Tell whether a statement calls nothing, or only what works out paths and settings."""
        has_calls = any(isinstance(node, ast.Call) for node in ast.walk(tree))
        return self._calls_only(tree, _SETUP_CALLS) and (
            not has_calls or all(_is_for_setup(self._namespace.get(name)) for name in _loaded(tree))
        )

    def _checks_version(self, tree: ast.AST) -> bool:
        return not _VERSION_NAMES.isdisjoint(map(_last_name, ast.walk(tree))) and self._calls_only(tree, _VERSION_CALLS)

    def _calls_only(self, tree: ast.AST, allowed: set[str]) -> bool:
        """Tell whether all of its names have their values, and it calls nothing else."""
        names = _loaded(tree)
        if names & self._unknown or not all(name in self._namespace or hasattr(builtins, name) for name in names):
            return False
        return all(_last_name(node.func) in allowed for node in ast.walk(tree) if isinstance(node, ast.Call))


def _loaded(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _is_for_setup(value: object) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(value, _PLAIN) or str(module).partition(".")[0] in _SETUP_MODULES


def _raise(error: BaseException) -> None:
    raise error
