"""Evaluates `{a, b}`. Python's compiler makes a frozenset of constant items, in its own order."""

import ast
from collections.abc import Callable

from tensorscript.frontend.core.objects import attributes, containers, set_order
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.syntax.source.constant_sets import constant_set


def evaluate_set(node: ast.Set, evaluate: Callable[[ast.expr], Value]) -> Value:
    if (constant := constant_set(node)) is not None:
        items, is_copied = constant
        folded = containers.new_dict(set_order.entries_of(items), frozenset)
        return invoke(set, folded) if is_copied else folded
    made = containers.new_dict({}, set)
    for item in node.elts:
        method, part = ("update", item.value) if isinstance(item, ast.Starred) else ("add", item)
        value = evaluate(part)
        session().locate(node)
        invoke(attributes.get_attribute(made, method), value)
    return made
