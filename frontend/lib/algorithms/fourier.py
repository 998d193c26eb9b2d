"""The discrete Fourier transform of the last axis, on real and imaginary parts in float64."""

import math
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import pad
from tensorscript.frontend.lib.algorithms.basics import at, known_as, minimum, spread, swap_axes
from tensorscript.frontend.lib.algorithms.control import either, for_range
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite
from tensorscript.frontend.staging.numbers import assume, max_int, min_int, select
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX

Pair = tuple[Tensor, Tensor]
# Beyond this odd factor, three transforms of a power of two cost less than a matrix product.
_LARGEST_MATRIX = 400
_RADIX_BITS = 4


def _turn(half_turns: Tensor, divisor: Any) -> Pair:
    """`exp(-pi * i * half_turns / divisor)`."""
    turned = prims.cast(half_turns, "float64") / divisor
    cosine, sine = (elementwise(op, turned * -math.pi) for op in (ops.CosOp, ops.SinOp))
    # Quarter turns are exact, so that what is real in Python has no imaginary part here.
    part = turned - elementwise(ops.FloorOp, turned)
    return prims.where(part == 0.5, 0, cosine), prims.where(part == 0, 0, sine)


def _times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _doublings(size: Any) -> Any:
    """The least k for which 2 ** k is at least `size`."""
    if isinstance(size, int):
        return (size - 1).bit_length()
    exponent = elementwise(ops.CeilOp, elementwise(ops.Log2Op, scalar(size, "float64") - 0.25))
    return assume(prims.item(prims.cast(exponent, "int64")), 0, 47)


def _merge(work: Tensor, turns: Pair, radix: Any, count: Any) -> None:
    """Merge each `radix` interleaved transforms into one, of which there are then `count`.

    `work` is [*batch, 2, size], with the real parts first. Both go through one matrix product.
    """
    *batch, _, size = work.shape
    rest = size // radix
    length, places = rest // count, prims.iota(radix)

    def turned(steps: Tensor) -> Pair:
        cosine, sine = (prims.gather(table, [steps], checked=False) for table in turns)
        return cosine, sine

    parts = swap_axes(prims.regroup(work, [*batch, 2, length, radix, count]), -3, -2)
    twiddles = turned(spread(spread(places, after=1) * prims.iota(length) * count, after=1))
    real, imag = _times((at(parts, -4, 0), at(parts, -4, 1)), twiddles)
    cosine, sine = turned(spread(places, after=1) * places % radix * rest)
    matrix = prims.concat([prims.concat(row, 1) for row in ([cosine, -sine], [sine, cosine])], 0)
    stacked = prims.regroup(prims.concat([real, imag], -3), [*batch, 2 * radix, rest])
    prims.write(work, prims.regroup(prims.matmul(matrix, stacked), work.shape))


def _merged(signal: Pair, doublings: Any, odd: Any = 1) -> Pair:
    """The transform of `odd << doublings` items. The odd factor has a stage of its own."""
    work = prims.contiguous(prims.concat([prims.unsqueeze(part, -2) for part in signal], -2))
    size, stages = work.shape[-1], (doublings + _RADIX_BITS - 1) // _RADIX_BITS
    turns, first = _turn(prims.iota(size) * 2, size), min_int(odd - 1, 1)

    def bits_left(stage: Any) -> Any:
        return assume(min_int(doublings * (stages - stage) // max_int(stages, 1), doublings), 0, 47)

    def run(number: Any) -> None:
        stage = number - first
        bits = bits_left(stage + 1)
        radix = select(stage < 0, odd, 1 << max_int(bits_left(stage) - bits, 0))
        _merge(work, turns, assume(radix, 1, SIZE_MAX), assume(1 << bits, 1))

    for_range(stages + first, run)
    return at(work, -2, 0), at(work, -2, 1)


def _of_any_size(signal: Pair) -> Pair:
    """Bluestein's method: a convolution with a chirp, at a length that is a power of two."""
    size = signal[0].shape[-1]
    stages = _doublings(2 * size)
    length = 1 << stages

    def chirp(places: Tensor) -> Pair:
        return _turn(places * places % (2 * size), size)

    def padded(part: Tensor) -> Tensor:
        return known_as(pad(part, [(0, assume(length - size, 0))]), [*part.shape[:-1], length])

    outer, places = chirp(prims.iota(size)), prims.iota(length)
    real, imag = _times(signal, outer)
    cosine, sine = chirp(minimum(places, length - places))
    spectra = [_merged(x, stages) for x in ((padded(real), padded(imag)), (cosine, -sine))]
    # Swapping the parts before and after a transform gives the inverse one.
    imag, real = _merged(_times(*spectra)[::-1], stages)
    real, imag = (prims.narrow(part, -1, 0, size) / length for part in (real, imag))
    return _times((real, imag), outer)


def transform(signal: Pair, *, inverse: bool = False) -> Pair:
    """The transform, not scaled, of an axis that is not empty."""
    return _forward(*signal[::-1])[::-1] if inverse else _forward(*signal)


@composite("fft")
def _forward(real: Tensor, imag: Tensor) -> Pair:
    signal, shape = (real, imag), real.shape
    odd = assume(shape[-1] // max_int(shape[-1] & -shape[-1], 1), 1, SIZE_MAX)
    real, imag = either(
        odd <= _LARGEST_MATRIX,
        lambda: _merged(signal, _doublings(shape[-1] // odd), odd),
        lambda: _of_any_size(signal),
    )
    return known_as(real, shape), known_as(imag, shape)
