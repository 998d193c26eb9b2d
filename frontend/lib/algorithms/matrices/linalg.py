"""LU and Cholesky factorisations of real or complex matrices, and what is solved with them.

Leading axes are a batch. `error` is what the library raises where there is no factorisation.
"""

from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import diagonal, eye, take_along_axis, triangle
from tensorscript.frontend.lib.algorithms.basics import (
    adjoint,
    all_true,
    at,
    conjugate,
    direction,
    divided,
    full_like,
    known_as,
    library_of,
    pivot_size,
    positions,
    real_part,
    spread,
    sqrt,
    tail,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range, repeat_while
from tensorscript.frontend.lib.algorithms.matrices.lapack import Call, Results, if_large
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


def outer(column: Tensor, row: Tensor) -> Tensor:
    return prims.unsqueeze(column, -1) * prims.unsqueeze(row, -2)


def subtract(target: Tensor, amount: Tensor) -> None:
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
        subtract(tail(below, -1, k + 1), outer(factors, tail(pivot_row, -1, k + 1)))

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
        subtract(prims.narrow(x, -2, *rest), outer(prims.narrow(column, -1, *rest), row))

    for_range(size, solve_row)


def _as_system(a: Tensor, b: Tensor, error: Error) -> tuple[Tensor, Tensor]:
    """A square matrix and right-hand sides, with one batch shape."""
    a = square(a, error)
    size, found = a.shape[-1], b.shape[-2]
    check(size == found, a.shape_error, "a system of {} equations has {} values", size, found)
    b = known_as(b, [*b.shape[:-2], size, b.shape[-1]])
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]], a.shape_error)
    return prims.expand(a, [*batch, size, size]), prims.expand(b, [*batch, *b.shape[-2:]])


def solve_triangular(a: Tensor, b: Tensor, error: Error, *, upper: bool, unit: bool) -> Tensor:
    """Solve `a @ x = b` for a triangular `a` and a matrix `b`. `unit` takes a diagonal of ones."""
    return _substituted(*_as_system(a, b, error), upper=upper, unit=unit)


@composite("solve_triangular")
def _substituted(a: Tensor, b: Tensor, *, upper: bool, unit: bool) -> Tensor:
    routine = ops.triangular_routine(upper=upper, unit=unit)

    def written_out() -> Results:
        x = prims.copy(b)
        _substitute(a, x, upper=upper, unit=unit)
        return (x,)

    def by_lapack() -> Results:
        return (prims.copy(Call(routine, a, b)["b"]),)

    return if_large(routine, a, [b.shape[-2:]], by_lapack, written_out)[0]


def solve(a: Tensor, b: Tensor, error: Error) -> Tensor:
    """Solve `a @ x = b` for a matrix `b`."""
    x, is_regular = _solution(*_as_system(a, b, error))
    check(is_regular, error, "Singular matrix")
    return x


@composite("solve")
def _solution(a: Tensor, b: Tensor) -> tuple[Tensor, Any]:
    """With whether all the matrices are regular."""

    def written_out() -> Results:
        reduced = _eliminate(prims.concat([a, b], -1))
        x = prims.copy(prims.narrow(reduced.rows, -1, a.shape[-1], b.shape[-1]))
        _substitute(reduced.rows, x, upper=True)
        return x, prims.reduce(reduced.pivots() != 0, "min", [-1])

    def by_lapack() -> Results:
        call = Call("solve", a, b)
        return prims.copy(call["b"]), prims.reduce(diagonal(call["a"]) != 0, "min", [-1])

    x, is_regular = if_large("solve", a, [b.shape[-2:], ()], by_lapack, written_out)
    return x, all_true(is_regular)


def inverse(a: Tensor, error: Error) -> Tensor:
    found, is_regular = _inverse(square(a, error))
    check(is_regular, error, "Singular matrix")
    return found


@composite("inv")
def _inverse(a: Tensor) -> tuple[Tensor, Any]:
    return _solution(a, identity(a, *a.shape[-2:]))


def swap_rows(rows: Tensor, k: Any, others: Tensor) -> None:
    """Exchange row k of each matrix with the one that `others` names."""
    chosen = [*(positions(others.shape, axis) for axis in range(others.ndim)), others]
    moved = prims.gather(rows, chosen, checked=False)
    prims.scatter(rows, chosen, at(rows, -2, k), checked=False)
    prims.write(at(rows, -2, k), moved)


@composite("lu")
def lu(a: Tensor) -> Results:
    """Both factors in one matrix, and the row, counted from 1, that each step exchanged."""
    steps = min_int(*a.shape[-2:])

    def written_out() -> Results:
        work, pivots = prims.copy(a), prims.full([*a.shape[:-2], steps], 0, "int32", library_of(a))

        def eliminate(k: Any) -> None:
            largest = prims.arg_reduce(pivot_size(tail(at(work, -1, k), -1, k)), "max", -1) + k
            prims.write(at(pivots, -1, k), largest + 1)
            swap_rows(work, k, largest)
            row, below = prims.narrow(work, -2, k, 1), tail(work, -2, k + 1)
            head, column = prims.narrow(row, -1, k, 1), prims.narrow(below, -1, k, 1)
            prims.write(column, column / prims.where(head == 0, 1, head))
            subtract(tail(below, -1, k + 1), column * tail(row, -1, k + 1))

        for_range(steps, eliminate)
        return work, pivots

    def by_lapack() -> Results:
        call = Call("lu", a)
        return prims.copy(call["a"]), prims.cast(call.vector("pivots"), "int32")

    return if_large("lu", a, [a.shape[-2:], [steps]], by_lapack, written_out)


def row_order(pivots: Tensor, rows: Any) -> Tensor:
    """Where each row came from, as a column, given the pivots of `lu`. They must be in range."""
    places = prims.cast(pivots, "int64") - 1
    order = prims.iota(rows, library_of(pivots))
    order = prims.copy(prims.expand(spread(order, after=1), [*pivots.shape[:-1], rows, 1]))
    for_range(pivots.shape[-1], lambda k: swap_rows(order, k, at(places, -1, k)))
    return order


def lu_solve(
    packed: Tensor, pivots: Tensor, b: Tensor, error: Error, *, transposed: bool = False
) -> Tensor:
    """Solve for a matrix `b` with the results of `lu`, or with their adjoint if `transposed`."""
    order = row_order(pivots, packed.shape[-1])
    packed, b = _as_system(packed, b, error)
    order = prims.expand(order, [*b.shape[:-1], 1])
    if transposed:
        halfway = _substituted(adjoint(packed), b, upper=False, unit=False)
        x = _substituted(adjoint(packed), halfway, upper=True, unit=True)
        return take_along_axis(x, prims.arg_sort(order, -2), -2, checked=False)
    b = known_as(take_along_axis(b, order, -2, checked=False), b.shape)
    halfway = _substituted(packed, b, upper=False, unit=True)
    return _substituted(packed, halfway, upper=True, unit=False)


def _pivots_by_lapack(a: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal of the upper factor, and 1 or -1 by the number of row swaps."""
    call = Call("lu", a)
    rows = prims.cast(call.vector("pivots"), "int64")
    swaps = prims.reduce(prims.cast(rows != prims.iota(a.shape[-1]) + 1, "int64"), "add", [-1])
    return diagonal(call["a"]), prims.cast(1 - swaps % 2 * 2, a.dtype)


def _pivots_written_out(a: Tensor) -> tuple[Tensor, Tensor]:
    reduced = _eliminate(prims.copy(a))
    return reduced.pivots(), reduced.parity


def _product(pivots: Tensor, parity: Tensor) -> Results:
    return (prims.reduce(pivots, "mul", [-1]) * parity + 0.0,)


def _sign_and_logarithm(pivots: Tensor, parity: Tensor) -> Results:
    if is_complex(pivots):
        signs = direction(pivots)
    else:
        signs = prims.cast(pivots > 0, pivots.dtype) - prims.cast(pivots < 0, pivots.dtype)
    logarithm = prims.reduce(elementwise(ops.LogOp, abs(pivots)), "add", [-1])
    return *_product(signs, parity), logarithm


def determinant(a: Tensor, error: Error) -> Tensor:
    return _determinant(square(a, error))


@composite("det")
def _determinant(a: Tensor) -> Tensor:
    def by_lapack() -> Results:
        if a.kind == "torch":
            return _product(*_pivots_by_lapack(a))
        # As in NumPy, so that no part of a long product overflows.
        sign, logarithm = _sign_and_logarithm(*_pivots_by_lapack(a))
        return (sign.each(lambda part: part * elementwise(ops.ExpOp, logarithm)),)

    return if_large("lu", a, [()], by_lapack, lambda: _product(*_pivots_written_out(a)))[0]


def log_determinant(a: Tensor, error: Error) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign, logarithm = _log_determinant(square(a, error))
    return sign, logarithm


@composite("slogdet")
def _log_determinant(a: Tensor) -> Results:
    return if_large(
        "lu",
        a,
        [(), ()],
        lambda: _sign_and_logarithm(*_pivots_by_lapack(a)),
        lambda: _sign_and_logarithm(*_pivots_written_out(a)),
    )


def cholesky(a: Tensor, error: Error) -> Tensor:
    """The lower Cholesky factor. Only the lower triangle is read."""
    lower = unchecked_cholesky(square(a, error))
    pivots = diagonal(real_part(lower))
    is_positive = pivots > 0 if a.kind == "torch" else ~(pivots <= 0)
    check(all_true(is_positive), error, "Matrix is not positive definite")
    return lower


@composite("cholesky")
def unchecked_cholesky(a: Tensor) -> Tensor:
    """Where a square matrix has no factor, the first pivot to show that is left on the diagonal."""

    def written_out() -> Results:
        lower = triangle(a, upper=False)

        def finish_column(k: Any) -> None:
            below = tail(lower, -2, k)
            done, column = prims.narrow(below, -1, 0, k), at(below, -1, k)
            row = conjugate(prims.narrow(done, -2, 0, 1))
            remainder = column - prims.reduce(done * row, "add", [-1])
            pivot = real_part(prims.narrow(remainder, -1, 0, 1))
            prims.write(column, divided(remainder, sqrt(prims.where(pivot <= 0, 1, pivot))))
            if isinstance(column, ComplexTensor):
                prims.write(prims.narrow(column.imag, -1, 0, 1), 0)

        for_range(lower.shape[-1], finish_column)
        return (lower,)

    def by_lapack() -> Results:
        return (triangle(prims.copy(Call("cholesky", a)["a"]), upper=False),)

    return if_large("cholesky", a, [a.shape[-2:]], by_lapack, written_out)[0]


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
