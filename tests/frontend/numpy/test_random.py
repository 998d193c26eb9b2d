"""The draws whose numbers are not NumPy's are compared by distribution."""

import numpy as np
import pytest
from numpy_tables import agree, define, interpreted, table

_COUNT = 4000
# Kolmogorov and Smirnov's bound for two samples, at a chance of about one in a million.
_LARGEST_GAP = 2.7 * (2 / _COUNT) ** 0.5


def _run(snippet):
    program, calls = define(snippet)
    return interpreted(program, calls[:2])(*calls[0]), program(*calls[0])


def _gap(first, second):
    points = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(x), points, "right") for x in (first, second)]
    return np.abs(below[0] - below[1]).max() / len(first)


@table("""
    gamma(r, 2, size)
    beta(2, r, size)
    chisquare(3, size)
    f(3, 5, size)
    standard_t(2, size)
    wald(2, 3, size)
    noncentral_chisquare(r, 3, size)
    noncentral_f(3, 5, 2, size)
    vonmises(2, r, size)
    zipf(1.7, size)
    logseries(0.8, size)
    hypergeometric(15, 9, 10, size)
    geometric(0.2, size)
    binomial(7, 0.3, size)
    binomial(10**6, 0.3, size)
    poisson(r, size)
    poisson(np.full(size, 500))
    negative_binomial(3, 0.4, size)
    dirichlet([1, 2, 0.5], size)[:, 1]
    multinomial(9, [0.2, 0.5, 0.3], size)[:, 1]
    multivariate_normal([1, 2], [[2, 1], [1, 3]], size) @ [1, -2]
""")
def test_distribution(snippet):
    found, wanted = _run(f"size = {_COUNT}; np.random.default_rng(1).{snippet}")
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert _gap(found, wanted) < _LARGEST_GAP


@table("""
    [type(e) is float for e in (np.random.rand(), np.random.randn(), np.random.normal(r))]
    type(np.random.randint(5)) is int, type(np.random.choice(3)) is int, np.random.choice([s]) * 0
    np.random.rand(n, 2).shape, np.random.normal(m, 1).shape, np.random.randint(1, 2, (n, 2))
    np.random.default_rng().integers(n, n + 1), np.random.RandomState(3).randn(n).shape
    np.sort(np.random.permutation(x)), np.sort(np.random.choice(n, n, replace=False))
    np.random.shuffle(m); m.sort(0); np.random.shuffle(ints); ints.sort(); m
    np.random.choice(3, n, replace=False, p=[0.5, 0, 0.5]) % 2
    np.random.normal(0, r) * 0 == 0, np.random.randint(k) >= 0
    np.random.choice(v, p=[r, 0.25, 0.25]) in v
    np.random.seed(n); p = np.random.rand(3); np.random.seed(n); p == np.random.rand(3)
    g, h = np.random.default_rng(n), np.random.default_rng(n); g.random(3) == h.random(3)
    g = np.random.default_rng(n); len({g.random() for _ in range(n)})
    np.random.beta(1e-4, 1e-4, 9) >= 0, np.random.default_rng(0).dirichlet([1e-4] * 2, 9).sum(1)
""")
def test_types_errors_and_seeds(snippet):
    agree(snippet)


@pytest.mark.parametrize(
    ("snippet", "repeats"),
    [("np.random.default_rng(0).random()", True), ("np.random.default_rng().random()", False)],
)
def test_only_a_seeded_generator_repeats_from_call_to_call(snippet, repeats):
    program, calls = define(snippet)
    compiled = interpreted(program, calls[:1])
    assert (compiled() == compiled()) is repeats
