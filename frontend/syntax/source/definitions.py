"""Finds the syntax tree of a Python function."""

import ast
import contextlib
import importlib.util
import inspect
import io
import itertools
import linecache
import os
import types
import zipimport
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Protocol

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.syntax.source import bytecode, excerpts
from tensorscript.frontend.syntax.source.constant_sets import mark_constant_sets
from tensorscript.frontend.syntax.source.liveness import Liveness
from tensorscript.frontend.syntax.source.scopes import (
    Function,
    Scope,
    body_of,
    parameter_names,
    scope_of,
)
from tensorscript.ir.errors import CompileError


class Dialect(Protocol):
    """What operators and calls mean in a function that another compiler runs, such as Numba."""

    def binary(
        self, name: str, left: object, right: object, *, in_place: bool = False
    ) -> object: ...

    def unary(self, name: str, operand: object) -> object: ...

    def read(self, node: ast.expr, value: object) -> object:
        """The value of a variable or of a choice, with the type that it has at this node."""

    def call(self, callee: object, args: Sequence[object], kwargs: dict[str, object]) -> object: ...


@dataclass(eq=False)
class Definition:
    """What all closures of one `def`, `lambda` or comprehension share."""

    node: Function
    file: str
    globals: dict[str, object]
    # The names that it takes from enclosing functions.
    free: tuple[str, ...]
    class_name: str
    dialect: Dialect | None = None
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

    @property
    def stands_for_an_iterator(self) -> bool:
        """Whether it is a generator of ours that Python has a class for, which PEP 479 spares."""
        return self.is_ours and not self.globals.get("MIRRORS_GENERATORS")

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
        """Whether it is a library's, so that errors point at the user's line that called it."""
        return installed.is_library(self.globals)

    def inner(self, node: Function) -> "Definition":
        if node not in self._inner:
            visible = self.scope.captured | set(self.free)
            free = tuple(sorted(scope_of(node).outer & visible))
            self._inner[node] = replace(self, node=node, free=free, _inner={})
        return self._inner[node]

    def mangled(self, name: str) -> str:
        is_private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name.lstrip('_')}{name}" if is_private else name


@lru_cache(maxsize=256)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source, type_comments=True)
    except SyntaxError:
        # A `# type:` comment in an odd place is no error to Python.
        return ast.parse(source)


def _functions_at(parent: ast.AST, line: int) -> Iterator[Function]:
    """The functions that start on this line. Statements that lie elsewhere are not searched."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Function) and bytecode.first_line(node) == line:
            yield node
        if not isinstance(node, ast.stmt) or bytecode.first_line(node) <= line <= _span(node)[1][0]:
            yield from _functions_at(node, line)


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
            if os.path.isfile(code.co_filename):
                linecache.cache.pop(code.co_filename, None)
            node = _find_node(function)
        mark_constant_sets(node, code)
        found = code.co_filename, function.__globals__, code.co_freevars, _class_name(code)
        slot.append(Definition(node, *found))
    return slot[0]


def remember_source(file: str, source: str) -> None:
    """Have errors quote this text. Only a line feed ends a line of it, as in Python."""
    # With no time of modification, `linecache` never drops the entry.
    linecache.cache[file] = len(source), None, io.StringIO(source).readlines(), file


def _lines_in(file: str, namespace: dict[str, object]) -> list[str]:
    loader = namespace.get("__loader__")
    if isinstance(loader, zipimport.zipimporter):
        # Its own `get_source` knows neither a byte order mark nor a declared encoding.
        with contextlib.suppress(OSError):
            remember_source(file, importlib.util.decode_source(loader.get_data(file)))
    return linecache.getlines(file, namespace)


def _innermost_match(tree: ast.Module, code: types.CodeType) -> Function | None:
    """Of nested lambdas that contain the code, the innermost is the one."""
    matches = [node for node in _functions_at(tree, code.co_firstlineno) if _made_from(code, node)]
    return max(matches, key=lambda node: node.col_offset, default=None)


def _in_excerpt(lines: Sequence[str], code: types.CodeType) -> Function | None:
    if (text := excerpts.outermost_function(lines, code)) is None:
        return None
    try:
        tree, opening = _parsed(text), _parsed(excerpts.opening(lines))
    except SyntaxError:
        return None
    node = _innermost_match(tree, code)
    return node if node and bytecode.is_part_of(code, tree, opening) else None


def _find_node(function: types.FunctionType) -> Function:
    code, name = function.__code__, function.__qualname__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"{name} is an `async` function", "Write it with a plain `def`.")
    file = function.__globals__.get("__file__") if code.co_filename.startswith("<frozen") else None
    lines = _lines_in(file or code.co_filename, function.__globals__)
    if node := _in_excerpt(lines, code):
        return node
    if not (source := "".join(lines)):
        raise CompileError(
            f"the source of {name} is not available ({code.co_filename})",
            "Define it in a file or a notebook cell, or pass its text to `ts.define`.",
        )
    try:
        tree = _parsed(source)
    except SyntaxError:
        tree = ast.Module([], [])
    node = _innermost_match(tree, code)
    if node is None or not bytecode.compiles_to(source, tree, code, function.__globals__):
        raise CompileError(
            f"the source of {name} in {code.co_filename} has changed since it was imported",
            "Import it again, or restart Python.",
        )
    return node
