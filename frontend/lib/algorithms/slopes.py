"""The finite differences of `gradient`.

Each is a weighted sum of the points, as in NumPy and PyTorch. That decides where an infinity
becomes NaN.
"""

from typing import Any

from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.tensors import Tensor


def slopes(
    x: Tensor, axis: int, gaps: Tensor, edge_order: int, is_even: Tensor | None = None
) -> Tensor:
    """The slope at each of more than `edge_order` points.

    Args:
        gaps: the distance between any two neighbours, or a vector with one for each two.
        is_even: for a vector, a bool tensor that leaves each inner point out of its own slope.
    """
    size = x.shape[axis]

    def points(start: Any, length: Any = 1) -> Tensor:
        return prims.narrow(x, axis, start, assume(length, 0))

    def gap(start: Any, length: Any = 1) -> Tensor:
        if not gaps.ndim:
            return gaps
        return spread(prims.narrow(gaps, 0, start, assume(length, 0)), after=x.ndim - axis - 1)

    def edge(end: Tensor, second: Tensor, third: Tensor, near: Tensor, far: Tensor) -> Tensor:
        """The slope of the parabola through three points, from the end inwards."""
        share = near / (near + far)
        return (second * (1 + near / far) - third * (share * near / far) - end * (1 + share)) / near

    before, middle, after = (points(start, size - 2) for start in range(3))
    if gaps.ndim:
        behind, ahead = gap(0, size - 2), gap(1, size - 2)
        ratio = ahead / behind
        own = middle * (ratio - 1 / ratio)
        own = own if is_even is None else prims.where(is_even, 0, own)
        inner = (own - before * ratio + after / ratio) / (behind + ahead)
    else:
        inner = (after - before) / (gaps * 2)
    if edge_order == 1:
        first = (points(1) - points(0)) / gap(0)
        last = (points(size - 1) - points(size - 2)) / gap(size - 2)
    else:
        first = edge(points(0), points(1), points(2), gap(0), gap(1))
        end, second, third = (points(size - it) for it in (1, 2, 3))
        last = -edge(end, second, third, gap(size - 2), gap(size - 3))
    return prims.concat([first, inner, last], axis)
