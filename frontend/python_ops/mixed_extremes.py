"""`min` and `max` of Python's numbers and NumPy's scalars together, with no branch.

The winner keeps its own type, so the result is a union. All its options are made from one
value, in a dtype that holds each of them exactly, and so its later uses are alike on each path.
"""

from typing import Any

from tensorscript.frontend.core import heap
from tensorscript.frontend.core.values import Union
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import Int, assume, bounds, is_float, is_int, select
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.dtypes import INT_MAX, INT_MIN

Form = tuple[bool, str]  # whether it is Python's own, and its dtype

_EXACT_INTS = 2**53
_HELD_BY = {
    "float64": {"float64"},
    "int64": {"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"},
}


def mixed_extreme(new: Any, best: Any, greatest: bool) -> Any:
    """MISSING unless the two differ in type, and one dtype holds both."""
    options = [option for value in (new, best) for option in _options(value).values()]
    forms = [form for form in dict.fromkeys(map(_form, options)) if form]
    wide = "float64" if any(dtype == "float64" for _, dtype in forms) else "int64"
    if len(forms) < 2 or not all(_is_held(option, wide) for option in options):
        return MISSING
    (first, first_tag), (second, second_tag) = (_widened(v, forms, wide) for v in (new, best))
    wins = first > second if greatest else first < second
    value, tag = prims.where(wins, first, second), select(prims.item(wins), first_tag, second_tag)
    narrowed = tuple(_in_form(value, form) for form in forms)
    return Union(tag, narrowed) if isinstance(tag, Int) else narrowed[tag]


def _options(value: Any) -> dict[int, Any]:
    return heap.live_options(value) if isinstance(value, Union) else {0: value}


def _form(option: Any) -> Form | None:
    if isinstance(option, Tensor):
        return (False, option.dtype) if option.kind == "scalar" else None
    if is_int(option) or is_float(option):
        return True, "int64" if is_int(option) else "float64"
    return None


def _is_held(option: Any, wide: str) -> bool:
    if is_int(option):
        low, high = bounds(option)
        least, most = (-_EXACT_INTS, _EXACT_INTS) if wide == "float64" else (INT_MIN, INT_MAX)
        return least <= low and high <= most
    return (form := _form(option)) is not None and form[1] in _HELD_BY[wide]


def _widened(value: Any, forms: list[Form], wide: str) -> tuple[Tensor, Any]:
    """The value in the wide dtype, and the position of its form."""
    found: Any = None
    for tag, option in _options(value).items():
        held = prims.cast(option, wide) if isinstance(option, Tensor) else scalar(option, wide)
        position = forms.index(_form(option) or forms[0])
        if found is not None:
            is_this = value.tag == tag
            held = prims.where(scalar(is_this, "bool"), held, found[0])
            position = select(is_this, position, found[1])
        found = held, position
    return found[0].as_kind("array"), found[1]


def _in_form(value: Tensor, form: Form) -> Any:
    is_python, dtype = form
    narrowed = prims.cast(value, dtype)
    if not is_python:
        return narrowed.as_kind("scalar")
    number = prims.item(narrowed)
    was_float = dtype != value.dtype
    return assume(number, -_EXACT_INTS, _EXACT_INTS) if was_float else number
