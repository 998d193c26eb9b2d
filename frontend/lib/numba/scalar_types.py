"""Numba's types for the evaluator's values, and its casts.

To Numba an `int` is an int64 and a `float` a float64, so either may stand for the NumPy scalar.
"""

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins.value_specs import Describer
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import (
    DictObject,
    ListObject,
    Union,
    Value,
    map_tuple,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import is_bool, is_float, is_int, is_number
from tensorscript.frontend.staging.registry import from_source, method, pure, raw
from tensorscript.frontend.staging.tensors import Tensor, emit, is_complex, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.objects.typed_containers import dtype_of
from tensorscript.ir.signature import specs

_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
# In these, Numba's arithmetic has NumPy's types.
WIDE = ("int64", "float64", "complex128")

_types: Any = numba.types
pure(_types.Tuple, _types.UniTuple, _types.ListType, _types.DictType, _types.Array)
method(_types.Type, "__getitem__")(lambda numba_type, axes: operator.getitem(numba_type, axes))


def dtype_in_numba(value: Value) -> str | None:
    """The dtype of a number, or of an array's elements."""
    if isinstance(value, Tensor):
        return None if value.kind == "torch" else value.dtype
    if is_bool(value):
        return "bool"
    if is_int(value):
        return "uint64" if isinstance(value, int) and value > INT_MAX else "int64"
    return "float64" if is_float(value) else "complex128" if is_complex(value) else None


def is_array(value: Value) -> bool:
    return isinstance(value, Tensor) and value.kind == "array"


def is_scalar(value: Value) -> bool:
    return dtype_in_numba(value) is not None and not is_array(value)


def options_of(value: Value) -> list[Value]:
    value = heap.resolve(value)
    if not isinstance(value, Union):
        return [value]
    return [it for option in heap.live_options(value).values() for it in options_of(option)]


def type_of(value: Value, layout: str = "A") -> Any:
    """Numba's type for a value, or None if that takes more than its own type to tell."""
    value = heap.resolve(value)
    if (dtype := dtype_in_numba(value)) is not None:
        element = numba.from_dtype(np.dtype(dtype))
        return _types.Array(element, value.ndim, layout) if is_array(value) else element  # type: ignore[attr-defined]
    if type(value) is tuple and None not in (items := [type_of(it, layout) for it in value]):
        return _types.BaseTuple.from_types(items)
    return _types.none if value is None else None


@functools.cache
def typing_context() -> Any:
    cpu_target.target_context.refresh()
    return cpu_target.typing_context


def signature_of(function: object, args: Sequence[Value], method_name: str = "") -> Any:
    """The types that Numba gives a call of a function, or of a method of the first argument."""
    given, context = [type_of(it) for it in args], typing_context()
    if None in given:
        return None
    try:
        if method_name:
            callee = context.resolve_getattr(given.pop(0), method_name)
        else:
            callee = context.resolve_value_type(function)
        with warnings.catch_warnings(action="ignore"):
            return callee and context.resolve_function_type(callee, tuple(given), {})
    except (numba.NumbaError, ValueError):
        return None


def element_dtype(numba_type: Any) -> str | None:
    found = dtype_of(numba_type.dtype if isinstance(numba_type, _types.Array) else numba_type)
    return None if found is None else found.name


def as_numpy(value: Value, dtype: str) -> Tensor:
    """A number as a NumPy scalar, or an array, converted as C would."""
    if is_array(value):
        assert isinstance(value, Tensor)
        return prims.coerce(value, dtype)
    if not isinstance(value, Tensor):
        value = scalar(value, dtype_in_numba(value) or dtype, "scalar")
    if value.dtype == dtype:
        return value
    return emit(ops.CopyOp, prims.coerce(value, dtype), kind="scalar")


@raw
def cast(value: Value, dtype: np.dtype[Any] | str | None) -> Value:
    """A number as Numba casts it. Anything else is left as it is."""

    def convert(option: Value) -> Value:
        if isinstance(option, Union):
            return cast(option, dtype)
        if dtype is None or not is_scalar(option) or dtype_in_numba(option) == dtype:
            return option
        if dtype == "float64" and is_number(option):
            return invoke(float, option)
        return as_numpy(option, np.dtype(dtype).name)

    return unions.split(value, convert)


method((_types.Number, _types.Boolean), "__call__")(lambda to, value: cast(value, dtype_of(to)))


def converted(value: Value, wanted: Any) -> Value:
    """The value with its numbers cast to one of Numba's types."""
    if type(value) is tuple and hasattr(wanted, "types"):
        return tuple(map(converted, value, wanted.types))
    if isinstance(wanted, _types.Optional):
        wanted = wanted.type
    return cast(value, dtype_of(wanted))


@raw
def unified(value: Value) -> Value:
    """A variable has one type, so where paths leave it different numbers, it has the widest."""
    value = heap.resolve(value)
    if isinstance(value, tuple):
        return map_tuple(unified, value)
    found = {dtype_in_numba(it) for it in options_of(value) if is_scalar(it)}
    if len(found) < 2:
        return value
    widest = typing_context().unify_types(*(numba.from_dtype(np.dtype(it)) for it in found))
    return cast(value, dtype_of(widest))


@raw
def boxed(value: Value) -> Value:
    """The value as Numba hands it to Python, with Python's own numbers."""

    def convert(option: Value) -> Value:
        if isinstance(option, tuple):
            return map_tuple(boxed, option)
        if isinstance(option, Tensor) and option.kind == "scalar":
            return invoke(_PYTHON_TYPES[np.dtype(option.dtype).kind], option)
        if isinstance(option, ListObject | DictObject) and _holds_scalars(option):
            return invoke(_boxed_contents, option)
        return option

    return unions.split(unified(value), convert)


def _holds_scalars(container: ListObject | DictObject) -> bool:
    """Any other is handed back as it is, since it may be the caller's own."""
    parts = specs.walk(Describer().describe(container))
    return any(isinstance(it, specs.Tensor) and it.kind == "scalar" for it in parts)


@from_source
def _boxed_contents(container: Any) -> Any:
    if isinstance(container, dict):
        return {boxed(key): boxed(value) for key, value in container.items()}
    return type(container)([boxed(item) for item in container])
