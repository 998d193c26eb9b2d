"""The discrete Fourier transform, as matrix products on the real and imaginary parts.

A length that factors is split by Cooley and Tukey's rule until each factor is a small matrix. A
large prime, or a length that comes at run time, becomes a convolution by Bluestein's rule.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorscript.frontend.arrays.arranging import pad
from tensorscript.frontend.arrays.basics import known_as, minimum, spread, swap_axes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import apply, assume, to_float, to_int
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

# Up to this length, one product with the whole matrix is as quick as splitting it.
_LONGEST_DIRECT = 64
_LONGEST_DIRECT_PRIME = 512


class Pair(NamedTuple):
    real: Tensor
    imag: Tensor

    def each(self, function: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(function(self.real), function(self.imag))

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def times(self, other: "Pair", multiply: Callable[..., Tensor] = Tensor.__mul__) -> "Pair":
        (a, b), (c, d) = self, other
        return Pair(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _roots(powers: Tensor, order: Any, dtype: str) -> Pair:
    """exp(-2 pi i powers / order). Reducing the integers first keeps the angles exact."""
    angles = prims.cast(powers % order, "float64") * (-math.tau / order)
    return Pair(*(prims.cast(elementwise(op, angles), dtype) for op in (ops.CosOp, ops.SinOp)))


def _table(rows: Any, columns: Any, order: Any, dtype: str) -> Pair:
    return _roots(spread(prims.iota(rows), after=1) * prims.iota(columns), order, dtype)


def _direct(z: Pair) -> Pair:
    length = z.real.shape[-1]
    return z.times(_table(length, length, length, z.real.dtype), prims.matmul)


def _split(z: Pair, rows: Any, columns: Any, inner: Callable[[Pair], Pair]) -> Pair:
    *batch, length = z.real.shape
    z = inner(z.each(lambda x: swap_axes(prims.regroup(x, [*batch, rows, columns]))))
    z = z.times(_table(columns, rows, length, z.real.dtype))
    z = inner(z.each(swap_axes))
    return z.each(lambda x: prims.regroup(swap_axes(x), [*batch, length]))


def _by_convolution(z: Pair) -> Pair:
    length, dtype = z.real.shape[-1], z.real.dtype
    if isinstance(length, int):
        side: Any = 2 ** math.ceil(math.log2(2 * length) / 2)
    else:
        side = assume(to_int(apply(ops.SqrtOp, to_float(2 * length))) + 1, 1, 2**23)
    padded = side * side

    def square(w: Pair) -> Pair:
        return _split(w, side, side, _forward if isinstance(side, int) else _direct)

    steps, places = prims.iota(length), prims.iota(padded)
    chirp = _roots(steps * steps, 2 * length, dtype)
    distances = minimum(places, padded - places)
    kernel = _roots(distances * distances, 2 * length, dtype).conjugate()
    signal = z.times(chirp).each(
        lambda x: known_as(pad(x, [(0, padded - length)]), [*x.shape[:-1], padded])
    )
    product = square(square(signal).times(square(kernel)).conjugate()).conjugate()
    return product.each(lambda x: prims.narrow(x, -1, 0, length) / padded).times(chirp)


def _forward(z: Pair) -> Pair:
    length = z.real.shape[-1]
    if not isinstance(length, int):
        return _by_convolution(z)
    if length <= _LONGEST_DIRECT:
        return _direct(z)
    rows = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if rows > 1:
        return _split(z, rows, length // rows, _forward)
    return _direct(z) if length <= _LONGEST_DIRECT_PRIME else _by_convolution(z)


def transform(z: Pair, axis: int, *, inverse: bool = False) -> Pair:
    """The unscaled transform along an axis that is not empty."""
    z = z.each(lambda x: prims.move_axis(x, axis, -1))
    z = _forward(z.conjugate()).conjugate() if inverse else _forward(z)
    return z.each(lambda x: prims.move_axis(x, -1, axis))
