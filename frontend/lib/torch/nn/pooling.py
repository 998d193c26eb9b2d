"""Max and average pooling, with fixed and adaptive windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import at, maximum, minimum, positions, spread
from tensorscript.frontend.lib.torch.binding.axes import (
    batched,
    full,
    iota,
    per_axis,
    require,
    require_rank,
    with_items,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import in_float32, require_dtype, require_float
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integer,
    Integers,
    PerAxis,
    read_integer,
)
from tensorscript.frontend.lib.torch.math import binary, reductions
from tensorscript.frontend.lib.torch.nn.sliding import are_static, window_settings, windows_of
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import FLOATS, NUMERIC
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import max_int, min_int, same_int, size_product
from tensorscript.frontend.staging.tensors import Tensor


@dataclass(frozen=True)
class _Window:
    """How a window slides along one axis."""

    width: Any
    step: Any
    margin: Any
    gap: Any
    ceil_mode: bool

    @property
    def reach(self) -> Any:
        return (self.width - 1) * self.gap + 1

    @property
    def after(self) -> Any:
        """Rounding up is more padding, but no window may start in the padding."""
        extra = min_int(self.step - 1, self.reach - self.margin - 1) if self.ceil_mode else 0
        return self.margin + extra

    def starts(self, size: Any) -> Tensor:
        count = (size + self.margin + self.after - self.reach) // self.step + 1
        require(count > 0, "a window of {} does not fit in a size of {}", self.reach, size)
        starts: Tensor = iota(count) * self.step - self.margin
        return starts

    def places(self, size: Any) -> Tensor:
        """[windows, width]. A place in the padding becomes the window's first real one."""
        places = spread(self.starts(size), after=1) + iota(self.width) * self.gap
        inside = (places >= 0) & (places < size)
        first = prims.reduce(prims.where(inside, places, size - 1), "min", [1], keep=True)
        return prims.where(inside, places, first)

    def counts(self, size: Any, with_padding: bool) -> Tensor:
        starts = self.starts(size)
        if with_padding:
            return minimum(size + self.margin - starts, self.width)
        return minimum(starts + self.width, size) - maximum(starts, 0)


def _windows(
    count: int,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> list[_Window]:
    settings = (
        window_settings(count, 1, kernel),
        window_settings(count, 1, kernel if stride is None or stride == [] else stride),
        window_settings(count, 0, padding),
        window_settings(count, 1, dilation),
    )
    windows = [_Window(a, b, c, d, ceil_mode) for a, b, c, d in zip(*settings, strict=True)]
    for window in windows:
        require(window.margin <= window.width // 2, "pad should be at most half the kernel")
    return windows


def _pool(x: Tensor, combine: str, windows: Sequence[_Window]) -> Tensor:
    require_dtype(with_items(x), NUMERIC)
    settings = {
        "window": [w.width for w in windows],
        "strides": [w.step for w in windows],
        "dilations": [w.gap for w in windows],
        "before": [w.margin for w in windows],
        "after": [w.after for w in windows],
    }
    if are_static(*settings.values()):
        return prims.pool(x, combine, **settings)
    least = -math.inf if x.dtype in FLOATS else int(np.iinfo(x.dtype).min)
    margins = [(w.margin, w.after) for w in windows]
    padded = arranging.pad(x, margins, fill=least if combine == "max" else 0)
    views = windows_of(padded, settings["window"], settings["strides"], settings["dilations"])
    return prims.reduce(views, combine, range(-len(windows), 0))


def _max_at(x: Tensor, places: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The largest value of each window, and its flat place. `places` are [..., windows, width]."""
    x, count, flat = with_items(x), len(places), full((), 0, "int64")
    for axis, (along, size) in enumerate(zip(places, x.shape[2:], strict=True)):
        for _ in range(count - 1):
            along = prims.unsqueeze(along, -2)
        for _ in range(axis):
            along = prims.unsqueeze(along, -count - 2)
        flat = flat * size + spread(along, after=count - axis - 1)
    flat = prims.flatten(flat, -count)
    planes = [spread(positions(x.shape[:2], axis), after=count + 1) for axis in (0, 1)]
    values = prims.gather(prims.flatten(x, 2), [*planes, flat], checked=False)
    best = prims.arg_reduce(values, "max", -1)
    wide = prims.expand(flat, values.shape)
    chosen = arranging.take_along_axis(wide, spread(best, after=1), -1, checked=False)
    return reductions.extreme_at(values, "max", best, values.ndim - 1), at(chosen, -1, 0)


def _adaptive_places(size: Any, count: Any) -> tuple[Tensor, Tensor]:
    """[windows, widest] places, and [windows, 1] ends. Places from the end on are spare."""
    require(size > 0, "adaptive pooling needs sizes above 0")
    steps, divisor = spread(iota(count), after=1), max_int(count, 1)
    widest = size // divisor + (0 if same_int(size % divisor, 0) else 2)
    return steps * size // divisor + iota(widest), ((steps + 1) * size + divisor - 1) // divisor


@in_float32
def _adaptive_average(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    require_float(x)
    if all(same_int(size, 1) for size in sizes):
        return reductions.mean(x, range(2, x.ndim), True)
    pairs = list(zip(x.shape[2:], sizes, strict=True))
    divides = (
        isinstance(a, int) and isinstance(b, int) and a and b and a % b == 0 for a, b in pairs
    )
    if all(divides) and (x.shape[1] > 0) is True:
        widths = [a // b for a, b in pairs]
        windows = _windows(len(sizes), widths, None, [0], [1], False)
        return _pool(x, "add", windows) / math.prod(widths)
    for axis, (size, count) in enumerate(pairs, 2):
        places, ends = _adaptive_places(size, count)
        values = prims.gather(x, [minimum(places, size - 1)], axis, checked=False)
        inside = spread(places < ends, after=x.ndim - axis - 1)
        counts = prims.reduce(prims.cast(inside, x.dtype), "add", [1])
        x = prims.reduce(prims.where(inside, values, 0), "add", [axis + 1]) / counts
    return x


def _adaptive_max(x: Tensor, sizes: Sequence[Any]) -> tuple[Tensor, Tensor]:
    windows = [_adaptive_places(*pair) for pair in zip(x.shape[2:], sizes, strict=True)]
    return _max_at(require_float(x), [minimum(places, ends - 1) for places, ends in windows])


def _output_sizes(x: Tensor, count: int, output_size: Any) -> list[Any]:
    require_rank(x, count + 1, count + 2)
    is_list = isinstance(output_size, list | tuple | RunTimeList)
    given = per_axis(output_size if is_list else [output_size], count)
    pairs = zip(given, x.shape[-count:], strict=True)
    sizes = [size if wanted is None else read_integer(wanted) for wanted, size in pairs]
    return prims.checked_sizes(sizes, RuntimeError)


def _define_max_pooling(count: int) -> None:
    wrapper = getattr(torch.nn.functional, f"max_pool{count}d")

    @stands_for(wrapper)
    @define(f"max_pool{count}d")
    def largest(
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = (0,),
        dilation: PerAxis = (1,),
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        windows = _windows(count, kernel_size, stride, padding, dilation, ceil_mode)

        def pool(x: Tensor) -> Any:
            if not return_indices:
                return _pool(require_float(x) if count == 1 else x, "max", windows)
            return _max_at(x, [w.places(n) for w, n in zip(windows, x.shape[2:], strict=True)])

        return batched(input, count + 2, pool)

    @define(f"max_pool{count}d_with_indices")
    def with_indices(*args: Any, **kwargs: Any) -> Any:
        return OPERATORS[f"max_pool{count}d"](*args, **kwargs, return_indices=True)

    @define(f"adaptive_max_pool{count}d")
    def adaptive(input: Tensor, output_size: Any) -> Any:
        sizes = _output_sizes(input, count, output_size)
        return batched(input, count + 2, lambda x: _adaptive_max(x, sizes))

    @stands_for(getattr(torch.nn.functional, f"adaptive_max_pool{count}d"))
    def maybe_with_indices(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        found = adaptive(input, output_size)
        return found if return_indices else found[0]


def _define_average_pooling(count: int) -> None:
    @define(f"avg_pool{count}d")
    @in_float32
    def average(
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Integer | None = None,
    ) -> Any:
        windows = _windows(count, kernel_size, stride, padding, [1], ceil_mode)
        sums = batched(
            require_dtype(input, {*FLOATS, "int64"}), count + 2, lambda x: _pool(x, "add", windows)
        )
        divide = partial(binary.div, sums, rounding_mode=None if sums.dtype in FLOATS else "trunc")
        if divisor_override is not None:
            require(divisor_override != 0, "divisor must be not zero")
            return divide(divisor_override)
        if all(same_int(w.after, w.margin if count_include_pad else 0) for w in windows):
            return divide(math.prod(w.width for w in windows))
        divisor = full((), 1, "int64")
        for window, size in zip(windows, input.shape[-count:], strict=True):
            divisor = spread(divisor, after=1) * window.counts(size, count_include_pad)
        return divide(with_sizes(divisor, sums.shape[-count:]))

    @stands_for(getattr(torch.nn.functional, f"adaptive_avg_pool{count}d"))
    @define(f"adaptive_avg_pool{count}d", f"_adaptive_avg_pool{count}d")
    def adaptive(input: Tensor, output_size: Any) -> Any:
        sizes = _output_sizes(input, count, output_size)
        return batched(input, count + 2, lambda x: _adaptive_average(x, sizes))


for _count in (1, 2, 3):
    _define_max_pooling(_count)
    _define_average_pooling(_count)


def _fractional_places(size: Any, width: Any, count: Any, shifts: Tensor) -> Tensor:
    """[batch, channels, windows, width], from a random shift for each plane."""
    require(count + width - 1 <= size, "the pool is too large for the size {}", size)
    step = full((), size - width, shifts.dtype) / max_int(count - 1, 1)
    shifts, windows = spread(shifts, after=1), iota(count, shifts.dtype)
    starts = prims.cast((windows + shifts) * step, "int64") - prims.cast(shifts * step, "int64")
    return spread(prims.where(windows < count - 1, starts, size - width), after=1) + iota(width)


@define("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(
    input: Tensor, kernel_size: PerAxis, output_size: Integers, random_samples: Tensor
) -> Any:
    count = int(random_samples.shape[-1])
    # PyTorch takes the shifts of a picture across first, but those of a volume in order.
    shifts = [at(random_samples, -1, axis) for axis in ((1, 0) if count == 2 else range(count))]
    settings = input.shape[-count:], per_axis(kernel_size, count), per_axis(output_size, count)
    places = [_fractional_places(*found) for found in zip(*settings, shifts, strict=True)]
    return batched(require_float(input), count + 2, lambda x: _max_at(x, places))


@define("max_unpool2d", "max_unpool3d")
def max_unpool(
    input: Tensor,
    indices: Tensor,
    output_size: Integers,
    stride: PerAxis = (),
    padding: PerAxis = (),
) -> Tensor:
    """Undo max pooling. The stride and the padding have already gone into the output size."""
    sizes = prims.checked_sizes(output_size, RuntimeError)
    lead = input.ndim - len(sizes)
    result = full([*input.shape[:lead], size_product(sizes)], 0, input.dtype)
    places = prims.flatten(with_sizes(indices, input.shape), lead)
    arranging.put_along_axis(result, places, prims.flatten(input, lead), -1, wrap=False)
    return prims.regroup(result, [*input.shape[:lead], *sizes])
