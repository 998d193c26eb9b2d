"""SciPy's functions agree with SciPy, whether a stand-in or their own Python is compiled."""

import numpy as np
import pytest
from numpy_tables import agree, assert_same, table

import tensorscript as ts

scipy = pytest.importorskip("scipy")


def agree_on(part, snippet):
    agree(f"from scipy import {part} as sp; {snippet}")


SYSTEM = "w = np.outer(z, z) + np.diag(z * z + 1)"


@table(f"""
    {SYSTEM}; sp.solve_triangular(w, z), sp.solve_triangular(w, w, "T", True, True), sp.det(w)
    sp.solve_triangular(a * n, v, lower=True), sp.solve_triangular(ca, v, "C")
    {SYSTEM}; sp.cho_solve(sp.cho_factor(w), z), sp.cho_factor(w, True), sp.cholesky(w), sp.inv(w)
    {SYSTEM}; sp.solve(w, z), sp.solve(w, w, assume_a="pos"), sp.solve(a, v, assume_a="sym")
    sp.lu(wide), sp.lu(a, True), sp.lu_factor(a)
    [sp.lu_solve(sp.lu_factor(ca), v, e) for e in (0, 1, 2)]
    sp.expm(a * k / 30), sp.expm(ca), sp.expm(np.stack([a, a.T]).astype("float32"))
    sp.solve_banded((1, 1), np.outer(v, z), z), sp.solve_banded((2, 0), a, a)
    {SYSTEM}; sp.eigvalsh(w), abs(sp.eigh(a, a @ a.T)[1]), sp.svdvals(wide), sp.qr(wide)
    sp.lstsq(wide, wide[:, 0] + 1), sp.norm(z), sp.norm(m, 1), np.sort(sp.eigvals(a)), sp.pinv(wide)
    sp.inv(np.diag(special[:1] + 1) * s), sp.block_diag(a, v), sp.toeplitz(v)
""")
def test_linalg(snippet):
    agree_on("linalg", snippet)


@table("""
    sp.lfilter([1, 0.5], [2, -0.3, 0.1], wide, 0), sp.lfilter(z, 2, wide), sp.lfilter(v, z, v)
    sp.lfilter(v, [1, 0.5], wide, zi=np.ones((len(wide), 2))), sp.lfilter(v, 1, z, zi=v[:2])
    sos = sp.butter(4, [0.1, 0.3], "band", output="sos"); sp.sosfilt(sos, wide, 0)
    sp.sosfilt(sp.butter(3, 0.2, output="sos"), z, zi=np.ones((2, 2)))
    [sp.convolve(z, v, e) for e in ("full", "same", "valid")], sp.correlate(z, v[:2], "same")
    sp.convolve(wide, a, "same"), sp.correlate(wide, a[:2]), sp.fftconvolve(wide, a, "same")
    sp.convolve2d(wide, a[:2], "same", "symm"), sp.correlate2d(wide, a[:2], "same", "wrap")
    sp.convolve2d(wide, wide[:1], "valid"), sp.convolve2d(a, wide, fillvalue=2)
    sp.filtfilt(*sp.butter(2, 0.3), np.tile(z, 12))
    sp.sosfiltfilt(sp.butter(2, 0.3, output="sos"), np.tile(z, 12))
    sp.find_peaks(x, prominence=1, distance=2)[0], sp.hilbert(z), sp.windows.hann(5) * r
""")
def test_signal(snippet):
    agree_on("signal", snippet)


IMAGE = "u = (abs(wide) * 60).astype('uint8')"


@table(f"""
    sp.gaussian_filter(wide, 1.2), sp.gaussian_filter1d(z, abs(r) + 0.5, order=1, mode="wrap")
    {IMAGE}; sp.gaussian_filter(u * 0 + 100, 1), sp.uniform_filter(u, 3), sp.sobel(u)
    sp.convolve(wide, a[:2], mode="constant", cval=2), sp.correlate(a, wide, mode="mirror")
    sp.uniform_filter1d(x, 4, mode="nearest", origin=1), sp.convolve1d(m, v[:2], 0)
    {IMAGE}; sp.maximum_filter(u, 3), sp.minimum_filter(wide, footprint=[[0, 1], [1, 1]])
    sp.median_filter(wide, 3), sp.median_filter(z, 3), sp.percentile_filter(wide, 30, (6, 5))
""")
def test_ndimage(snippet):
    agree_on("ndimage", snippet)


@table("""
    sp.fft(z), sp.irfft(sp.rfft(wide, axis=0), 5, 0), sp.fft2(wide, workers=2), sp.fftfreq(len(z))
    [sp.dct(z.repeat(2), e) for e in (1, 2, 3, 4)], sp.idct(z, n=4), sp.next_fast_len(abs(k) + 12)
    sp.dctn(wide, norm="ortho"), sp.idst(z, 1), sp.dst(z, norm="ortho"), sp.idst(z, 2, norm="ortho")
""")
def test_fft(snippet):
    agree_on("fft", snippet)


@table("""
    sp.logsumexp(z), sp.logsumexp(wide, 1, keepdims=True), sp.softmax(wide, 1), sp.log_softmax(z)
    sp.gamma(2.5) * x, sp.jv(2, np.linspace(0, 1, 3)) * v, sp.comb(n, 2), sp.factorial(j)
""")
def test_special(snippet):
    agree_on("special", snippet)


@table("""
    sp.norm.pdf(x, r, n), sp.norm.logcdf(x), sp.norm(1, 2).ppf(x), sp.t.sf(z, df=n)
    sp.gamma.logpdf(z, 2.5, scale=2), sp.chi2.cdf(z, 3), sp.beta.pdf(z, 2, 3), sp.expon.cdf(z)
    sp.poisson.pmf(i, 2.5), sp.binom.cdf(i, 8, 0.3), sp.binom.pmf(i, 8, 0.3), sp.lognorm.pdf(z, 0.5)
""")
def test_stats(snippet):
    agree_on("stats", snippet)


@table("""
    [sp.distance.cdist(m, a, e) for e in ("euclidean", "cityblock", "cosine", "chebyshev")]
    sp.distance.squareform(sp.distance.pdist(m, "minkowski", p=3)), sp.distance.euclidean(x, y)
""")
def test_distances(snippet):
    agree_on("spatial", snippet)


@table("""
    sp.brentq(lambda e: e**3 - r, -1, 4, xtol=1e-3), sp.bisect(lambda e, c: e - c, -2, 5, r, 1e-3)
""")
def test_roots(snippet):
    agree_on("optimize", snippet)


@pytest.mark.parametrize("kind", ["csr_matrix", "csr_array", "csc_array"])
def test_sparse_products(kind):
    dense = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4], [5, 0, 0]])
    held = getattr(scipy.sparse, kind)(dense)

    def program(matrix, x):
        y = held @ x
        return matrix.dot(x), matrix.T @ y, y @ matrix, matrix @ np.outer(x, x), held.diagonal()

    assert_same(ts.script(program)(held * 2, np.arange(3)), program(held * 2, np.arange(3)))


@table("""
    sp.quad(lambda e: np.cos(e * r) / e**0.5, 0, 2)[0], sp.trapezoid(x)
""")
def test_quadrature(snippet):
    agree_on("integrate", snippet)


@table("""
    sp.CubicSpline(np.arange(5.0), np.r_[v, r, 1])(x, 1)
""")
def test_splines(snippet):
    agree_on("interpolate", snippet)


def test_a_result_is_a_tuple_with_more_attributes():
    x = np.array([1.0, 2.5, 2.0, 4.0])
    found = ts.script(lambda y: scipy.stats.ttest_1samp(y, 1.0))(x)
    wanted = scipy.stats.ttest_1samp(x, 1.0)
    assert type(found) is type(wanted)
    np.testing.assert_allclose([*found, found.df], [*wanted, wanted.df])


def test_an_array_that_is_written_later_is_no_constant():
    def program(count):
        orders, total = np.zeros(2), 0.0
        for _ in range(count):
            total += scipy.special.gamma(orders + 1).sum()
            orders += 1
        return total

    assert ts.script(program)(4) == program(4)


def test_minimize_names_the_method_that_compiles():
    from scipy import optimize

    with pytest.raises(ts.CompileError, match="its default method"):
        ts.script(lambda x: optimize.minimize(lambda p: (p * p).sum(), x).x)(np.ones(2))
