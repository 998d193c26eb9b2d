"""NumPy's special cases: empty input, overflow in a narrow dtype, and what versions change."""

import numpy as np
import pytest
from numpy_tables import agree, define, interpreted, table

import tensorscript as ts


@table("""
    np.bincount(j, x, n), np.bincount(j, single)
    np.median(t, axis=(0, 2)), np.quantile(t, 0.5, axis=(0, 2)) # raises
    np.nanmedian(t, axis=(0, 2))
    np.partition(x, 3)[3:4], np.argpartition(m, 2, axis=0).shape
    np.polyval(x, y), np.polyval([], i)
    np.put(x, [0], y[4:]); x
    np.put(x, [9], []); np.putmask(y, mask, z[2:]); x, y
    np.place(x, mask, z[2:]); x
    np.fill_diagonal(sq, z[2:]); sq
    np.histogram2d(single, x, 2), np.histogram2d(single, single, 2, [(0, 1), (0, 2)])
    np.histogram2d(x, z) # raises
    np.unique_inverse(s).inverse_indices, np.unique(s, return_inverse=True)
""")
def test_empty_input(snippet):
    agree(snippet)


@table("""
    np.var(half * 300), np.std(half + 20000), np.nanvar(half * 300), np.nanmean(half + 20000)
    np.mean(half + 20000), np.mean(half + 20000, dtype=np.float16), np.var(half), half.std()
    np.quantile(small, 0.3), np.percentile(small, [20, 70], method="midpoint")
    np.median(np.full(n, 1e308))
    np.unwrap(byte)
    np.histogram(np.zeros(n * 10**5), 1, weights=np.full(n * 10**5, 0.1, np.float32))
""")
def test_narrow_dtypes(snippet):
    agree(snippet)


@table("""
    [(value**0.5, 1 / value**0.5) for value in special], special**0.5
    np.mgrid[single[0] : 2 : 0.5, 0:2], np.mgrid[single[0] : 2 : 3j], np.ogrid[0:r:3j, k:n]
    np.mgrid[k:n, 0:2], np.mgrid[r:2:1j], np.mgrid[single[0] : 2]
    low = np.array([-np.inf, -0.0]); low**r, 1 / low**r, low[0] ** r, low ** np.array([r])
    low = np.array([-np.inf, -0.0], "f"); low **= r; low, low[0] ** r, np.power(-np.inf, r)
    low = np.array([-np.inf], "e"); low**r, low**0.5, np.power(low, r), np.power(low, 0.5)
    low = np.array([-np.inf], "e"); low **= r; low
    np.polyder(x, -1) if flag else x
""")
def test_scalar_arithmetic(snippet):
    agree(snippet)


@table("""
    np.piecewise(x, [y.round(), i], [1, lambda part, by: part * by, 3], r)
    np.piecewise(x, mask, [1, 2]), np.piecewise(s, [flag, n], [1, 2]), np.piecewise(s, n, [1, 2])
    np.piecewise(m, m.T[:2] > 0, [1, 2]), np.piecewise(v, [True, False, flag], [7])
    np.dot(x, y, np.zeros(())), np.linalg.multi_dot([x, y], out=np.zeros(()))
    np.fromiter(i, None), np.indices((n, 2), None), np.indices((n, 2), None, True)
    np.angle(mask), np.ix_(x, []), np.ix_(x[:0], ints)
    np.union1d(byte, n), np.union1d(single, r), np.union1d(ints, i), np.union1d(byte, [n])
""")
def test_unusual_arguments(snippet):
    agree(snippet)


@table("""
    np.where(mask, byte, k), np.select([mask], [byte], k)
    np.choose(mask, [byte, k])
    np.maximum.outer(byte, k)
    np.union1d(byte, k)
    np.concatenate([byte, k], axis=None)
    np.cross(m[:, :2], v[:2]) if flag else v
    np.linalg.cross(m[:, :2], v[:2]) if flag else v
    np.linalg.eigvals(a + a.T).dtype, np.linalg.eig(a + a.T)[1].dtype, np.sort(np.roots([1, -n, 0]))
""")
def test_what_depends_on_the_version(snippet):
    agree(snippet)


@table("""
    np.take(m, [7], axis=1)
    np.polyval(x, [1, 2])
    np.histogram2d(single, single)
    np.nanquantile(x, [0.2, 0.5])
    np.nanquantile(i, 1)
    np.ix_(reals)
""")
def test_a_case_that_is_not_kept_is_a_limit_that_handlers_do_not_see(snippet):
    program, calls = define(f"try:\n    {snippet}\nexcept Exception:\n    pass\n0")
    empty = next(call for call in calls if not np.size(call[0]))
    with pytest.raises(ts.LimitError):
        interpreted(program, calls[:2])(*empty)
