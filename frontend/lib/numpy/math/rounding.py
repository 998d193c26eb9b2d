"""Elementwise functions that are not ufuncs: rounding, clipping, cleaning and closeness."""

import math
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    as_index,
    is_nan,
    known_as,
    maximum,
    minimum,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_floats,
    promoted,
    require_cast,
)
from tensorscript.frontend.lib.numpy.math.formulas import is_finite, power, rint
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import arranges, as_result, computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import is_int, max_int, min_int, to_float
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, scalar
from tensorscript.ir.dtypes import INTEGERS


@computes(np.round, np.around, method="round")
def rounded(a: Tensor, decimals: Any = 0, out: Any = None) -> Tensor:
    decimals = as_index(decimals)
    require_cast(a.dtype, out)
    if a.dtype in INTEGERS and (decimals >= 0) is True:
        return prims.copy(a)
    check(a.dtype != "bool" or decimals == 0, TypeError, "bools cannot be rounded to decimals")
    x = prims.cast(a, "float16") if a.dtype == "bool" else as_floats(a)
    if (decimals == 0) is True:
        whole: Tensor = rint(x)
        return whole
    scale = prims.cast(power(10.0, scalar(abs(decimals), "float64")), x.dtype)
    found: Tensor = either(
        decimals >= 0, lambda: rint(x * scale) / scale, lambda: rint(x / scale) * scale
    )
    return prims.cast(known_as(found, a.shape), a.dtype)


@computes(np.fix)
def _fix(x: Tensor, out: Any = None) -> Any:
    return apply(np.trunc, x)


@computes(np.clip, method="clip")
def clip(
    a: Tensor,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if a.dtype in INTEGERS:
        # A Python int beyond the dtype's range clips nothing.
        limits = np.iinfo(a.dtype)
        low = max_int(low, int(limits.min)) if is_int(low) else low
        high = min_int(high, int(limits.max)) if is_int(high) else high
    steps = [
        (pick, bound) for pick, bound in ((maximum, low), (minimum, high)) if bound is not None
    ]
    x, *limits_given = promoted(a, *(bound for _, bound in steps))
    for (pick, _), bound in zip(steps, limits_given, strict=True):
        x = pick(x, bound)
    require_cast(x.dtype, out)
    return x if steps else prims.copy(x)


@arranges(np.nan_to_num)
def _nan_to_num(
    x: Tensor, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if isinstance(x, ComplexTensor):
        return x.each(lambda part: _nan_to_num(part, copy, nan, posinf, neginf))
    cleaned = x
    if x.dtype in INEXACT:
        largest = float(np.finfo(x.dtype).max)
        for found, given, default in (
            (is_nan(x), nan, 0.0),
            (x == math.inf, posinf, largest),
            (x == -math.inf, neginf, -largest),
        ):
            cleaned = prims.where(
                found, as_array(default if given is None else given, x.dtype), cleaned
            )
    if copy:
        return as_result(prims.clone(x) if cleaned is x else cleaned)
    prims.write(x, cleaned)
    return as_result(x)


@computes(np.isposinf)
def _is_positive_infinity(x: Tensor, out: Any = None) -> Any:
    return as_floats(x) == math.inf


@computes(np.isneginf)
def _is_negative_infinity(x: Tensor, out: Any = None) -> Any:
    return as_floats(x) == -math.inf


@computes(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Tensor:
    b = to_float(b) if is_int(b) else b
    x, y = map(as_floats, promoted(a, apply(np.multiply, b, 1.0) if isinstance(b, Tensor) else b))
    allowed = apply(np.add, atol, apply(np.multiply, rtol, abs(y)))
    close: Tensor = (apply(np.less_equal, abs(x - y), allowed) & is_finite(y)) | (x == y)
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


@computes(np.allclose)
def _all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return all_true(_is_close(a, b, rtol, atol, equal_nan))


@computes(np.array_equal)
def _array_equal(a1: Tensor, a2: Tensor, equal_nan: Any = False) -> Any:
    if a1.ndim != a2.ndim:
        return False
    same_sizes: Any = True
    for first, second in zip(a1.shape, a2.shape, strict=True):
        same_sizes = same_sizes & (first == second)
    nan_is_equal = bool(equal_nan)

    def same_values() -> Any:
        other = known_as(a2, a1.shape)
        equal = apply(np.equal, a1, other)
        return all_true(equal | (is_nan(a1) & is_nan(other)) if nan_is_equal else equal)

    return either(same_sizes, same_values, lambda: False)


@computes(np.sinc)
def _sinc(x: Tensor) -> Tensor:
    angle = as_floats(x) * math.pi
    return prims.where(angle == 0, 1, apply(np.sin, angle) / angle)


@computes(np.array_equiv)
def _array_equivalent(a1: Tensor, a2: Tensor) -> Any:
    fits: Any = True
    for first, second in zip(a1.shape[::-1], a2.shape[::-1], strict=False):
        fits = fits & ((first == second) | (first == 1) | (second == 1))
    return either(fits, lambda: all_true(apply(np.equal, a1, a2)), lambda: False)


@arranges(np.asarray_chkfinite)
def _as_finite_array(a: Tensor) -> Tensor:
    check(all_true(is_finite(a)), ValueError, "array must not contain infs or NaNs")
    return a
