"""Small programs as scientists write them, with SciPy. Each takes two vectors and a matrix."""

import numpy as np
from scipy import (
    constants,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.spatial import distance

LAPLACIAN = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(8, 8), format="csr")
PRIOR = stats.gamma(2.0, scale=1.5)
KNOTS = np.linspace(-4, 4, 9)
CURVE = interpolate.CubicSpline(KNOTS, np.sin(KNOTS))
TABLE = interpolate.interp1d(KNOTS, np.cos(KNOTS), bounds_error=False, fill_value=0.0)


def standard_scores(x, y, m):
    return stats.zscore(m), stats.zscore(x, ddof=1)


def shape_of_a_sample(x, y, m):
    return stats.skew(x), stats.kurtosis(m), stats.sem(x), stats.gmean(abs(x)), stats.iqr(x)


def two_samples(x, y, m):
    found = stats.ttest_ind(x, y, equal_var=False)
    return found.statistic, found.pvalue


def one_sample(x, y, m):
    t, p = stats.ttest_1samp(x, 0.1)
    return t, p, stats.ttest_rel(x, y).pvalue


def correlation(x, y, m):
    r, p = stats.pearsonr(x, y)
    return r, p


def rank_correlation(x, y, m):
    return stats.rankdata(x.round(1)), stats.spearmanr(x, y).statistic


def regression(x, y, m):
    fit = stats.linregress(x, y)
    return fit.slope, fit.intercept, fit.rvalue, fit.stderr


def information(x, y, m):
    return stats.entropy(abs(x)), stats.entropy(abs(x), abs(y), base=2)


def robust_spread(x, y, m):
    return stats.median_abs_deviation(x), stats.trim_mean(x, 0.1)


def analysis_of_variance(x, y, m):
    return stats.f_oneway(x, y, m[0]).pvalue


def confidence_interval(x, y, m):
    return stats.t.interval(0.95, len(x) - 1, loc=x.mean(), scale=x.std())


def log_posterior(x, y, m):
    return stats.norm.logpdf(x, y.mean(), 2.0).sum() + PRIOR.logpdf(abs(y)).sum() + PRIOR.mean()


def black_scholes(x, y, m):
    spot, time = 100 + x, abs(y) + 0.1
    d = (np.log(spot / 100) + 0.07 * time) / (0.2 * np.sqrt(time))
    return spot * stats.norm.cdf(d) - 100 * stats.norm.cdf(d - 0.2 * np.sqrt(time))


def gaussian_density(x, y, m):
    return stats.multivariate_normal.logpdf(m, np.zeros(3), m.T @ m)


def seeded_draws(x, y, m):
    return stats.norm.rvs(1, 2, size=len(x), random_state=3)


def areas(x, y, m):
    t = np.cumsum(abs(y))
    total = integrate.cumulative_trapezoid(x, t, initial=0)
    return integrate.trapezoid(x, t), integrate.simpson(x, x=t), integrate.simpson(m, dx=0.1), total


def quadrature(x, y, m):
    return integrate.quad(lambda t, a: np.exp(-a * t * t), 0, 2, args=(abs(x[0]),))[0]


def improper_integral(x, y, m):
    return integrate.quad(lambda t: np.exp(-abs(x[0]) * t) / np.sqrt(t), 0, np.inf)[0]


def fixed_quadrature(x, y, m):
    return integrate.fixed_quad(lambda t: np.sin(t * x[0]), 0, 1, n=6)[0]


def predator_and_prey(x, y, m):
    def rates(t, z):
        return [z[0] * (1 - z[1]), z[1] * (z[0] - 1)]

    return integrate.solve_ivp(rates, (0, 3), abs(x[:2]), t_eval=np.linspace(0, 3, 5)).y


def kepler(x, y, m):
    return optimize.newton(lambda e: e - 0.3 * np.sin(e) - x[0], 0.5, lambda e: 1 - 0.3 * np.cos(e))


def secant(x, y, m):
    return optimize.newton(lambda e: e**3 + e - x[0], 0.5)


def implied_rate(x, y, m):
    return optimize.brentq(lambda r: (abs(x) / (1 + r) ** np.arange(len(x))).sum() - 9, -0.9, 90)


def best_scale(x, y, m):
    return optimize.minimize_scalar(lambda s: ((x * s - y) ** 2).sum()).x


def best_bounded_scale(x, y, m):
    return optimize.minimize_scalar(lambda s: abs(x * s - y).sum(), bounds=(-2, 2)).x


def simplex(x, y, m):
    def loss(p):
        return ((p[0] * x + p[1] - y) ** 2).sum()

    return optimize.minimize(loss, [1.0, 0.5], method="Nelder-Mead").x


def linear_table(x, y, m):
    return interpolate.interp1d(np.sort(x), y, fill_value="extrapolate")(m[:, 0])


def global_tables(x, y, m):
    return TABLE(x), CURVE(x), CURVE(y[0], 1)


def spline(x, y, m):
    return interpolate.CubicSpline(np.sort(x), y)(m[:, 0])


def monotone_spline(x, y, m):
    return interpolate.PchipInterpolator(np.sort(x), y)(m[:, 0])


def neighbours(x, y, m):
    return distance.cdist(m, m[:4]).argmin(axis=1), distance.cosine(x, y), distance.cityblock(x, y)


def distance_table(x, y, m):
    return spatial.distance_matrix(m, m), distance.mahalanobis(m[0], m[1], np.eye(3))


def gaussian_process(x, y, m):
    kernel = np.exp(-distance.squareform(distance.pdist(x[:, None], "sqeuclidean")))
    factor = linalg.cho_factor(kernel + 0.1 * np.eye(len(x)), lower=True)
    return y @ linalg.cho_solve(factor, y) + 2 * np.log(np.diag(factor[0])).sum()


def markov_chain(x, y, m):
    rates = abs(m[:3])
    return linalg.expm(rates - np.diag(rates.sum(1))), linalg.null_space(m[:2]) ** 2


def conjugate_gradients(x, y, m):
    guess, residual = np.zeros(8), x[:8].copy()
    direction = residual.copy()
    while (size := residual @ residual) > 1e-20:
        image = LAPLACIAN @ direction
        guess += size / (direction @ image) * direction
        residual -= size / (direction @ image) * image
        direction = residual + residual @ residual / size * direction
    return guess


def smoothing(x, y, m):
    return signal.savgol_filter(x, 7, 2), signal.medfilt(x, 5)


def detrending(x, y, m):
    return signal.detrend(x), signal.detrend(m, axis=0, type="constant")


def spectrum(x, y, m):
    return signal.welch(x, fs=100, nperseg=8)


def periodogram(x, y, m):
    return signal.periodogram(x, 10.0)


def peaks(x, y, m):
    return signal.find_peaks(x, height=0)[0], signal.argrelextrema(x, np.greater)


def resampling(x, y, m):
    return signal.resample(x, 10), abs(fft.fftshift(fft.fft(x * signal.get_window("hann", len(x)))))


def edges(x, y, m):
    smooth = ndimage.gaussian_filter(m, 1.0)
    return np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1)), ndimage.laplace(m)


def morphology(x, y, m):
    return ndimage.binary_dilation(m > 0.5), ndimage.grey_opening(m, size=2)


def planck(x, y, m):
    energy = constants.h * constants.c / (constants.k * (300 + x) * 1e-5)
    return energy**3 / special.expm1(energy) * constants.value("Boltzmann constant")


def mixture(x, y, m):
    logits = -0.5 * (x[:, None] - m[0]) ** 2
    return special.logsumexp(logits, axis=1, b=special.softmax(m[1])), special.sinc(x)


def particles(x, y, m):
    state = np.zeros(len(m), [("position", "f8", 3), ("velocity", "f8", 3), ("alive", "?")])
    state["position"], state["alive"] = m, m[:, 0] > 0
    for body in state:
        body["velocity"] -= body["position"] * 0.1
    return state[state["alive"]]["velocity"]


def numpy_odds_and_ends(x, y, m):
    fit = np.polynomial.polynomial.polyfit(x, y, 2)
    return np.polynomial.polynomial.polyval(y, fit), np.poly(x[:3]), np.poly1d(fit)(y)


def go_fast(x, y, m):
    trace = 0.0
    for i in range(3):
        trace += np.tanh(m[i, i])
    return m + trace


def azimuthal_average(x, y, m):
    radius = np.hypot(x, y)
    return np.histogram(radius, 5, weights=m[:, 0])[0] / np.maximum(np.histogram(radius, 5)[0], 1)


def mandelbrot(x, y, m):
    rows, columns = np.mgrid[0 : len(x), 0:3]
    c = x[rows] + m[rows, columns] * 1j
    counts, z = np.zeros(c.shape, np.int64), np.zeros(c.shape, np.complex128)
    rows.shape = columns.shape = c.shape = z.shape = c.size
    for step in range(8):
        np.multiply(z, z, z)
        np.add(z, c, z)
        gone = abs(z) > 2
        counts[rows[gone], columns[gone]] = step + 1
        np.logical_not(gone, gone)
        z, c, rows, columns = z[gone], c[gone], rows[gone], columns[gone]
    return counts


def vertical_advection(x, y, m):
    upper, right = np.ndarray(m.shape, dtype=m.dtype), np.ndarray(m.shape, dtype=m.dtype)
    upper[:, 0], right[:, 0] = x / 4, y / 4
    for k in range(1, 3):
        divided = 1.0 / (9 - upper[:, k - 1] * m[:, k])
        upper[:, k], right[:, k] = x * divided, (y - right[:, k - 1] * m[:, k]) * divided
    return right


def stockham(x, y, m):
    i, j = np.mgrid[0:2, 0:2]
    transform, found = np.exp(-1j * np.pi * i * j), x[:8] + 0j
    for stage in range(3):
        parts = np.transpose(np.reshape(found, (2**stage, 2, 2 ** (2 - stage))), (1, 0, 2))
        ii, jj = np.mgrid[0:2, 0 : 2**stage]
        turns = np.repeat(np.exp(-1j * np.pi * ii * jj / 2**stage)[..., None], 2 ** (2 - stage), 2)
        found[:] = np.reshape(transform @ np.reshape(parts * turns, (2, 4)), (8,))
    return found


def monthly_means(x, y, m):
    days = np.datetime64("2024-01-20") + np.arange(len(x)) * 3
    months, which = np.unique(days.astype("datetime64[M]"), return_inverse=True)
    return months.astype(int), np.bincount(which, x) / np.bincount(which)


def goodness_of_fit(x, y, m):
    counts = np.histogram(x, 4)[0]
    return tuple(stats.chisquare(counts)), stats.describe(x).variance, stats.variation(abs(x))


def missing_values(x, y, m):
    return stats.skew(np.where(y > 1, np.nan, x), nan_policy="omit"), stats.mode(x.round()).mode


def density_estimate(x, y, m):
    return stats.gaussian_kde(x)(y)


def quasi_newton(x, y, m):
    return optimize.minimize(
        lambda p: ((m @ p - x) ** 2).sum(), np.zeros(3), jac=lambda p: 2 * (m @ p - x) @ m
    ).x


def grid_lookup(x, y, m):
    table = interpolate.RegularGridInterpolator((np.arange(len(m)), np.arange(3.0)), m)
    return table(np.stack([abs(x), abs(np.sin(y))], axis=1))


def double_integral(x, y, m):
    return integrate.dblquad(lambda s, t: np.cos(s * t * x[0]), 0, 1, 0, lambda t: t)[0]


def prominent_peaks(x, y, m):
    return signal.find_peaks(x, prominence=1, distance=3)[0]


def regions(x, y, m):
    return ndimage.binary_opening(m > -1, iterations=2), ndimage.center_of_mass(abs(m))
