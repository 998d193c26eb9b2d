"""Eigenvalues of Hermitian matrices and singular values: by Jacobi's rotations, or LAPACK.

The sign or phase of each vector is arbitrary, and need not be LAPACK's. Leading axes are a batch.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.arranging import diagonal, take_along_axis, triangle
from tensorscript.frontend.lib.algorithms.basics import (
    adjoint,
    all_true,
    any_true,
    at,
    conjugate,
    direction,
    divided,
    is_nan,
    known_as,
    over_all,
    pivot_size,
    positions,
    real_part,
    spread,
    sqrt,
    squared_size,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range, repeat_while
from tensorscript.frontend.lib.algorithms.matrices.lapack import Call, Results, if_large
from tensorscript.frontend.lib.algorithms.matrices.linalg import (
    Error,
    identity,
    require_matrix,
    square,
)
from tensorscript.frontend.lib.algorithms.matrices.reflections import written_out_qr
from tensorscript.frontend.lib.algorithms.sorting import sort
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite, named
from tensorscript.frontend.staging.numbers import logical_not, min_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import (
    ComplexTensor,
    Tensor,
    elementwise,
    is_complex,
    scalar,
)
from tensorscript.ir import ops

# Convergence is quadratic, so about ten sweeps are usual.
_MOST_SWEEPS = 60


def _pairs(size: Any, round_: Any, rounds: Any) -> tuple[Tensor, Tensor]:
    """The games of one round of a tournament, in which each position meets each other once."""
    steps = prims.iota(size // 2) + 1
    is_spare = steps * 2 > rounds  # whoever would sit out plays the last position, if it is even
    first, second = steps + round_, rounds - steps + round_
    first, second = (prims.where(x < rounds, x, x - rounds) for x in (first, second))
    return prims.where(is_spare, round_, first), prims.where(is_spare, size - 1, second)


def _sweep(size: Any, rotate: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Rotate all pairs of positions, many at once, until `rotate` says that none needed it."""
    sweeps, moved, rounds = scalar(0, "int64"), scalar(False, "bool"), size - 1 + size % 2

    def play(round_: Any) -> None:
        prims.write(moved, moved | over_all(rotate(*_pairs(size, round_, rounds)), "max"))

    def sweep_once() -> Any:
        prims.write(moved, False)
        for_range(rounds, play)
        prims.write(sweeps, sweeps + 1)
        return prims.item(moved & (sweeps < _MOST_SWEEPS))

    repeat_while(sweep_once)


def _rows_at(a: Tensor, positions: Tensor) -> Tensor:
    return prims.gather(a, [positions], a.ndim - 2, checked=False)


class _Rotation:
    """The rotation that makes the Hermitian matrix [[first, mixed], [., second]] diagonal."""

    def __init__(self, first: Tensor, mixed: Tensor, second: Tensor) -> None:
        self.phase: Tensor | None = None
        if is_complex(mixed):
            # Turning the second row makes the matrix real.
            self.phase = spread(prims.where(mixed == 0, 1, direction(mixed)), after=1)
            mixed = abs(mixed)
        tolerance = 2 * float(np.finfo(mixed.dtype).eps)
        self.is_needed = abs(mixed) > sqrt(abs(first * second)) * tolerance
        ratio = (second - first) / (mixed * 2)
        tangent = 1 / (ratio + elementwise(ops.CopysignOp, sqrt(ratio * ratio + 1), ratio))
        tangent = spread(prims.where(self.is_needed, tangent, 0), after=1)
        self.cosine = 1 / sqrt(tangent * tangent + 1)
        self.sine = tangent * self.cosine

    def apply(self, a: Tensor, p: Tensor, q: Tensor, rows: tuple[Tensor, Tensor]) -> None:
        """`rows` are those of `a` at the two positions."""
        x, y = rows
        turned = y if self.phase is None else y * self.phase
        for part, u, v in zip(a.parts(), x.parts(), turned.parts(), strict=True):
            for places, new in (
                (p, self.cosine * u - self.sine * v),
                (q, self.sine * u + self.cosine * v),
            ):
                prims.scatter(part, [places], new, axis=a.ndim - 2, checked=False)


def _scale_of(a: Tensor) -> Tensor:
    """The largest magnitude in each matrix, to divide by so that squares stay in range."""
    largest = prims.reduce(abs(a), "max", [-2, -1], keep=True)
    return prims.where(largest > 0, largest, 1)


def _rows_in(order: Tensor, a: Tensor) -> Tensor:
    return take_along_axis(a, prims.unsqueeze(order, -1), -2, checked=False)


def _orthogonal_rows(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rotate the rows until they are orthogonal: their lengths, falling, them and the rotation."""
    scale = _scale_of(a)
    rows, rotations = prims.copy(divided(a, scale)), identity(a, a.shape[-2], a.shape[-2])
    # A row that is only rounding error never becomes orthogonal to the others.
    negligible = float(np.finfo(a.dtype).eps) ** 4

    def dot(x: Tensor, y: Tensor) -> Tensor:
        return prims.reduce(x * conjugate(y), "add", [-1])

    def rotate(p: Tensor, q: Tensor) -> Tensor:
        x, y = _rows_at(rows, p), _rows_at(rows, q)
        mixed = dot(x, y)
        mixed = prims.where(abs(mixed) > negligible, mixed, 0)
        rotation = _Rotation(real_part(dot(x, x)), mixed, real_part(dot(y, y)))
        rotation.apply(rows, p, q, (x, y))
        rotation.apply(rotations, p, q, (_rows_at(rotations, p), _rows_at(rotations, q)))
        return rotation.is_needed

    _sweep(a.shape[-2], rotate)
    lengths = sqrt(prims.reduce(squared_size(rows), "add", [-1])) * at(scale, -1, 0)
    lengths, order = sort(lengths, -1, descending=True)
    return lengths, _rows_in(order, rows), _rows_in(order, rotations)


def hermitian(a: Tensor) -> Tensor:
    """The Hermitian matrix that has this lower triangle."""
    whole = triangle(a, upper=False) + adjoint(triangle(a, -1, upper=False))
    if isinstance(whole, ComplexTensor):
        prims.write(diagonal(whole.imag), 0)
    return whole


def eigh(a: Tensor, error: Error, *, upper: bool = False, with_vectors: bool = True) -> Results:
    """The rising eigenvalues of Hermitian matrices, and the eigenvectors as columns.

    Only one triangle is read. Unless `with_vectors`, only a derivative reads the vectors.
    """
    a = square(a, error)
    size, failures = a.shape[-1], []

    def either_way() -> Results:
        lower = adjoint(a) if upper else a

        def by_lapack() -> Results:
            call = Call("eigh", lower)
            first = call if with_vectors else Call("eigvalsh", lower)
            found = first.vector("values"), call["vectors"]
            return *map(prims.copy, found), first.has_failed()

        shapes = [[size], [size, size], []]
        *found, failed = if_large("eigh", a, shapes, by_lapack, lambda: _eigh_by_rotations(lower))
        failures.append(any_true(failed))
        return tuple(found)

    found = named("eigh", [a], [upper], either_way)
    check(logical_not(failures[0]), error, "Eigenvalues did not converge")
    return found


def _eigh_by_rotations(a: Tensor) -> Results:
    """With a flag for each matrix that LAPACK would fail on: it solves two rows in closed form."""
    whole, size = hermitian(a), a.shape[-1]
    scaled = divided(whole, _scale_of(whole))
    # With no negative eigenvalue left, the singular vectors are the eigenvectors.
    shift = sqrt(prims.reduce(squared_size(scaled), "add", [-2, -1], keep=True))
    rows = _orthogonal_rows(scaled + identity(a, size, size) * prims.cast(shift, a.dtype))[2]
    values = prims.reduce(real_part(prims.matmul(rows, whole) * conjugate(rows)), "add", [-1])
    values, order = sort(values, -1)
    is_beside = positions(a.shape, -1) != positions(a.shape, -2)
    is_bad = is_nan(whole) | ((abs(whole) == math.inf) & is_beside)
    failed = prims.reduce(is_bad, "max", [-2, -1]) & (size > 2)
    return values, prims.copy(adjoint(_rows_in(order, rows))), failed


def _require_numbers(a: Tensor, error: Error) -> None:
    require_matrix(a, error)
    check(all_true(a == a), error, "SVD did not converge")


def _is_finite(*matrices: Tensor) -> Any:
    """LAPACK's iterations may never end if an item is infinite."""
    return reduce(and_, (all_true(pivot_size(it) < math.inf) for it in matrices))


def _svd_by_lapack(routine: str, a: Tensor, for_values: str | None = None) -> Results:
    """The values are NaN where it has failed. A wide matrix is quicker as its transpose."""

    def decomposed(x: Tensor) -> Results:
        call = Call(routine, x)
        first = Call(for_values, x) if for_values else call
        values = prims.where(spread(first.has_failed(), after=1), math.nan, first.vector("values"))
        return call["u"], values, call["vh"]

    def directly() -> Results:
        u, values, vh = decomposed(a)
        return prims.copy(u), values, prims.copy(vh)

    def transposed() -> Results:
        v, values, ut = decomposed(swap_axes(a))
        return prims.copy(swap_axes(ut)), values, prims.copy(swap_axes(v))

    found: Results = either(a.shape[-1] // 2 >= a.shape[-2], transposed, directly)
    return found


def _svd_of_tall(a: Tensor, full: bool) -> Results:
    values, columns, vh = _orthogonal_rows(adjoint(a))
    # The columns are orthogonal already. This normalises them, and fills in for those that are 0.
    u, r = written_out_qr(adjoint(columns), a.shape[-2] if full else min_int(*a.shape[-2:]))
    signs = known_as(diagonal(real_part(r)), values.shape)
    return u, values, prims.where(prims.unsqueeze(signs, -1) < 0, -vh, vh)


def svd(a: Tensor, error: Error, *, full: bool = False) -> Results:
    """U, the falling singular values, and the adjoint of V."""
    _require_numbers(a, error)
    return _svd(a, full)


@composite("svd")
def _svd(a: Tensor, full: bool) -> Results:
    *batch, rows, columns = a.shape
    least, routine = min_int(rows, columns), "full_svd" if full else "svd"
    shapes = [rows, rows if full else least], [least], [columns if full else least, columns]

    def of_wide() -> Results:
        v, values, uh = _svd_of_tall(adjoint(a), full)
        return prims.copy(adjoint(uh)), values, prims.copy(adjoint(v))

    def written_out() -> Results:
        found = either(rows >= columns, lambda: _svd_of_tall(a, full), of_wide)
        return tuple(known_as(x, [*batch, *shape]) for x, shape in zip(found, shapes, strict=True))

    def by_lapack() -> Results:
        return _svd_by_lapack(routine, a)

    return if_large(routine, a, shapes, by_lapack, written_out, provided=lambda: _is_finite(a))


def singular_values(a: Tensor, error: Error) -> Tensor:
    _require_numbers(a, error)
    return _values_and_vectors(a)[1]


@composite("svdvals")
def _values_and_vectors(a: Tensor) -> Results:
    """Only a derivative reads the vectors, so other programs do not compute them."""
    rows, columns = a.shape[-2:]
    least = min_int(rows, columns)

    def by_lapack() -> Results:
        return _svd_by_lapack("svd", a, for_values="svdvals")

    shapes = [rows, least], [least], [least, columns]
    written_out = partial(_values_by_rotations, a)
    return if_large("svdvals", a, shapes, by_lapack, written_out, provided=lambda: _is_finite(a))


def _values_by_rotations(a: Tensor) -> Results:
    *batch, rows, columns = a.shape
    wide = either(rows >= columns, lambda: prims.copy(swap_axes(a)), lambda: prims.copy(a))
    least = min_int(rows, columns)
    values, long, rotations = _orthogonal_rows(known_as(wide, [*batch, least, None]))
    lengths = sqrt(prims.reduce(squared_size(long), "add", [-1], keep=True))
    long = divided(long, prims.where(lengths == 0, 1, lengths))
    # LAPACK takes the unit vectors for a matrix of zeros.
    is_zero = prims.reduce(lengths, "add", [-2], keep=True) == 0
    long = prims.where(is_zero, identity(a, *long.shape[-2:]), long)
    u = either(rows >= columns, lambda: swap_axes(long), lambda: adjoint(rotations))
    vh = either(rows >= columns, lambda: conjugate(rotations), lambda: long)
    return known_as(u, [*batch, rows, least]), values, known_as(vh, [*batch, least, columns])


def significant(values: Tensor, relative: Any, absolute: Any = 0.0) -> Tensor:
    """Which singular values exceed both a share of the largest and an absolute bound."""
    largest = prims.reduce(values, "max", [-1], keep=True)
    above: Tensor = (values > largest * relative) & (values > absolute)
    return above


def pseudo_inverse(
    a: Tensor, error: Error, relative: Any, absolute: Any = 0.0, *, is_hermitian: bool = False
) -> Tensor:
    """The pseudo-inverse, which leaves out what is not `significant`."""
    _require_numbers(hermitian(a) if is_hermitian else a, error)
    return _pseudo_inverse(a, relative, absolute, is_hermitian)[0]


@composite("pinv")
def _pseudo_inverse(a: Tensor, relative: Any, absolute: Any, is_hermitian: bool) -> Results:
    """With which singular values it has kept."""
    u, values, vh = _svd(hermitian(a) if is_hermitian else a, False)
    is_kept = significant(values, relative, absolute)
    inverted = prims.where(is_kept, 1 / values, 0)
    scaled = adjoint(vh).each(lambda part: part * prims.unsqueeze(inverted, -2))
    return prims.matmul(scaled, adjoint(u)), is_kept


def least_squares(a: Tensor, b: Tensor, error: Error, relative: Any) -> Results:
    """The shortest solution for a matrix `b` with the batch and rows of `a`, and the rank."""
    _require_numbers(a, error)

    def written_out() -> Results:
        inverse, is_kept = _pseudo_inverse(a, relative, 0.0, False)
        return prims.matmul(inverse, b), prims.reduce(prims.cast(is_kept, "int64"), "add", [-1])

    def by_lapack() -> Results:
        call = Call("least_squares", a, b, cutoff=relative)
        x = prims.narrow(call["b"], -2, 0, a.shape[-1])
        x = prims.where(spread(call.has_failed(), after=2), math.nan, x)
        return x, prims.cast(call.number("rank"), "int64")

    def is_usual() -> Any:
        """LAPACK has a cutoff of its own for any other share."""
        return (b.shape[-1] > 0) & (relative > 0.0) & (relative < 1.0) & _is_finite(a, b)

    shapes = [[a.shape[-1], b.shape[-1]], []]
    return if_large("least_squares", a, shapes, by_lapack, written_out, provided=is_usual)
