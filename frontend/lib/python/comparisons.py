"""Comparing lists and tuples, and looking for a value in them. A few numbers need no branch."""

import functools
import operator
from typing import Any

from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.lists import SEQUENCES
from tensorscript.frontend.lib.python.primitives import FEW, fixed_items
from tensorscript.frontend.staging.numbers import is_number, logical_not
from tensorscript.frontend.staging.registry import from_source, method, raw

ORDERINGS = ("lt", "le", "gt", "ge")


def _few_numbers(value: Any) -> tuple[Any, ...] | None:
    items = fixed_items(value)
    return items if items is not None and len(items) <= FEW and all(map(is_number, items)) else None


def _are_alike(first: Any, second: Any) -> bool:
    return issubclass(python_type(second), list if issubclass(python_type(first), list) else tuple)


@method(SEQUENCES, "__eq__")
@raw
def equal(first: Any, second: Any) -> Any:
    if not _are_alike(first, second):
        return NotImplemented
    left, right = _few_numbers(first), _few_numbers(second)
    if left is None or right is None:
        return invoke(equal_items, first, second)
    return len(left) == len(right) and functools.reduce(
        operator.and_, map(same_or_equal, left, right), True
    )


@method(SEQUENCES, "__ne__")
@raw
def unequal(first: Any, second: Any) -> Any:
    return logical_not(equal(first, second)) if _are_alike(first, second) else NotImplemented


@from_source
def equal_items(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    return all(same_or_equal(a, b) for a, b in zip(first, second, strict=False))


@raw
def _compared(name: str, a: Any, b: Any) -> Any:
    return operators.binary(name, a, b)


@from_source
def ordered_items(name: str, first: Any, second: Any) -> Any:
    for a, b in zip(first, second, strict=False):
        if not same_or_equal(a, b):
            return _compared(name, a, b)
    return _compared(name, len(first), len(second))


def _register_ordering(name: str) -> None:
    compare = getattr(operator, name)

    @method(SEQUENCES, f"__{name}__")
    @raw
    def ordered(first: Any, second: Any) -> Any:
        if not _are_alike(first, second):
            return NotImplemented
        left, right = _few_numbers(first), _few_numbers(second)
        if left is None or right is None:
            return invoke(ordered_items, name, first, second)
        outcome = compare(len(left), len(right))
        for a, b in reversed(list(zip(left, right, strict=False))):
            same = same_or_equal(a, b)
            outcome = (logical_not(same) & compare(a, b)) | (same & outcome)
        return outcome


for _name in ORDERINGS:
    _register_ordering(_name)


@method(SEQUENCES, "__contains__")
@raw
def contains(items: Any, wanted: Any) -> Any:
    known = fixed_items(items) if type(wanted) is str else None
    if known is not None and all(type(item) is str for item in known):
        return wanted in known
    numbers = _few_numbers(items)
    if numbers is None or not is_number(wanted):
        return invoke(_search, items, wanted)
    return functools.reduce(operator.or_, (same_or_equal(it, wanted) for it in numbers), False)


@from_source
def _search(items: Any, wanted: Any) -> bool:
    return any(same_or_equal(item, wanted) for item in items)
