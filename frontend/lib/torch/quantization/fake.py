"""Fake quantization: rounding floats as quantizing them would, with a straight-through gradient."""

import math
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import all_true, maximum, minimum, over_all
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import full, require
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_only
from tensorscript.frontend.lib.torch.binding.dtypes import convert, require_float
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Real, unsupported
from tensorscript.frontend.lib.torch.quantization import affine
from tensorscript.frontend.lib.torch.quantization.affine import rounded, saturated, single
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import same_int
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.LIKE, may_be_probed=False)


def _levels(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The integers that the values would get, if those had no bounds."""
    scaled = x * (1 / scale)
    if zero_point.dtype in FLOATS:
        return rounded(scaled + prims.cast(zero_point, x.dtype))
    return rounded(scaled) + prims.cast(zero_point, x.dtype)


def _byte_for(low: Any, high: Any) -> str | None:
    """An integer dtype of 8 bits that has this range."""
    fitting = (it for it in ("uint8", "int8") if _is_within(low, high, *affine.limits(it)))
    return next(fitting, None)


def _is_within(low: Any, high: Any, least: int, most: int) -> bool:
    return ((low >= least) & (high <= most)) is True


def _rounded_values(x: Tensor, scale: Tensor, zero_point: Tensor, low: Any, high: Any) -> Tensor:
    dtype = _byte_for(low, high)
    if dtype is None or x.dtype != "float32" or zero_point.dtype in FLOATS:
        bounded = saturated(_levels(x, scale, zero_point), low, high)
        return (bounded - prims.cast(zero_point, x.dtype)) * scale
    integers = affine.to_integers(x, scale, zero_point, dtype)
    if (low, high) != affine.limits(dtype):
        integers = minimum(maximum(integers, low), high)
    return affine.to_reals(integers, scale, zero_point)


def _with_slope_of(values: Tensor, carrier: Tensor) -> Tensor:
    """The values come from integers, so only the carrier can make them require a gradient."""
    return kinks.with_slope(prims.where(full((), True, "bool"), values, carrier), carrier)


def _faked(x: Tensor, scale: Any, zero_point: Tensor, low: Any, high: Any) -> tuple[Tensor, Tensor]:
    """The rounded values, and which of them were in range. Only those have a gradient."""
    require(low <= high, "`quant_min` should be less than or equal to `quant_max`.")
    wide = x if require_float(x).dtype == "float64" else single(x)
    scale, zero_point = detach(prims.cast(single(scale), wide.dtype)), detach(zero_point)
    levels = _levels(detach(wide), scale, zero_point)
    is_inside = (levels >= low) & (levels <= high)
    values = _rounded_values(wide, scale, zero_point, low, high)
    return prims.cast(_with_slope_of(values, prims.where(is_inside, wide, 0)), x.dtype), is_inside


def _require_in_range(zero_point: Tensor, low: Any, high: Any) -> Tensor:
    wide = prims.cast(zero_point, "float64")
    fits = all_true((wide >= low) & (wide <= high))
    require(fits, "`zero_point` must be between `quant_min` and `quant_max`.")
    return zero_point


def _first(x: Tensor) -> Tensor:
    return prims.select(prims.flatten(x), 0, 0)


@define_only("fake_quantize_per_tensor_affine")
def _by_tensors(
    input: Tensor, scale: Tensor, zero_point: Tensor, quant_min: Integer, quant_max: Integer
) -> Tensor:
    zero = prims.cast(_first(zero_point), "int64")
    return _faked(input, _first(scale), zero, quant_min, quant_max)[0]


@define_only("fake_quantize_per_tensor_affine_cachemask")
def _with_mask(
    input: Tensor, scale: Real, zero_point: Integer, quant_min: Integer, quant_max: Integer
) -> tuple[Tensor, Tensor]:
    fits = (quant_min <= zero_point) & (zero_point <= quant_max)
    require(fits, "`zero_point` must be between `quant_min` and `quant_max`.")
    return _faked(input, scale, convert(zero_point, "int64"), quant_min, quant_max)


@define_only("fake_quantize_per_tensor_affine")
def _by_numbers(
    input: Tensor, scale: Real, zero_point: Integer, quant_min: Integer, quant_max: Integer
) -> Tensor:
    return _with_mask(input, scale, zero_point, quant_min, quant_max)[0]


@define_only("fake_quantize_per_channel_affine_cachemask")
def _by_channel_with_mask(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: Integer,
    quant_max: Integer,
) -> tuple[Tensor, Tensor]:
    require(0 <= axis < input.ndim, "`axis` must be between 0 and number of dimensions of input")
    require(scale.dtype in ("float32", "bfloat16"), f"Scale must be Float, found {scale.dtype}")
    is_known = zero_point.dtype in ("int32", "float32", "float16")
    require(is_known, f"Zero-point must be Int32, Float or Half, found {zero_point.dtype}")
    if zero_point.dtype == "int32":
        _require_in_range(zero_point, quant_min, quant_max)
    scale, zero_point = (affine.along(it, input, axis) for it in (scale, zero_point))
    return _faked(input, scale, zero_point, quant_min, quant_max)


@define_only("fake_quantize_per_channel_affine")
def _by_channel(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: Integer,
    quant_max: Integer,
) -> Tensor:
    return _by_channel_with_mask(input, scale, zero_point, axis, quant_min, quant_max)[0]


def _learned(
    x: Tensor, scale: Tensor, zero_point: Tensor, low: Any, high: Any, factor: Any
) -> Tensor:
    """The scale and the zero point have gradients too, as in learned step size quantization."""
    scale, zero_point, wide = single(scale), single(zero_point), single(x)
    step, zero = detach(scale), saturated(rounded(detach(zero_point)), low, high)
    values, is_inside = _faked(wide, step, prims.cast(zero, "int64"), low, high)
    error = detach(values - prims.where(is_inside, wide, 0)) / step
    moved = scale * error - prims.where(is_inside, 0, zero_point * step)
    return prims.cast(_with_slope_of(values, values + moved * single(factor)), x.dtype)


@define_only("_fake_quantize_learnable_per_tensor_affine")
def _learned_by_tensor(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: Integer,
    quant_max: Integer,
    grad_factor: Real = 1.0,
) -> Tensor:
    return _learned(input, _first(scale), _first(zero_point), quant_min, quant_max, grad_factor)


@define_only("_fake_quantize_learnable_per_channel_affine")
def _learned_by_channel(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: Integer,
    quant_max: Integer,
    grad_factor: Real = 1.0,
) -> Tensor:
    scale, zero_point = (affine.along(it, input, axis) for it in (scale, zero_point))
    return _learned(input, scale, zero_point, quant_min, quant_max, grad_factor)


def require_called_before(channels: Any) -> None:
    """Refuse a per-channel observer that has no channels yet."""
    if same_int(channels, 0):
        raise unsupported(
            "the first call of a per-channel observer, which resizes its buffers,",
            "Call the model once before compiling it.",
        )


def _observe(x: Tensor, bounds: tuple[Tensor, Tensor], rate: Any, axis: int | None) -> None:
    """Move the running least and largest values towards those of `x`."""
    x = single(detach(x))
    for running, combine in zip(bounds, ("min", "max"), strict=True):
        others = [other for other in range(x.ndim) if other != axis]
        seen = over_all(x, combine) if axis is None else prims.reduce(x, combine, others)
        moved = running + single(rate) * (seen - running)
        prims.write(running, prims.where(abs(running) == math.inf, seen, moved))


@define_only("_fused_moving_avg_obs_fq_helper")
def _observed_with_mask(
    input: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: Real,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Any:
    axis, bounds = ch_axis if per_row_fake_quant else None, (running_min, running_max)
    if per_row_fake_quant:
        require_called_before(running_min.numel())

    def faked() -> tuple[Tensor, Tensor]:
        options: Any = {"is_symmetric": symmetric_quant, "precision": "float32"}
        found = affine.parameters_for(*bounds, quant_min, quant_max, **options)
        for target, values in zip((scale, zero_point), found, strict=True):
            prims.write(target, values)
        if axis is None:
            return _faked(input, found[0], prims.cast(found[1], "int64"), quant_min, quant_max)
        return _by_channel_with_mask(input, scale, zero_point, axis, quant_min, quant_max)

    def unchanged() -> tuple[Tensor, Tensor]:
        return prims.clone(input), full(input.shape, True, "bool")

    either(
        prims.item(observer_on) != 0,
        lambda: _observe(input, bounds, averaging_const, axis),
        lambda: None,
    )
    return either(prims.item(fake_quant_on) != 0, faked, unchanged)


@define_only("fused_moving_avg_obs_fake_quant")
def _observed(*args: Any, **kwargs: Any) -> Any:
    return OPERATORS["_fused_moving_avg_obs_fq_helper"](*args, **kwargs)[0]
