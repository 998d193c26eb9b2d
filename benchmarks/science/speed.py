"""Times SciPy's stand-ins beside SciPy: `python benchmarks/science/speed.py [WORD...]`."""

import sys
import timeit

import numpy as np
from scipy import fft, integrate, linalg, ndimage, signal, sparse, special
from scipy.spatial import distance

import tensorscript as ts

random = np.random.default_rng(0)
X, IMAGE = random.random(100_000), random.random((400, 400))
BANDS = np.array([[1.0], [4.0], [1.0]]) + np.zeros(len(X))
SPARSE = sparse.random_array((len(X), len(X)), density=1e-4, format="csr", rng=0)
B, A = signal.butter(4, 0.1)
SECTIONS = signal.butter(8, 0.1, output="sos")
CASES = {
    "ndtr": (lambda x: special.ndtr(x * 8 - 4), X),
    "ndtri": (lambda x: special.ndtri(x), X),
    "log_ndtr": (lambda x: special.log_ndtr(x * 8 - 4), X),
    "gamma": (lambda x: special.gamma(x * 20), X),
    "gammaln": (lambda x: special.gammaln(x * 20), X),
    "digamma": (lambda x: special.digamma(x * 20), X),
    "betaln": (lambda x: special.betaln(x * 20, x + 2), X),
    "j0": (lambda x: special.j0(x * 20), X),
    "i0e": (lambda x: special.i0e(x * 20), X),
    "gammainc": (lambda x: special.gammainc(3.5, x * 10), X[:20_000]),
    "betainc": (lambda x: special.betainc(3.5, 6.2, x), X[:20_000]),
    "gammaincinv": (lambda x: special.gammaincinv(3.5, x), X[:5_000]),
    "logsumexp": (lambda m: special.logsumexp(m, axis=1), IMAGE),
    "lfilter": (lambda x: signal.lfilter(B, A, x), X),
    "lfilter FIR": (lambda x: signal.lfilter(x[:101], 1.0, x), X),
    "sosfilt": (lambda x: signal.sosfilt(SECTIONS, x), X),
    "convolve": (lambda x: signal.convolve(x, x[:31], "same"), X),
    "fftconvolve": (lambda x: signal.fftconvolve(x, x[:2000]), X),
    "convolve2d": (lambda m: signal.convolve2d(m, m[:5, :5], "same"), IMAGE),
    "gaussian_filter": (lambda m: ndimage.gaussian_filter(m, 2.0), IMAGE),
    "uniform_filter": (lambda m: ndimage.uniform_filter(m, 5), IMAGE),
    "maximum_filter": (lambda m: ndimage.maximum_filter(m, 5), IMAGE),
    "median_filter": (lambda m: ndimage.median_filter(m, 3), IMAGE),
    "wide median_filter": (lambda m: ndimage.median_filter(m, 7), IMAGE[:100]),
    "dct": (lambda m: fft.dct(m), IMAGE),
    "solve_triangular": (lambda m: linalg.solve_triangular(m, m[0], unit_diagonal=True), IMAGE),
    "lu_solve": (lambda m: linalg.lu_solve(linalg.lu_factor(m), m[0]), IMAGE),
    "expm": (lambda m: linalg.expm(m), IMAGE[:100, :100].copy()),
    "solve_banded": (lambda x: linalg.solve_banded((1, 1), BANDS, x), X),
    "csr": (lambda x: SPARSE @ x, X),
    "cdist": (lambda m: distance.cdist(m, m), IMAGE[:, :10].copy()),
    "quad": (lambda x: integrate.quad(lambda t: np.sin(t * x) / t**0.5, 0, 9)[0], 3.0),
}


def least(function, argument):
    return min(timeit.repeat(lambda: function(argument), number=1, repeat=20)) * 1e3


def main(measure=least):
    for name, (function, argument) in CASES.items():
        if not sys.argv[1:] or name in sys.argv[1:]:
            compiled = ts.compile(function, [(argument,)])
            np.testing.assert_allclose(compiled(argument), function(argument), 1e-7, 1e-9)
            theirs, ours = measure(function, argument), measure(compiled, argument)
            print(f"{name:20} {theirs:8.3f} ms {ours:8.3f} ms {theirs / ours:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
