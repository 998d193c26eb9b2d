"""Comparisons, `min` and `max` of values that may be Python's numbers or NumPy's scalars.

`max(0.0, x[i])` keeps its winner's own type, and so is a union. Where one dtype holds every
option exactly, the work is done once in that dtype, and each option of the result is made
from the one value.
"""

from collections.abc import Callable

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.values import Union, Value
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import (
    Int,
    IntLike,
    assume,
    bounds,
    is_float,
    is_int,
    min_int,
    select,
)
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN

Form = tuple[bool, str]  # whether it is Python's own, and its dtype

_INTS_HELD = {"float64": (-(2**53), 2**53), "int64": (INT_MIN, INT_MAX)}
_DTYPES_HELD = {
    "float64": {"float64"},
    "int64": {"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"},
}
_COMPARISONS: dict[str, type[ops.ElementwiseOp]] = {
    "eq": ops.EqOp,
    "ne": ops.NeOp,
    "lt": ops.LtOp,
    "le": ops.LeOp,
    "gt": ops.LtOp,
    "ge": ops.LeOp,
}


def mixed_extreme(new: Value, best: Value, greatest: bool) -> Value:
    """`max(best, new)` or `min`. MISSING unless they differ in type, and one dtype holds both."""
    if (wide := _dtype_for(new, best)) is None:
        return MISSING
    options = _options(new, best)
    forms = list(dict.fromkeys(map(_form, options)))
    first, second = _widened(new, wide), _widened(best, wide)
    wins = first > second if greatest else first < second
    tags = (_by_tag(value, lambda option: forms.index(_form(option))) for value in (new, best))
    value, tag = prims.where(wins, first, second), select(prims.item(wins), *tags)
    ends = [end for option in options if is_int(option) for end in bounds(option)]
    narrowed = []
    for is_python, dtype in forms:
        held = prims.cast(value, dtype)
        option = prims.item(held) if is_python else held.as_kind("scalar")
        narrowed.append(assume(option, min(ends), max(ends)) if is_int(option) else option)
    return Union(tag, tuple(narrowed)) if isinstance(tag, Int) else narrowed[tag]


def mixed_comparison(name: str, left: Value, right: Value) -> Value:
    """Compare numbers of mixed types, or give MISSING as `mixed_extreme` does.

    The result is Python's bool only where both operands are Python's.
    """
    if (wide := _dtype_for(left, right)) is None:
        return MISSING
    operands = _widened(left, wide), _widened(right, wide)
    truth = elementwise(_COMPARISONS[name], *(operands[::-1] if name in ("gt", "ge") else operands))
    first, second = (_by_tag(v, lambda option: int(_form(option)[0])) for v in (left, right))
    options, tag = (truth.as_kind("scalar"), prims.item(truth)), min_int(first, second)
    return Union(tag, options) if isinstance(tag, Int) else options[tag]


def _options(*values: Value) -> list[Value]:
    """An option of a union may be another union."""
    return [
        option
        for value in values
        for option in (
            _options(*heap.live_options(value).values()) if isinstance(value, Union) else [value]
        )
    ]


def _form(option: Value) -> Form:
    if isinstance(option, Tensor):
        return False, option.dtype
    return True, "int64" if is_int(option) else "float64"


def _dtype_for(*values: Value) -> str | None:
    options = _options(*values)
    for option in options:
        is_scalar = isinstance(option, Tensor) and option.kind == "scalar"
        if not (is_scalar or is_int(option) or is_float(option)):
            return None
    forms = set(map(_form, options))
    wide = "float64" if any(dtype == "float64" for _, dtype in forms) else "int64"
    return wide if len(forms) > 1 and all(_is_held(option, wide) for option in options) else None


def _is_held(option: Value, wide: str) -> bool:
    if not is_int(option):
        return _form(option)[1] in _DTYPES_HELD[wide]
    (low, high), (least, most) = bounds(option), _INTS_HELD[wide]
    return least <= low and high <= most


def _by_tag(value: Value, number_for: Callable[[Value], int]) -> IntLike:
    if not isinstance(value, Union):
        return number_for(value)
    (_, first), *others = heap.live_options(value).items()
    found = _by_tag(first, number_for)
    for tag, option in others:
        found = select(value.tag == tag, _by_tag(option, number_for), found)
    return found


def _widened(value: Value, wide: str) -> Tensor:
    """It takes a branch, since the other options' leaves may be undefined."""

    def widen(option: Value) -> Tensor:
        held = prims.cast(option, wide) if isinstance(option, Tensor) else scalar(option, wide)
        return held.as_kind("scalar")

    return unions.split(value, widen).as_kind("array")
