"""Sums, extremes, means and their running forms, with the versions that leave out NaN."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.arranging import pad_constant
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    is_nan,
    maximum,
    real_part,
    sqrt,
    squared_size,
)
from tensorscript.frontend.lib.numpy.arguments import (
    along,
    as_array,
    as_mask,
    as_number,
    axes_of,
    common_dtype,
    dtype_name,
    float_dtype,
)
from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS, truth
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT, real_dtype
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.dtypes import UNSIGNED
from tensorscript.ir.errors import CompileError

COMBINES: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "mul",
    np.maximum: "max",
    np.minimum: "min",
}


def combine_for(ufunc: np.ufunc, dtype: str) -> str:
    name = COMBINES[ufunc]
    return {"add": "max", "mul": "min"}.get(name, name) if dtype == "bool" else name


def total_dtype(x: Tensor, dtype: Any = None, out: Any = None) -> str:
    """The dtype of a sum or a product."""
    if dtype is None and isinstance(out, Tensor):
        return common_dtype(x, out)
    default = x.dtype if x.dtype in INEXACT else "uint64" if x.dtype in UNSIGNED else "int64"
    return dtype_name(dtype, default)


def reduced_axes(x: Tensor, axis: Any) -> list[int]:
    return [] if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)


def count_of(x: Tensor, axes: Sequence[int]) -> Any:
    return size_product(x.shape[axis] for axis in axes)


def _mask(where: Any, x: Tensor) -> Tensor:
    return prims.expand(as_mask(where), x.shape)


def reduce(
    ufunc: np.ufunc,
    x: Tensor,
    axis: Any,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """`ufunc.reduce` in the dtype of `x`, for the ufuncs in `COMBINES`."""
    axes = reduced_axes(x, axis)
    start = None if initial is None else as_array(initial, x.dtype)
    if ufunc.identity is None and start is None:
        missing = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        check(where is True and count_of(x, axes) > 0, ValueError, missing)
    if where is not True:
        x = prims.where(_mask(where, x), x, start if ufunc.identity is None else ufunc.identity)
    if axes:
        x = prims.reduce(x, combine_for(ufunc, x.dtype), axes, keep=bool(keepdims))
    else:
        x = prims.copy(x)
    return x if start is None else FORMULAS[ufunc](x, start)


def without_nan(x: Tensor, replacement: float) -> Tensor:
    return prims.where(is_nan(x), replacement, x) if x.dtype in INEXACT else x


def _total(ufunc: np.ufunc, *, skip_nan: bool = False) -> Callable[..., Tensor]:
    def total(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        x = prims.cast(
            without_nan(a, ufunc.identity) if skip_nan else a, total_dtype(a, dtype, out)
        )
        return reduce(ufunc, x, axis, keepdims, initial, where)

    return total


total = computes(np.sum, method="sum")(_total(np.add))
computes(np.prod, method="prod")(_total(np.multiply))
computes(np.nansum)(_total(np.add, skip_nan=True))
computes(np.nanprod)(_total(np.multiply, skip_nan=True))


def _worst(ufunc: np.ufunc) -> float:
    return -math.inf if ufunc is np.maximum else math.inf


def extreme(ufunc: np.ufunc, *, skip_nan: bool = False) -> Callable[..., Tensor]:
    def find(
        a: Tensor,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        if not skip_nan or a.dtype not in INEXACT:
            return reduce(ufunc, a, axis, keepdims, initial, where)
        is_missing = all_of(is_nan(a), axis, keepdims=keepdims, where=where)
        if initial is not None:
            initial = as_array(initial, a.dtype)
            is_missing, initial = is_missing & is_nan(initial), without_nan(initial, _worst(ufunc))
        found = reduce(ufunc, without_nan(a, _worst(ufunc)), axis, keepdims, initial, where)
        return prims.where(is_missing, math.nan, found)

    return find


largest = computes(np.max, np.amax, method="max")(extreme(np.maximum))
smallest = computes(np.min, np.amin, method="min")(extreme(np.minimum))
computes(np.nanmax)(extreme(np.maximum, skip_nan=True))
computes(np.nanmin)(extreme(np.minimum, skip_nan=True))


def _least_and_greatest(a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Any:
    return smallest(a, axis, keepdims=keepdims), largest(a, axis, keepdims=keepdims)


if "minmax" in vars(np):  # from NumPy 2.6 on
    computes(vars(np)["minmax"])(_least_and_greatest)


@computes(np.ptp)
def _peak_to_peak(a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    ends = largest(a, axis, keepdims=keepdims), smallest(a, axis, keepdims=keepdims)
    return apply(np.subtract, *ends)


@computes(np.all, method="all")
def all_of(
    a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Tensor:
    return reduce(np.multiply, truth(a), axis, keepdims, where=where)


@computes(np.any, method="any")
def any_of(
    a: Tensor, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Tensor:
    return reduce(np.add, truth(a), axis, keepdims, where=where)


@computes(np.count_nonzero)
def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return total(truth(a), axis, keepdims=keepdims)


def _position(ufunc: np.ufunc, *, skip_nan: bool = False) -> Callable[..., Tensor]:
    def find(a: Tensor, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tensor:
        x, position = along(a, axis)
        if skip_nan and x.dtype in INEXACT:
            check(all_true(any_of(~is_nan(x), position)), ValueError, "All-NaN slice encountered")
            x = without_nan(x, _worst(ufunc))
        found = prims.arg_reduce(x, COMBINES[ufunc], position)
        return with_kept_axes(found, reduced_axes(a, axis)) if keepdims else found

    return find


def with_kept_axes(x: Tensor, axes: Sequence[int], offset: int = 0) -> Tensor:
    for axis in sorted(axes):
        x = prims.unsqueeze(x, axis + offset)
    return x


computes(np.argmax, method="argmax")(_position(np.maximum))
computes(np.argmin, method="argmin")(_position(np.minimum))
computes(np.nanargmax)(_position(np.maximum, skip_nan=True))
computes(np.nanargmin)(_position(np.minimum, skip_nan=True))


def _running(ufunc: np.ufunc, *, skip_nan: bool = False) -> Callable[..., Tensor]:
    def scan(a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Tensor:
        x, position = along(without_nan(a, ufunc.identity) if skip_nan else a, axis)
        x = prims.cast(x, total_dtype(a, dtype, out))
        return prims.scan(x, combine_for(ufunc, x.dtype), position)

    return scan


def _cumulative(ufunc: np.ufunc) -> Callable[..., Tensor]:
    def scan(
        x: Tensor,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Tensor:
        if axis is None and x.ndim > 1:
            raise Raises(ValueError, "an array of several dimensions needs an axis")
        found = _running(ufunc)(x, axis, dtype, out)
        if not include_initial:
            return found
        return pad_constant(found, along(x, axis)[1], 1, 0, (ufunc.identity, 0))

    return scan


computes(np.cumsum, method="cumsum")(_running(np.add))
computes(np.cumprod, method="cumprod")(_running(np.multiply))
computes(np.nancumsum)(_running(np.add, skip_nan=True))
computes(np.nancumprod)(_running(np.multiply, skip_nan=True))
computes(np.cumulative_sum)(_cumulative(np.add))
computes(np.cumulative_prod)(_cumulative(np.multiply))


class _Sample:
    """The elements that a mean or a variance is taken over, in the dtype that it is summed in."""

    def __init__(
        self, a: Tensor, axis: Any, dtype: Any, where: Any, skip_nan: bool, is_spread: bool = False
    ) -> None:
        self.dtype = dtype_name(dtype, float_dtype(a.dtype))
        self.values = prims.cast(
            a, "float32" if self.dtype == "float16" else float_dtype(self.dtype)
        )
        self.axes = reduced_axes(a, axis)
        # Only `mean` itself keeps its sum of float16 in float32.
        self.is_half = self.dtype == "float16" and (skip_nan or dtype is not None or is_spread)
        self.where = where
        if skip_nan and a.dtype in INEXACT:
            self.where = ~is_nan(a) if where is True else ~is_nan(a) & _mask(where, a)

    def count(self, keepdims: Any) -> Tensor:
        if self.where is True:
            return scalar(count_of(self.values, self.axes), self.values.dtype)
        counted = total(_mask(self.where, self.values), self.axes, keepdims=keepdims)
        return prims.cast(counted, self.values.dtype)

    def rounded(self, x: Tensor) -> Tensor:
        """A step's result as NumPy stores it, where it may overflow."""
        return prims.cast(prims.cast(x, "float16"), x.dtype) if self.is_half else x

    def total(self, x: Tensor, keepdims: Any) -> Tensor:
        return self.rounded(reduce(np.add, x, self.axes, keepdims, where=self.where))

    def mean(self, keepdims: Any) -> Tensor:
        return self.rounded(self.total(self.values, keepdims) / self.count(keepdims))


def _mean(*, skip_nan: bool = False) -> Callable[..., Tensor]:
    def mean(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        *,
        where: Any = True,
    ) -> Tensor:
        sample = _Sample(a, axis, dtype, where, skip_nan)
        if sample.dtype in INEXACT:
            return prims.cast(sample.mean(keepdims), sample.dtype)
        # Each element is truncated, and the sum wraps.
        whole = sample.total(prims.cast(a, sample.dtype), keepdims)
        return prims.cast(prims.cast(whole, "float64") / sample.count(keepdims), sample.dtype)

    return mean


def _spread(*, root: bool, skip_nan: bool = False) -> Callable[..., Tensor]:
    def spread(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Tensor:
        sample = _Sample(a, axis, dtype, where, skip_nan, is_spread=True)
        if sample.dtype not in INEXACT:
            raise CompileError(
                f"a variance in {sample.dtype} is not supported", "Use a float dtype."
            )
        squares = sample.rounded(squared_size(sample.rounded(sample.values - sample.mean(True))))
        freedom = real_part(sample.count(keepdims)) - as_number(
            ddof if correction is None else correction
        )
        variance = sample.rounded(sample.total(squares, keepdims) / maximum(freedom, 0))
        if skip_nan and a.dtype in INEXACT:
            variance = prims.where(freedom > 0, variance, math.nan)
        return prims.cast(
            sqrt(variance) if root else variance, dtype_name(dtype, real_dtype(sample.dtype))
        )

    return spread


mean = computes(np.mean, method="mean")(_mean())
computes(np.nanmean)(_mean(skip_nan=True))
computes(np.var, method="var")(_spread(root=False))
computes(np.std, method="std")(_spread(root=True))
computes(np.nanvar)(_spread(root=False, skip_nan=True))
computes(np.nanstd)(_spread(root=True, skip_nan=True))
