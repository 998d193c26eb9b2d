"""Evaluates `{a, b}`. Python's compiler makes a frozenset of constant items, in its own order."""

import ast
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tensorscript.frontend.core import attributes, containers, set_order
from tensorscript.frontend.core.session import invoke, session

# Fewer constants are added one by one, unless a loop runs over them.
_FEWEST_FOLDED = 3


def _frozensets(code: types.CodeType) -> Iterator[frozenset[Any]]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _frozensets(constant)
        elif isinstance(constant, frozenset):
            yield constant


def _spelling(items: frozenset[Any]) -> frozenset[str]:
    return frozenset(map(repr, items))


def mark_constant_sets(function: ast.AST, code: types.CodeType) -> None:
    """Give each display the frozenset that the code has for it. Its order is not that of the
    source: it depends on the module's other sets, and on whether the code came from a cache."""
    constants = {_spelling(items): items for items in _frozensets(code)}
    nodes = list(ast.walk(function)) if constants else []
    iterated = [node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension)]
    for node in nodes:
        if isinstance(node, ast.Set) and (node in iterated or len(node.elts) >= _FEWEST_FOLDED):
            items = _constant_items(node)
            if items is not None and _spelling(items) in constants:
                vars(node)["_folded"] = constants[_spelling(items)], node in iterated


def _constant_items(node: ast.Set) -> frozenset[Any] | None:
    kinds = ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.Subscript
    if not all(isinstance(item, kinds) for item in node.elts):
        return None
    with warnings.catch_warnings(action="ignore"):
        code = compile(f"_ in {ast.unparse(node)}", "<set>", "eval", dont_inherit=True)
    return next(_frozensets(code), None) if code.co_names == ("_",) else None


def evaluate_set(node: ast.Set, evaluate: Callable[[ast.expr], Any]) -> Any:
    if "_folded" in vars(node):
        items, is_iterated = vars(node)["_folded"]
        folded = containers.new_dict(set_order.entries_of(items), frozenset)
        return folded if is_iterated else invoke(set, folded)
    made = containers.new_dict({}, set)
    for item in node.elts:
        method, part = ("update", item.value) if isinstance(item, ast.Starred) else ("add", item)
        value = evaluate(part)
        session().locate(node)
        invoke(attributes.get_attribute(made, method), value)
    return made
