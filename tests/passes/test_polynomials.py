"""Normal forms and proofs, against plain arithmetic."""

import itertools
import random

from tensorscript.passes.sizes.facts import Facts
from tensorscript.passes.sizes.polynomials import Symbol, poly, ramp

SYMBOLS = [Symbol(name, rank, is_size=name == "n") for rank, name in enumerate("nab")]
N, A, B = (symbol.poly for symbol in SYMBOLS)
POINTS = list(itertools.product(range(5), range(-3, 4), range(-3, 4)))


def expression(rng, depth):
    """A polynomial, and the function that it should be."""
    if depth == 0:
        number, position = rng.randint(-3, 3), rng.randrange(5)
        if position < 3:
            return SYMBOLS[position].poly, lambda point: point[position]
        return poly(number), lambda point: number
    (p, f), (q, g), by = expression(rng, depth - 1), expression(rng, depth - 1), rng.randint(1, 4)
    return rng.choice(
        [
            (p + q, lambda point: f(point) + g(point)),
            (p - q, lambda point: f(point) - g(point)),
            (p * q, lambda point: f(point) * g(point)),
            (q + ramp(p - q), lambda point: max(f(point), g(point))),
            (p - ramp(p - q), lambda point: min(f(point), g(point))),
            (p // by, lambda point: f(point) // by),
        ]
    )


def test_normal_forms_keep_their_values():
    rng = random.Random(0)
    for _ in range(200):
        found, function = expression(rng, 3)
        for point in rng.sample(POINTS, 8):
            assert found.substitute(dict(zip(SYMBOLS, map(poly, point), strict=True))) == function(
                point
            )


def test_only_what_is_true_is_proved():
    rng, proved = random.Random(1), 0
    for _ in range(400):
        facts, points = Facts(), POINTS
        for _ in range(3):
            fact, function = expression(rng, 2)
            if rng.random() < 0.2:
                facts.assume_equal(fact, 0)
                points = [point for point in points if function(point) == 0]
            else:
                facts.assume(fact)
                points = [point for point in points if function(point) >= 0]
        goal, function = expression(rng, 2)
        if facts.proves(goal):
            proved += 1
            assert all(function(point) >= 0 for point in points)
    assert proved > 100


def test_slices_of_equal_length_have_one_form():
    facts, zero = Facts(), poly(0)
    inner = facts.maximum(facts.maximum(N - 1, zero) - facts.minimum(N, poly(1)), zero)
    assert inner == N - facts.minimum(N, poly(2)) == facts.maximum(N - 2, zero)


def test_bounds_chain_and_stay_in_their_scope():
    outer = Facts()
    outer.assume_between(A, 0, N - 1)
    inner = outer.child()
    inner.assume_between(B, 0, A)
    assert inner.proves(N - B - 1) and inner.proves(N - B // 2 * 2 - 1)
    assert not inner.proves(N - B - 2) and not outer.proves(B)
