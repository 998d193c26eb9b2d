"""The arithmetic between real numbers and a quantized tensor's integers.

Each formula takes its steps in the order of PyTorch's kernels, so that ties round the same way.
"""

from typing import Any

import numpy as np
import torch

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    maximum,
    minimum,
    over_all,
    spread,
)
from tensorscript.frontend.lib.torch.binding.axes import require, with_sizes
from tensorscript.frontend.lib.torch.binding.dtypes import convert
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

# FBGEMM's least scale, which is the least normal float16.
_LEAST_SCALE = float(np.float32(6.1e-5))


def engine() -> str:
    """The library that PyTorch gives quantized operators to. Each rounds in its own order."""
    session().outside.ask(torch._C._get_qengine)
    return str(torch.backends.quantized.engine)


def single(number: Any) -> Tensor:
    return convert(number, "float32")


def limits(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def rounded(x: Tensor) -> Tensor:
    return elementwise(ops.RoundOp, x)


def saturated(x: Tensor, low: Any, high: Any) -> Tensor:
    """Within the bounds. A NaN becomes the lower one."""
    x = prims.where(x > low, x, low)
    return prims.where(x < high, x, high)


def along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """A parameter for each channel, in the shape that broadcasts against `x`."""
    return spread(with_sizes(vector, [x.shape[axis]]), after=x.ndim - axis - 1)


def _parameter(value: Any, x: Tensor, dtype: str) -> Tensor:
    found = convert(value, dtype)
    return along(prims.flatten(found), x, x.ndim - found.ndim) if found.ndim else found


def _is_standard(zero_point: Any, dtype: str) -> bool:
    """Whether it is the kind of quantization that the composites describe."""
    return dtype != "int32" and getattr(zero_point, "dtype", None) not in FLOATS


def to_integers(x: Tensor, scale: Any, zero_point: Any, dtype: str) -> Tensor:
    x, scale = detach(x), _parameter(scale, x, "float32")
    if not _is_standard(zero_point, dtype):
        scaled = prims.cast(x * (1 / scale), "float64")
        shifted = rounded(scaled + _parameter(zero_point, x, "float64"))
        return prims.cast(saturated(shifted, *limits(dtype)), dtype)
    zero = _parameter(zero_point, x, dtype)

    def body() -> Tensor:
        levels = rounded(x * (1 / scale))
        shifted = (
            levels if isinstance(zero_point, int) and not zero_point else levels + single(zero)
        )
        return prims.cast(saturated(shifted, *limits(dtype)), dtype)

    return prims.composite("quantize_linear", [x, scale, zero], body)


def shifted_first(x: Tensor, scale: Any, zero_point: Any, dtype: str) -> Tensor:
    """`to_integers`, for the kernels that add the zero point before they round."""
    return to_integers(x * (1 / single(scale)) + single(zero_point), 1.0, 0, dtype)


def to_reals(integers: Tensor, scale: Any, zero_point: Any) -> Tensor:
    scale = _parameter(scale, integers, "float32")
    is_standard = _is_standard(zero_point, integers.dtype)
    zero = _parameter(zero_point, integers, integers.dtype if is_standard else "float32")

    def body() -> Tensor:
        return elementwise(ops.MulOp, single(integers) - single(zero), scale)

    operands = [integers, scale, zero]
    return prims.composite("dequantize_linear", operands, body) if is_standard else body()


def _checked(zero_point: Any, dtype: str) -> Any:
    low, high = limits(dtype)
    fits = (zero_point >= low) & (zero_point <= high)
    fits = all_true(fits) if isinstance(fits, Tensor) else fits
    require(fits, f"a zero point is outside the range of {dtype}")
    return zero_point


def quantize(x: Tensor, scale: Any, zero_point: Any, dtype: str) -> Quantized:
    integers = to_integers(x, scale, _checked(zero_point, dtype), dtype)
    return Quantized(integers, scale, zero_point)


def in_steps(steps: Tensor, scale: Any, zero_point: Any, dtype: str) -> Quantized:
    """The quantized tensor of the values `steps * scale`."""
    return Quantized(quantize(steps, 1.0, zero_point, dtype).integers, scale, zero_point)


def dequantize(q: Quantized) -> Tensor:
    return to_reals(q.integers, q.scale, q.zero_point)


def centred(q: Quantized) -> Tensor:
    """Its values in steps of its scale, as float32."""
    return single(q.integers) - single(q.zero_point)


def rectified(q: Quantized) -> Quantized:
    integers = maximum(q.integers, convert(q.zero_point, q.integers.dtype))
    return Quantized(integers, q.scale, q.zero_point)


def parameters_for(
    least: Tensor,
    most: Tensor,
    low: int,
    high: int,
    *,
    is_symmetric: bool = False,
    precision: str = "float64",
) -> tuple[Tensor, Tensor]:
    """The float64 scales and zero points that map float32 ranges, with 0, to the integers' range.

    The scale is first rounded to `precision`.
    """

    def double(x: Tensor) -> Tensor:
        return prims.cast(x, "float64")

    require(all_true(least <= most), "cannot choose a scale for values that include NaN")
    straddles, half = (least < 0) & (most > 0), (high - low) // 2
    if is_symmetric:
        step = double(maximum(abs(least / (half + 1)), abs(most / half)))
        least = prims.where(straddles, single(step * -(half + 1)), least)
        most = prims.where(straddles, single(step * half), most)
    least, most = minimum(least, 0), maximum(most, 0)
    scale = double(prims.cast((double(most) - double(least)) / (high - low), precision))
    scale = prims.where(1 / single(scale) == np.inf, 0.1, scale)
    growth = prims.where(scale < _LEAST_SCALE, _LEAST_SCALE / single(scale), 1)
    scale = maximum(scale, _LEAST_SCALE)
    below, above = (double(end * growth) / scale for end in (least, most))
    # Both are the same but for rounding, which decides a tie.
    sign = -1 if precision == "float64" else 1
    is_from_below = abs(low) + sign * abs(below) < abs(high) + sign * abs(above)
    zero_point = prims.where(is_from_below, low - below, high - above)
    if is_symmetric:
        zero_point = prims.where(straddles, (low + high) / 2, zero_point)
    return scale, rounded(saturated(zero_point, low, high))


def dynamic_parameters(x: Tensor, dtype: str, reduce_range: bool) -> tuple[Tensor, Tensor]:
    """The scale and the zero point for the range of these very values."""
    low, high = (int(end / 2) if reduce_range else end for end in limits(dtype))
    x = detach(x)
    return parameters_for(minimum(over_all(x, "min"), 0), maximum(over_all(x, "max"), 0), low, high)
