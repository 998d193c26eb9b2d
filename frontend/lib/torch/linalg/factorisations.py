"""Factorisations in LAPACK's packed forms, and the `_ex` functions that report a failure."""

from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging, basics
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    conjugate,
    known_as,
    real_part,
    spread,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.algorithms.matrices import linalg, reflections
from tensorscript.frontend.lib.torch.binding.axes import full, iota, require, sizes_equal
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import require_same_dtype
from tensorscript.frontend.lib.torch.linalg.functions import (
    FAILURE,
    cholesky_by,
    for_either_shape,
    matrix,
    square,
)
from tensorscript.frontend.lib.torch.math import reductions
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import min_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.UNKNOWN)


def _first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the place of the first true flag, counted from 1, or else 0."""
    count = failed.shape[-1]
    first = prims.reduce(prims.where(failed, iota(count), count), "min", [-1])
    return prims.cast(prims.where(first < count, first + 1, 0), "int32")


@define("_linalg_check_errors")
def check_errors(info: Tensor, api_name: str = "", *, is_matrix: bool = False) -> None:
    check(all_true(info == 0), FAILURE, "the matrix is singular, or not positive-definite")


def _reported(info: Tensor, is_checked: bool) -> Tensor:
    if is_checked:
        check_errors(info)
    return info


@define("linalg_lu_factor_ex", "_lu_with_info")
def lu_factor_ex(A: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    require(pivot, "LU without pivoting is not implemented on the CPU")
    work, pivots = linalg.lu(matrix(A))
    return work, pivots, _reported(_first_failure(arranging.diagonal(work) == 0), check_errors)


@define("linalg_lu_factor")
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    return lu_factor_ex(A, pivot, True)[:2]


def _checked_pivots(packed: Tensor, pivots: Tensor) -> Tensor:
    prims.require_in_range(prims.cast(pivots, "int64"), 1, packed.shape[-2] + 1, RuntimeError)
    shape = [*packed.shape[:-2], min_int(*packed.shape[-2:])]
    require(sizes_equal(pivots.shape, shape), "the pivots do not belong to this factorisation")
    return known_as(pivots, shape)


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    order = linalg.row_order(_checked_pivots(packed, pivots), packed.shape[-2])
    return prims.cast(swap_axes(order) == spread(iota(packed.shape[-2]), after=1), packed.dtype)


@define("lu_unpack")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    packed, nothing = matrix(LU_data), full([0], 0, LU_data.dtype)
    order = _permutation(packed, LU_pivots) if unpack_pivots else nothing
    if not unpack_data:
        return order, prims.copy(nothing), prims.copy(nothing)
    rows, steps = packed.shape[-2], min_int(*packed.shape[-2:])
    lower = arranging.triangle(prims.narrow(packed, -1, 0, steps), -1, upper=False)
    upper = arranging.triangle(prims.narrow(packed, -2, 0, steps), upper=True)
    return order, lower + arranging.eye(rows, steps, 0, packed.dtype, "torch"), upper


@define("linalg_lu")
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    return lu_unpack(*lu_factor_ex(A, pivot)[:2])


@define("linalg_lu_solve")
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return prims.copy(
            basics.adjoint(lu_solve(LU, pivots, basics.adjoint(B), adjoint=not adjoint))
        )
    require_same_dtype(square(LU), matrix(B))
    pivots = _checked_pivots(LU, pivots)
    return linalg.lu_solve(square(LU), pivots, B, RuntimeError, transposed=adjoint)


@define("lu_solve")
def _old_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return lu_solve(LU_data, LU_pivots, input)


@define("linalg_inv_ex")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    packed, pivots, info = lu_factor_ex(square(A), True, check_errors)
    return lu_solve(packed, pivots, linalg.identity(packed, *packed.shape[-2:])), info


@define("_linalg_solve_ex")
def _solve_with_factors(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> Any:
    packed, pivots, info = lu_factor_ex(square(A), True, check_errors)
    solution = for_either_shape(A, B, lambda b: lu_solve(packed, pivots, b, left=left))
    return solution, detach(packed), pivots, info


@define("linalg_solve_ex")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    return _solve_with_factors(A, B, left=left, check_errors=check_errors)[::3]


@define("linalg_cholesky_ex")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    factor = cholesky_by(linalg.unchecked_cholesky, square(input), upper)
    failure = _first_failure(~(arranging.diagonal(real_part(factor)) > 0))
    return factor, _reported(failure, check_errors)


def _reflect(target: Tensor, packed: Tensor, tau: Tensor, k: Any) -> None:
    """Multiply from the left by the k-th of the reflections that are packed below the diagonal."""
    rows = spread(iota(packed.shape[-2]), after=1)
    direction = prims.where(
        rows > k, prims.narrow(packed, -1, k, 1), prims.cast(rows == k, tau.dtype)
    )
    projected = reductions.total(conjugate(direction) * target, [-2], True)
    prims.write(target, target - direction * spread(at(tau, -1, k), after=2) * projected)


@define("geqrf")
def geqrf(input: Tensor) -> Any:
    return reflections.packed_qr(matrix(input))


@define("ormqr")
def ormqr(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    if not left:
        return prims.copy(
            basics.adjoint(ormqr(input, tau, basics.adjoint(matrix(other)), True, not transpose))
        )
    count, result = tau.shape[-1], prims.copy(matrix(other))
    fits = sizes_equal(matrix(input).shape[:-1], other.shape[:-1])
    fits &= sizes_equal(tau.shape, (*input.shape[:-2], min_int(*input.shape[-2:])))
    require(fits, "the reflections do not fit the matrix")
    weights = conjugate(tau) if transpose else tau
    for_range(count, lambda k: _reflect(result, input, weights, k if transpose else count - 1 - k))
    return result


@define("linalg_householder_product", "orgqr")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    rows, columns = matrix(input).shape[-2:]
    require(tau.ndim == input.ndim - 1, "tau must have one dimension fewer than the input")
    count = tau.shape[-1]
    require((count <= columns) & (columns <= rows), "the reflections do not fit the matrix")
    return ormqr(prims.narrow(input, -1, 0, count), tau, linalg.identity(input, rows, columns))
