"""Eigenvalues and eigenvectors of general matrices, by the shifted QR algorithm.

The steps and the shifts are those of LAPACK's `geev` on small matrices, so that the eigenvalues
mostly come in its order, and those of a real matrix are exactly real or exactly conjugate.
`work` is the matrix with its basis below it, so that one step on columns changes both.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.arranging import roll
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    conjugate,
    imaginary_part,
    real_part,
    spread,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.matrices import linalg
from tensorscript.frontend.lib.algorithms.matrices.lapack import Call, Results, if_large
from tensorscript.frontend.lib.algorithms.matrices.reflections import householder, reflect
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex
from tensorscript.ir.dtypes import complex_dtype
from tensorscript.ir.errors import ValueLimitError

_EPSILON = 2.0**-52
_TINY = 2.0**-970
_TRIES_FOR_EACH_ROW = 30
# After so many steps with no progress, another shift breaks the cycle.
_PATIENCE = 10


@from_source
def _exchange(work: Any, i: int, j: int) -> None:
    row = work[i].copy()
    work[i] = work[j]
    work[j] = row
    column = work[:, i].copy()
    work[:, i] = work[:, j]
    work[:, j] = column


@from_source
def _isolate(work: Any) -> tuple[int, int]:
    """Permute the eigenvalues that are plain to see to the ends. Gives the span that is left."""
    low, high, before = 0, work.shape[1], -1
    while high != before:
        before = high
        for i in range(before - 1, -1, -1):
            if np.count_nonzero(work[i, :high]) == int(work[i, i] != 0):
                high -= 1
                _exchange(work, i, high)
    before = -1
    while low != before:
        before = low
        for j in range(before, high):
            if np.count_nonzero(work[low:high, j]) == int(work[j, j] != 0):
                _exchange(work, j, low)
                low += 1
    return low, high


@from_source
def _balance(work: Any) -> None:
    """Scale by powers of two until each row is about as large as its column."""
    low, high = _isolate(work)
    going = True
    while going:
        going = False
        for i in range(low, high):
            column = float(np.linalg.norm(work[low:high, i]))
            row = float(np.linalg.norm(work[i, low:high]))
            factor, total = 1.0, column + row
            while 0 < column < row / 2 < math.inf:
                factor, column, row = factor * 2, column * 2, row / 2
            while 0 < row <= column / 2 < math.inf:
                factor, column, row = factor / 2, column / 2, row * 2
            if column + row < 0.95 * total:
                going = True
                work[i] /= factor
                work[:, i] *= factor


def _reflect(work: Tensor, start: Any, column: Tensor) -> Tensor:
    """Apply to both sides the reflection that clears a column, and give what is left of that."""
    vector, weight, peak = householder(column)
    rows, columns = (prims.narrow(work, axis, start, column.shape[0]) for axis in (0, 1))
    reflect(rows, vector, conjugate(weight))
    reflect(swap_axes(columns), conjugate(vector), weight)
    return peak


@from_source
def _clear_below(work: Any, row: int, stop: int, column: int) -> None:
    work[row : row + 1, column] = _reflect(work, row, work[row:stop, column])
    work[row + 1 : stop, column] = 0


@from_source
def _block_start(work: Any, last: int) -> int:
    """The first row of the block that ends at `last` and has nothing negligible to split it."""
    k = last
    while k > 0:
        beside = abs(work[k - 1, k - 1]) + abs(work[k, k])
        if beside == 0:
            beside = abs(work[k - 1, max(k - 2, 0)]) + abs(work[min(k + 1, last), k])
        if abs(work[k, k - 1]) <= max(_TINY, _EPSILON * beside):
            work[k, k - 1] = 0
            break
        k -= 1
    return k


@from_source
def _shifted_column(work: Any, first: int, last: int, tries: int) -> Any:
    """The first column of the shifted block: Wilkinson's shift, or Francis's pair of them."""
    a, b = work[last - 1, last - 1], work[last - 1, last]
    c, d = work[last, last - 1], work[last, last]
    if tries % _PATIENCE == 0:
        size = abs(c) + abs(work[last - 1, max(last - 2, 0)])
        a = d = d + 0.75 * size
        b, c = 0 * b - 0.4375 * size, 0 * c + size
    half = (a - d) / 2
    root = np.sqrt(half * half + b * c + 0j)
    shift = d + half + (-root if (half * root.conjugate()).real > 0 else root)
    column = work[first : first + 3, first]
    if is_complex(work):
        return np.array([column[0] - shift, column[1]])
    gap, below = column[0] - shift.real, work[first : first + 3, first + 1]
    head = gap * gap + shift.imag * shift.imag + below[0] * column[1]
    return np.array([head, column[1] * (gap + below[1] - shift.real), column[1] * below[2]])


@from_source
def _standardise(work: Any, k: int) -> None:
    """Rotate a real block of two to a triangle, or else to one with equal diagonal elements."""
    a, b = float(work[k, k]), float(work[k, k + 1])
    c, d = float(work[k + 1, k]), float(work[k + 1, k + 1])
    half = (a - d) / 2
    gap = half * half + b * c
    if b == 0:
        cosine, sine = 0.0, 1.0
    elif gap >= 0:
        cosine, sine = half + math.copysign(math.sqrt(gap), half), c
    elif half == 0:
        cosine, sine = 1.0, 0.0
    else:
        cosine = math.hypot(b + c, a - d) + abs(b + c)
        sine = (d - a) * math.copysign(1.0, b + c)
    turn = np.array([[cosine, sine], [-sine, cosine]]) / math.hypot(cosine, sine)
    work[k : k + 2] = turn @ work[k : k + 2]
    work[:, k : k + 2] = work[:, k : k + 2] @ turn.T
    if gap >= 0 or work[k + 1, k] * work[k, k + 1] >= 0:
        work[k + 1, k] = 0
    else:
        work[k + 1, k + 1] = work[k, k]


@from_source
def _to_schur_form(work: Any) -> None:
    size = work.shape[1]
    for k in range(size - 2):
        _clear_below(work, k + 1, size, k)
    reach = 2 if is_complex(work) else 3
    last, tries = size - 1, 0
    while last > 0:
        first = _block_start(work, last)
        if last - first < reach - 1:
            if not is_complex(work) and first < last:
                _standardise(work, first)
            last, tries = first - 1, 0
            continue
        tries += 1
        message = "the eigenvalues did not converge. Scale the matrix, or compute them in Python."
        check(tries <= _TRIES_FOR_EACH_ROW * max(size, 10), ValueLimitError, message)
        _reflect(work, first, _shifted_column(work, first, last, tries))
        for k in range(first + 1, last):
            _clear_below(work, k, min(k + reach, last + 1), k - 1)


@from_source
def _schur_vector(t: Any, k: int, value: Any) -> Any:
    """The eigenvector of the Schur form's block that starts at k, by substituting backwards."""
    x = np.zeros(len(t), np.complex128)
    x[k] = 1
    if k + 1 < len(t) and t[k + 1, k] != 0:
        x[k + 1] = 1j * value.imag / t[k, k + 1]
    least = max(_EPSILON * float(abs(value)), _TINY)
    j = k - 1
    while j >= 0:
        rest, d = -(t[j] * x).sum(), t[j, j] - value
        if j > 0 and t[j, j - 1] != 0:
            other, a = -(t[j - 1] * x).sum(), t[j - 1, j - 1] - value
            divisor = a * d - t[j - 1, j] * t[j, j - 1]
            divisor = divisor if abs(divisor) > least * least else np.complex128(least * least)
            x[j - 1] = (other * d - t[j - 1, j] * rest) / divisor
            x[j] = (rest * a - t[j, j - 1] * other) / divisor
            j -= 1
        else:
            x[j] = rest / (d if abs(d) > least else np.complex128(least))
        x /= np.abs(x).max()
        j -= 1
    return x


@from_source
def _decompose(a: Any, values: Any, vectors: Any) -> None:
    size = len(a)
    # A power of two scales exactly, and keeps the squares in range.
    scale = 2.0 ** min(max(int(np.frexp(np.abs(a).max(initial=0))[1]), -1000), 1000)
    work = np.concatenate([a / scale, np.eye(size)])
    _balance(work)
    _to_schur_form(work)
    t, basis = work[:size], work[size:]
    for k in range(size):
        if k > 0 and t[k, k - 1] != 0:
            values[k] = values[k - 1].conjugate()
            if vectors is not None:
                vectors[:, k] = vectors[:, k - 1].conjugate()
            continue
        is_pair = k + 1 < size and bool(t[k + 1, k] != 0)
        value = t[k, k] + 1j * (math.sqrt(abs(t[k, k + 1] * t[k + 1, k])) if is_pair else 0.0)
        values[k] = value * scale
        if vectors is not None:
            vector = (basis * _schur_vector(t, k, value)).sum(1)
            if is_pair or is_complex(a):
                largest = np.abs(vector).argmax()
                vector *= vector[largest].conjugate()
                vector[largest] = vector[largest].real
            vectors[:, k] = vector / np.linalg.norm(vector)


@from_source
def _decompose_each(batch: Any, values: Any, vectors: Any) -> None:
    for index in range(len(batch)):
        _decompose(batch[index], values[index], None if vectors is None else vectors[index])


def eig(a: Tensor, error: linalg.Error, *, with_vectors: bool) -> Results:
    """The eigenvalues and, if asked, the unit eigenvectors as columns. Both are complex."""
    a = linalg.square(a, error)
    check(all_true(abs(a) < math.inf), error, "Array must not contain infs or NaNs")
    found = _eig(a, with_vectors)
    check(all_true(found[0] == found[0]), error, "Eigenvalues did not converge")
    return found


@composite("eig")
def _eig(a: Tensor, with_vectors: bool) -> Results:
    shapes = [a.shape[-1:], a.shape[-2:]][: 1 + with_vectors]
    ways = (partial(way, a, with_vectors) for way in (_by_lapack, _written_out))
    return if_large("eig", a, shapes, *ways)


def _written_out(a: Tensor, with_vectors: bool) -> Results:
    count, size = size_product(a.shape[:-2]), a.shape[-1]
    batch = prims.regroup(a.each(lambda part: prims.cast(part, "float64")), [count, size, size])
    values = prims.full([count, size], 0, "complex128", "array")
    vectors = prims.full(batch.shape, 0, "complex128", "array") if with_vectors else None
    _decompose_each(batch.as_kind("array"), values, vectors)
    found = [(values, a.shape[:-1])] + ([] if vectors is None else [(vectors, a.shape)])
    dtype = complex_dtype(real_part(a).dtype)
    return tuple(prims.cast(prims.regroup(x, shape), dtype).as_kind(a.kind) for x, shape in found)


def _by_lapack(a: Tensor, with_vectors: bool) -> Results:
    """The values are NaN where it has failed."""
    call = Call("eig" if with_vectors else "eigvals", a)
    values = call.vector("values")
    if not is_complex(a):
        values = ComplexTensor(values, at(call["values"], -1, 1))
    values = prims.where(spread(call.has_failed(), after=1), math.nan, values)
    if not with_vectors:
        return (values,)
    vectors = prims.copy(call["vectors"])
    if is_complex(a):
        return values, vectors
    # Two neighbouring columns hold the real and the imaginary part of a conjugate pair.
    turn = prims.unsqueeze(imaginary_part(values), -2)
    before, after = (roll(vectors, shift, a.ndim - 1) for shift in (1, -1))
    imag = prims.where(turn > 0, after, prims.where(turn < 0, -vectors, 0))
    return values, ComplexTensor(prims.where(turn < 0, before, vectors), imag)
