"""Sums, means, extremes, norms and running totals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    divided,
    known_as,
    positions,
    real_part,
    spread,
    squared_size,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axes_of,
    axis_of,
    replaced,
    require,
    sizes_equal,
    with_rank_of,
)
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import (
    combining,
    convert,
    floating,
    in_float32,
    require_inexact,
)
from tensorscript.frontend.lib.torch.binding.parameters import Dims, DType, Integers, Real, Scalar
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import INEXACT, real_dtype
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import (
    logical_not,
    max_int,
    select,
    size_product,
    to_float,
)
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.C)


def reduce(x: Tensor, combine: str, dims: Sequence[int] | None, keepdim: bool = False) -> Tensor:
    axes = axes_of(x, dims)
    return prims.reduce(x, combining(x, combine), axes, keep=keepdim) if axes else prims.clone(x)


def count_of(x: Tensor, dims: Sequence[int] | None) -> Any:
    return size_product(x.shape[axis] for axis in axes_of(x, dims))


def _accumulator(x: Tensor, dtype: str | None) -> Tensor:
    return prims.cast(x, dtype or (x.dtype if x.dtype in INEXACT else "int64"))


def _totalling(name: str, combine: str) -> Callable[..., Tensor]:
    @define(name)
    def total(
        input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Tensor:
        return reduce(_accumulator(input, dtype), combine, dim, keepdim)

    return total


total = _totalling("sum", "add")
product = _totalling("prod", "mul")


@define("sum_to_size")
def sum_to_size(input: Tensor, size: Integers) -> Any:
    return either(sizes_equal(input.shape, size), lambda: input, lambda: _summed_to(input, size))


def _summed_to(input: Tensor, size: Sequence[Any]) -> Tensor:
    extra = input.ndim - len(size)
    require(extra >= 0, "the size has more dimensions than the tensor")
    result = total(input, range(extra)) if extra else _accumulator(input, None)
    for axis, (old, new) in enumerate(zip(input.shape[extra:], size, strict=True)):
        require((new == old) | (new == 1), "the size {} is not expandable to {}", new, old)
        summed = either(
            new == old, partial(lambda x: x, result), partial(total, result, [axis], True)
        )
        result = known_as(summed, replaced(result.shape, axis, new))
    return result


def _without_nan(x: Tensor) -> Tensor:
    return prims.where(unary.isnan(x), 0, x) if x.dtype in INEXACT else x


@define("nansum")
def nansum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return total(_without_nan(input), dim, keepdim, dtype=dtype)


@in_float32
def _mean(x: Tensor, dims: Sequence[int] | None, keepdim: bool) -> Tensor:
    return divided(reduce(x, "add", dims, keepdim), convert(count_of(x, dims), real_dtype(x.dtype)))


@define("mean")
def mean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    dtype = dtype or input.dtype
    require(dtype in INEXACT, f"mean() needs a floating point dtype, but got {dtype}")
    return _mean(prims.cast(input, dtype), dim, keepdim)


@define("nanmean")
def nanmean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    count = total(require_inexact(input) == input, dim, keepdim)
    return binary.true_divide(nansum(input, dim, keepdim, dtype=dtype), count)


def _truth_reduction(name: str, combine: str) -> None:
    @define(name)
    def apply(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        mask = unary.truth(input)
        result = prims.clone(mask) if dim == [] else reduce(mask, combine, dim, keepdim)
        return prims.cast(result, "uint8") if input.dtype == "uint8" else result


_truth_reduction("any", "max")
_truth_reduction("all", "min")


@define("count_nonzero")
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    return total(unary.truth(input), dim)


def extreme(x: Tensor, combine: str, dims: Sequence[int] | None, keepdim: bool = False) -> Tensor:
    for axis in axes_of(x, dims):
        error = IndexError if dims else RuntimeError
        check(x.shape[axis] > 0, error, f"an empty dimension has no {combine}")
    return reduce(x, combine, dims, keepdim)


def _position(x: Tensor, combine: str, dim: int, keepdim: bool) -> Tensor:
    found = prims.arg_reduce(at_least_vector(x), combine, axis_of(x, dim))
    return prims.unsqueeze(found, axis_of(x, dim)) if keepdim and x.ndim else found


def extreme_at(x: Tensor, combine: str, indices: Tensor, axis: int) -> Tensor:
    """The "max" or "min" along an axis, all of whose gradient goes to these indices."""
    return named("extreme_at", [x, indices], [axis], lambda: prims.reduce(x, combine, [axis]))


def _define_extremes(combine: str) -> None:
    @define(combine)
    def overall(input: Tensor) -> Tensor:
        return extreme(input, combine, None)

    @define(combine)
    def with_indices(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        indices, axis = _position(input, combine, dim, False), axis_of(input, dim)
        if not input.ndim:
            return prims.clone(input), indices
        found = extreme_at(input, combine, indices, axis), indices
        return (
            (prims.unsqueeze(found[0], axis), prims.unsqueeze(indices, axis)) if keepdim else found
        )

    @define(f"a{combine}")
    def values(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        axes = sum(1 << axis for axis in axes_of(input, dim))
        return named("extreme_over", [input], [axes], lambda: extreme(input, combine, dim, keepdim))

    @define(f"arg{combine}")
    def indices(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        require(input.dtype != "bool", f"arg{combine}() does not support bool input")
        if dim is not None:
            return _position(input, combine, dim, keepdim)
        return spread(_position(prims.flatten(input), combine, 0, False), input.ndim * keepdim)

    @define(f"cum{combine}")
    def running(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        x, axis = at_least_vector(input), axis_of(input, dim)
        best = prims.scan(x, combine, axis)
        steps = positions(x.shape, axis, "torch")
        latest = prims.scan(prims.where((x == best) | unary.isnan(x), steps, 0), "max", axis)
        return with_rank_of(best, input), with_rank_of(latest, input)


_define_extremes("max")
_define_extremes("min")


@define("aminmax")
def aminmax(input: Tensor, *, dim: Dims | None = None, keepdim: bool = False) -> Any:
    return extreme(input, "min", dim, keepdim), extreme(input, "max", dim, keepdim)


def _in_doubles(x: Tensor) -> Tensor:
    """The operand in the dtype in which PyTorch accumulates a scan or a variance."""
    return prims.cast(x, {"float32": "float64", "complex64": "complex128"}.get(x.dtype, x.dtype))


def _running(name: str, combine: str) -> Callable[..., Tensor]:
    @define(name)
    def apply(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        x = at_least_vector(_accumulator(input, dtype))
        totals = prims.scan(_in_doubles(x), combining(x, combine), axis_of(input, dim))
        return with_rank_of(prims.cast(totals, x.dtype), input)

    return apply


cumsum = _running("cumsum", "add")
cumprod = _running("cumprod", "mul")


_MOST_CANCELLED = 1e-4


@define("logcumsumexp")
@in_float32
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    x, axis = _in_doubles(require_inexact(input)), axis_of(input, dim)
    if "float" in x.dtype and x.ndim:
        # There PyTorch's gradient takes the difference of two infinities.
        is_undefined = (x == math.inf) | (prims.scan(x, "max", axis) == -math.inf)
        x = kinks.with_slope(
            x, x, prims.where(is_undefined, math.nan, prims.full((), 1, x.dtype, x.kind))
        )
    by_steps = partial(_log_sums_by_steps, at_least_vector(x), axis)
    if input.dtype == "float32" and x.ndim == 1:
        # In float64 the direct formula has digits to spare, unless it overflows or cancels.
        fixed = detach(x)
        sizes = abs(_log_sums_directly(fixed))
        is_exact = all_true((sizes < math.inf) & (sizes >= abs(_first(fixed)) * _MOST_CANCELLED))
        totals = known_as(either(is_exact, lambda: _log_sums_directly(x), by_steps), x.shape)
    else:
        totals = by_steps()
    return with_rank_of(prims.copy(prims.cast(totals, input.dtype)), input)


def _first(vector: Tensor) -> Tensor:
    """Its first item, or zero if it is empty."""
    return prims.reduce(prims.slice_axis(vector, 0, slice(1)), "add", [0])


def _log_sums_directly(vector: Tensor) -> Tensor:
    first = _first(vector)
    terms = prims.where(positions(vector.shape, 0) > 0, unary.exp(vector - first), 0)
    return first + unary.log1p(prims.scan(terms, "add", 0))


def _log_sums_by_steps(x: Tensor, axis: int) -> Tensor:
    # With the axis first, each step reads whole vectors.
    rows = prims.copy(prims.move_axis(x, axis, 0))

    def accumulate(index: Any) -> None:
        row = at(rows, 0, index + 1)
        prims.write(row, binary.logaddexp(at(rows, 0, index), row))

    for_range(max_int(rows.shape[0] - 1, 0), accumulate)
    return prims.move_axis(rows, 0, axis)


@define("logsumexp", "special_logsumexp")
@in_float32
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x = floating(input)
    peak = reduce(real_part(x), "max", dim, keepdim)
    peak = prims.cast(prims.where(unary.isinf(peak), 0.0, peak), x.dtype)
    # The result does not depend on it.
    shift = peak = detach(peak)
    for axis in () if keepdim else sorted(axes_of(x, dim)):
        shift = prims.unsqueeze(shift, axis)
    return unary.log(reduce(unary.exp(x - shift), "add", dim, keepdim)) + peak


def variance(x: Tensor, dims: Sequence[int] | None, correction: Any, keepdim: bool) -> Tensor:
    return _mean_square(require_inexact(x) - _mean(x, dims, True), dims, correction, keepdim)


def _centred(x: Tensor, dims: Sequence[int] | None) -> Tensor:
    """`x` less its mean, of which the part that rounding would lose is taken off too."""
    exact = _mean(_in_doubles(x), dims, True)
    rounded = prims.cast(exact, x.dtype)
    if rounded is exact:
        return x - exact
    return x - rounded - prims.cast(exact - prims.cast(rounded, exact.dtype), x.dtype)


def _mean_square(x: Tensor, dims: Sequence[int] | None, correction: Any, keepdim: bool) -> Tensor:
    freedom = to_float(count_of(x, dims) - correction)
    divisor = convert(select(freedom > 0, freedom, 0.0), real_dtype(x.dtype))
    return reduce(squared_size(x), "add", dims, keepdim) / divisor


def _define_spread(name: str, finish: unary.Unary, *, with_mean: bool) -> None:
    @define(name)
    @in_float32
    def corrected(
        input: Tensor,
        dim: Dims | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Scalar | None = None,
    ) -> Any:
        correction = int(unbiased is not False) if correction is None else correction
        found = finish(
            _mean_square(_centred(require_inexact(input), dim), dim, correction, keepdim)
        )
        return (found, _mean(input, dim, keepdim)) if with_mean else found

    @define(name)
    def overall(input: Tensor, unbiased: bool) -> Any:
        return corrected(input, None, unbiased)


def _norm_power(x: Tensor, exponent: Any) -> Tensor:
    return named("norm_power", [x], [to_float(exponent)], lambda: binary.power(x, exponent))


_define_spread("var", lambda x: x, with_mean=False)
_define_spread("std", lambda x: _norm_power(x, 0.5), with_mean=False)
_define_spread("var_mean", lambda x: x, with_mean=True)
_define_spread("std_mean", lambda x: _norm_power(x, 0.5), with_mean=True)


@define("linalg_vector_norm")
@in_float32
def vector_norm(
    input: Tensor,
    ord: Real = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    require(input.dtype in INEXACT, f"a norm needs a floating point tensor, not {input.dtype}")
    x = prims.cast(input, dtype or input.dtype)
    needs_elements = (ord < 0) | (ord == math.inf)
    require(
        logical_not(needs_elements) | (count_of(x, dim) > 0), "an empty tensor has no such norm"
    )

    def of_powers() -> Tensor:
        if binary.is_exactly(ord, 1):
            return reduce(abs(x), "add", dim, keepdim)
        powers = squared_size(x) if binary.is_exactly(ord, 2) else _norm_power(abs(x), ord)
        return _norm_power(reduce(powers, "add", dim, keepdim), 1 / ord)

    def finite() -> Any:
        return either(
            ord == 0, lambda: total(x != 0, dim, keepdim, dtype=real_dtype(x.dtype)), of_powers
        )

    def infinite() -> Any:
        largest, least = (partial(reduce, abs(x), how, dim, keepdim) for how in ("max", "min"))
        return either(ord > 0, largest, least)

    found: Tensor = either(abs(ord) == math.inf, infinite, finite)
    return found


@define("renorm")
@in_float32
def renorm(input: Tensor, p: Real, dim: int, maxnorm: Real) -> Tensor:
    require(p > 0, "renorm: non-positive-norm not supported")
    require(maxnorm >= 0, "renorm: expected maxnorm to be >= 0")
    require(input.ndim > 1, "renorm: input needs at least 2 dimensions")
    others = [axis for axis in range(input.ndim) if axis != axis_of(input, dim)]
    is_over = vector_norm(detach(input), p, others, True) > maxnorm
    x = prims.where(is_over, input, 1)
    scale = convert(maxnorm, real_dtype(x.dtype)) / (vector_norm(x, p, others, True) + 1e-7)
    result = prims.where(is_over, x * prims.cast(scale, x.dtype), input)
    # In PyTorch an infinity makes all of its slice's gradient NaN, and a NaN leaves it as it is.
    is_lost = is_over & reduce(unary.isinf(input), "max", others, True)
    slope = prims.cast(prims.where(is_lost, math.nan, convert(0, scale.dtype)), x.dtype)
    return prims.where(is_lost, kinks.with_slope(result, input, slope), result)
