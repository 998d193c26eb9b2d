"""Interpolation to another size, and sampling at a grid of points.

Positions are computed in the precision and the order that PyTorch uses, since a rounding there
moves a sample by a whole pixel.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import (
    at,
    is_nan,
    known_as,
    maximum,
    minimum,
    positions,
    spread,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import (
    clip,
    full,
    iota,
    per_axis,
    require,
    require_rank,
    with_items,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import (
    convert,
    in_float32,
    require_float,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integers,
    PerAxis,
    read_scalar,
    unsupported,
)
from tensorscript.frontend.lib.torch.math import unary
from tensorscript.frontend.lib.torch.math.binary import is_exactly
from tensorscript.frontend.lib.torch.tensor import creation, joining
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.memory_notes import is_contiguous
from tensorscript.frontend.staging.numbers import (
    max_int,
    same_int,
    select,
    size_product,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.tensors import Tensor

# Each place that is read, with its weight.
Taps = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class _Resize:
    """One axis of an interpolation."""

    axis: int
    size: Any
    count: Any
    factor: Any
    align_corners: bool
    # PyTorch resizes a small picture, or a channels-last one, with another kernel.
    is_small_picture: Any

    def scale(self, dtype: str) -> Tensor:
        """The distance in the input between two outputs."""
        if self.align_corners:
            span = select(self.count > 1, self.size - 1, 0)
            return convert(span, dtype) / max_int(self.count - 1, 1)
        if self.factor is not None:
            return convert(1.0 / self.factor, dtype)
        return convert(self.size, dtype) / convert(self.count, dtype)

    def sources(self, dtype: str) -> Tensor:
        steps, scale = iota(self.count, dtype), self.scale(dtype)
        return steps * scale if self.align_corners else (steps + 0.5) * scale - 0.5

    def read(self, x: Tensor, places: Tensor) -> Tensor:
        return prims.gather(x, [clip(places, 0, self.size - 1)], self.axis, checked=False)

    def blend(self, x: Tensor, taps: Taps) -> Tensor:
        terms = [self.read(x, p) * spread(w, after=x.ndim - self.axis - 1) for p, w in taps]
        return functools.reduce(operator.add, terms)


def _nearest(x: Tensor, resize: _Resize, offset: float = 0.0) -> Tensor:
    for times in (1, 2, 4, 8):
        if is_exactly(resize.factor, times) and same_int(resize.count, resize.size * times):
            return arranging.repeat(x, times, resize.axis)
    steps, scale = iota(resize.count, "float32"), resize.scale("float32")
    if not offset and resize.factor is not None and resize.is_small_picture is not False:
        # That kernel disregards the factor where the size stays or doubles.
        is_whole = (resize.count == resize.size) | (resize.count == resize.size * 2)
        by_sizes = full((), resize.is_small_picture & is_whole, "bool")
        scale = prims.where(by_sizes, replace(resize, factor=None).scale("float32"), scale)
    places = prims.cast((steps + offset if offset else steps) * scale, "int64")
    return resize.read(x, places)


def _is_resized_by_channels(x: Tensor, sizes: Sequence[Any], factors: Sequence[Any]) -> Any:
    """It is asked only where that would pick other pixels."""
    differs: Any = False
    for old, new, factor in zip(x.shape[2:], sizes, factors, strict=True):
        if factor is not None and (factor % 1 == 0) is not True:
            differs = differs | ((new == old) & (factor != 1)) | ((new == old * 2) & (factor != 2))
    return either(
        differs & (x.shape[1] > 3),
        lambda: is_contiguous(prims.move_axis(x, 1, -1)),
        lambda: False,
    )


def _split(sources: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel before each position, and how far past it the position is."""
    before = unary.floor(sources)
    return prims.cast(before, "int64"), sources - before


def _linear_taps(sources: Tensor) -> Taps:
    before, past = _split(sources)
    return [(before, 1 - past), (before + 1, past)]


def _cubic_kernel(distance: Tensor, a: float) -> Tensor:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return prims.where(distance < 1, near, prims.where(distance >= 2, 0, far))


def _cubic_taps(sources: Tensor) -> Taps:
    before, past = _split(sources)
    return [(before + step, _cubic_kernel(abs(past - step), -0.75)) for step in (-1, 0, 1, 2)]


def _linear(x: Tensor, resize: _Resize) -> Tensor:
    # PyTorch reads no neighbour along an axis that keeps its size, whatever the factor.
    sources, keeps_size = maximum(resize.sources(x.dtype), 0), resize.count == resize.size
    if keeps_size is False:
        return resize.blend(x, _linear_taps(sources))
    own, is_kept = iota(resize.count, x.dtype), full((), keeps_size, "bool")
    (before, near), (after, far) = _linear_taps(prims.where(is_kept, own, sources))
    return resize.blend(x, [(before, near), (prims.where(is_kept, before, after), far)])


def _cubic(x: Tensor, resize: _Resize) -> Tensor:
    return resize.blend(x, _cubic_taps(resize.sources(x.dtype)))


def _filtered(x: Tensor, resize: _Resize, radius: int, kernel: unary.Unary) -> Tensor:
    """With antialiasing, the kernel widens by as much as the axis shrinks."""
    is_kept = full((), resize.count == resize.size, "bool")
    scale = prims.where(is_kept, 1, resize.scale(x.dtype))
    stretch = maximum(scale, 1)
    centres = spread((iota(resize.count, x.dtype) + 0.5) * scale, after=1)
    width = 2 * to_int(prims.item(unary.ceil(stretch * radius))) + 1
    places = prims.cast(maximum(centres - stretch * radius + 0.5, 0), "int64") + iota(width)
    weights = kernel(abs((prims.cast(places, x.dtype) - centres + 0.5) / stretch))
    ends = minimum(prims.cast(centres + stretch * radius + 0.5, "int64"), resize.size)
    is_read = prims.where(is_kept, places == spread(iota(resize.count), after=1), places < ends)
    weights, after = prims.where(is_read, weights, 0), x.ndim - resize.axis - 1
    sums = prims.reduce(weights, "add", [1], keep=True)
    values = prims.where(spread(is_read, after=after), resize.read(x, places), 0)
    weights = spread(weights / prims.where(sums == 0, 1, sums), after=after)
    return prims.reduce(values * weights, "add", [resize.axis + 1])


def _scaled_size(size: Any, factor: Any) -> Any:
    is_whole = isinstance(factor, float) and factor.is_integer()
    return size * int(factor) if is_whole else to_int(size * factor)


def _resized(
    x: Tensor,
    count: int,
    sizes: Sequence[Any] | None,
    factors: Sequence[Any] | None,
    align_corners: bool,
    along: Callable[[Tensor, _Resize], Tensor],
    *,
    is_nearest: bool = False,
) -> Tensor:
    require_rank(with_items(x), count + 2)
    require(sizes is not None or factors is not None, "give either an output size or scale factors")
    old, scales = x.shape[2:], [None] * count if factors is None else per_axis(factors, count)
    new = list(map(_scaled_size, old, scales)) if sizes is None else per_axis(sizes, count)
    for size in new:
        require(size > 0, "Output sizes should be greater than 0")
    new = prims.checked_sizes(new, RuntimeError)
    is_small = count == 2 and new[0] + new[1] <= 128
    if count == 2 and is_nearest:
        is_small = is_small | _is_resized_by_channels(x, new, scales)
    for axis in reversed(range(count)):
        x = along(x, _Resize(axis + 2, old[axis], new[axis], scales[axis], align_corners, is_small))
    return x


def _factors(given: Sequence[Any], named: dict[str, Any]) -> list[Any] | None:
    """ATen takes one list of scale factors, or one for each axis."""
    found: Sequence[Any] = [*given, *(named[name] for name in sorted(named))]
    found = found[0] if len(found) == 1 and isinstance(found[0], list | tuple) else found
    factors = [None if factor is None else to_float(read_scalar(factor)) for factor in found]
    return factors if any(factor is not None for factor in factors) else None


def _define_nearest(name: str, count: int, offset: float) -> None:
    @define(name)
    def apply(input: Tensor, output_size: PerAxis | None, *scales: Any, **named: Any) -> Tensor:
        along = functools.partial(_nearest, offset=offset)
        factors = _factors(scales, named)
        return _resized(input, count, output_size, factors, False, along, is_nearest=not offset)


def _define_smooth(name: str, count: int, along: Callable[[Tensor, _Resize], Tensor]) -> None:
    @define(name)
    @in_float32
    def apply(
        input: Tensor,
        output_size: PerAxis | None,
        align_corners: bool,
        *scales: Any,
        **named: Any,
    ) -> Tensor:
        if input.dtype == "uint8":
            raise unsupported("interpolating a uint8 tensor", "Call .float() on it first.")
        x = require_float(input)
        return _resized(x, count, output_size, _factors(scales, named), align_corners, along)


for _count, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _define_nearest(f"upsample_nearest{_count}d", _count, 0.0)
    _define_nearest(f"_upsample_nearest_exact{_count}d", _count, 0.5)
    _define_smooth(f"upsample_{_name}{_count}d", _count, _linear)

_define_smooth("upsample_bicubic2d", 2, _cubic)
_define_smooth(
    "_upsample_bilinear2d_aa", 2, lambda x, how: _filtered(x, how, 1, lambda d: maximum(1 - d, 0))
)
_define_smooth(
    "_upsample_bicubic2d_aa",
    2,
    lambda x, how: _filtered(x, how, 2, lambda d: _cubic_kernel(d, -0.5)),
)

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _padded_position(place: Tensor, size: Any, padding: int, align_corners: bool) -> Tensor:
    if padding == _REFLECTION:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        phase = abs(place - low) % (2 * max_int(span, 1))
        place = minimum(phase, 2 * span - phase) + low
    if padding == _ZEROS:
        return place
    # A position on the border has a slope of zero, which an infinite pixel turns into NaN.
    is_inside = (place > 0) & (place < size - 1)
    return kinks.with_slope(clip(place, 0, size - 1), place, prims.cast(is_inside, place.dtype))


def _sloped_cubic_taps(place: Tensor) -> Taps:
    """Each weight has its slope as one factor, so an infinite pixel gives one infinite term."""
    past, taps = _split(place)[1], []
    for step, (pixel, weight) in enumerate(_cubic_taps(place), -1):
        d = past - step if step < 1 else step - past
        slope = (d * 3.75 - 4.5) * d if step in (0, 1) else (7.5 - d * 2.25) * d - 6
        taps.append((pixel, kinks.with_slope(weight, d, slope)))
    return taps


def _grid_taps(
    grid: Tensor, size: Any, mode: int, padding: int, align_corners: bool, is_volume: bool
) -> Taps:
    place = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2

    def padded(position: Tensor) -> Tensor:
        """PyTorch's kernels for pictures and for volumes send a NaN to different places."""
        found = _padded_position(position, size, padding, align_corners)
        if padding != _ZEROS:
            return prims.where(is_nan(found), size - 1 if is_volume else 0, found)
        if is_volume or mode == _NEAREST:
            return prims.where(abs(found) < size + 1, found, -2)
        return found

    if mode == _CUBIC:
        taps, before = enumerate(_sloped_cubic_taps(place), -1), unary.floor(place)
        return [(prims.cast(padded(before + step), "int64"), w) for step, (_, w) in taps]
    if mode == _NEAREST:
        return [(prims.cast(unary.nearest(padded(place)), "int64"), full((), 1, grid.dtype))]
    return _linear_taps(padded(place))


def _blended(along_axes: list[Taps], pixels_at: Callable[[Sequence[int]], Tensor]) -> Tensor:
    """The weighted sum of the corners. A corner is the number of a tap along each axis."""
    terms = []
    for corner in itertools.product(*(range(len(taps)) for taps in along_axes)):
        weights = (taps[number][1] for taps, number in zip(along_axes, corner, strict=True))
        terms.append(pixels_at(corner) * spread(functools.reduce(operator.mul, weights), after=1))
    return sum(terms[1:], terms[0])


def _sampled_in_place(images: Tensor, along_axes: list[Taps]) -> Tensor:
    numbers = positions(along_axes[0][0][0].shape, 0)
    clipped = [
        [(clip(place, 0, size - 1), (place >= 0) & (place < size)) for place, _ in taps]
        for taps, size in zip(along_axes, images.shape[1:-1], strict=True)
    ]

    def pixels_at(corner: Sequence[int]) -> Tensor:
        places, masks = zip(*map(operator.getitem, clipped, corner), strict=True)
        inside = spread(functools.reduce(operator.and_, masks), after=1)
        return prims.where(inside, prims.gather(images, [numbers, *places], checked=False), 0)

    return prims.copy(prims.move_axis(_blended(along_axes, pixels_at), -1, 1))


def _sampled_from_copy(images: Tensor, along_axes: list[Taps], are_adjacent: bool) -> Tensor:
    """In the copy a pixel's channels are one vector, and a border of zeros saves the masks."""
    (batch, *space, channels), border = images.shape, len(along_axes[0])
    spare = -channels % 4 if isinstance(channels, int) and channels > 2 else 0
    framed = arranging.pad(images, [*[(border, border)] * len(space), (0, spare)])
    pixels, shape = prims.flatten(framed, 0, -2), along_axes[0][0][0].shape

    def flat(start: Any, places: Sequence[Any]) -> Any:
        for place, size in zip(places, framed.shape[1:-1], strict=True):
            start = start * size + place
        return start

    def row_of(corner: Sequence[int]) -> Any:
        chosen = zip(along_axes, corner, space, strict=True)
        places = [clip(taps[number][0], -border, size) + border for taps, number, size in chosen]
        return flat(positions(shape, 0), places)

    first = row_of([0] * len(space))

    def pixels_at(corner: Sequence[int]) -> Tensor:
        if not are_adjacent:
            return prims.gather(pixels, [row_of(corner)], checked=False)
        shifted = prims.slice_axis(pixels, 0, slice(flat(0, corner), None))
        return prims.gather(shifted, [first], checked=False)

    total = prims.narrow(prims.flatten(_blended(along_axes, pixels_at), 1, -2), 2, 0, channels)
    return prims.regroup(prims.copy(prims.move_axis(total, -1, 1)), [batch, channels, *shape[1:]])


@define("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
@in_float32
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    require_rank(require_float(input), 4, 5)
    require_same_dtype(input, grid)
    require(interpolation_mode != _CUBIC or input.ndim == 4, "bicubic only supports 4D input")
    batch, channels, *space = input.shape
    require_rank(grid, input.ndim)
    grid = with_sizes(grid, [batch, *grid.shape[1:-1], len(space)])
    for size in space:
        require(size > 0, "grid_sample needs sizes above 0")

    def taps() -> list[Taps]:
        """Each branch makes its own, or they could not fuse with it."""
        how = interpolation_mode, padding_mode, align_corners, len(space) == 3
        return [
            _grid_taps(at(grid, -1, len(space) - 1 - n), size, *how) for n, size in enumerate(space)
        ]

    corners = {_NEAREST: 1, _CUBIC: 4}.get(interpolation_mode, 2) ** len(space)
    images, samples = prims.move_axis(input, 1, -1), grid.shape[1:-1]
    are_adjacent = interpolation_mode != _CUBIC or padding_mode == _ZEROS
    found = either(
        size_product(samples) * corners >= size_product(space),
        lambda: _sampled_from_copy(images, taps(), are_adjacent),
        lambda: _sampled_in_place(images, taps()),
    )
    return known_as(found, [batch, channels, *samples])


@define("affine_grid_generator")
def affine_grid(theta: Tensor, size: Integers, align_corners: bool) -> Tensor:
    batch, _, *space = size
    theta = with_sizes(require_float(theta), [batch, len(space), len(space) + 1])
    coordinates = [full(space, 1, theta.dtype)]
    for axis, count in enumerate(space):
        end = (count - 1) / max_int(count - 1 if align_corners else count, 1)
        steps = creation.linspace(-end, end, count, dtype=theta.dtype)
        coordinates.insert(0, prims.expand(spread(steps, after=len(space) - axis - 1), space))
    points = prims.flatten(joining.stack(coordinates, -1), 0, -2)
    moved = prims.matmul(points, prims.permute(theta, [0, 2, 1]))
    return prims.regroup(moved, [batch, *space, len(space)])
