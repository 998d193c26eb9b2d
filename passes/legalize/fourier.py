"""Replaces Fourier transforms with matrix products, for a back end that has no routine for them.

A short fixed length is one product. Any other is done in stages, in float64.
"""

import math
from typing import TypeAlias

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.passes.autodiff.expressions import Expr, Size, concat, each_trip, either, where

Pair: TypeAlias = tuple[Expr, Expr]
_LONGEST_PRODUCT = 512
# Beyond this odd factor, three transforms of a power of two cost less than a matrix product.
_LARGEST_MATRIX = 400
_RADIX_BITS = 4


def decomposed(op: ops.FourierOp) -> SSAValue:
    """The result, computed before the operation."""
    return _result(op, Builder.before(op)).typed(op.result.type).value


def _result(op: ops.FourierOp, build: Builder) -> Expr:
    axis = op.axis.data
    parts = [Expr(build, part).move(axis, -1) for part in ops.references(op.operands)]
    if isinstance(op, ops.InverseRealFftOp):
        length = Expr(build, op.result).dims[axis] or Expr(build, op.length)
        return _real_signal((parts[0], parts[1]), length).move(-1, axis).copy()
    size = parts[0].size(-1)
    spectrum = _spectrum(parts, size if isinstance(op, ops.FftOp) else size // 2 + 1)
    return _stacked(spectrum[0].move(-1, axis), spectrum[1].move(-1, axis), axis=0)


def _stacked(real: Expr, imag: Expr, axis: int) -> Expr:
    return concat([real.unsqueeze(axis), imag.unsqueeze(axis)], axis)


def _number(like: Expr, size: Size) -> Expr:
    return size if isinstance(size, Expr) else Expr(like.build, like.build.operand(size))


def _turn(half_turns: Expr, divisor: Size) -> Pair:
    """`exp(-pi * i * half_turns / divisor)`."""
    turned = half_turns.cast("float64") / divisor
    cosine, sine = ((turned * -math.pi).apply(name) for name in ("cos", "sin"))
    # Quarter turns are exact, so that what is real in Python has no imaginary part here.
    part = turned - turned.apply("floor")
    return where(part.equals(0.5), 0, cosine), where(part.equals(0), 0, sine)


def _times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _real_signal(half: Pair, length: Size) -> Expr:
    """The second half of a real signal's spectrum is the conjugate of the first, backwards."""
    places = half[0].iota(length)
    mirrored = places.apply("min", length - places)
    real, imag = (part.gather([mirrored], part.rank - 1) for part in half)
    imag = where((mirrored * 2 % length).equals(0), 0, where(places.equals(mirrored), imag, -imag))
    return _spectrum([imag, real], length)[1]


def _spectrum(parts: list[Expr], count: Size) -> Pair:
    """The first `count` terms of the transform of a real part, or of a pair."""
    first, size = parts[0], parts[0].size(-1)
    if isinstance(size, int) and size <= _LONGEST_PRODUCT:
        return _by_product(parts, size, count)
    signal = first.cast("float64"), (parts[1] if parts[1:] else first.zeros()).cast("float64")
    length = _number(first, size)
    odd = length // (length & -length)
    work = either(
        odd <= _LARGEST_MATRIX, lambda: _merged(signal, odd), lambda: _of_any_size(signal)
    )
    return _parts(work.narrow(-1, 0, count).cast(first.dtype))


def _parts(work: Expr) -> Pair:
    return work.select(-2, 0), work.select(-2, 1)


def _by_product(parts: list[Expr], size: int, count: Size) -> Pair:
    first = parts[0]
    table = _turn(first.iota(size).spread(1) * first.iota(count) % size * 2, size)
    cosine, sine = (part.cast(first.dtype) for part in table)
    real, *imag = (part.unsqueeze(0) for part in parts)
    found = real @ cosine, real @ sine
    if imag:
        found = found[0] - imag[0] @ sine, found[1] + imag[0] @ cosine
    return found[0].select(0, 0), found[1].select(0, 0)


def _doublings(like: Expr, size: Size) -> Expr:
    """The least k for which 2 ** k is at least `size`."""
    exponent = (like.full(size, dtype="float64") - 0.25).apply("log2").apply("ceil")
    return exponent.cast("int64").item()


def _power_of_two(exponent: Expr) -> Expr:
    return exponent.like(1).apply("shift_left", exponent)


def _merge(work: Expr, turns: Pair, radix: Expr, count: Expr) -> None:
    """Merge each `radix` interleaved transforms into one, of which there are then `count`.

    `work` is [*batch, 2, size], with the real parts first. Both go through one matrix product.
    """
    *batch, _, size = work.shape
    rest = _number(work, size) // radix
    length, places = rest // count, work.iota(radix)

    def turned(steps: Expr) -> Pair:
        return turns[0].gather([steps], 0), turns[1].gather([steps], 0)

    parts = work.reshape([*batch, 2, length, radix, count]).move(-2, -3)
    twiddles = turned((places.spread(1) * work.iota(length) * count).spread(1))
    real, imag = _times((parts.select(-4, 0), parts.select(-4, 1)), twiddles)
    cosine, sine = turned(places.spread(1) * places % radix * rest)
    matrix = concat([concat([cosine, -sine], 1), concat([sine, cosine], 1)], 0)
    stacked = concat([real, imag], -3).reshape([*batch, 2 * radix, rest])
    work.write((matrix @ stacked).reshape(work.shape))


def _merged(signal: Pair, odd: Expr) -> Expr:
    """The transform, stacked, of `odd` times a power of two items. `odd` has its own stage."""
    work = _stacked(*signal, axis=-2)
    size = _number(work, work.size(-1))
    doublings = _doublings(work, size // odd)
    stages = (doublings + (_RADIX_BITS - 1)) // _RADIX_BITS
    turns, first = _turn(work.iota(work.size(-1)) * 2, size), (odd - 1).apply("min", 1)

    def bits_left(stage: Expr) -> Expr:
        return (doublings * (stages - stage) // stages.apply("max", 1)).apply("min", doublings)

    with each_trip(work.build, stages + first) as trip:
        stage = trip - first
        bits = bits_left(stage + 1)
        radix = where(stage < 0, odd, _power_of_two(bits_left(stage) - bits))
        _merge(work, turns, radix, _power_of_two(bits))
    return work


def _of_any_size(signal: Pair) -> Expr:
    """Bluestein's method: a convolution with a chirp, at a length that is a power of two."""
    like = signal[0]
    *batch, size = like.shape
    length, one = _power_of_two(_doublings(like, 2 * size)), _number(like, 1)

    def chirp(places: Expr) -> Pair:
        return _turn(places * places % (2 * size), size)

    def padded(part: Expr) -> Expr:
        return concat([part, like.full(0, [*batch, length - size])], -1)

    outer, places = chirp(like.iota(size)), like.iota(length)
    real, imag = _times(signal, outer)
    cosine, sine = chirp(places.apply("min", length - places))
    spectra = [_parts(_merged(x, one)) for x in ((padded(real), padded(imag)), (cosine, -sine))]
    # Swapping the parts before and after a transform gives the inverse one.
    imag, real = _parts(_merged(_times(*spectra)[::-1], one).narrow(-1, 0, size) / length)
    return _stacked(*_times((real, imag), outer), axis=-2)
