"""The discrete Fourier transform of the last axis, on real and imaginary parts in float64."""

import math
from typing import Any

from tensorscript.frontend.arrays.arranging import pad
from tensorscript.frontend.arrays.basics import at, known_as, minimum
from tensorscript.frontend.arrays.control import either, for_range
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, max_int
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX

Pair = tuple[Tensor, Tensor]
# Beyond this odd factor, three transforms of a power of two cost less than a matrix product.
_LARGEST_MATRIX = 400


def _turn(half_turns: Tensor, divisor: Any) -> Pair:
    """`exp(-pi * i * half_turns / divisor)`."""
    angle = prims.cast(half_turns, "float64") / divisor * -math.pi
    return elementwise(ops.CosOp, angle), elementwise(ops.SinOp, angle)


def _times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _doublings(size: Any) -> Any:
    """The least k for which 2 ** k is at least `size`."""
    if isinstance(size, int):
        return (size - 1).bit_length()
    exponent = elementwise(ops.CeilOp, elementwise(ops.Log2Op, scalar(size, "float64") - 0.25))
    return assume(prims.item(prims.cast(exponent, "int64")), 0, 47)


def _merged(signal: Pair, stages: Any) -> Pair:
    """Each stage merges pairs of interleaved transforms into ones of twice the length."""
    work = prims.copy(signal[0]), prims.copy(signal[1])
    *batch, size = work[0].shape
    turns = _turn(prims.iota(size // 2) * 2, size)

    def merge(stage: Any) -> None:
        count = 1 << (stages - 1 - stage)
        length = size // (2 * count)
        real, imag = (prims.regroup(part, [*batch, length, 2, count]) for part in work)
        cosine, sine = (prims.unsqueeze(prims.narrow(t, 0, 0, length, count), 1) for t in turns)
        odd = _times((at(real, -2, 1), at(imag, -2, 1)), (cosine, sine))
        merged = [
            prims.concat([at(part, -2, 0) + turned, at(part, -2, 0) - turned], -2)
            for part, turned in zip((real, imag), odd, strict=True)
        ]
        for part, new in zip(work, merged, strict=True):
            prims.write(part, prims.regroup(new, part.shape))

    for_range(stages, merge)
    return work


def _of_small_odd_factor(signal: Pair, odd: Any) -> Pair:
    """Transforms of the odd factor's length, as matrix products, which are then merged."""
    *batch, size = signal[0].shape
    count = size // odd

    def by_matrix() -> Pair:
        places = prims.iota(odd)
        entries = prims.unsqueeze(places, 1) * places % odd
        cosine, sine = (prims.gather(t, [entries], checked=False) for t in _turn(places * 2, odd))
        real, imag = (prims.regroup(part, [*batch, odd, count]) for part in signal)
        return (
            prims.flatten(prims.matmul(cosine, real) - prims.matmul(sine, imag), -2),
            prims.flatten(prims.matmul(cosine, imag) + prims.matmul(sine, real), -2),
        )

    real, imag = (known_as(x, [*batch, size]) for x in either(odd > 1, by_matrix, lambda: signal))
    return _merged((real, imag), _doublings(count))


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
    if inverse:
        return transform(signal[::-1])[::-1]
    shape = signal[0].shape
    odd = assume(shape[-1] // max_int(shape[-1] & -shape[-1], 1), 1, SIZE_MAX)
    real, imag = either(
        odd <= _LARGEST_MATRIX,
        lambda: _of_small_odd_factor(signal, odd),
        lambda: _of_any_size(signal),
    )
    return known_as(real, shape), known_as(imag, shape)
