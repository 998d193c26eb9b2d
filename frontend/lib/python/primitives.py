"""The helpers of Python's stand-ins: two decorators, and unchecked list operations.

Compiled code may call the functions that are marked `raw` or `definite`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import iteration, paths, unions
from tensorscript.frontend.core.objects import containers, sequences
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import ListObject, Union, python_type
from tensorscript.frontend.staging.numbers import is_number, select
from tensorscript.frontend.staging.registry import raw
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.ir.signature.specs import LITERALS

Function = Callable[..., Any]

# The most items that an operation spells out one by one, where a loop would also do.
FEW = 16


def definite(function: Function) -> Function:
    """A decorator like `raw`, except that an argument that is a union is branched on first."""

    @raw
    @functools.wraps(function)
    def on_each_option(*args: Any, **kwargs: Any) -> Any:
        for value in map(heap.resolve, (*args, *kwargs.values())):
            if isinstance(value, Union):
                return unions.split(value, lambda _: on_each_option(*args, **kwargs))
        named = {name: stand_ins.usable(value) for name, value in kwargs.items()}
        return function(*map(stand_ins.usable, args), **named)

    return on_each_option


def is_constant(value: Any) -> bool:
    """Whether a Python object is immutable, and has no methods of the user's."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return type(value) in (*LITERALS, range, slice) or isinstance(value, np.generic)


def run_on_constants(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Python's own result, or MISSING. The first argument may be a list or set of constants."""
    known = stand_ins.concrete_arguments(args, kwargs)
    if known is None:
        return MISSING
    values = [*known[0], *known[1].values()]
    if args and isinstance(values[0], list | set) and type(values[0]) in (list, set):
        values[0] = tuple(values[0])
    if not all(map(is_constant, values)):
        return MISSING
    return stand_ins.from_library(stand_ins.run_now(function, *known))


def folding(original: Function) -> Callable[[Function], Function]:
    """A decorator that runs Python's `original` in place of a stand-in that gets constants."""

    def decorate(implementation: Function) -> Function:
        @raw
        @functools.wraps(implementation, updated=())
        def fold_or_call(*args: Any, **kwargs: Any) -> Any:
            found = run_on_constants(original, args, kwargs)
            return invoke(implementation, *args, **kwargs) if found is MISSING else found

        return fold_or_call

    return decorate


def fixed_items(value: Any) -> tuple[Any, ...] | None:
    """The items of a tuple or of a virtual list."""
    items = containers.content(value) if isinstance(value, ListObject) else value
    return tuple(map(heap.resolve, items)) if isinstance(items, tuple) else None


@raw
def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, with no branch for numbers of one type."""
    condition = paths.decided(condition)
    if is_number(chosen) and python_type(chosen) is python_type(otherwise):
        return select(condition, chosen, otherwise)
    return paths.branch(condition, lambda: chosen, lambda: otherwise)


@raw
def at(sequence: Any, position: Any) -> Any:
    """The item at a position that the caller knows to be in range."""
    return iteration.split_sequence(sequence, lambda option: sequences.item_at(option, position))


@raw
def put(items: Any, position: Any, value: Any) -> None:
    containers.set_item(items, position, value)


@raw
def truncate(items: Any, kept: Any) -> None:
    containers.truncate(items, kept)
