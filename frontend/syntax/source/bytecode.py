"""Checks that a source text is the one that a code object was compiled from."""

import __future__

import ast
import contextlib
import copy
import inspect
import sys
import types
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from operator import methodcaller
from pathlib import Path

from tensorscript.frontend.core.calls import installed

_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


def _fingerprint(code: types.CodeType) -> tuple[Hashable, ...]:
    def plain(constant: object) -> Hashable:
        if isinstance(constant, types.CodeType):
            return constant.co_name, _fingerprint(constant)
        return frozenset(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    # Only their columns tell the lambdas of one line apart.
    place = code.co_linetable if code.co_name == "<lambda>" else None
    body = code.co_code, code.co_exceptiontable, tuple(map(plain, code.co_consts))
    return counts, code.co_flags & _SIGNATURE_FLAGS, names, place, body


def _contains(outer: types.CodeType, code: types.CodeType) -> bool:
    is_namesake = (outer.co_name, outer.co_firstlineno) == (code.co_name, code.co_firstlineno)
    if is_namesake and _fingerprint(outer) == _fingerprint(code):
        return True
    return any(isinstance(it, types.CodeType) and _contains(it, code) for it in outer.co_consts)


def _statements(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield node
        elif isinstance(node, ast.ExceptHandler | ast.match_case):
            yield from _statements(node)


def _statements_at(parent: ast.AST, line: int) -> list[ast.stmt]:
    """Those that have this line, in the classes and functions around them but with no others."""
    found: list[ast.stmt] = []
    for node in _statements(parent):
        if line <= (node.end_lineno or line) and line >= first_line(node):
            inside = [] if isinstance(node, _FUNCTIONS) else _statements_at(node, line)
            if inside and isinstance(node, ast.ClassDef):
                node = copy.copy(node)
                node.body, inside = inside, []
            found += inside or [node]
    return found


def first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


@lru_cache(maxsize=64)
def _imports(tree: ast.Module) -> list[ast.stmt]:
    """Python compiles a method call differently on a name that the module imports."""

    def names(parent: ast.AST) -> Iterator[str]:
        for node in _statements(parent):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (it.asname or it.name.partition(".")[0] for it in node.names)
            elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                yield from names(node)

    aliases = [ast.alias(name) for name in names(tree) if name != "*"]
    return [ast.fix_missing_locations(ast.Import(aliases))] if aliases else []


def _compiled(statements: list[ast.stmt], code: types.CodeType) -> types.CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | (code.co_flags & __future__.annotations.compiler_flag)
    made: types.CodeType = compile(
        ast.Module(statements, []), code.co_filename, "exec", flags, dont_inherit=True
    )
    return made


@lru_cache(maxsize=8)
def _compiled_by_pytest(source: str, file: str, config: Hashable) -> types.CodeType:
    tree = ast.parse(source)
    sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(tree, source.encode(), file, config)
    return compile(tree, file, "exec", dont_inherit=True)


def _compilers(
    source: str, tree: ast.Module, code: types.CodeType, namespace: dict[str, object]
) -> Iterator[Callable[[], types.CodeType]]:
    """The ways in which the text may have become code, the quickest first."""
    own, loader = _statements_at(tree, code.co_firstlineno), namespace.get("__loader__")
    yield partial(_compiled, [*_imports(tree), *own], code)
    # A notebook compiles each statement of a cell on its own.
    yield partial(_compiled, own, code)
    if "@pytest_ar" in namespace:
        yield partial(
            _compiled_by_pytest, source, code.co_filename, getattr(loader, "config", None)
        )
    yield partial(_compiled, tree.body, code)
    # An import hook may have changed the tree.
    if (source_to_code := getattr(loader, "source_to_code", None)) is not None:
        yield partial(source_to_code, source.encode(), code.co_filename)
    # Cached code may be from another release of this Python.
    if _is_current(source, loader, namespace):
        yield partial(methodcaller("get_code", namespace["__name__"]), loader)


def _is_current(source: str, loader: object, namespace: dict[str, object]) -> bool:
    """Whether the file has this text, and has not been edited since its code was cached."""
    with contextlib.suppress(Exception):
        if methodcaller("get_source", namespace["__name__"])(loader) != source:
            return False
        if installed.is_built_in(namespace):
            return True
        # Python misses an edit that keeps the size and the second. No edit keeps the change time.
        edited, cached = (Path(str(namespace[it])).stat() for it in ("__file__", "__cached__"))
        return edited.st_ctime_ns <= cached.st_ctime_ns
    return False


def is_part_of(code: types.CodeType, excerpt: ast.Module, opening: ast.Module) -> bool:
    """Whether these statements make the code, in a file that starts with `opening`."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        return _contains(_compiled([*_imports(opening), *excerpt.body], code), code)
    return False


def compiles_to(
    source: str, tree: ast.Module, code: types.CodeType, namespace: dict[str, object]
) -> bool:
    for compiler in _compilers(source, tree, code, namespace):
        # A loader is anybody's code, and may fail in any way.
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
            if _contains(compiler(), code):
                return True
    return False
