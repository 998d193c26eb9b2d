"""Copies with the elements moved about: flips, repeats, padding, diagonals and shuffles."""

from collections.abc import Sequence
from typing import Any

import torch

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import spread, swap_axes
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.indexing import true_positions
from tensorscript.frontend.lib.torch.binding.axes import (
    axes_of,
    batched,
    choice,
    per_axis,
    require,
    require_rank,
    with_items,
)
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define,
    define_factory,
    define_only,
)
from tensorscript.frontend.lib.torch.binding.dtypes import representable
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    DType,
    Integer,
    IntegerList,
    Integers,
    PerAxis,
    Scalar,
    read_integer,
)
from tensorscript.frontend.lib.torch.math import binary, reductions
from tensorscript.frontend.lib.torch.nn.sliding import window_settings
from tensorscript.frontend.lib.torch.tensor import joining, views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import max_int, size_product
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.tensors import Tensor

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@define("flip")
def flip(input: Tensor, dims: Dims) -> Tensor:
    return prims.clone(arranging.flip(input, axes_of(input, dims) if dims else []))


@define("flipud", "__reversed__")
def flipud(input: Tensor) -> Tensor:
    require(input.ndim >= 1, "Input must be >= 1-d.")
    return flip(input, [0])


@define("fliplr")
def fliplr(input: Tensor) -> Tensor:
    require(input.ndim >= 2, "Input must be >= 2-d.")
    return flip(input, [1])


@define("rot90")
def rot90(input: Tensor, k: Integer = 1, dims: Dims = (0, 1)) -> Any:
    require(len(dims) == 2 and input.ndim >= 2, "rot90 needs two dims")
    first, second = axes_of(input, dims)
    x = either(k % 4 < 2, lambda: prims.clone(input), lambda: flip(input, [first, second]))
    return either(k % 2 == 0, lambda: x, lambda: swap_axes(flip(x, [second]), first, second))


@define("roll")
def roll(input: Tensor, shifts: Integers, dims: Dims = ()) -> Tensor:
    require(len(shifts) == max(len(dims), 1), "shifts and dimensions must align")
    if not dims:
        return prims.regroup(arranging.roll(prims.flatten(input), shifts[0], 0), input.shape)
    return arranging.roll_axes(input, list(zip(shifts, dims, strict=True)))


@define("tile")
def tile(input: Tensor, dims: Integers) -> Tensor:
    return arranging.tile(input, dims)


@define("repeat")
def repeat(input: Tensor, repeats: Integers) -> Tensor:
    require(len(repeats) >= input.ndim, "repeat needs a count for each dimension")
    return arranging.tile(input, repeats)


@define("repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: Integer | None = None
) -> Tensor:
    counts = repeats if isinstance(repeats, Tensor) else read_integer(repeats)
    x, axis = (prims.flatten(input), 0) if dim is None else (input, dim)
    result = arranging.repeat(x, counts, axis)
    if output_size is not None:
        require(result.shape[axis] == output_size, "output_size is not the sum of the repeats")
    return result


@define("repeat_interleave")
def repeated_positions(repeats: Tensor, *, output_size: Integer | None = None) -> Tensor:
    require_rank(repeats, 1)
    positions = prims.cast(prims.iota(repeats.shape[0], "torch"), repeats.dtype)
    return repeat_interleave(positions, repeats, 0, output_size=output_size)


@define("pad")
def pad(
    input: Tensor, pad: IntegerList, mode: str = "constant", value: Scalar | None = None
) -> Tensor:
    require(len(pad) % 2 == 0, "Padding length must be divisible by 2")
    require(len(pad) <= 2 * input.ndim, "Padding length too large")
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode != "constant":
        require(value is None or value == 0, f'Padding mode "{mode}" takes no value')
        require_rank(input, len(widths) + 1, len(widths) + 2)
    if mode in ("reflect", "replicate"):
        require(size_product(input.shape[-len(widths) - 1 :]) > 0, "only the batch may be empty")
    for size, pair in zip(input.shape[input.ndim - len(widths) :], widths, strict=True):
        if mode in ("reflect", "circular"):
            widest = size - 1 if mode == "reflect" else size
            require(max_int(*pair) <= widest, "the padding is too wide for the size {}", size)
    if mode == "circular":
        # PyTorch crops first, and wraps around what is left.
        input = arranging.pad(input, [(-max_int(-a, 0), -max_int(-b, 0)) for a, b in widths])
        widths = [(max_int(a, 0), max_int(b, 0)) for a, b in widths]
    fill = 0 if value is None else representable(value, input.dtype)
    return arranging.pad(input, widths, choice("mode", mode, _PAD_MODES), fill)


implements(torch.nn.functional.pad)(OPERATORS["pad"])


@define("constant_pad_nd")
def constant_pad_nd(input: Tensor, widths: IntegerList, value: Scalar = 0) -> Tensor:
    return pad(input, widths, "constant", value)


def _define_triangle(name: str, *, upper: bool) -> None:
    @define(name)
    def keep(input: Tensor, diagonal: Integer = 0) -> Tensor:
        require(input.ndim >= 2, f"{name}: input tensor must have at least 2 dimensions")
        return arranging.triangle(input, diagonal, upper=upper)

    @define_factory(f"{name}_indices")
    def indices(
        row: Integer, col: Integer, offset: Integer = 0, *, dtype: DType | None = None
    ) -> Tensor:
        mask = keep(prims.full([row, col], True, "bool", "torch"), offset)
        return prims.cast(joining.stack(true_positions(mask)), dtype or "int64")


_define_triangle("triu", upper=True)
_define_triangle("tril", upper=False)


@define("diag_embed")
def diag_embed(input: Tensor, offset: Integer = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return views.movedim(arranging.diagonal_matrix(input, offset), [-2, -1], [dim1, dim2])


@define("diag")
def diag(input: Tensor, diagonal: Integer = 0) -> Tensor:
    require_rank(input, 1, 2)
    if input.ndim == 1:
        return arranging.diagonal_matrix(input, diagonal)
    return prims.copy(arranging.diagonal(input, diagonal))


@define("diagflat")
def diagflat(input: Tensor, offset: Integer = 0) -> Tensor:
    return arranging.diagonal_matrix(prims.flatten(input), offset)


@define_only("fill_diagonal_")
def fill_diagonal_(input: Tensor, fill_value: Scalar) -> Tensor:
    require_rank(input, 2)
    prims.write(arranging.diagonal(input), binary.fill_value(fill_value, input.dtype))
    return input


@define("trace")
def trace(input: Tensor) -> Tensor:
    require_rank(input, 2)
    return reductions.total(arranging.diagonal(input))


@define("diff")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    require(input.ndim > 0 and n >= 0, "diff needs a dimension, and an order of 0 or more")
    parts = [part for part in (prepend, input, append) if part is not None]
    if not n:
        return prims.clone(input)
    x = joining.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(n):
        later, earlier = (prims.slice_axis(x, dim, slice(*ends)) for ends in ((1, None), (0, -1)))
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x


def _shuffled(x: Tensor, split: Sequence[Any], order: Sequence[int], merged: list[Any]) -> Tensor:
    """Split the last three axes into five, reorder those, and merge them again."""
    require(x.ndim >= 3, "the input needs at least 3 dimensions")
    batch = x.shape[:-3]
    parts = prims.reshape(x, [*batch, *split])
    moved = prims.permute(parts, [*range(len(batch)), *(len(batch) + axis for axis in order)])
    return prims.regroup(prims.copy(moved), [*batch, *merged])


@define("pixel_shuffle")
def pixel_shuffle(input: Tensor, upscale_factor: Integer) -> Tensor:
    require(upscale_factor > 0, "the factor must be positive")
    (channels, height, width), factor = spread(input, 3).shape[-3:], upscale_factor
    split = [channels // factor**2, factor, factor, height, width]
    return _shuffled(input, split, [0, 3, 1, 4, 2], [split[0], height * factor, width * factor])


@define("pixel_unshuffle")
def pixel_unshuffle(input: Tensor, downscale_factor: Integer) -> Tensor:
    require(downscale_factor > 0, "the factor must be positive")
    (channels, height, width), factor = spread(input, 3).shape[-3:], downscale_factor
    split = [channels, height // factor, factor, width // factor, factor]
    return _shuffled(input, split, [0, 2, 4, 1, 3], [channels * factor**2, split[1], split[3]])


@define("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: Integer) -> Tensor:
    require(input.ndim > 2, "channel_shuffle needs more than 2 dimensions")
    grouped = views.unflatten(input, 1, [groups, -1])
    return prims.regroup(prims.copy(swap_axes(grouped, 1, 2)), input.shape)


def _patch_places(size: Any, width: Any, gap: Any, step: Any) -> Tensor:
    """[width, patches]: where each patch lies along an axis that is already padded."""
    count = (size - (width - 1) * gap - 1) // step + 1
    require(count > 0, "a patch of {} does not fit in a size of {}", width, size)
    starts: Tensor = prims.iota(count) * step
    return spread(prims.iota(width) * gap, after=1) + starts


def _patches(sizes: Sequence[Any], *settings: Sequence[Any]) -> list[Tensor]:
    """Indices that broadcast to [patch rows, patch columns, down, across]."""
    pairs = [window_settings(2, 1, setting) for setting in settings]
    rows, columns = (_patch_places(*found) for found in zip(sizes, *pairs, strict=True))
    return [spread(prims.unsqueeze(rows, 1), after=1), prims.unsqueeze(columns, 1)]


@define("im2col")
def im2col(
    input: Tensor, kernel_size: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> Any:
    def apply(x: Tensor) -> Tensor:
        margins = [(width, width) for width in window_settings(2, 0, padding)]
        x = arranging.pad(with_items(x), margins)
        places = _patches(x.shape[2:], kernel_size, dilation, stride)
        return prims.flatten(prims.flatten(prims.gather(x, places, 2, checked=False), 4, 5), 1, 3)

    return batched(input, 4, apply)


@define("col2im")
def col2im(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis,
    padding: PerAxis,
    stride: PerAxis,
) -> Any:
    def apply(x: Tensor) -> Tensor:
        margins = window_settings(2, 0, padding)
        sizes = [size + 2 * m for size, m in zip(per_axis(output_size, 2), margins, strict=True)]
        rows, columns = _patches(sizes, kernel_size, dilation, stride)
        x = views.unflatten(x, 2, [rows.shape[2], columns.shape[2]])
        x = views.unflatten(x, 1, [-1, *per_axis(kernel_size, 2)])
        image = prims.full([*x.shape[:2], *sizes], 0, x.dtype, "torch")
        prims.scatter(image, [rows, columns], x, 2, "add", checked=False)
        return arranging.pad(image, [(-margin, -margin) for margin in margins])

    return batched(input, 3, apply)
