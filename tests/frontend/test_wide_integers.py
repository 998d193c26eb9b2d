"""Ints that pass through more than 64 bits, and exact arithmetic between ints and floats."""

import itertools
import math
import random

import numpy as np
import pytest

import tensorscript as ts

MASK = 2**64 - 1
_DRAWS = random.Random(0)
EDGES = [0, 1, -1, 3, -7, 2**31, 2**53 + 1, -(2**53) - 1, 2**62 + 12345, 2**63 - 1, -(2**63)]
INTS = [*EDGES, *(_DRAWS.getrandbits(bits) * sign for bits in (20, 45, 58, 63) for sign in (1, -1))]
MODULI = [1, 97, -97, 10**9 + 7, 2**61 - 1, 2**63 - 1, -(2**62) - 1]


def u32(x):
    return x & 0xFFFFFFFF


def masked(a, b):
    h = a * b
    h += 7
    h ^= a << 40
    h &= 0xFFFFFFFFFF
    size = (b & 0xFFFF) + 1
    return (
        h,
        (a * 31 + b) & 0xFFFFFFFF,
        (a << (b & 127)) & 0xFFFF_FFFF_FFFF,
        (a * a - b) % 2**32,
        (a * b) & (size - 1),
        a**3 & 0xFFF,
        ~(a * b) & 0xFF,
        u32(a * 1812433253 + b),
    )


def modular(a, b, m):
    total = a * b
    total -= a
    return (a * b + a) % m, total % m, a * a * b % 1_000_000_007, (a * 2**70 + b) % m


def powers(a, b, m):
    return pow(a, b & 0xFFFFFFFFFF, m), a ** (b & 63) % m, (a << (b & 255)) % m


def unsigned(a, b):
    x, y = (a * 6364136223846793005 + b) % 2**64, b & MASK
    z = a ^ y
    signed = x - 2**64 if x >= 2**63 else x
    order = x < y, x <= z, x == y, z != a, z < 0, bool(x)
    shifts = x >> 7, z >> 1, z >> (b & 127), x // 2**32, x // 10, z // 1000
    return x, z, ~x, x | y, x - y, signed, order, shifts, x % 1000, z % 97, float(z), x / 2**64


def fnv(text):
    h = 0xCBF29CE484222325
    for letter in text:
        h ^= ord(letter)
        h *= 0x100000001B3
        h &= MASK
    return h


def xorshift(x, count):
    draws = []
    for _ in range(count):
        x ^= (x << 13) & MASK
        x ^= x >> 7
        x ^= (x << 17) & MASK
        draws.append(x)
    return draws


def rotated(x, k):
    return ((x << k) | (x >> (64 - k))) & MASK


class SplitMix:
    def __init__(self, seed):
        self.state = seed

    def __call__(self, k):
        self.state = (self.state + 0x9E3779B97F4A7C15) & MASK
        z = ((self.state ^ (self.state >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        return rotated(z * 5 & MASK, k), (z >> 11) * 2.0**-53


def divided(a, b):
    return a / b, a / 10**9, a / 10**20, (2**60 + 1) / b, a / 4


def compared(a, x):
    return (
        a < x,
        a <= x,
        a == x,
        x < a,
        x != a,
        a < 2.0**63,
        a == 2.0**53,
        x <= 2**53 + 1,
        x < 10**400,
    )


def scaled_rows(x, n):
    for i in range(len(x)):
        x[i] += (i * n + 1) % 7 + i / n
    return x


def runners(function, *examples):
    return ts.script(function), ts.compile(function, examples)


def agrees(function, calls):
    calls = list(calls)
    for run in runners(function, calls[0]):
        for call in calls:
            assert repr(run(*call)) == repr(function(*call)), call


@pytest.mark.parametrize("function", [masked, unsigned])
def test_masks(function):
    agrees(function, itertools.product(INTS, INTS))


@pytest.mark.parametrize("function", [modular, powers])
def test_moduli(function):
    agrees(function, itertools.product(INTS[::2], INTS[1::2], MODULI))


def test_hashes_and_generators():
    agrees(fnv, [("a",), ("",), ("tensorscript",)])
    agrees(xorshift, [(1, 20), (-5, 9), (2**63 - 1, 3)])


@pytest.mark.parametrize("seed", [1, 2**63 + 5])
def test_state_of_64_bits(seed):
    for run in runners(SplitMix(seed), (3,)):
        plain = SplitMix(seed)
        assert [run(k) for k in range(1, 9)] == [plain(k) for k in range(1, 9)]


def test_unsigned_words_as_text_and_in_arrays():
    def uses(n):
        words = xorshift(n, n % 4 + 2)
        table = np.array(words, np.uint64)
        return table, f"{words[-1]:016x} {-words[-1]}", max(words), sorted(words)

    for seed in 2**62 + 1, 0x7E3779B97F4A7C15:
        assert repr(ts.script(uses)(seed)) == repr(uses(seed))


@pytest.mark.parametrize("function", [divided, modular])
def test_as_onnx_and_relax(function):
    calls = [(2**62 + 12345, -(2**58) - 3, 2**63 - 1), (7, 3, 5), (-(2**63), -1, 97)]
    calls = [call[: function.__code__.co_argcount] for call in calls]
    assert ts.verify(function, calls, ["onnx", "relax"], tolerance=0).ok


def test_division_rounds_once():
    agrees(divided, itertools.product(INTS, INTS[1:]))


def test_division_of_wide_ints_rounds_once():
    def ratios(a, b):
        h = a & MASK
        return a / 10**30, -(10**30) / b, h / MASK, h / b

    agrees(ratios, zip(INTS, INTS[:0:-1], strict=False))
    assert ts.script(lambda a: a / 3**690)(-(2**63)) == -(2**63) / 3**690
    # Halfway between two floats, and next to it.
    ties = [((2**53 + odd) * 2**10 + off, 2**10) for odd in (1, 3) for off in (-1, 0, 1)]
    agrees(lambda a, b: (a & MASK) / b, [(a - 2**64, b) for a, b in ties])


def test_upper_parts_of_products():
    def upper(a, b):
        x, y = a & MASK, b & MASK
        product = x * y
        halves = (a & 0xFFFFFFFF) * (b & 0xFFFFFFFF) >> 32
        return a * b >> 64, product >> 64, (x * y + a >> 32) & MASK, (a * y >> 70) % 97, halves

    agrees(upper, itertools.product(INTS, INTS[::2]))
    with pytest.raises(ts.LimitError, match="64 bits"):
        ts.script(lambda a: a * a >> 32)(2**48)


class Hasher:
    MODULUS = 2**61 - 1

    def __init__(self):
        self.h, self.sums = 0xCBF29CE484222325, [1, 2]

    def __call__(self, n):
        self.h ^= n
        self.h *= 0x100000001B3
        self.h += n
        self.h &= MASK
        self.sums[1] = self.sums[1] * n
        self.sums[1] %= self.MODULUS
        return self.h, self.sums[1]


def test_attributes_and_items_that_are_masked_by_a_later_statement():
    for run in runners(Hasher(), (3,)):
        plain = Hasher()
        assert [run(n) for n in INTS[1:]] == [plain(n) for n in INTS[1:]]


def test_a_setter_never_sees_a_value_that_was_masked_early():
    class Logged:
        h = property(lambda self: self.log[-1], lambda self, value: self.log.append(value))

    def update(n):
        it = Logged()
        it.log = [n]
        it.h *= n
        it.h &= 7
        return it.log

    assert ts.script(update)(5) == update(5)


def test_sum_under_a_modulus_near_the_limit():
    agrees(lambda a, b: (a + b) % (2**63 - 25), itertools.product(INTS, INTS))


def test_float_of_a_power_takes_any_exponent():
    agrees(lambda a, n: float(a**n), [(2, -3), (3, 39), (-7, -1), (5, 0)])


def test_comparison_with_floats():
    floats = [0.5, 2.0**53, 2.0**53 + 2, 2.0**63, -(2.0**63), math.inf, -math.inf, math.nan]
    agrees(compared, itertools.product(INTS, floats))


def test_loops_leave_their_quick_version_at_an_overflow():
    fast = ts.compile(scaled_rows, [(np.ones(3), 1), (np.ones(4), 2)])
    for n in 3, 2**53 + 1, 2**58 + 1:
        assert fast(np.ones(100), n).tolist() == scaled_rows(np.ones(100), n).tolist()


def test_negated_exponent_gives_either_type():
    agrees(lambda n: 2**-n, [(3,), (0,), (-4,)])


def test_a_number_that_stays_wide_is_a_limit():
    with pytest.raises(ts.LimitError, match="64 bits"):
        ts.script(lambda a: (a & MASK) + 2**64)(5)
