"""`torch.linalg`, and its older spellings."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import (
    adjoint,
    all_true,
    at,
    divided,
    known_as,
    maximum,
    same_shape,
    spread,
    squared_size,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range
from tensorscript.frontend.lib.algorithms.matrices import eigen, linalg, reflections, spectral
from tensorscript.frontend.lib.torch.binding.axes import axes_of, choice, full, require, sizes_equal
from tensorscript.frontend.lib.torch.binding.definitions import define, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import (
    convert,
    in_float32,
    require_dtype,
    require_inexact,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    DType,
    Integer,
    NormOrder,
    Operand,
    Real,
)
from tensorscript.frontend.lib.torch.math import binary, reductions, unary
from tensorscript.frontend.lib.torch.tensor import views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite, named
from tensorscript.frontend.staging.dtypes import NUMERIC, real_dtype
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import max_int, to_float
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes, is_complex
from tensorscript.ir.dtypes import COMPLEXES

FAMILY = StandInFamily(order=Order.UNKNOWN)

# A subclass of RuntimeError.
FAILURE: type[Exception] = vars(torch.linalg)["LinAlgError"]
_TAYLOR_TERMS = 14


def matrix(a: Tensor) -> Tensor:
    linalg.require_matrix(a, RuntimeError)
    return require_dtype(a, ("float32", "float64", *COMPLEXES))


def square(a: Tensor) -> Tensor:
    return linalg.square(matrix(a), RuntimeError)


@define("linalg_inv", "inverse")
def inverse(A: Tensor) -> Tensor:
    return linalg.inverse(square(A), FAILURE)


def _solving(a: Tensor, b: Tensor, left: bool, solve: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    require_same_dtype(a, matrix(b))
    return solve(a, b) if left else swap_axes(solve(swap_axes(a), swap_axes(b)))


def _holds_vectors(a: Tensor, b: Tensor) -> Any:
    """Whether right-hand sides are a batch of vectors, by NumPy's old rule."""
    if b.ndim == 1 or b.ndim != a.ndim - 1:
        return b.ndim == 1
    return sizes_equal(a.shape[:-1], b.shape)


def for_either_shape(a: Tensor, b: Tensor, solve: Callable[[Tensor], Tensor]) -> Any:
    return either(
        _holds_vectors(a, b), lambda: at(solve(spread(b, after=1)), -1, 0), lambda: solve(b)
    )


@define("linalg_solve")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    def general(a: Tensor, b: Tensor) -> Tensor:
        return linalg.solve(a, b, FAILURE)

    return for_either_shape(square(A), B, lambda b: _solving(A, b, left, general))


@define("linalg_solve_triangular")
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    def substitute(a: Tensor, b: Tensor) -> Tensor:
        return linalg.solve_triangular(a, b, RuntimeError, upper=upper == left, unit=unitriangular)

    return _solving(square(input), B, left, substitute)


@define("triangular_solve")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    a = swap_axes(square(A)) if transpose else A
    x = solve_triangular(a, input, upper=upper != transpose, unitriangular=unitriangular)
    return x, prims.copy(prims.expand(A, [*x.shape[:-2], *A.shape[-2:]]))


@define("linalg_cholesky", "cholesky")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return cholesky_by(lambda a: linalg.cholesky(a, FAILURE), square(input), upper)


def cholesky_by(lower_factor: Callable[[Tensor], Tensor], a: Tensor, upper: bool) -> Tensor:
    """Either factor. PyTorch's gradient is the same whichever triangle is read."""
    if not upper:
        return lower_factor(a)
    return adjoint(named("cholesky", [a], [], lambda: lower_factor(adjoint(a))))


@define("cholesky_solve")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    return _solve_by_factor(adjoint(square(input2)) if upper else input2, input)


@composite("cholesky_solve")
def _solve_by_factor(a: Tensor, b: Tensor) -> Tensor:
    return solve_triangular(adjoint(a), solve_triangular(a, b, upper=False), upper=True)


@define("cholesky_inverse")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    is_regular = all_true(views.diagonal(square(input), 0, -2, -1) != 0)
    check(is_regular, FAILURE, "cholesky_inverse: the input matrix is singular")
    return cholesky_solve(linalg.identity(square(input), *input.shape[-2:]), input, upper)


@define("linalg_det", "det")
def det(A: Tensor) -> Tensor:
    return linalg.determinant(square(A), RuntimeError)


@define("linalg_slogdet", "slogdet")
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    return linalg.log_determinant(square(A), RuntimeError)


@define("logdet")
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = slogdet(input)
    if is_complex(sign):
        return unary.log(sign) + prims.cast(logarithm, sign.dtype)
    return prims.where(sign < 0, math.nan, logarithm)


@define("linalg_qr")
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    complete = choice("mode", mode, {"reduced": False, "r": False, "complete": True})
    q, r = reflections.qr(matrix(A), FAILURE, complete=complete, with_q=mode != "r")
    return full([0], 0, A.dtype) if mode == "r" else q, r


@define("qr")
def _old_qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    return qr(input, "reduced" if some else "complete")


@define("linalg_eigh")
def eigh(input: Tensor, UPLO: str = "L") -> tuple[Tensor, ...]:
    return spectral.eigh(square(input), FAILURE, upper=_is_upper(UPLO))


def _is_upper(letter: str) -> bool:
    return bool(choice("UPLO", letter.upper(), {"L": False, "U": True}))


@define("linalg_eig")
def eig(input: Tensor) -> tuple[Tensor, ...]:
    return eigen.eig(matrix(input), RuntimeError, with_vectors=True)


@define("linalg_eigvals", "_linalg_eigvals")
def eigvals(input: Tensor) -> Tensor:
    return eigen.eig(matrix(input), RuntimeError, with_vectors=False)[0]


@define("linalg_eigvalsh")
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    return spectral.eigh(square(input), FAILURE, upper=_is_upper(UPLO), with_vectors=False)[0]


@define("linalg_svd")
def svd(A: Tensor, full_matrices: bool = True) -> tuple[Tensor, ...]:
    return spectral.svd(matrix(A), FAILURE, full=full_matrices)


@define("svd")
def _old_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    u, values, vh = svd(input, not (some and compute_uv))
    if not compute_uv:
        u, vh = full(u.shape, 0, u.dtype), full(vh.shape, 0, u.dtype)
    return u, values, prims.copy(adjoint(vh))


@define("linalg_svdvals")
def svdvals(A: Tensor) -> Tensor:
    return spectral.singular_values(matrix(A), FAILURE)


def _rounding_share(a: Tensor) -> Any:
    """The share of the largest singular value that rounding alone can explain."""
    return max_int(*a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def _tolerances(a: Tensor, atol: Any, rtol: Any) -> tuple[Any, Any]:
    """The relative and absolute bounds below which a singular value counts as zero."""
    dtype = real_dtype(a.dtype)
    absolute = convert(0.0 if atol is None else atol, dtype)
    if rtol is None:
        rtol = prims.where(absolute > 0, 0, convert(_rounding_share(a), dtype))
    return spread(convert(rtol, dtype), after=1), spread(absolute, after=1)


@define("linalg_pinv")
def pinv(
    input: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    tolerances = _tolerances(matrix(input), atol, rtol if rcond is None else rcond)
    a = square(input) if hermitian else input
    return spectral.pseudo_inverse(a, FAILURE, *tolerances, is_hermitian=hermitian)


@define("pinverse")
def _old_pinv(input: Tensor, rcond: Real = 1e-15) -> Tensor:
    return pinv(input, rcond)


@define("linalg_matrix_rank")
def matrix_rank(
    input: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    a = spectral.hermitian(square(input)) if hermitian else matrix(input)
    tolerances = _tolerances(a, atol, rtol) if tol is None else _tolerances(a, tol, 0.0)
    return reductions.total(spectral.significant(svdvals(a), *tolerances), [-1])


@define("linalg_lstsq")
def lstsq(input: Tensor, b: Tensor, rcond: Real | None = None, *, driver: str | None = None) -> Any:
    """Least squares. Every driver gives the shortest solution: they differ in what they report."""
    require_same_dtype(input, b)
    reports = {"gelsy": (True, False), "gelsd": (True, True), "gelss": (True, True)}
    has_rank, has_values = choice("driver", driver or "gelsy", reports | {"gels": (False, False)})
    rows, columns = matrix(input).shape[-2:]
    require(input.ndim - b.ndim in (0, 1), "b must have the dimensions of the input, or one fewer")
    fields = vars(torch.return_types)["linalg_lstsq"]
    share = _rounding_share(input) if rcond is None else to_float(rcond)

    def solved(rhs: Tensor, is_vector: bool) -> Any:
        if rhs.ndim < input.ndim:
            # PyTorch broadcasts the batch against the leading sizes of `b`, its rows included.
            broadcast_shapes([input.shape[:-2], rhs.shape[:-1]], RuntimeError)
        require(rhs.shape[-2] == rows, "the input and b must have the same number of rows")
        batch = broadcast_shapes([input.shape[:-2], rhs.shape[:-2]], RuntimeError)
        sides = known_as(rhs, [*rhs.shape[:-2], rows, rhs.shape[-1]])
        a, sides = (prims.expand(it, [*batch, *it.shape[-2:]]) for it in (input, sides))
        x, rank = spectral.least_squares(a, sides, FAILURE, share)
        if not same_shape(batch, input.shape[:-2]):
            rank = matrix_rank(input, rtol=rcond)
        nothing = full([0], 0, x.parts()[0].dtype)

        def misses() -> Tensor:
            return reductions.total(squared_size(prims.matmul(input, x) - rhs), [-2])

        is_determined = (rows > columns) & (has_values or not has_rank) & all_true(rank == columns)
        return (
            at(x, -1, 0) if is_vector else x,
            either(is_determined, misses, lambda: nothing),
            rank if has_rank else full([0], 0, "int64"),
            svdvals(detach(input)) if has_values else full([0], 0, nothing.dtype),
        )

    return either(
        _holds_vectors(input, b),
        lambda: fields(solved(spread(b, after=1), True)),
        lambda: fields(solved(b, False)),
    )


@define("linalg_matrix_power", "matrix_power")
def matrix_power(input: Tensor, n: Integer) -> Any:
    a = linalg.square(require_dtype(input, NUMERIC), RuntimeError)
    base = either(n < 0, lambda: inverse(a), lambda: a)
    return linalg.matrix_power(base, abs(n), RuntimeError)


@define("linalg_matrix_exp", "matrix_exp")
@in_float32
def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential: a Taylor series of the matrix halved until small, then squared."""
    a = square(input).each(lambda part: prims.cast(part, "float64"))
    sums = unary.nan_to_num(prims.reduce(abs(a), "add", [-1]), 0.0, 0.0)
    largest = maximum(prims.reduce(sums, "max", range(a.ndim - 1)), 0)
    halvings = unary.ceil(unary.log2(largest + 0.5)) + 1
    small, one = divided(a, unary.exp2(halvings)), linalg.identity(a, *a.shape[-2:])
    result = prims.copy(one)

    def add_term(done: Any) -> None:
        prims.write(result, one + prims.matmul(small, result) / (_TAYLOR_TERMS - done))

    for_range(_TAYLOR_TERMS, add_term)
    count = prims.item(prims.cast(halvings, "int64"))
    for_range(count, lambda _: prims.write(result, prims.matmul(result, result)))
    return prims.cast(result, input.dtype)


def _norm_of_last_two(a: Tensor, order: Any) -> Tensor:
    if order == "fro":
        return reductions.vector_norm(a, 2, [-2, -1])
    if order == "nuc":
        return reductions.total(svdvals(a), [-1])
    require(not isinstance(order, str) and abs(order) in (1, 2, math.inf), "unknown order of norm")
    if abs(order) == 2:
        sizes = svdvals(a)
    else:
        sizes = reductions.total(abs(a), [-2 if abs(order) == 1 else -1])

    def extreme() -> Tensor:
        if order > 0:
            return maximum(prims.reduce(sizes, "max", [-1]), 0)
        return reductions.extreme(sizes, "min", [-1])

    return named("extreme_over", [sizes], [1 << sizes.ndim - 1], extreme)


@define("linalg_matrix_norm")
def matrix_norm(
    input: Tensor,
    ord: NormOrder = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    require(len(dim) == 2 and input.ndim >= 2, "a matrix norm needs two dims")
    a = views.movedim(prims.cast(require_inexact(input), dtype or input.dtype), dim, [-2, -1])
    result = _norm_of_last_two(a, ord)
    for axis in sorted(axes_of(input, dim)) if keepdim else ():
        result = prims.unsqueeze(result, axis)
    return result


@define("linalg_norm")
def norm(
    input: Tensor,
    ord: NormOrder | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    count = input.ndim if dim is None else len(dim)
    require(count in (1, 2) or (ord is None and dim is None), "norm needs one or two dims")
    if ord is not None and (count == 2 or isinstance(ord, str)):
        return matrix_norm(input, ord, dim or (0, 1), keepdim, dtype=dtype)
    return reductions.vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@define("norm")
@stands_for(torch.norm)
def _old_norm(
    input: Tensor,
    p: NormOrder | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    if p == "nuc":
        return norm(input, p, dim, keepdim, dtype=dtype)
    require(p == "fro" or not isinstance(p, str), "unknown order of norm")
    return reductions.vector_norm(
        input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype
    )


@define("dist")
def dist(input: Tensor, other: Tensor, p: Real = 2) -> Tensor:
    return reductions.vector_norm(binary.sub(input, other), p)


@define("linalg_cond")
def cond(input: Tensor, p: NormOrder | None = None) -> Tensor:
    if p not in (None, 2, -2):
        return matrix_norm(input, p) * matrix_norm(inverse(input), p)
    values = svdvals(input)
    ends = prims.select(values, -1, 0), prims.select(values, -1, -1)
    return ends[1] / ends[0] if p == -2 else ends[0] / ends[1]
