"""`scipy.linalg`, over NumPy's factorisations. No argument is overwritten."""

from typing import Any

import numpy as np
import scipy.linalg as sl
from numpy.linalg import LinAlgError

from tensorscript.frontend.lib.algorithms.matrices import linalg
from tensorscript.frontend.lib.scipy.arguments import inexact, twin, unsupported
from tensorscript.frontend.staging.memory_notes import Order, note_result
from tensorscript.frontend.staging.registry import call, foldable, from_source

foldable(sl)

# The numerator of Padé's approximation of degree 13, and the largest norm at which it is exact.
_PADE = (
    *(64764752532480000.0, 32382376266240000.0, 7771770303897600.0, 1187353796428800.0),
    *(129060195264000.0, 10559470521600.0, 670442572800.0, 33522128640.0, 1323241920.0),
    *(40840800.0, 960960.0, 16380.0, 182.0, 1.0),
)
_PADE_NORM = 5.371920351148152
_MOST_UNROLLED = 6


def _from_lapack(x: Any) -> Any:
    """A new array, which SciPy lays out by rows or by columns."""
    note_result(x, Order.UNKNOWN if x.ndim > 1 else Order.C, [])
    return x


@from_source
def _checked(check_finite: bool, *arrays: Any) -> tuple[Any, ...]:
    found = inexact(*arrays)
    for x in found:
        if check_finite and not np.isfinite(x).all():
            raise ValueError("array must not contain infs or NaNs")
    return found


@from_source
def _square(a: Any) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected square matrix")
    return a


@from_source
def _hermitian(a: Any, lower: bool) -> Any:
    """The matrix of which `a` holds one triangle."""
    mask = np.tri(a.shape[-1], dtype=bool)
    return np.where(mask if lower else mask.T, a, a.mT.conj())


@from_source
def _transposed(a: Any, trans: Any) -> Any:
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else a.mT.conj()


@from_source
def _substituted(a: Any, b: Any, lower: bool, unit: bool = False) -> Any:
    columns = b[:, None] if b.ndim == 1 else b
    x: Any = linalg.solve_triangular(a, columns, ValueError, upper=not lower, unit=unit)
    return x[..., 0] if b.ndim == 1 else x


@twin(sl.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _checked(check_finite, a, b)
    if not unit_diagonal and b.size > 0 and (np.linalg.diagonal(_square(a)) == 0).any():
        raise LinAlgError("singular matrix")
    is_lower = bool(lower) == (trans in (0, "N"))
    return _from_lapack(_substituted(_transposed(a, trans), b, is_lower, bool(unit_diagonal)))


@twin(sl.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = _checked(check_finite, a, b)
    a = _square(a)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    if assume_a in ("her", "hermitian") or (assume_a in ("sym", "symmetric") and np.isrealobj(a)):
        a = _hermitian(a, lower)
    elif assume_a not in (None, "gen", "general"):
        unsupported("this value of `assume_a`")
    if transposed and np.iscomplexobj(a):
        unsupported("`transposed` with complex numbers")
    return _from_lapack(np.linalg.solve(a.mT if transposed else a, b))


@twin(sl.inv)
def _inverse(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _from_lapack(np.linalg.inv(_square(*_checked(check_finite, a))))


@twin(sl.det)
def _determinant(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = _square(*_checked(check_finite, a))
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64), copy=False))


@twin(sl.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return _from_lapack(np.linalg.cholesky(_square(*_checked(check_finite, a)), upper=not lower))


@twin(sl.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The other triangle keeps what the matrix had there."""
    factor = _cholesky(a, lower, check_finite=check_finite)
    mask = np.tri(factor.shape[-1], dtype=bool)
    return _from_lapack(np.where(mask if lower else mask.T, factor, *inexact(a))), lower


@twin(sl.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, b = _checked(check_finite, c_and_lower[0], b)
    left = c if c_and_lower[1] else c.mT.conj()
    return _from_lapack(_substituted(left.mT.conj(), _substituted(left, b, True), False))


@twin(sl.lu_factor)
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    packed, pivots = linalg.lu(*_checked(check_finite, a))
    return _from_lapack(packed), pivots - 1


@from_source
def _row_order(pivots: Any, count: int) -> Any:
    if pivots.ndim > 1:
        unsupported("a batch of LU factorisations")
    order = np.arange(count, dtype=np.int32)
    for row in range(len(pivots)):
        order[row], order[pivots[row]] = order[pivots[row]], order[row]
    return order


@twin(sl.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed, b = inexact(lu_and_piv[0], *_checked(check_finite, b))
    if len(packed) != len(b):
        raise ValueError("Shapes of lu and b are incompatible")
    order, a = _row_order(np.asarray(lu_and_piv[1]), len(b)), _transposed(packed, trans)
    if trans == 0:
        return _from_lapack(_substituted(a, _substituted(a, b[order], True, True), False))
    x = np.empty_like(b)
    x[order] = _substituted(a, _substituted(a, b, True), False, True)
    return _from_lapack(x)


@twin(sl.lu)
def _lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    packed, pivots = _lu_factor(a, check_finite=check_finite)
    rows, steps = len(packed), len(pivots)
    places = np.argsort(_row_order(pivots, rows)).astype(np.int32)
    lower = np.tril(packed[:, :steps], -1) + np.eye(rows, steps, dtype=packed.dtype)
    upper = _from_lapack(np.triu(packed[:steps]))
    if permute_l:
        return _from_lapack(lower[places]), upper
    permutation = places if p_indices else np.eye(rows, dtype=packed.real.dtype)[places]
    return permutation, _from_lapack(lower), upper


@twin(sl.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Elimination with partial pivoting, in LAPACK's layout: a[i, j] is band[top + i - j, j]."""
    (below, above), (ab, b) = l_and_u, _checked(check_finite, ab, b)
    size, top = ab.shape[1], below + above
    if size != len(b) or top + 1 != len(ab):
        raise ValueError("the shapes of ab and b do not fit the numbers of diagonals")
    # Zeros beyond the last row and column give every step the same shape.
    band = np.zeros((size + top, top + below + 1), ab.dtype).T
    x = np.zeros((size + top, *b.shape[1:]), b.dtype)
    band[below:, :size], x[:size] = ab, b
    rows, columns = _offsets(below), _offsets(top)
    for i in rows:
        band[top + i, max(size - i, 0) :] = 0
    for k in range(size):
        best, largest = 0, abs(band[top, k])
        for i in rows:
            if abs(band[top + i, k]) > largest:
                best, largest = i, abs(band[top + i, k])
        if largest == 0:
            raise LinAlgError("singular matrix")
        if best:
            x[k], x[k + best] = x[k + best].copy(), x[k].copy()
            for j in range(top + 1):
                here, there = (top - j, k + j), (top + best - j, k + j)
                band[here], band[there] = band[there], band[here]
        for i in rows:
            factor = band[top + i, k] / band[top, k]
            x[k + i] -= factor * x[k]
            for j in columns:
                band[top + i - j, k + j] -= factor * band[top - j, k + j]
    for k in range(size - 1, -1, -1):
        rest = x[k]
        for j in columns:
            rest = rest - band[top - j, k + j] * x[k + j]
        x[k] = rest * (1 / band[top, k])
    return _from_lapack(x[:size].copy())


def _offsets(count: Any) -> Any:
    """From 1 to `count`. A loop over a few is unrolled."""
    is_few = isinstance(count, int) and count <= _MOST_UNROLLED
    return tuple(range(1, count + 1)) if is_few else call(range, 1, count + 1)


@twin(sl.expm)
def _exponential(A: Any) -> Any:
    """Padé's approximation for the matrix halved until it is small, which is then squared."""
    given = np.asarray(A)
    a = _square(given if given.dtype.kind in "fc" else given.astype(float))
    if a.ndim == 2:
        return _exponential_of_one(*inexact(a))
    (found,) = inexact(a.copy())
    for place in np.ndindex(a.shape[:-2]):
        found[place] = _exponential_of_one(found[place])
    return found


@from_source
def _exponential_of_one(a: Any) -> Any:
    norm = np.abs(a).sum(axis=0).max(initial=0)
    if not np.isfinite(norm):
        return np.full_like(a, np.nan)
    halvings = int(np.ceil(np.log2(norm / _PADE_NORM))) if norm > _PADE_NORM else 0
    small, one, c = a * 0.5**halvings, np.eye(len(a), dtype=a.dtype), _PADE
    second = small @ small
    fourth = second @ second
    sixth = fourth @ second
    odd = sixth @ (c[13] * sixth + c[11] * fourth + c[9] * second)
    odd = small @ (odd + c[7] * sixth + c[5] * fourth + c[3] * second + c[1] * one)
    even = sixth @ (c[12] * sixth + c[10] * fourth + c[8] * second)
    even = even + c[6] * sixth + c[4] * fourth + c[2] * second + c[0] * one
    found = np.linalg.solve(even - odd, even + odd)
    for _ in range(halvings):
        found = found @ found
    return found


@twin(sl.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    if type != 1 or subset_by_value is not None:
        unsupported("`type` or `subset_by_value`")
    matrices = _checked(check_finite, a) if b is None else _checked(check_finite, a, b)
    a = _hermitian(_square(matrices[0]), lower)
    if b is not None:
        left = np.linalg.cholesky(_hermitian(matrices[1], lower))
        a = _substituted(left, _substituted(left, a, True).mT.conj(), True)
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else subset_by_index
    if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise ValueError("Requested eigenvalue indices are not valid.")
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., first : last + 1]
    values, vectors = np.linalg.eigh(a)
    vectors = vectors if b is None else _substituted(left.mT.conj(), vectors, False)
    return values[..., first : last + 1], _from_lapack(vectors[..., first : last + 1].copy())


@twin(sl.eig)
def _eig(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    values, vectors = np.linalg.eig(_square(*_checked(check_finite, a)))
    is_real = np.isrealobj(a) and not values.imag.any()
    return values + 0j, _from_lapack((vectors.real if is_real else vectors).copy())


@twin(sl.eigvals)
def _eigenvalues(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.eigvals(_square(*_checked(check_finite, a))) + 0j


@twin(sl.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (a,) = _checked(check_finite, a)
    if not compute_uv:
        return np.linalg.svdvals(a)
    left, values, right = np.linalg.svd(a, full_matrices)
    return left, values, right


@twin(sl.qr)
def _qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        unsupported("this `mode`")
    q, r = np.linalg.qr(
        _checked(check_finite, a)[0], "reduced" if mode == "economic" else "complete"
    )
    return (_from_lapack(r),) if mode == "r" else (_from_lapack(q), _from_lapack(r))


@twin(sl.lstsq)
def _least_squares(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _checked(check_finite, a, b)
    share = float(np.finfo(a.dtype).eps) if cond is None else cond
    x, residues, rank, values = np.linalg.lstsq(a, b, share)
    return x, residues[0] if b.ndim == 1 and len(residues) else residues, int(rank), values


@twin(sl.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = np.asarray_chkfinite(a) if check_finite else np.asarray(a)
    if (
        a.ndim == 2
        and a.dtype.kind in "fc"
        and axis is None
        and not keepdims
        and ord in (1, np.inf)
    ):
        # LAPACK takes a matrix that lies in just one order.
        is_lapacks = min(a.shape) > 1 and a.flags.forc
        return float(np.linalg.norm(a, ord)) if is_lapacks else np.linalg.norm(a, ord)
    if (
        a.ndim > 1
        or a.dtype.kind not in "fc"
        or axis is not None
        or keepdims
        or ord not in (None, 2)
    ):
        return np.linalg.norm(a, ord, axis, keepdims)
    found = np.linalg.norm(a)
    if a.size == 0 or a.ndim == 0:
        return found
    # BLAS scales a vector whose squares leave the range, and gives a number of Python's.
    if not 1e-15 < found < 1e15 and 0 < (largest := np.abs(a).max()) < np.inf:
        found = np.linalg.norm(a / largest) * largest
    return float(found)


@twin(sl.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    column = np.atleast_1d(c)
    row = column.conj() if r is None else np.atleast_1d(r)
    if column.ndim > 1 or row.ndim > 1:
        unsupported("a batch of matrices")
    values = np.concatenate([row[:0:-1], column])
    return values[np.arange(len(column))[:, None] - np.arange(len(row)) + (len(row) - 1)]


@twin(sl.circulant)
def _circulant(c: Any) -> Any:
    return _toeplitz(c, np.roll(np.asarray(c)[::-1], 1))


@twin(sl.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    column = np.ravel(c)
    row = np.zeros_like(column) if r is None else np.ravel(r)
    return np.concatenate([column, row[1:]])[np.arange(len(column))[:, None] + np.arange(len(row))]
