"""Arithmetic and reductions of `datetime64` and `timedelta64`. NumPy says what unit each has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls import folding, stand_ins
from tensorscript.frontend.core.objects.compounds import Compound, CompoundArray
from tensorscript.frontend.lib.algorithms.basics import maximum, minimum
from tensorscript.frontend.lib.numpy.arguments import as_array, data_dtype
from tensorscript.frontend.lib.numpy.compound.arrays import (
    as_scalar,
    assign,
    counts_in,
    for_all,
    times,
)
from tensorscript.frontend.lib.numpy.compound.records import equal_records, sort_key
from tensorscript.frontend.lib.numpy.compound.units import NOT_A_TIME
from tensorscript.frontend.lib.numpy.operators import ARITHMETIC, COMPARISONS, UNARY
from tensorscript.frontend.lib.numpy.registration import as_result
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NoOverload, Raises
from tensorscript.frontend.staging.numbers import is_number
from tensorscript.frontend.staging.registry import call, for_compounds, implements
from tensorscript.frontend.staging.stage import MISSING, check
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

_DURATION = np.dtype("m8")


def _register_scalar(cls: type) -> None:
    def make(value: Any = 0, unit: Any = None, /) -> Any:
        given = [value] if unit is None else [value, unit]
        if (known := folding.fold(cls, [*map(stand_ins.from_library, given)], {})) is not MISSING:
            return known
        if not isinstance(value, Compound) and data_dtype(value).startswith("float"):
            raise Raises(ValueError, "Could not convert object to NumPy time")
        dtype = getattr(value, "dtype", cls) if unit is None else f"{cls.__name__}[{unit}]"
        dtype = np.dtype(cls if dtype == "int64" else dtype)
        return as_scalar(CompoundArray(dtype, (counts_in(value, dtype),)))

    implements(cls)(for_compounds(cls.__name__)(make))


_register_scalar(np.datetime64)
_register_scalar(np.timedelta64)


def _as_float(counts: Tensor) -> Tensor:
    return prims.cast(counts, "float64")


def _truncated(a: Tensor, b: Tensor) -> Tensor:
    return prims.where(b == 0, NOT_A_TIME, (a - elementwise(ops.RemOp, a, b)) // b)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return a * b if a.dtype == b.dtype else counts_in(_as_float(a) * _as_float(b), _DURATION)


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Of a duration and a number."""
    return _truncated(a, b) if a.dtype == b.dtype else counts_in(_as_float(a) / b, _DURATION)


# On counts, and on int64 or float64 numbers. What NaT gives is put in afterwards.
_FORMULAS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a - b,
    np.multiply: _product,
    np.divide: _quotient,
    np.floor_divide: _quotient,
    np.remainder: lambda a, b: prims.where(b == 0, NOT_A_TIME, a % b),
    np.negative: lambda a: -a,
    np.positive: prims.copy,
    np.absolute: abs,
    np.maximum: maximum,
    np.minimum: minimum,
    np.isfinite: lambda a: a == a,
    np.isnat: lambda a: a != a,
    np.isnan: lambda a: a != a,
    **{ufunc: lambda a, b, ufunc=ufunc: call(ufunc, a, b) for ufunc in COMPARISONS.values()},
}
_RATIOS: dict[np.ufunc, Callable[..., Any]] = {
    np.divide: lambda a, b: _as_float(a) / _as_float(b),
    np.floor_divide: lambda a, b: a // b,
}


def _apply(ufunc: np.ufunc, *operands: Any) -> Any:
    if any(isinstance(x, Compound) and not x.is_time for x in operands):
        return equal_records(ufunc.__name__, *operands)
    given = [np.dtype(x.dtype if isinstance(x, Compound) else data_dtype(x)) for x in operands]
    try:
        *dtypes, wanted = ufunc.resolve_dtypes((*given, None))
    except TypeError as error:
        raise Raises(TypeError, "{}", str(error)) from None
    values, is_missing = [], None
    for x, dtype in zip(operands, dtypes, strict=True):
        values.append(counts_in(x, dtype) if dtype.kind in "Mm" else as_array(x, dtype.name))
        if dtype.kind in "Mm":
            missing = values[-1] == NOT_A_TIME
            is_missing = missing if is_missing is None else is_missing | missing
    assert is_missing is not None
    if wanted.kind in "Mm":
        found = prims.where(is_missing, NOT_A_TIME, _FORMULAS[ufunc](*values))
        return times(as_result(found), wanted)
    if wanted.kind == "b":
        is_true = ufunc in (np.not_equal, np.isnat, np.isnan)
        return as_result(prims.where(is_missing, is_true, _FORMULAS[ufunc](*values)))
    fallback = math.nan if wanted.kind == "f" else 0
    return as_result(prims.where(is_missing, fallback, _RATIOS[ufunc](*values)))


def _register_ufunc(ufunc: np.ufunc) -> None:
    for_compounds(ufunc.__name__)(lambda *operands: _apply(ufunc, *operands))


def _register_operator(name: str, ufunc: np.ufunc) -> None:
    def operate(*operands: Any) -> Any:
        if not all(is_number(x) or isinstance(x, Tensor | Compound) for x in operands):
            raise NoOverload("an operand is neither a number, an array nor a time")
        return _apply(ufunc, *operands)

    def in_place(x: Any, other: Any) -> Any:
        result = operate(x, other)
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise Raises(TypeError, f"Cannot cast the result from {result.dtype} to {x.dtype}")
        assign(x, ..., result)
        return x

    for_all(f"__{name}__")(operate)
    if name in ARITHMETIC:
        for_all(f"__r{name}__")(lambda x, other: operate(other, x))
        for_compounds(f"__i{name}__")(in_place)


implements(np.isnat)(lambda x: _apply(np.isnat, x))
for _ufunc in _FORMULAS:
    _register_ufunc(_ufunc)
for _name, _ufunc in (ARITHMETIC | COMPARISONS | UNARY).items():
    if _ufunc in _FORMULAS:
        _register_operator(_name, _ufunc)


def _counts(x: Any, kinds: str = "Mm") -> Tensor:
    if not isinstance(x, Compound) or not x.is_time:
        raise NoOverload("it takes times")
    check(x.dtype.kind in kinds, TypeError, "dates cannot be added")
    return x.counts


for_all("__bool__")(lambda x: call(bool, _counts(x)))
for_compounds("argmin")(lambda a, axis=None: call(np.argmin, _counts(a), axis))
for_compounds("argmax")(lambda a, axis=None: call(np.argmax, sort_key(_counts(a)), axis))


@for_compounds("min", "amin")
def _earliest(a: Compound, axis: Any = None, *, keepdims: Any = False) -> Compound:
    return times(call(np.min, _counts(a), axis, keepdims=keepdims), a.dtype)


@for_compounds("max", "amax")
def _latest(a: Compound, axis: Any = None, *, keepdims: Any = False) -> Compound:
    found = call(np.max, sort_key(_counts(a)), axis, keepdims=keepdims)
    return times(as_result(found + 1), a.dtype)


@for_compounds("ptp")
def _span(a: Compound, axis: Any = None) -> Any:
    return _apply(np.subtract, _latest(a, axis), _earliest(a, axis))


def _added(add: Any, a: Compound, axis: Any) -> Compound:
    counts = _counts(a, "m")
    found, missing = (as_array(call(add, x, axis)) for x in (counts, counts == NOT_A_TIME))
    return times(as_result(prims.where(missing > 0, NOT_A_TIME, found)), a.dtype)


for_compounds("sum")(lambda a, axis=None: _added(np.sum, a, axis))
for_compounds("cumsum")(lambda a, axis=None: _added(np.cumsum, a, axis))


@for_compounds("mean")
def _mean(a: Compound, axis: Any = None) -> Any:
    return _apply(np.divide, _added(np.sum, a, axis), call(np.size, a.counts, axis))


@for_compounds("diff")
def _differences(a: Compound, n: Any = 1, axis: Any = -1) -> Any:
    for _ in range(n):
        later, earlier = (prims.slice_axis(_counts(a), axis, it) for it in (np.s_[1:], np.s_[:-1]))
        a = _apply(np.subtract, times(later, a.dtype), times(earlier, a.dtype))
    return a


@for_compounds("unique")
def _unique(
    ar: Compound, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    found = call(np.unique, sort_key(_counts(ar)), return_index, return_inverse, return_counts)
    if isinstance(found, tuple):
        return times(found[0] + 1, ar.dtype), *found[1:]
    return times(found + 1, ar.dtype)


def _is_date(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Compound) and value.dtype.kind == "M")


@for_compounds("arange")
def _arange(start: Any, stop: Any, step: Any = 1, dtype: Any = None) -> Compound:
    given = [it.dtype.str[2:] for it in (start, stop, step) if isinstance(it, Compound)]
    given += [np.datetime64(it).dtype.str[2:] for it in (start, stop) if isinstance(it, str)]
    wanted = np.dtype(dtype or ("M8" if _is_date(start) else "m8"))
    if np.datetime_data(wanted)[0] == "generic":
        wanted = np.result_type(*(wanted.char + it for it in given))
    duration = np.dtype("m" + wanted.str[2:])
    is_offset = wanted.kind == "M" and not _is_date(stop)
    first = counts_in(start, wanted)
    last = first + counts_in(stop, duration) if is_offset else counts_in(stop, wanted)
    numbers = [prims.item(it) for it in (first, last, counts_in(step, duration))]
    for number in numbers:
        check(number != NOT_A_TIME, ValueError, "arange: cannot use NaT (not-a-time) values")
    check(numbers[2] != 0, ValueError, "arange: step cannot be zero")
    return times(call(np.arange, *numbers), wanted)
