"""Householder's reflections, and the QR factorisation by them. Leading axes are a batch."""

import math
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.arranging import triangle
from tensorscript.frontend.lib.algorithms.basics import (
    at,
    conjugate,
    divided,
    full_like,
    imaginary_part,
    pivot_size,
    positions,
    real_part,
    sqrt,
    squared_size,
    tail,
)
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.algorithms.matrices.lapack import Call, Results, if_large
from tensorscript.frontend.lib.algorithms.matrices.linalg import (
    Error,
    identity,
    outer,
    require_matrix,
    subtract,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.numbers import min_int
from tensorscript.frontend.staging.tensors import Tensor, elementwise, is_complex
from tensorscript.ir import ops


def householder(column: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """LAPACK's reflection that leaves only a column's first element, and makes that real.

    Gives its vector, which starts with 1, its weight, and the new first element.
    """
    head = prims.narrow(column, -1, 0, 1)
    below = prims.reduce(squared_size(tail(column, -1, 1)), "add", [-1], keep=True)
    is_done = (below == 0) & (imaginary_part(head) == 0) if is_complex(head) else below == 0
    size = elementwise(ops.CopysignOp, sqrt(squared_size(head) + below), real_part(head))
    peak = prims.cast(-size, head.dtype)
    vector = prims.where(is_done, 0, column / (head - peak))
    prims.write(prims.narrow(vector, -1, 0, 1), 1)
    return vector, prims.where(is_done, 0, (peak - head) / peak), prims.where(is_done, head, peak)


def reflect(target: Tensor, vector: Tensor, weight: Tensor) -> None:
    """Multiply from the left by `I - weight * vector * vector.H`, in place."""
    projected = prims.reduce(prims.unsqueeze(conjugate(vector), -1) * target, "add", [-2])
    subtract(target, outer(vector * weight, projected))


def _column_scales(a: Tensor) -> Tensor:
    """What to divide each column by so that its squares stay in range. Only R changes with it."""
    largest, bound = (
        prims.reduce(pivot_size(a), "max", [-2], keep=True),
        np.finfo(a.dtype).max ** 0.25,
    )
    is_extreme = (largest > float(bound)) | (largest < 1 / float(bound))
    return prims.where(is_extreme & (largest > 0) & (largest < math.inf), largest, 1)


def packed_qr(a: Tensor) -> Results:
    """R with the reflections' vectors below it, and their weights, as `geqrf` gives them."""
    steps = min_int(*a.shape[-2:])

    def written_out() -> Results:
        scales = _column_scales(a)
        work, weights = prims.copy(divided(a, scales)), full_like(a, 0, [*a.shape[:-2], steps])

        def clear_column(k: Any) -> None:
            column = tail(at(work, -1, k), -1, k)
            vector, weight, peak = householder(column)
            reflect(tail(tail(work, -2, k), -1, k + 1), vector, conjugate(weight))
            prims.write(prims.narrow(weights, -1, k, 1), weight)
            prims.write(column, vector)
            prims.write(prims.narrow(column, -1, 0, 1), peak)

        for_range(steps, clear_column)
        in_r = prims.where(positions(a.shape, -2) <= positions(a.shape, -1), scales, 1)
        return work.each(lambda part: part * in_r), weights

    def by_lapack() -> Results:
        call = Call("reflections", a)
        return prims.copy(call["a"]), prims.copy(call.vector("weights"))

    return if_large("reflections", a, [a.shape[-2:], [steps]], by_lapack, written_out)


def qr(a: Tensor, error: Error, *, complete: bool = False, with_q: bool = True) -> Results:
    """The QR factorisation, with LAPACK's signs. Unless `with_q`, only a derivative reads Q."""
    require_matrix(a, error)
    rows, columns = a.shape[-2:]
    kept, routine = (rows, "complete_qr") if complete else (min_int(rows, columns), "qr")

    def by_lapack() -> Results:
        call = Call(routine, a)
        packed = (call if with_q else Call("reflections", a))["a"]
        return prims.copy(call["q"]), triangle(prims.narrow(packed, -2, 0, kept), upper=True)

    def either_way() -> Results:
        shapes = [rows, kept], [kept, columns]
        return if_large(routine, a, shapes, by_lapack, lambda: written_out_qr(a, kept))

    return named("qr", [a], [complete], either_way)


def written_out_qr(a: Tensor, kept: Any) -> Results:
    """With so many columns of Q."""
    *batch, rows, columns = a.shape
    steps, scales = min_int(rows, columns), _column_scales(a)
    r = prims.copy(divided(a, scales))
    directions, weights = full_like(a, 0, [*batch, steps, rows]), full_like(a, 0, [*batch, steps])

    def reflection(k: Any) -> tuple[Tensor, Tensor]:
        return tail(at(directions, -2, k), -1, k), prims.narrow(weights, -1, k, 1)

    def clear_column(k: Any) -> None:
        vector, weight, _ = householder(tail(at(r, -1, k), -1, k))
        for place, found in zip(reflection(k), (vector, weight), strict=True):
            prims.write(place, found)
        reflect(tail(tail(r, -2, k), -1, k), vector, conjugate(weight))

    for_range(steps, clear_column)
    q = identity(a, rows, kept)

    def accumulate(step: Any) -> None:
        k = steps - 1 - step
        reflect(tail(q, -2, k), *reflection(k))

    for_range(steps, accumulate)
    return q, triangle(prims.narrow(r, -2, 0, kept).each(lambda part: part * scales), upper=True)
