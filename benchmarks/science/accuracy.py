"""Measures the special functions beside SciPy's, against mpmath.

    python benchmarks/science/accuracy.py [--native] [-k NAME]

An error is relative, in units of 2.2e-16. Each row gives the largest and the mean of one range.
"""

import argparse
import warnings

import mpmath as mp
import numpy as np
from scipy import special

import tensorscript as ts

RANDOM = np.random.default_rng(0)
COUNT = 30
mp.mp.dps = 60


def between(low, high):
    return RANDOM.uniform(low, high, COUNT)


def decades(low, high):
    return 10 ** between(low, high)


def around(a, spreads):
    """Shapes, and points within so many standard deviations of their means."""
    return a, np.abs(a + np.sqrt(a) * between(-spreads, spreads))


def around_mean(a, b, spreads):
    mean, total = a / (a + b), a + b
    x = mean + np.sqrt(mean * (1 - mean) / (total + 1)) * between(-spreads, spreads)
    return a, b, np.where((x > 0) & (x < 1), x, mean)


def fraction(term):
    """The continued fraction a1 / (b1 + a2 / (b2 + ...)), whose `term(n)` is a pair."""
    first, below = term(1)
    total, upper, lower, count = first / below, mp.inf, 1 / below, 1
    while True:
        above, below = term(count := count + 1)
        lower, upper = 1 / (below + above * lower), below + above / upper
        total *= upper * lower
        if abs(upper * lower - 1) < 1e-45:
            return total


def gamma_tails(a, x):
    weight = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x < a + 1:
        lower = weight / a * mp.hyp1f1(1, a + 1, x, maxterms=10**7)
        return lower, 1 - lower
    upper = weight * fraction(lambda n: ((n - 1) * (a - n + 1) if n > 1 else 1, x - a + 2 * n - 1))
    return 1 - upper, upper


def beta_tails(a, b, x, y=None):
    y = 1 - x if y is None else y
    if x * (a + b + 2) > a + 1 and y * (a + b + 2) <= b + 1:
        return beta_tails(b, a, y, x)[::-1]

    def term(n):
        m = (n - 1) // 2
        above = m * (b - m) if n % 2 else -(a + m) * (a + b + m)
        return (above * x / ((a + n - 2) * (a + n - 1)) if n > 1 else 1), 1

    lower = x**a * y**b / (a * mp.beta(a, b)) * fraction(term)
    return lower, 1 - lower


def inverse(forward):
    """The root near a guess, which is the last argument, by a secant step in logarithms."""

    def solve(*args):
        *fixed, goal, guess = args
        step = -(mp.mpf(10) ** -25)
        here, beside = forward(*fixed, guess), forward(*fixed, guess * (1 + step))
        return guess * (1 + step * mp.log(goal / here) / mp.log(beside / here))

    solve.takes_guess = True
    return solve


def student(count, t):
    return beta_tails(count / 2, mp.mpf(0.5), count / (count + t * t))[0] / 2


def signed(*ranges):
    return [(sign * it,) for it in ranges for sign in (1, -1)]


def each(*ranges):
    return [(it,) for it in ranges]


SHARES = each(decades(-300, -10), decades(-10, -1), between(0.1, 0.9), 1 - decades(-12, -1))
SMALL, LARGE = decades(-8, 0), between(8, 170)
GAMMAS = [
    (decades(-8, -1), decades(-3, 1)),
    (between(0.1, 8), between(0, 20)),
    (between(0.1, 8), between(20, 600)),
    (between(0.1, 8), decades(-30, -1)),
    around(between(8, 200), 4),
    around(decades(2, 4), 4),
    around(decades(3, 4), 30),
    around(decades(4, 7), 4),
]
BETAS = [
    (decades(-3, 0), decades(-3, 0), between(0, 1)),
    (between(0.5, 8), between(0.5, 8), between(0, 1)),
    (between(0.5, 8), between(0.5, 8), decades(-30, -2)),
    (between(8, 200), between(8, 200), between(0, 1)),
    around_mean(decades(1, 3), decades(1, 3), 4),
    around_mean(decades(3, 6), decades(3, 6), 4),
    around_mean(decades(6, 8), decades(6, 12), 4),
    (decades(-20, -3), decades(-3, 3), between(0, 1) ** 4),
    around_mean(decades(-1, 1), decades(3, 9), 4),
]
GOALS = [between(0.01, 0.99), decades(-30, -2)]
SHAPES = [between(0.2, 8), between(8, 200), decades(3, 6)]
PAIRS = [
    (decades(-5, 0), decades(-5, 1)),
    (between(0, 8), between(0, 8)),
    (LARGE / 2, between(0, 80)),
]
PAIRS += [(between(0, 8), decades(2, 9)), (between(-20, 0), between(0, 20))]
DEGREES = RANDOM.integers(0, 40, COUNT)
CASES = {
    "erf": (mp.erf, each(SMALL, between(-6, 6))),
    "erfc": (mp.erfc, each(between(-2, 2), between(2, 26))),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), each(between(0, 3), decades(0, 6), -LARGE / 7)),
    "ndtr": (mp.ncdf, each(between(-3, 6), between(-37, -3))),
    "log_ndtr": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        signed(between(0, 3), between(3, 37)),
    ),
    "ndtri": (inverse(mp.ncdf), SHARES),
    "erfinv": (inverse(mp.erf), SHARES),
    "erfcinv": (inverse(mp.erfc), SHARES),
    "logit": (lambda p: mp.log(p / (1 - p)), SHARES),
    "gamma": (mp.gamma, signed(SMALL, between(0, 8), between(8, 33), LARGE)),
    "rgamma": (mp.rgamma, signed(between(0, 8), LARGE)),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), signed(between(0, 3), LARGE)),
    "psi": (mp.digamma, signed(between(0, 3), LARGE)),
    "beta": (mp.beta, PAIRS),
    "betaln": (lambda a, b: mp.log(abs(mp.beta(a, b))), PAIRS),
    "binom": (mp.binomial, [(DEGREES + 60.0, DEGREES[::-1] * 1.0), (LARGE, between(0, 8))]),
    "zeta": (mp.zeta, each(between(1, 40), between(0, 1), between(-8, 0), between(-150, -8))),
    "zeta ": (mp.zeta, [(between(1, 10), decades(-2, 3))]),
    "j0": (mp.j0, each(between(0, 2), between(2, 50))),
    "j1": (mp.j1, each(between(0, 3), between(3, 50))),
    "y0": (lambda x: mp.bessely(0, x), each(SMALL / 2, between(1, 50))),
    "y1": (lambda x: mp.bessely(1, x), each(SMALL, between(1, 50))),
    "i0": (lambda x: mp.besseli(0, x), each(between(0, 8), LARGE)),
    "i1": (lambda x: mp.besseli(1, x), each(between(0, 8), LARGE)),
    "k0": (lambda x: mp.besselk(0, x), each(between(0, 2), LARGE)),
    "k1": (lambda x: mp.besselk(1, x), each(between(0, 2), LARGE)),
    "eval_legendre": (mp.legendre, [(DEGREES, between(-1, 1)), (DEGREES, 1 - SMALL / 100)]),
    "eval_laguerre": (
        lambda n, x: mp.laguerre(n, 0, x),
        [(DEGREES, LARGE / 9), (DEGREES, SMALL / 99)],
    ),
    "eval_hermite": (mp.hermite, [(DEGREES, between(-5, 5))]),
    "eval_chebyt": (mp.chebyt, [(DEGREES, between(-1, 1))]),
    "spherical_jn": (
        lambda n, x: mp.besselj(n + 0.5, x) * mp.sqrt(mp.pi / 2 / x),
        [(DEGREES, between(0, 50))],
    ),
    "_beta_pdf": (
        lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        [(x, a, b) for a, b, x in BETAS],
    ),
    "_binom_pmf": (
        lambda k, n, p: mp.binomial(n, k) * p**k * (1 - p) ** (n - k),
        [((a - 1).round(), (a + b).round(), x) for a, b, x in BETAS[3:7]],
    ),
    "gammainc": (lambda a, x: gamma_tails(a, x)[0], GAMMAS),
    "gammaincc": (lambda a, x: gamma_tails(a, x)[1], GAMMAS),
    "gammaincinv": (
        inverse(lambda a, x: gamma_tails(a, x)[0]),
        [(a, p) for a in SHAPES for p in GOALS],
    ),
    "gammainccinv": (
        inverse(lambda a, x: gamma_tails(a, x)[1]),
        [(a, p) for a in (decades(-2, -1), *SHAPES) for p in GOALS],
    ),
    "betainc": (lambda *args: beta_tails(*args)[0], BETAS),
    "betaincc": (lambda *args: beta_tails(*args)[1], BETAS),
    "betaincinv": (
        inverse(lambda *args: beta_tails(*args)[0]),
        [
            (a, b[::-1], p)
            for a, b in [*zip(SHAPES, SHAPES, strict=True), SHAPES[::2]]
            for p in GOALS
        ],
    ),
    "stdtr": (student, [(a, -t) for a in SHAPES for t in (between(0, 3), between(3, 30))]),
    "stdtrit": (inverse(student), [(a, p / 2) for a in SHAPES for p in GOALS]),
}


def errors(found, exact):
    pairs = [pair for pair in zip(found, exact, strict=True) if 1e-300 < abs(pair[1]) < 1e300]
    return np.array([float(abs(mp.mpf(float(x)) / y - 1)) for x, y in pairs]) / 2.0**-52


def measure(name, reference, ranges, build):
    function = getattr(special, name.strip(), None) or getattr(special._ufuncs, name)
    compiled = build(lambda *args: function(*args))
    for args in ranges:
        theirs = function(*args)
        given = (*args, theirs) if hasattr(reference, "takes_guess") else args
        exact = [reference(*map(mp.mpf, map(float, row))) for row in zip(*given, strict=True)]
        where = ", ".join(f"{it.min():.2g}..{it.max():.2g}" for it in args)
        try:
            ours, theirs = errors(compiled(*args), exact), errors(theirs, exact)
        except ts.LimitError:
            print(f"{name:14}{where:52} refused")
            continue
        is_worse = not ours.mean() <= 2 * theirs.mean() + 2
        figures = (f"{it.max():9.1f}{it.mean():8.1f}" for it in (ours, theirs))
        print(f"{name:14}{where:52}", *figures, "WORSE" * is_worse, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--native", action="store_true", help="use ts.jit, and not ts.script")
    parser.add_argument("-k", nargs="*", default=[""], help="only the names that start so")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'':66}{'ours':>18}{'SciPy':>18}")
    for name, (reference, ranges) in CASES.items():
        if name.startswith(tuple(options.k)):
            measure(name, reference, ranges, ts.jit if options.native else ts.script)


if __name__ == "__main__":
    main()
