"""Reads from a decorator's source which keywords it may look for among a call's arguments."""

import ast
import contextlib
import inspect
import re
import types
from collections.abc import Iterator

Syntax = ast.FunctionDef | ast.Lambda
_ANY = ".*"
_UNKNOWN = object()
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_GROUPS = (tuple, list, set, frozenset, dict)


def hands_on(
    node: ast.AST, syntax: Syntax, wrapper: types.FunctionType, owner: object = None
) -> bool:
    """Whether it is a call with the wrapper's `*args, **kwargs` that cannot tell their form.

    `owner` is the decorator, if that is an object and the wrapper is its `__call__`.
    """
    if not isinstance(node, ast.Call):
        return False
    args, kwargs = _star_names(syntax)
    if [ast.unparse(it) for it in (*node.args[-1:], *node.keywords)] != [f"*{args}", f"**{kwargs}"]:
        return False
    match node.func:
        case ast.Name(name):
            callee = _outer_value(name, wrapper)
        case ast.Attribute(ast.Name(name), field) if [name] == [it.arg for it in syntax.args.args]:
            callee = inspect.getattr_static(owner, field, _UNKNOWN)
        case _:
            return False
    if callee is getattr(wrapper if owner is None else owner, "__wrapped__", None):
        return True
    return isinstance(callee, types.FunctionType) and not callee.__code__.co_flags & _STARRED


def keys_of(syntax: Syntax, wrapper: types.FunctionType) -> re.Pattern[str] | None:
    """What matches each name that it looks up. None if it does more with the arguments."""
    reader = _Reader(syntax, wrapper)
    if syntax.args.defaults or not all(_star_names(syntax)):
        return None
    keys = [it.arg for it in syntax.args.kwonlyargs]
    pending: list[ast.AST] = [syntax]
    while pending:
        if isinstance(node := pending.pop(), ast.Name) and node.id in _star_names(syntax):
            return None
        found, rest = reader.read(node)
        keys += found
        pending += rest
    return re.compile("|".join(keys))


def _star_names(syntax: Syntax) -> list[str]:
    return [it.arg if it else "" for it in (syntax.args.vararg, syntax.args.kwarg)]


def _outer_value(name: str, function: types.FunctionType) -> object:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    with contextlib.suppress(ValueError, KeyError):  # an empty cell, or a built-in
        return cells[name].cell_contents if name in cells else function.__globals__[name]
    return _UNKNOWN


class _Reader:
    def __init__(self, syntax: Syntax, wrapper: types.FunctionType) -> None:
        self._syntax, self._wrapper = syntax, wrapper
        self._args, self._kwargs = _star_names(syntax)
        self._bindings: dict[str, list[ast.AST]] = {}
        for parent in ast.walk(syntax):
            for child in ast.iter_child_nodes(parent):
                if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                    self._bindings.setdefault(child.id, []).append(parent)
                elif isinstance(child, ast.arg):
                    self._bindings.setdefault(child.arg, []).append(parent)

    def read(self, node: ast.AST) -> tuple[list[str], list[ast.AST]]:
        """The patterns of the keys that a node looks up, and its parts that are still to read."""
        match node:
            case ast.Call(function, [*before, _]) if hands_on(node, self._syntax, self._wrapper):
                return [], [function, *before]
            case ast.Attribute(
                ast.Subscript(ast.Name(name), ast.Constant(0)), "__class__" | "__name__"
            ) if name == self._args and not self._syntax.args.args:
                # It is mostly a method's receiver, which is no parameter of the program.
                code = getattr(inspect.unwrap(self._wrapper), "__code__", None)
                return [*code.co_varnames[:1]] if code else [_ANY], []
            case (
                ast.Call(ast.Attribute(ast.Name(name), "get" | "pop" | "setdefault"), [key, *_], [])
                | ast.Subscript(ast.Name(name), key)
                | ast.Compare(key, [ast.In() | ast.NotIn()], [ast.Name(name)])
            ) if name == self._kwargs:
                return [self._pattern(key)], [*getattr(node, "args", [key])]
            case ast.If(test, _, otherwise) if keys := self._position_keys(test):
                # The body runs only for a call that passes one of them by position.
                return keys, [*self._before_length(test), *otherwise]
        return [], [*ast.iter_child_nodes(node)]

    def _index_in(self, test: ast.expr) -> str | None:
        match test:
            case ast.Compare(
                ast.Call(ast.Name("len"), [ast.Name(name)]), [ast.Gt()], [ast.Name(index)]
            ) if name == self._args:
                return index
        return None

    def _before_length(self, test: ast.expr) -> Iterator[ast.expr]:
        for part in _conjuncts(test):
            if self._index_in(part):
                return
            yield part

    def _position_keys(self, test: ast.expr) -> list[str]:
        """If it needs `len(args) > index`, the names of the parameters that may have that index."""
        index, keys = next(filter(None, map(self._index_in, _conjuncts(test))), ""), []
        for binding in self._bindings.get(index, ()):
            value, skipped = getattr(binding, "value", None), 0
            if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Sub):
                skipped = getattr(value.right, "value", -1)
                value = value.left
            match value:
                case ast.Call(ast.Attribute(ast.Attribute(_, "co_varnames"), "index"), [key]) if (
                    skipped == len(self._syntax.args.args)
                ):
                    keys.append(self._pattern(key))
                case ast.Constant(None):
                    pass
                case _:
                    return []
        return keys

    def _pattern(self, key: ast.expr) -> str:
        match key:
            case ast.Constant(text):
                return re.escape(str(text))
            case ast.JoinedStr(parts):
                return "".join(f"(?:{self._pattern(it)})" for it in parts)
            case ast.Name(name) if name not in self._bindings:
                value = _outer_value(name, self._wrapper)
                return re.escape(str(value)) if isinstance(value, str | None) else _ANY
            case ast.Name(name):
                loops = self._bindings[name]
                return "|".join(self._item_pattern(getattr(it, "iter", None)) for it in loops)
        return _ANY

    def _item_pattern(self, group: ast.expr | None) -> str:
        match group:
            case ast.List(items) | ast.Tuple(items):
                constants = (it for it in items if isinstance(it, ast.Constant))
                is_literal = all(isinstance(it, ast.Constant) for it in items)
                return "|".join(map(self._pattern, constants)) if is_literal else _ANY
            case ast.Name(name) if name not in self._bindings:
                if isinstance(value := _outer_value(name, self._wrapper), _GROUPS):
                    return "|".join(re.escape(str(it)) for it in value)
            case ast.Name(name):
                names = (it for it in ast.walk(self._syntax) if isinstance(it, ast.Name))
                match self._bindings[name]:
                    # With any further use, the list might grow.
                    case [ast.Assign(_, value)] if sum(it.id == name for it in names) == 2:
                        return self._item_pattern(value)
        return _ANY


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
