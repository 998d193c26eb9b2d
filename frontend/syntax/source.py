"""Finds the syntax tree of a Python function."""

import ast
import contextlib
import importlib.machinery
import importlib.util
import inspect
import io
import itertools
import linecache
import types
import warnings
import zipimport
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from tensorscript.frontend.core import installed
from tensorscript.frontend.syntax.liveness import Liveness
from tensorscript.frontend.syntax.scopes import (
    Function,
    Scope,
    body_of,
    parameter_names,
    scope_of,
)
from tensorscript.ir.errors import CompileError


@dataclass(eq=False)
class Definition:
    """What all closures of one `def`, `lambda` or comprehension share."""

    node: Function
    file: str
    globals: dict[str, Any]
    # The names that it takes from enclosing functions.
    free: tuple[str, ...]
    class_name: str
    _inner: dict[ast.AST, "Definition"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.node)

    @cached_property
    def parameters(self) -> list[str]:
        return parameter_names(self.node)

    @cached_property
    def body(self) -> list[ast.stmt]:
        return body_of(self.node)

    @cached_property
    def liveness(self) -> Liveness:
        # `super()` reads the first parameter without naming it.
        kept = self.parameters[:1] if "__class__" in self.scope.outer else []
        return Liveness(self.body, frozenset(kept))

    @cached_property
    def is_ours(self) -> bool:
        return str(self.globals.get("__name__")).startswith("tensorscript.")

    @cached_property
    def is_library(self) -> bool:
        """Errors and locations point at the user's line that called it, and not into it."""
        return installed.is_library(self.globals)

    @cached_property
    def is_third_party(self) -> bool:
        return installed.is_third_party(self.globals)

    def inner(self, node: Function) -> "Definition":
        if node not in self._inner:
            visible = self.scope.captured | set(self.free)
            free = tuple(sorted(scope_of(node).outer & visible))
            self._inner[node] = Definition(node, self.file, self.globals, free, self.class_name)
        return self._inner[node]

    def mangled(self, name: str) -> str:
        is_private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name.lstrip('_')}{name}" if is_private else name


@lru_cache(maxsize=64)
def _functions_by_line(source: str) -> dict[int, list[Function]]:
    found: dict[int, list[Function]] = {}
    try:
        tree = ast.parse(source, type_comments=True)
    except SyntaxError:
        # A `# type:` comment in an odd place is no error to Python.
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, Function):
            first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
            found.setdefault(first, []).append(node)
    return found


def _span(node: ast.expr | ast.stmt) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)


def _made_from(code: types.CodeType, node: Function) -> bool:
    """Whether the code object has the node's name and parameters, and lies within it."""
    if getattr(node, "name", "<lambda>") != code.co_name:
        return False
    names = parameter_names(node)
    if sorted(names) != sorted(code.co_varnames[: len(names)]):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    start, end = _span(node.body)
    places = [(line, column) for line, _, column, stop in code.co_positions() if line and stop]
    return all(start <= (line, column or 0) <= end for line, column in places)


def _fingerprint(code: types.CodeType) -> tuple[Any, ...]:
    def plain(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return _fingerprint(constant)
        return frozenset(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return code.co_firstlineno, code.co_code, names, tuple(map(plain, code.co_consts))


@lru_cache(maxsize=64)
def _fingerprints(source: str) -> set[tuple[Any, ...]]:
    with warnings.catch_warnings(action="ignore"):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        pending, found = [compile(source, "<source>", "exec", flags, dont_inherit=True)], set()
    while pending:
        code = pending.pop()
        found.add(_fingerprint(code))
        pending += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return found


def _compiles_to(source: str, code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Whether the file still gives this code. Only what Python's own loader read can be
    compared: notebooks and test runners compile their source in other ways."""
    is_plain = type(namespace.get("__loader__")) is importlib.machinery.SourceFileLoader
    if (
        not is_plain
        or installed.is_library(namespace)
        or code.co_filename != namespace.get("__file__")
    ):
        return True
    return _fingerprint(code) in _fingerprints(source)


def _class_name(code: types.CodeType) -> str:
    path = code.co_qualname.split(".")
    classes = [a for a, b in itertools.pairwise(path) if "<locals>" not in (a, b)]
    return classes[-1] if classes else ""


@lru_cache(maxsize=4096)
def _definition(code: types.CodeType, file: str, namespace: int) -> list[Definition]:
    """A slot for the code's definition. Equal code in another module is another function."""
    return []


def definition_of(function: types.FunctionType) -> Definition:
    code = function.__code__
    slot = _definition(code, code.co_filename, id(function.__globals__))
    if not slot:
        try:
            node = _find_node(function)
        except CompileError:
            # The module may have been imported again since its lines were cached.
            linecache.checkcache(code.co_filename)
            node = _find_node(function)
        found = code.co_filename, function.__globals__, code.co_freevars, _class_name(code)
        slot.append(Definition(node, *found))
    return slot[0]


def remember_source(file: str, source: str) -> None:
    """Have errors quote this text. Only a line feed ends a line of it, as in Python."""
    # With no time of modification, `linecache` never drops the entry.
    linecache.cache[file] = len(source), None, io.StringIO(source).readlines(), file


def _source_in(file: str, namespace: dict[str, Any]) -> str:
    loader = namespace.get("__loader__")
    if isinstance(loader, zipimport.zipimporter):
        # Its own `get_source` knows neither a byte order mark nor a declared encoding.
        with contextlib.suppress(OSError):
            remember_source(file, importlib.util.decode_source(loader.get_data(file)))
    return "".join(linecache.getlines(file, namespace))


def _find_node(function: types.FunctionType) -> Function:
    code, name = function.__code__, function.__qualname__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"{name} is an `async` function", "Write it with a plain `def`.")
    file = function.__globals__.get("__file__") if code.co_filename.startswith("<frozen") else None
    source = _source_in(file or code.co_filename, function.__globals__)
    if not source:
        raise CompileError(
            f"the source of {name} is not available ({code.co_filename})",
            "Define it in a file or a notebook cell, or pass its text to `ts.define`.",
        )
    try:
        candidates = _functions_by_line(source).get(code.co_firstlineno, [])
    except SyntaxError:
        candidates = []
    matches = [node for node in candidates if _made_from(code, node)]
    if not matches or not _compiles_to(source, code, function.__globals__):
        raise CompileError(
            f"the source of {name} in {code.co_filename} has changed since it was imported",
            "Import it again, or restart Python.",
        )
    # Of nested lambdas that contain the code, the innermost is the one.
    return max(matches, key=lambda node: node.col_offset)
