"""Nested tuples, lists and dicts of tensors, which function transforms take apart."""

from collections.abc import Callable
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls.stand_ins import usable
from tensorscript.frontend.core.joins.leaves import rebuild, stored_leaves
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state.values import (
    DictObject,
    ListObject,
    Value,
    is_static,
    map_tuple,
)
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import Float, Number, number_of, operand
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.dependence import holds_floats
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs


@from_source
def tree_map(function: Any, tree: Any, *others: Any) -> Any:
    """A tree like this one, of the function's result for each leaf and the others' there."""
    if isinstance(tree, dict):
        return {
            key: tree_map(function, item, *[other[key] for other in others])
            for key, item in tree.items()
        }
    if not isinstance(tree, (list, tuple)):
        return function(tree, *others)
    for other in others:
        if len(other) != len(tree):
            raise ValueError("the containers must have the same structure")
    items = [
        tree_map(function, item, *[other[at] for other in others]) for at, item in enumerate(tree)
    ]
    if isinstance(tree, list):
        return items
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def map_fixed(function: Callable[[Value], Value], tree: Value) -> Value:
    """As `tree_map`, when compiling. A container of run-time length is a leaf."""
    tree = usable(tree)
    if isinstance(tree, tuple):
        return map_tuple(lambda item: map_fixed(function, item), tree)
    items = containers.content(tree) if isinstance(tree, ListObject | DictObject) else None
    if isinstance(tree, ListObject) and isinstance(items, tuple):
        mapped = [map_fixed(function, item) for item in items]
        return containers.new_list(mapped, tree.cls, tree.origin)
    if isinstance(tree, DictObject) and isinstance(items, dict) and issubclass(tree.cls, dict):
        entries = {key: map_fixed(function, item) for key, item in items.items()}
        return containers.new_dict(entries, tree.cls, tree.origin)
    return function(tree)


def map_floats(change: Callable[[SSAValue], SSAValue], tree: Value) -> Value:
    """The value, with each of its flat values that holds floats changed."""

    def changed(leaf: Value) -> Value:
        if isinstance(leaf, Tensor):
            if leaf.dtype not in INEXACT:
                return leaf
            return leaf.each(lambda part: Tensor(change(part.value), part.shape, part.kind))
        if isinstance(leaf, float | Float):
            return number_of(change(operand(leaf)))
        if is_static(leaf) or isinstance(leaf, Number):
            return leaf
        spec, values = stored_leaves(leaf)
        if any(isinstance(part, specs.Union) for part in specs.walk(spec)):
            raise CompileError(
                f"a derivative cannot be taken of or for a {spec}",
                "Give each of its parts one type.",
            )
        return rebuild(spec, (change(it) if holds_floats(it) else it for it in values))

    return map_fixed(changed, tree)


def floats_in(tree: Value) -> list[SSAValue]:
    """The flat values that `map_floats` would change, in its order."""
    found: list[SSAValue] = []

    def collect(value: SSAValue) -> SSAValue:
        found.append(value)
        return value

    map_floats(collect, tree)
    return found
