"""Reductions, statistics, sorting and numerical methods."""

from numpy_tables import agree, table


@table("""
    t.sum(), t.sum((0, 2), keepdims=True), small.sum(), byte.prod(), mask.sum(), i.sum(dtype="int8")
    x.sum(where=mask), np.sum(m, 0, initial=r), s.sum()
    np.sum(r), half.sum(), m.sum(-1, keepdims=flag)
    t.sum(axis=k), t.argmax(k), np.sort(t, k), np.stack([m, m], k), np.expand_dims(m, k)
    m.sum(2)  # cannot run
    m.max(), m.min(0), np.max(m, axis=1, keepdims=True), np.ptp(small), special.max(), mask.max()
    x.max(initial=0), np.min(x, where=mask, initial=9), m.max(1)
    m.argmax(), m.argmin(0), np.argmax(t, 1, keepdims=True), special.argmin(), mask.argmax()
    m.all(), np.any(m > 1, axis=0), mask.all(where=x > 0)
    np.count_nonzero(grid), np.count_nonzero(m, 0)
    m.cumsum(), np.cumprod(m, 0), mask.cumsum(), np.cumulative_sum(m, axis=0, include_initial=True)
    m.mean(), i.mean(), single.mean()
    half.mean(), t.mean((0, 1), keepdims=True), x.mean(where=mask)
    m.std(), m.var(0, ddof=1), np.std(i, ddof=n), single.var(), np.var(m, 1, keepdims=True)
    np.nansum(gaps, 0), np.nanprod(gaps), np.nanmean(gaps, 1)
    np.nanstd(gaps, 0), np.nancumsum(gaps)
    np.nanmax(gaps, 1, initial=np.nan), np.nanmin(gaps, 0, initial=s, where=gaps != 1)
    np.nanmax(gaps, 1), np.nanmin(gaps), np.nanvar(gaps, 1, ddof=1), np.nanmax(i)
    np.nanargmax(gaps, 0), np.nanargmin(gaps)
    np.cumsum(single + 1e6, out=x), np.mean(a * 5, 1, int), np.mean(np.r_[small, 99], dtype="b")
""")
def test_reductions(snippet):
    agree(snippet)


@table("""
    np.median(x), np.median(wide[None], (0, 2)), np.median(i)
    np.median(gaps, 0, keepdims=True), np.median(single)
    np.nanmedian(gaps, 1), np.nanmedian(gaps)
    np.percentile(x, 30), np.percentile(m, [25, 75], axis=0)
    np.quantile(single, 0.5), np.quantile(i, 1.0)
    np.quantile(x, r), np.quantile(m, [0.1], 1, keepdims=True), np.quantile(single, [0.2])
    [np.quantile(i, 0.4, method=name) for name in ("lower", "higher", "nearest", "midpoint")]
    np.nanpercentile(gaps, 40, axis=1), np.percentile(gaps, 40, axis=0)
    np.average(x), np.average(m, 0, abs(x)), np.average(i, weights=j, returned=True)
    np.cov(m, rowvar=False), np.cov(x, y), np.cov(x), np.cov(wide, bias=True), np.cov(m.T, ddof=0)
    np.cov(m.T, aweights=abs(x)), np.cov(x, y, fweights=j + 1, ddof=0)
    np.corrcoef(x, y), np.corrcoef(wide)
    np.histogram(x), np.histogram(i, n + 1, (-5, 5)), np.histogram(x, [-1, 0, 2], weights=y)
    np.histogram(single, 3, density=True), np.histogram2d(x, y, (2, 3))
    np.histogram_bin_edges(x, 3)
    np.histogram(special)
    np.bincount(j), np.bincount(j, x, n) * 1.0, np.bincount(byte)
    np.bincount(i)
    np.quantile(i, [0, 1]), np.median(half * 99 + 6e4), np.histogram2d(x, y, np.array([2, 3]))
""")
def test_statistics(snippet):
    agree(snippet)


@table("""
    np.sort(m, 0), np.sort(special), np.argsort(i, kind="stable"), np.sort(m, None), m.argsort()
    m.sort(); x.sort(); m
    np.partition(z, n)[n], np.sort(np.argpartition(z, -1)[-1:])
    np.lexsort((x, j)), np.lexsort(grid.T)
    np.searchsorted(np.sort(x), z), np.searchsorted(np.sort(j), n, "right")
    np.searchsorted([0, 1], m)
    np.sort(special).searchsorted(other), np.searchsorted(np.sort(special), other, side="right")
    np.searchsorted(x, r, sorter=np.argsort(x)), np.digitize(x, [-1, 0, 1])
    np.digitize(i, [5, 0], True)
    np.unique(i), np.unique(grid, True, True, True), np.unique(other), np.unique(mask)
    np.unique(grid, True, True, True, axis=0), np.unique(grid, axis=1), np.unique_counts(j)
    np.isin(huge, i), np.isin(np.array([2**62 + 1], np.uint64), np.array([2**62]) + n * 0)
    np.isin(i, j), np.isin(grid, [1, n], invert=True), np.union1d(i, j), np.setdiff1d(i, j)
    np.intersect1d(i, j, return_indices=True), np.setxor1d(i, j)
    np.trim_zeros(j), np.trim_zeros(j, "b")
""")
def test_sorting(snippet):
    agree(snippet)


@table("""
    np.diff(x), np.diff(m, 2, 0), np.diff(mask), np.diff(i, prepend=0, append=[1]), np.ediff1d(i, 7)
    np.gradient(x), np.gradient(m, 0.5), np.gradient(i, np.cumsum(abs(x))), np.gradient(t, axis=1)
    np.gradient(x, edge_order=2), np.gradient(m, np.cumsum(abs(x)), axis=0, edge_order=2)
    np.interp(z * 9, x, y, period=r)
    np.trapezoid(x), np.trapezoid(m, x, axis=0), np.trapezoid(i, dx=r)
    np.interp(z, np.sort(x), y), np.interp(r, [0, 1, 2], v, -1, 9)
    np.interp(special, [0, 1], [2, 3])
    [np.convolve(x, z, mode) for mode in ("full", "same", "valid")], np.convolve(i, [1, 2])
    np.convolve(z, special), np.correlate(special, z, "same"), np.correlate(z, other, "full")
    [np.correlate(x, z, mode) for mode in ("full", "same", "valid")], np.correlate(x, v, "same")
    np.unwrap(x * 5), np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n)
    np.polyadd(x, z), np.polysub(i, [1, 2]), np.polymul(j, z), np.polyint(i)
    np.polyval(x, z), np.polyval([1, 2], r), np.polyder(x)
    np.polyfit(x, y, 2), np.polyfit(x, m, 1, w=y)
    np.interp(x, [-1, 0, 1], [-np.inf, 1, np.inf])
    np.linalg.matrix_power(a > 0, n)
    np.linalg.lstsq(a, v, 1), np.linalg.pinv(np.diag(np.float32([1, 1e-8])), rtol=None)
""")
def test_numerical_methods(snippet):
    agree(snippet)
