"""Direct factorisations of real or complex matrices, and what is solved with them.

Leading axes are a batch. `error` is what the library raises where there is no factorisation.
"""

from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import diagonal, eye, triangle
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    conjugate,
    direction,
    divided,
    full_like,
    imaginary_part,
    known_as,
    library_of,
    pivot_size,
    positions,
    real_part,
    spread,
    sqrt,
    squared_size,
    tail,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range, repeat_while
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import min_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import (
    ComplexTensor,
    Tensor,
    broadcast_shapes,
    elementwise,
    is_complex,
    scalar,
)
from tensorscript.ir import ops

Error = type[Exception]


def require_matrix(a: Tensor, error: Error) -> None:
    if a.ndim < 2:
        raise Raises(error, "{}-dimensional array given; it needs at least two dimensions", a.ndim)


def square(a: Tensor, error: Error) -> Tensor:
    """`a`, once it is checked to be square, with one size for both of its last axes."""
    require_matrix(a, error)
    rows, columns = a.shape[-2:]
    check(rows == columns, error, "Last 2 dimensions of the array must be square")
    size = columns if isinstance(columns, int) else rows
    return known_as(a, [*a.shape[:-2], size, size])


def identity(like: Tensor, rows: Any, columns: Any) -> Tensor:
    """A new identity matrix for each matrix of `like`."""
    one = eye(rows, columns, 0, like.dtype, library_of(like))
    return prims.copy(prims.expand(one, [*like.shape[:-2], rows, columns]))


def _outer(column: Tensor, row: Tensor) -> Tensor:
    return prims.unsqueeze(column, -1) * prims.unsqueeze(row, -2)


def _subtract(target: Tensor, amount: Tensor) -> None:
    prims.write(target, target - amount)


@dataclass(frozen=True, eq=False)
class _Elimination:
    # The upper triangle, followed by the right-hand sides. What is below the diagonal is stale.
    rows: Tensor
    # 1 or -1, by the number of row swaps.
    parity: Tensor

    def pivots(self) -> Tensor:
        return diagonal(self.rows)


def _eliminate(rows: Tensor) -> _Elimination:
    """Gaussian elimination with partial pivoting, in place."""
    batch = rows.shape[:-2]
    parity = full_like(rows, 1, batch)
    batch_positions = [positions(batch, axis) for axis in range(len(batch))]

    def clear_column(k: Any) -> None:
        offset = prims.arg_reduce(pivot_size(tail(at(rows, -1, k), -1, k)), "max", -1)
        chosen = [*batch_positions, offset + k]
        pivot_row = prims.gather(rows, chosen, checked=False)
        prims.scatter(rows, chosen, at(rows, -2, k), checked=False)
        prims.write(at(rows, -2, k), pivot_row)
        prims.write(parity, prims.where(offset == 0, parity, -parity))
        pivot, below = spread(at(pivot_row, -1, k), after=1), tail(rows, -2, k + 1)
        factors = at(below, -1, k) / prims.where(pivot == 0, 1, pivot)
        _subtract(tail(below, -1, k + 1), _outer(factors, tail(pivot_row, -1, k + 1)))

    for_range(rows.shape[-2] - 1, clear_column)
    return _Elimination(rows, parity)


def _substitute(a: Tensor, x: Tensor, *, upper: bool, unit: bool = False) -> None:
    """Overwrite the right-hand sides `x` with the solution of a triangular system."""
    size = a.shape[-2]

    def solve_row(step: Any) -> None:
        k = size - 1 - step if upper else step
        row, column = at(x, -2, k), at(a, -1, k)
        if not unit:
            prims.write(row, row / spread(at(column, -1, k), after=1))
        rest = (0, k) if upper else (k + 1, size - 1 - k)
        _subtract(prims.narrow(x, -2, *rest), _outer(prims.narrow(column, -1, *rest), row))

    for_range(size, solve_row)


def _as_system(a: Tensor, b: Tensor, error: Error) -> tuple[Tensor, Tensor]:
    """A square matrix and right-hand sides, with one batch shape."""
    a = square(a, error)
    size, found = a.shape[-1], b.shape[-2]
    check(size == found, a.shape_error, "a system of {} equations has {} values", size, found)
    b = known_as(b, [*b.shape[:-2], size, b.shape[-1]])
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]], a.shape_error)
    return prims.expand(a, [*batch, size, size]), prims.expand(b, [*batch, *b.shape[-2:]])


@composite("solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, error: Error, *, upper: bool, unit: bool) -> Tensor:
    """Solve `a @ x = b` for a triangular `a` and a matrix `b`. `unit` takes a diagonal of ones."""
    a, b = _as_system(a, b, error)
    x = prims.copy(b)
    _substitute(a, x, upper=upper, unit=unit)
    return x


@composite("solve")
def solve(a: Tensor, b: Tensor, error: Error) -> Tensor:
    """Solve `a @ x = b` for a matrix `b`."""
    a, b = _as_system(a, b, error)
    size = a.shape[-1]
    reduced = _eliminate(prims.concat([a, b], -1))
    check(all_true(reduced.pivots() != 0), error, "Singular matrix")
    x = prims.copy(prims.narrow(reduced.rows, -1, size, b.shape[-1]))
    _substitute(reduced.rows, x, upper=True)
    return x


@composite("inv")
def inverse(a: Tensor, error: Error) -> Tensor:
    a = square(a, error)
    return solve(a, identity(a, *a.shape[-2:]), error)


@composite("det")
def determinant(a: Tensor, error: Error) -> Tensor:
    reduced = _eliminate(prims.copy(square(a, error)))
    return prims.reduce(reduced.pivots(), "mul", [-1]) * reduced.parity + 0.0


@composite("slogdet")
def log_determinant(a: Tensor, error: Error) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its magnitude."""
    reduced = _eliminate(prims.copy(square(a, error)))
    pivots = reduced.pivots()
    if is_complex(a):
        signs = direction(pivots)
    else:
        signs = prims.cast(pivots > 0, a.dtype) - prims.cast(pivots < 0, a.dtype)
    logarithm = prims.reduce(elementwise(ops.LogOp, abs(pivots)), "add", [-1])
    return prims.reduce(signs, "mul", [-1]) * reduced.parity + 0.0, logarithm


@composite("cholesky")
def cholesky(a: Tensor, error: Error) -> Tensor:
    """The lower Cholesky factor. Only the lower triangle is read."""
    lower = triangle(square(a, error), upper=False)

    def finish_column(k: Any) -> None:
        below = tail(lower, -2, k)
        done, column = prims.narrow(below, -1, 0, k), at(below, -1, k)
        row = conjugate(prims.narrow(done, -2, 0, 1))
        remainder = column - prims.reduce(done * row, "add", [-1])
        pivot = real_part(prims.narrow(remainder, -1, 0, 1))
        check(all_true(~(pivot <= 0)), error, "Matrix is not positive definite")
        prims.write(column, divided(remainder, sqrt(pivot)))
        if isinstance(column, ComplexTensor):
            prims.write(prims.narrow(column.imag, -1, 0, 1), 0)

    for_range(lower.shape[-1], finish_column)
    return lower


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
    _subtract(target, _outer(vector * weight, projected))


@composite("qr")
def qr(a: Tensor, error: Error, *, complete: bool = False) -> tuple[Tensor, Tensor]:
    """The QR factorisation by Householder's reflections, with LAPACK's signs."""
    require_matrix(a, error)
    *batch, rows, columns = a.shape
    steps, r = min_int(rows, columns), prims.copy(a)
    directions, weights = full_like(a, 0, [*batch, steps, rows]), full_like(a, 0, [*batch, steps])

    def reflection(k: Any) -> tuple[Tensor, Tensor]:
        return tail(at(directions, -2, k), -1, k), prims.narrow(weights, -1, k, 1)

    def clear_column(k: Any) -> None:
        vector, weight, _ = householder(tail(at(r, -1, k), -1, k))
        for kept, found in zip(reflection(k), (vector, weight), strict=True):
            prims.write(kept, found)
        reflect(tail(tail(r, -2, k), -1, k), vector, conjugate(weight))

    for_range(steps, clear_column)
    kept = rows if complete else steps
    q = identity(a, rows, kept)

    def accumulate(step: Any) -> None:
        k = steps - 1 - step
        reflect(tail(q, -2, k), *reflection(k))

    for_range(steps, accumulate)
    return q, triangle(prims.narrow(r, -2, 0, kept), upper=True)


def matrix_power(a: Tensor, exponent: Any, error: Error) -> Tensor:
    """A matrix's power, by squaring. `a` may hold integers. The exponent is not negative."""
    base = prims.copy(square(a, error))
    result, left = identity(base, *base.shape[-2:]), scalar(exponent, "int64")

    has_factor = scalar(False, "bool")

    def multiply(target: Tensor) -> None:
        work = "int64" if a.dtype == "bool" else a.dtype
        prims.write(target, prims.matmul(prims.cast(target, work), prims.cast(base, work)))

    def take_factor() -> None:
        # A product with the identity would turn an infinity into NaNs.
        either(prims.item(has_factor), lambda: multiply(result), lambda: prims.write(result, base))
        prims.write(has_factor, True)

    def use_lowest_bit() -> Any:
        either(prims.item(left % 2 == 1), take_factor, lambda: None)
        prims.write(left, left // 2)
        going = prims.item(left) > 0
        either(going, lambda: multiply(base), lambda: None)
        return going

    repeat_while(use_lowest_bit)
    return result
