"""`np.linalg`. As in NumPy, factorisations are computed in float64 whatever the dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    as_index,
    at,
    imaginary_part,
    known_as,
    real_part,
    spread,
    sqrt,
    squared_size,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.matrices import eigen, linalg, reflections, spectral
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_floats,
    as_number,
    axes_of,
    float_dtype,
    option,
)
from tensorscript.frontend.lib.numpy.math import reductions
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import is_number, max_int, select
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex

# NumPy gives these named tuples no public names.
_ONE = np.ones((1, 1))
_EighResult, _QRResult = type(np.linalg.eigh(_ONE)), type(np.linalg.qr(_ONE))
_EigResult = type(np.linalg.eig(_ONE))
_SlogdetResult, _SVDResult = type(np.linalg.slogdet(_ONE)), type(np.linalg.svd(_ONE))


def _in_doubles(compute: Callable[..., Any], *operands: Tensor, **settings: Any) -> Any:
    dtypes = {float_dtype(x.dtype) for x in operands}
    if "float16" in dtypes:
        raise Raises(TypeError, "array type float16 is unsupported in linalg")
    wide = "complex128" if any(map(is_complex, operands)) else "float64"
    found = compute(*(prims.cast(x, wide) for x in operands), LinAlgError, **settings)
    dtype = "float32" if dtypes <= {"float32", "complex64"} else "float64"

    def narrowed(x: Tensor) -> Tensor:
        return x.each(lambda part: prims.cast(part, dtype))

    return tuple(map(narrowed, found)) if isinstance(found, tuple) else narrowed(found)


@computes(np.linalg.solve)
def _solve(a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        return at(_in_doubles(linalg.solve, a, prims.unsqueeze(b, 1)), -1, 0)
    linalg.require_matrix(b, ValueError)
    return _in_doubles(linalg.solve, a, b)


@computes(np.linalg.inv)
def _inverse(a: Tensor) -> Any:
    return _in_doubles(linalg.inverse, a)


@computes(np.linalg.det)
def _determinant(a: Tensor) -> Any:
    return _in_doubles(linalg.determinant, a)


@computes(np.linalg.slogdet)
def _log_determinant(a: Tensor) -> Any:
    return _SlogdetResult(*_in_doubles(linalg.log_determinant, a))


@computes(np.linalg.cholesky)
def _cholesky(a: Tensor, /, *, upper: Any = False) -> Any:
    if upper:
        return prims.copy(swap_axes(_cholesky(swap_axes(a))))
    return _in_doubles(linalg.cholesky, a)


@computes(np.linalg.qr)
def _qr(a: Tensor, mode: Any = "reduced") -> Any:
    if option(mode, "mode", ("reduced", "complete", "r", "raw")) == "raw":
        linalg.require_matrix(a, LinAlgError)
        packed, weights = _in_doubles(lambda x, _: reflections.packed_qr(x), a)
        return swap_axes(packed), weights
    q, r = _in_doubles(reflections.qr, a, complete=mode == "complete", with_q=mode != "r")
    return r if mode == "r" else _QRResult(q, r)


@computes(np.linalg.eigh)
def _eigh(a: Tensor, UPLO: Any = "L") -> Any:
    upper = option(UPLO, "UPLO", ("L", "U")) == "U"
    return _EighResult(*_in_doubles(spectral.eigh, a, upper=upper))


@computes(np.linalg.eigvalsh)
def _hermitian_eigenvalues(a: Tensor, UPLO: Any = "L") -> Any:
    upper = option(UPLO, "UPLO", ("L", "U")) == "U"
    return _in_doubles(spectral.eigh, a, upper=upper, with_vectors=False)[0]


def _general_eigen(
    a: Tensor, with_vectors: bool, may_be_real: bool, finish: Callable[..., Any]
) -> Any:
    """With `may_be_real`, a real matrix whose eigenvalues are all real gives real results."""
    found = _in_doubles(eigen.eig, a, with_vectors=with_vectors)
    return either(
        may_be_real and not is_complex(a) and all_true(imaginary_part(found[0]) == 0),
        lambda: finish(*map(real_part, found)),
        lambda: finish(*found),
    )


@computes(np.linalg.eig)
def _eig(a: Tensor) -> Any:
    return _general_eigen(
        a, True, installed.EIGENVALUES_MAY_BE_REAL, lambda *both: tuple.__new__(_EigResult, both)
    )


@computes(np.linalg.eigvals)
def _eigenvalues(a: Tensor) -> Any:
    return _general_eigen(a, False, installed.EIGENVALUES_MAY_BE_REAL, lambda values: values)


def narrowest_eigenvalues(a: Any) -> Any:
    """The eigenvalues, as real numbers if they all are real, in every version of NumPy."""
    return _general_eigen(a, False, True, lambda values: values)


@computes(np.linalg.svdvals)
def _singular_values(x: Tensor, /) -> Any:
    return _in_doubles(spectral.singular_values, x)


def _as_read(a: Tensor, hermitian: Any) -> Tensor:
    """Of a matrix that is said to be Hermitian, only the lower triangle counts."""
    return spectral.hermitian(linalg.square(as_floats(a), LinAlgError)) if hermitian else a


@computes(np.linalg.svd)
def _svd(
    a: Tensor, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False
) -> Any:
    a = _as_read(a, hermitian)
    if not compute_uv:
        return _singular_values(a)
    return _SVDResult(*_in_doubles(spectral.svd, a, full=bool(full_matrices)))


def _rounding_share(a: Tensor, dtype: str) -> Any:
    """The share of the largest singular value that rounding alone can explain."""
    return max_int(*a.shape[-2:]) * float(np.finfo(dtype).eps)


@computes(np.linalg.pinv)
def _pseudo_inverse(
    a: Tensor, rcond: Any = None, hermitian: Any = False, *, rtol: Any = 1e-15
) -> Any:
    linalg.require_matrix(a, LinAlgError)
    given = rtol if rcond is None else rcond
    share = _rounding_share(a, float_dtype(a.dtype)) if given is None else as_number(given)
    return _in_doubles(spectral.pseudo_inverse, _as_read(a, hermitian), relative=share)


@computes(np.linalg.matrix_rank)
def _matrix_rank(A: Tensor, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if A.ndim < 2:
        return prims.item(prims.cast(reductions.any_of(A), "int64"))
    values = _singular_values(_as_read(A, hermitian))
    share = _rounding_share(A, values.dtype) if rtol is None else as_number(rtol)
    limits = (share, 0.0) if tol is None else (0.0, as_number(tol))
    return reductions.count_nonzero(spectral.significant(values, *limits), -1)


@computes(np.linalg.lstsq)
def least_squares(a: Tensor, b: Tensor, rcond: Any = None) -> tuple[Tensor, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise Raises(LinAlgError, "the system must be a matrix, with a vector or a matrix")
    check(a.shape[0] == b.shape[0], LinAlgError, "Incompatible dimensions")
    share = _rounding_share(a, "float64") if rcond is None else as_number(rcond) * 1.0
    share = select((share <= 0.0) | (share >= 1.0), float(np.finfo("float64").eps), share)
    ranks = []

    def solved(a: Tensor, b: Tensor, error: linalg.Error) -> tuple[Tensor, ...]:
        x, rank = spectral.least_squares(a, b if b.ndim == 2 else spread(b, after=1), error, share)
        x = x if b.ndim == 2 else at(x, -1, 0)
        misfit = prims.matmul(a, x) - b
        residuals = prims.flatten(reductions.total(squared_size(misfit), 0))
        ranks.append(rank)
        rows, columns = a.shape
        has_residuals = (prims.item(ranks[0]) == columns) & (rows > columns)
        return (
            x,
            prims.narrow(residuals, 0, 0, select(has_residuals, residuals.shape[0], 0)),
            spectral.singular_values(a, error),
        )

    x, residuals, values = _in_doubles(solved, a, known_as(b, [a.shape[0], *b.shape[1:]]))
    return x, residuals, prims.cast(ranks[0], "int32"), values


@computes(np.linalg.matrix_power)
def _matrix_power(a: Tensor, n: Any) -> Any:
    exponent = as_index(n)

    def multiplied() -> Any:
        return either(
            exponent >= 0,
            lambda: linalg.matrix_power(a, exponent, LinAlgError),
            lambda: linalg.matrix_power(_inverse(a), -exponent, LinAlgError),
        )

    # The first power is the array itself.
    return either(exponent == 1, lambda: linalg.square(a, LinAlgError), multiplied)


def _vector_norm_of(x: Tensor, order: Any, axes: list[int]) -> Any:
    if order is None or (order == 2) is True:
        return sqrt(reductions.total(squared_size(x), axes))
    if not is_number(order):
        raise Raises(ValueError, "Invalid norm order for vectors")
    size = abs(x)
    cases: dict[float, Callable[[], Any]] = {
        math.inf: lambda: reductions.largest(size, axes, initial=0),
        -math.inf: lambda: reductions.smallest(size, axes),
        0: lambda: reductions.total(prims.cast(x != 0, size.dtype), axes),
        1: lambda: reductions.total(size, axes),
    }

    def first_fitting(orders: list[float]) -> Any:
        if not orders:
            powers = reductions.total(apply(np.power, size, order), axes)
            return apply(np.power, powers, 1.0 / order).as_kind("array")
        return either(order == orders[0], cases[orders[0]], lambda: first_fitting(orders[1:]))

    return first_fitting(list(cases))


def _matrix_norm_of(x: Tensor, order: Any, axes: list[int]) -> Any:
    option(order, "ord", (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    if order in (None, "fro"):
        return _vector_norm_of(x, None, axes)
    x = prims.permute(x, [*(other for other in range(x.ndim) if other not in axes), *axes])
    if order == "nuc":
        return reductions.total(_singular_values(x), -1)
    sizes = (
        _singular_values(x)
        if abs(order) == 2
        else reductions.total(abs(x), -2 if abs(order) == 1 else -1)
    )
    return reductions.largest(sizes, -1, initial=0) if order > 0 else reductions.smallest(sizes, -1)


@computes(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise Raises(ValueError, "Improper number of dimensions to norm.")
    found = _matrix_norm_of(as_floats(x), ord, axes)
    return reductions.with_kept_axes(found, axes) if keepdims else found


@computes(np.linalg.vector_norm)
def _vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    axes = axes_of(axis, x.ndim)
    found = _vector_norm_of(as_floats(x), ord, axes)
    return reductions.with_kept_axes(found, axes) if keepdims else found


@computes(np.linalg.matrix_norm)
def _matrix_norm(x: Tensor, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@computes(np.linalg.cond)
def _condition(x: Tensor, p: Any = None) -> Any:
    values = _singular_values(x)
    check(values.shape[-1] > 0, LinAlgError, "cond is not defined on empty arrays")
    most, least = at(values, -1, 0), prims.select(values, -1, -1)
    top, bottom = (least, most) if option(p, "p", (None, 2, -2)) == -2 else (most, least)
    return prims.where(bottom == 0, math.inf, top / bottom)
