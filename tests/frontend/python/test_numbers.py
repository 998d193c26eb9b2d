import itertools
import math
import random

import numpy as np
import pytest
from python_tables import INF, NAN, each, same_as_python

import tensorscript as ts
from tensorscript.frontend.lib.python import aggregates

FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.5, 4.0, 1e-310, 1e300, 800.0, INF, -INF, NAN]
INTS = [0, 1, -1, 5, 15, 25, -35, 250, 2**40 + 1]
PAIRS = list(itertools.product(FLOATS, FLOATS))
UNARY = """sqrt exp expm1 exp2 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
acosh atanh erf erfc lgamma fabs isnan isinf isfinite degrees radians frexp modf ulp"""


@pytest.mark.parametrize("name", UNARY.split())
def test_math_of_one_float(name):
    function = getattr(math, name)
    same_as_python(lambda x: function(x), [*FLOATS, 3, True])


@each(lambda x: math.gamma(x), lambda x: math.cbrt(x))
def test_math_within_rounding(program):
    same_as_python(program, [x for x in FLOATS if x != 1e-310] + [27.0, 11.0])


@pytest.mark.parametrize(
    "name",
    ["atan2", "copysign", "pow", "fmod", "remainder", "hypot", "nextafter", "isclose", "log"],
)
def test_math_of_two_floats(name):
    function = getattr(math, name)
    same_as_python(lambda x, y: function(x, y), PAIRS)


@each(
    lambda x: (math.floor(x), math.ceil(x), math.trunc(x), round(x), int(x)),
    lambda x: (float(x), abs(x), x.real, x.imag, x.conjugate()),
    lambda x: x.as_integer_ratio(),
    lambda x: float(x).is_integer(),
)
def test_conversions(program):
    same_as_python(program, [0.0, -0.5, 1.5, 2.5, -7.75, INF, NAN, 3, True])


def test_rounding_to_digits_is_exact():
    draw = random.Random(0)
    ties = [(draw.randrange(-(10**5), 10**5) + 0.5) / 10**k for k in range(-3, 7) for _ in range(9)]
    calls = [(x, digits) for x in ties + FLOATS for digits in (-2, 0, 1, 2, 5)]
    same_as_python(lambda x, digits: (round(x, digits), round(x, 2), round(x, -1)), calls)
    same_as_python(lambda n, digits: round(n, digits), itertools.product(INTS, (-2, -1, 0, 3)))


def test_sums_and_lengths_are_correctly_rounded():
    draw = random.Random(0)
    rows = [[draw.gauss(0, 10 ** draw.randrange(-9, 9)) for _ in range(3)] for _ in range(60)]
    same_as_python(lambda x, y, z: (math.hypot(x, y), math.dist((x, y), (y, z))), map(tuple, rows))
    awkward = [[1e16, 1.0, 1e-16], [0.1] * 10, [INF, -INF], [INF, 1.0], [1e308, 1e308], []]
    same_as_python(lambda xs: math.fsum(xs), rows + awkward)


@each(
    lambda a, b: (math.gcd(a, b), math.lcm(a % 99, b), math.gcd(a, b, 10)),
    lambda a, b: divmod(a, b),
    lambda a, b: divmod(a / 2, b),
    lambda a, b: pow(a, 77, b),
    lambda a, b: pow(a, -1, b),
    lambda a, b: (a.bit_length(), b.bit_count(), math.isqrt(a)),
    lambda a, b: math.ldexp(1.5 * a, b * 4),
    lambda a, b: (min(a, b), max(a, b, 3), max(a, 0.5), min(a / 2, b)),
)
def test_two_ints(program):
    same_as_python(program, itertools.product(INTS, INTS))


def test_counting():
    calls = itertools.product([-1, 0, 5, 20], [-1, 0, 3, 9])
    same_as_python(
        lambda n, k: (math.comb(3 * n, 3 * k), math.perm(n, k), math.factorial(n)), calls
    )
    with pytest.raises(OverflowError):
        ts.script(lambda n: math.factorial(n))(21)


def test_extremes_keep_the_first_of_equal_or_unordered_floats():
    same_as_python(lambda a, b: (min(a, b), max(a, b)), PAIRS)


def test_extremes_of_numbers_do_not_branch():
    graph = ts.script(lambda a, x: (max(a, 0, -a), min(x, 1.0))).graph_for(1, 2.0)
    assert "ts.if" not in str(graph)


@each(
    lambda xs: (min(xs), max(xs)),
    lambda xs: (min(xs, key=abs), max(xs, key=lambda x: -x)),
    lambda xs: (max(xs, default=None), min((x for x in xs if x > 1), default=-1)),
    lambda xs: max(enumerate(xs), key=lambda pair: pair[1]),
    lambda xs: max((x, -i) for i, x in enumerate(xs)),
    lambda xs: (sum(xs), sum(xs, 0.5), sum(x * x for x in xs), math.prod(xs)),
    lambda xs: sum([[x] for x in xs], []),  # noqa: RUF017
    lambda xs: (any(xs), all(xs), any(x > 2 for x in xs), all(x > -5 for x in xs)),
    lambda xs: (list(map(abs, xs)), list(map(lambda a, b: a - b, xs, xs[1:]))),
    lambda xs: (list(filter(None, xs)), list(filter(lambda x: x < 2, xs))),
)
def test_aggregates(program):
    same_as_python(program, [[3, -3, 0, 1], [2], [], [0.5, -4.0, 4.0]])


def test_sum_is_compensated_where_python_does_so(monkeypatch):
    monkeypatch.setattr(aggregates, "COMPENSATED_SUM", True)
    script = ts.script(lambda xs: sum(xs))
    assert [script(xs) for xs in ([0.1] * 10, [1e16, 1.0, -1e16], [INF, 1.0])] == [1.0, 1.0, INF]


@each(lambda x: (int(x), float(x), round(x), math.sqrt(x), math.floor(x), max(x, 1)))
def test_numpy_scalars(program):
    same_as_python(program, [np.float64(2.5), np.float32(0.25), np.int64(4)])
