"""Functions under Numba's decorators give what Numba gives, which is not always Python's result.

Numba takes long to compile, so each function here tries many things at once.
"""

import importlib
import math
import random
from types import FunctionType, ModuleType

import numpy as np
import pytest
from numpy_tables import assert_same, outcome

import tensorscript as ts

numba = pytest.importorskip("numba")
njit, prange, types = numba.njit, numba.prange, numba.types
Dict, List = numba.typed.Dict, numba.typed.List

X = np.array([1.5, -2.0, 0.0, 4.25])
BYTES = np.array([200, 100, 7], np.uint8)
SINGLES = np.array([0.1, 2.5, -3.3], np.float32)


def agree(program, *calls, build=ts.script):
    compiled = build(program)
    for call in calls:
        assert_same(outcome(compiled, call), outcome(program, call))


@njit
def total(x):
    found = 0
    for i in prange(len(x)):
        found += x[i]
    return found


def test_a_helper_gives_numbers_of_python_and_of_one_type():
    agree(lambda x: (total(x), total(x[:0]), total.py_func(x)), (X,))


def test_a_numba_function_may_be_the_program():
    agree(total, (X,), (X[:1],), build=ts.jit)


@njit
def narrow(b, s):
    scalars = (
        b[0] + b[1],
        np.int64(b[2] - b[0]),
        b[0] * -2,
        -b[2],
        b[0] << 4,
        b[0] / b[2],
        np.uint8(b[0] * 3),
    )
    singles = s[0] * 3.0, s[0] * s[1], s[0] ** 2, math.sqrt(s[1]), max(s[0], 0), s[0] > 0.1
    return scalars, singles, b + 100, b + b, s * 2.0, s * 2, s > 0.1, np.maximum(s, 0.0)


def test_narrow_numbers_are_promoted_as_in_numba():
    agree(narrow, (BYTES, SINGLES))


@njit
def arithmetic(x, n):
    hashed = (n * 6364136223846793005 + 1442695040888963407) % 1000003
    roots = math.sqrt(x[1]), math.log(x[2]), math.exp(x[3] * 1000), float(x[1]) ** 0.5
    return hashed, n << 62, n ** (2 - n), ~(n > 2), roots, x[0] / x[n]


@njit(error_model="numpy")
def quotients(a, n):
    return a / n, n // n


def test_overflow_and_errors_are_numbas():
    agree(arithmetic, (X, 3), (X, 1), (X, 2))
    agree(quotients, (1.0, 0), (1.0, 2))


@njit(["float32(float32, int32)", "int64(float64[::1], int64)"])
def declared(a, n):
    return np.sum(a) / 3 + n


def test_a_signature_casts():
    agree(lambda x, r: (declared(r, r), declared(x, 1)), (X, 2.7), (X[::2].copy(), 0.1))
    with pytest.raises(TypeError):
        ts.script(declared)(BYTES, 1)


@numba.vectorize(["float32(float32, float32)", "float64(float64, float64)"])
def ratio(a, b):
    return a / b if a > 0 else 0


@numba.vectorize
def doubled(a):
    return a + a


def test_vectorize():
    def program(x, s, b):
        out = np.zeros(len(x))
        ratio(x, 2, out=out)
        return ratio(x[:, None], x), ratio(s, 2.0), ratio(1, 0), doubled(b), out

    agree(program, (X, SINGLES, BYTES))
    agree(ratio, (X, X))


@numba.guvectorize(["void(float64[:], float64, float64[:], float64[:])"], "(n),()->(n),()")
def running(x, decay, sums, last):
    level = 0.0
    for i in range(len(x)):
        level = level * decay + x[i]
        sums[i] = level
    last[0] = level


def test_guvectorize():
    agree(lambda x: (running(np.outer(x, x), x), running(x.astype(int), 0.5)), (X,))
    agree(running, (X, 0.5))


@njit
def tally(items, counts):
    squares = List.empty_list(types.float64)
    for item in items:
        counts[item] = counts.get(item, 0) + 1
        squares.append(item * item)
    items.append(len(counts))
    return squares, [X[i] for i in range(len(items))]


@pytest.mark.slow
def test_typed_containers():
    def run(function):
        items, counts = List([3, 1, 3]), Dict.empty(types.int64, types.float64)
        squares, plain = function(items, counts)
        return type(squares), list(squares), plain, list(items), dict(counts)

    assert_same(run(ts.script(tally)), run(tally))


@numba.extending.register_jitable
def added(a, b):
    return a + b


def overloaded(a):
    return a


numba.extending.overload(overloaded)(lambda a: lambda a: a + 1)


def test_plain_functions_that_numba_calls():
    assert ts.script(njit(lambda b: added(b[0], b[1])))(BYTES) == 300
    with pytest.raises(ts.CompileError, match="overload"):
        ts.script(njit(lambda a: overloaded(a)))(1)


def test_a_field_is_an_attribute():
    bodies = np.array([(1.0, 2), (3.0, 4)], [("mass", "f8"), ("count", "i8")])
    assert ts.script(njit(lambda b: b[1].mass * b.count[0]))(bodies) == 6.0


@njit
def seed(n):
    np.random.seed(n)
    random.seed(n + 1)


@njit
def drawn():
    of_numpy = np.random.rand(), np.random.normal(1.0, 2.0), np.random.randint(0, 10)
    return of_numpy, random.random(), random.gauss(0.0, 1.0), random.randint(1, 6)


@pytest.mark.parametrize("build", [ts.script, pytest.param(ts.jit, marks=pytest.mark.slow)])
def test_numba_has_generators_of_its_own(build):
    def program(n):
        before = drawn()
        seed(n)
        return before, drawn(), np.random.rand(), random.random()

    def run(function):
        seed(1)
        np.random.seed(2)
        random.seed(3)
        return function(7), drawn(), np.random.rand(), random.random()

    assert_same(run(build(program)), run(program))


@pytest.mark.parametrize("first", [lambda it: it, ts.script])
def test_a_changed_global_is_refused(first):
    rate = 2.0
    scaled = njit(lambda a: a * rate)
    assert first(scaled)(1.0) == 2.0
    rate = 3.0
    with pytest.raises(ts.CompileError, match="`rate` has changed"):
        ts.script(scaled)(1.0)


def test_an_array_written_since_numba_copied_it_is_refused():
    table = np.random.default_rng(0).random(300)
    looked_up = njit(lambda i: table[i])
    looked_up(1)
    table[1] = 5.0
    with pytest.raises(ts.CompileError, match="`table` has changed"):
        ts.script(looked_up)(1)
    again = njit(lambda i: table[i])
    assert again(1) == ts.script(again)(1) == 5.0


def test_a_live_program_notices_a_changed_global():
    table, rate = np.ones(3), 2.0
    looked_up, scaled = ts.script(njit(lambda i: table[i])), ts.script(njit(lambda a: a * rate))
    assert scaled(looked_up(0)) == 2.0
    table[0] = rate = 3.0
    for compiled, argument in (looked_up, 0), (scaled, 1.0):
        with pytest.raises(ts.CompileError, match="has changed"):
            compiled(argument)


def test_a_generator_keeps_numbas_rules():
    @njit
    def sums(b):
        yield b[0] + b[1]

    assert repr(ts.script(lambda b: list(sums(b)))(BYTES)) == "[300]"


def test_a_stepped_generator_has_numbas_types():
    @njit
    def products(s):
        value = s[0]
        for i in range(len(s)):
            value = value * 2.0 if i else value
            yield value * s[1]

    agree(lambda s: [it for _, it in zip(s, products(s), strict=False)], (SINGLES[[2, 0]],))


def test_a_lazy_ufunc_keeps_to_its_loops():
    used, unused = numba.vectorize(lambda a: a + a), numba.vectorize(lambda a: a * a)
    used(X)
    agree(lambda b: used(b), (BYTES,))
    with pytest.raises(ts.CompileError, match="which call comes first"):
        ts.script(lambda x, b: (unused(x), unused(b)))(X, BYTES)


@njit
def either(s, is_single):
    value = s[0] if is_single else 0.1
    return value * s[1] + 1.0, s[2] * (s[0] if is_single else 1.0) + (s[1] or s[2]) * s[0]


@njit
def pruned(s, n):
    value, count = s[0], 1
    square = value * value
    if len(s) > 5:
        value, count = 0.1, 0.5
    for _ in range(2):
        value = value * s[1]
        square *= s[2]
    return value, square, np.full(2, count), halved(2)


@njit
def halved(n):
    if n % 2:
        return n / 2
    return n // 2


def test_a_variable_has_one_type_on_all_paths():
    agree(lambda s: (either(s, True), either(s, bool(s[0] > 0))), (SINGLES,), (-SINGLES,))
    agree(lambda s: pruned(s[:3].reshape(3), ["name"][0]), (SINGLES,))


@pytest.mark.parametrize("change", ["attribute", "folded", "function"])
def test_a_change_before_the_first_compiled_call_is_refused(change):
    settings, table, helper = ModuleType("settings"), np.array([2.0, 3.0]), halved
    settings.COUNT = 2
    scope = {"settings": settings, "table": table, "helper": helper}
    function = FunctionType(_of_globals.__code__, scope)
    kept, changed = njit(function), njit(function)
    assert kept(1.0) == ts.script(kept)(1.0)
    changed(1.0)
    settings.COUNT += change == "attribute"
    table[1] += change == "folded"
    scope["helper"] = total if change == "function" else helper
    with pytest.raises(ts.CompileError, match="has changed"):
        ts.script(changed)(1.0)


def _of_globals(a):
    return a * settings.COUNT + table[1] + helper(3)  # noqa: F821


def test_a_stale_disk_cache_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "scaling.py"
    path.write_text("RATE = 2.0\ndef scaled(a):\n    return a * RATE\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("scaling")
    assert njit(cache=True)(module.scaled)(1.0) == 2.0
    assert ts.script(njit(cache=True)(module.scaled))(1.0) == 2.0
    module.RATE = 3.0
    with pytest.raises(ts.CompileError, match="`RATE` has changed"):
        ts.script(njit(cache=True)(module.scaled))(1.0)


@njit
def inner_scopes(x):
    offset = 0
    if len(x.shape) > 1:
        offset = 0.5

    def shifted(n):
        step = 1
        if len(x.shape) > 1:
            step = 1.5
        return np.array([n + step]), np.array([offset])

    def picked(n):
        if len(x.shape) > 1:
            return 0.5
        return n

    chosen = [i if len(x.shape) == 1 else 0.5 for i in range(2)]
    return shifted(2), np.array([picked(2)]), [offset for _ in range(2)], chosen


def test_inner_functions_and_comprehensions_have_numbas_types():
    agree(lambda x: inner_scopes(x), (X,))


def test_an_argument_that_numba_cannot_type_raises():
    with pytest.raises(numba.TypingError):
        ts.script(lambda x: total({0: x[0]}))(X)
