"""Special functions agree with SciPy's, in relative terms, from the centre into the far tails."""

import numpy as np
import pytest
from numpy_tables import interpreted

import tensorscript as ts

special = pytest.importorskip("scipy.special")

EDGES = [0.0, np.inf, -np.inf, np.nan]
POSITIVE = np.r_[np.geomspace(1e-12, 600, 60), 1, 2, 5, 20, 170, 0, np.nan]
REALS = np.r_[POSITIVE, -np.geomspace(1.1e-9, 151.3, 40), -1, -4]
SHARES = np.r_[np.geomspace(1e-305, 0.4, 30), np.linspace(0, 1, 21), 1 - 1e-12, -1, 2, np.nan]
SHAPES = np.array([[0.05], [1.0], [7.5], [300.0]])
FEW = np.array([0, 1e-8, 0.3, 1, 6, 40, 280, 900, np.inf, -1, np.nan])
FEW_SHARES = np.array([0, 1e-100, 1e-7, 0.2, 0.5, 0.9, 1 - 1e-9, 1, 2, np.nan])

OF_ONE = {
    "erf erfc erfcx ndtr log_ndtr expit log_expit exprel entr": np.r_[REALS, EDGES],
    "gamma rgamma gammaln gammasgn psi i0 i1 i0e i1e": REALS,
    "k0 k1 k0e k1e": POSITIVE,
    "ndtri erfinv erfcinv logit": SHARES,
    "zeta": np.r_[POSITIVE[20::4], -0.3, -2, -7.5],
}
OF_MANY = {
    "beta betaln": (SHAPES, REALS),
    "xlogy xlog1py rel_entr kl_div huber boxcox": (FEW[:8, None], FEW),
    "binom": (np.array([[5], [40], [2.5]]), np.array([0, 2, 5, 7, -1, 1.5])),
    "gammainc gammaincc chdtr chdtrc pdtr pdtrc": (SHAPES, FEW),
    "gammaincinv gammainccinv chdtri": (SHAPES[1:], FEW_SHARES),
    "stdtr": (SHAPES, np.r_[0, FEW[2:], -FEW[2:]]),
    "stdtrit": (SHAPES[1:], FEW_SHARES[2:7]),
    "betainc betaincc betaincinv": (SHAPES[1:, None], SHAPES[1:], FEW_SHARES),
    "fdtr fdtrc": (SHAPES[1:3, None], SHAPES[1:], FEW),
    "zeta": (SHAPES + 1, FEW[2:7]),
    "polygamma": (np.array([[0], [1], [3]]), FEW[2:7]),
    "eval_legendre eval_hermite eval_laguerre eval_chebyt eval_chebyu": (
        np.array([[0], [1], [6]]),
        np.array([-0.9, 0.3, 2.5]),
    ),
    "spherical_jn": (np.array([[0], [1], [9]]), FEW[:7]),
}


def compare(names, arguments, build, *, rtol=2e-13, atol=1e-305):
    functions = tuple(getattr(special, name) for name in names.split())

    def program(*given):
        return [function(*given) for function in functions]

    with np.errstate(all="ignore"):
        wanted = program(*arguments)
    found = build(program, [arguments])(*arguments)
    for name, *pair in zip(names.split(), found, wanted, strict=True):
        np.testing.assert_allclose(*pair, rtol, atol, err_msg=name, strict=True)


@pytest.mark.parametrize("names", OF_ONE)
def test_functions_of_one_number(names):
    compare(names, (OF_ONE[names],), interpreted)


@pytest.mark.parametrize("names", OF_MANY)
def test_functions_of_several(names):
    compare(names, OF_MANY[names], interpreted, rtol=1e-12)


def test_extreme_parameters():
    tiny = np.array([[1e-200], [1e-12], [9e-4], [2e-3]])
    compare("gammaincc gammainc", (tiny, FEW), interpreted)
    huge = np.array([[250.0], [1e6], [1e12], [1e20]])
    compare(
        "gammaincc gammainc", (huge, huge + np.sqrt(huge) * [-3, 0, 0.5]), interpreted, rtol=1e-14
    )
    compare("gammaincinv gammainccinv", (huge, FEW_SHARES[3:6]), interpreted, rtol=1e-15)
    compare("betaincc", (tiny[:, None], SHAPES, np.array([1e-5, 0.1, 0.9])), interpreted)
    shares = 0.25 + np.array([-4e-4, -1e-5, 0, 2e-4])
    compare("betaincc", (np.array([1e7]), np.array([3e7]), shares), interpreted, rtol=5e-14)
    for function, arguments in [
        (lambda a, x: special.betainc(a, a, x), (1e9, 0.50002)),
        (lambda a, p: special.betaincinv(a, a, p), (1e9, 0.3)),
        (lambda a, p: special.gammaincinv(a, p), (5.0, 1e-307)),
    ]:
        with pytest.raises(ts.LimitError, match="loses digits"):
            ts.script(function)(*arguments)


def test_degenerate_points():
    points = np.r_[EDGES, 1, -1, -2, -0.5, 0.5, 2]
    names = "beta betaln binom gammainc gammaincinv pdtr zeta"
    compare(names, (points[:, None], points), interpreted, atol=1e-15)
    few = points[:6]
    compare("betainc fdtr", (few[:, None, None], few[:, None], few), interpreted)


def test_oscillating_functions():
    compare("j0 j1 y0 y1", (REALS,), interpreted, atol=1e-14)
    compare("airy", (np.linspace(-30, 40, 141),), interpreted, atol=1e-13)


def test_factorials_are_exact_and_dtypes_are_scipys():
    def program(n):
        return special.gamma(n + 1), special.binom(20, n), special.erf(n.astype("float32"))

    whole = np.arange(21)
    found, wanted = ts.script(program)(whole), program(whole)
    np.testing.assert_array_equal(found[:2], (wanted[0], wanted[1].round()))
    assert found[2].dtype == "float32"


def test_a_listed_value_has_a_derivative():
    whole = np.arange(1.0, 5)
    found = ts.grad(lambda x: special.gamma(x).sum())(whole)
    np.testing.assert_allclose(found, special.gamma(whole) * special.psi(whole), 1e-12)


@pytest.mark.slow
def test_as_native_code():
    compare("ndtri gamma i0e", (SHARES,), ts.compile)
    compare("gammaincc", (SHAPES, FEW), ts.compile)
