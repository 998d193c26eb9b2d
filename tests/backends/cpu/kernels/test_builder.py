import operator

import numpy as np
import pytest
from native_kernels import RUNNABLE, build, run

from tensorscript.backends.native import tir
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.errors import CompileError


@pytest.mark.parametrize("is_direct", [False, True])
def test_loops_branches_and_early_exits(is_direct):
    def collatz(start, limit):
        if is_direct:
            tir.mark_direct()
        n, steps = tir.Variable(start), tir.Variable(0)
        with tir.forever():
            tir.break_if(n.get() == 1)
            with tir.if_(steps.get() == limit, likely=False):
                tir.return_(-1)
            with tir.if_(n.get() % 2 == 0):
                n.set(n.get() // 2)
            with tir.else_():
                n.set(3 * n.get() + 1)
            with tir.loop(0, 1):
                tir.break_()
            steps.set(steps.get() + 1)
        return steps.get()

    native = build(collatz, 0, 0)
    assert (native(27, 1000), native(27, 5)) == (111, -1)


def test_direct_code_swaps_variables_and_leaves_inline_functions_from_their_loops():
    def is_prime(n):
        tir.mark_direct()
        with tir.loop(2, n) as divisor, tir.if_(n % divisor == 0):
            tir.return_(False)
        return True

    def body(stop):
        tir.mark_direct()
        test = tir.function("is_prime", ["int64"], ["bool"], is_prime, inline=True)
        low, high = tir.Variable(0), tir.Variable(1)
        with tir.loop(2, stop) as n, tir.if_(test(n) | test(n + 100)):
            before = low.get()
            low.set(high.get())
            high.set(before + n)
        return low.get() * 1000 + high.get()

    low, high = 0, 1
    for n in 2, 3, 5, 7, 9, 11:
        low, high = high, low + n
    assert build(body, 0)(12) == low * 1000 + high


def test_a_load_keeps_its_place_before_a_store():
    def body(x):
        count, old = x[0], x[1] + 1
        x[0], x[1] = 100, 7
        with tir.loop(count, 0, -1) as i:
            x[2] = x[2] + i
        return old

    x = np.array([3, 4, 0])
    assert run(body, x) == 5
    assert x.tolist() == [100, 7, 6]


def test_floats_are_not_simplified():
    def body(x, out, flags):
        inf, nan, near = x[0], x[1], x[2]
        out[0], out[1], out[2] = inf - inf, inf * 0, tir.maximum(1.0, nan)
        out[3], out[4] = tir.unfused(near * near) - x[3], -(near - near)
        flags[0], flags[1] = nan != nan, ~(nan < inf)

    near = 1 + 2.0**-30
    out, flags = np.ones(5), np.zeros(2, bool)
    run(body, np.array([np.inf, np.nan, near, near * near]), out, flags)
    assert np.isnan(out[:3]).all() and out[3] == 0 and np.signbit(out[4]) and flags.all()


def test_integers_wrap_and_never_trap():
    def body(a, b, out):
        out[0], out[1] = a // b, a % b
        out[2] = (tir.wrapping("add", a, 1) > a).cast("int64")
        out[3] = tir.overflows("mul", a, b).cast("int64")
        out[4] = (a.cast("uint32") - 1 < a.cast("uint32")).cast("int64")
        out[5] = (a.cast("uint64") < 2**64 - 1).cast("int64")

    out = np.zeros(6, "int64")
    native = build(body, 0, 0, out)
    for a, b, expected in [
        (INT_MIN, -1, [INT_MIN, 0, 1, 1, 0, 1]),
        (INT_MAX, 0, [0, 0, 0, 0, 1, 1]),
        (-7, 2, [-4, 1, 1, 0, 1, 1]),
        (-1, -3, [0, -1, 1, 0, 1, 0]),
    ]:
        native(a, b, out)
        assert out.tolist() == expected


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("lanes", [1, 3, 16])
def test_vectors(target, lanes):
    def body(x, out, flags, n):
        mask = tir.first_lanes(n, lanes)
        v = x.load(1, lanes, mask)
        total = tir.Variable(v)
        total.set(total.get() + x.gather(tir.ramp(0, 2, lanes), mask))
        out.store(0, total.get(), mask)
        out.scatter(tir.ramp(31, -1, lanes), v)
        out.compress_store(32, v, v > 2)
        out[48] = tir.reduce_lanes(v, operator.add)
        out[49] = tir.extract(tir.shuffle(v, range(lanes)[::-1]), lanes - 1)
        flags.store(0, v > 2)
        return tir.count_lanes(flags.load(0, lanes)) + 100 * tir.any_lane(mask).cast("int64")

    x = np.arange(33, dtype="float32")
    native = build(body, x, x, np.zeros(1, bool), 0, target=target)
    for n in (0, lanes - 1, lanes):
        out, expected = np.full((2, 50), -1, "float32")
        v = np.where(np.arange(lanes) < n, x[1 : lanes + 1], 0)
        expected[:n] = v[:n] + x[: 2 * n : 2]
        expected[31 : 31 - lanes : -1] = v
        expected[32 : 32 + (v > 2).sum()] = v[v > 2]
        expected[48:] = v.sum(), v[0]
        assert native(x, out, np.zeros(lanes, bool), n) == (v > 2).sum() + 100 * (n > 0)
        np.testing.assert_array_equal(out, expected)


@tir.routine(["int64"], ["int64"])
def fibonacci(n):
    with tir.if_(n < 2):
        tir.return_(n)
    return fibonacci(n - 1) + fibonacci(n - 2)


@pytest.mark.parametrize("inline", [False, True])
def test_functions(inline):
    @tir.routine(["int64*", "int64*"], ["bool"], inline)
    def bump(first, second):
        first[0] = first[0] + 1
        return second[0] == 2

    @tir.routine(["int64*"], ["int64*", "float32x4"], inline)
    def pair(items):
        return items + 1, tir.broadcast(2.0, 4, "float32")

    def body(n):
        cell = tir.stack("int64", 200)
        cell[0], cell[1] = 0, 5
        answers = [bump(cell, cell).cast("int64") for _ in range(2)]
        following, twos = pair(cell)
        total = following[0] + tir.extract(twos, 3).cast("int64") + cell.address % 64
        return fibonacci(n) * 10000 + cell[0] * 1000 + answers[0] * 100 + answers[1] * 10 + total

    assert run(body, 10) == 55 * 10000 + 2000 + 10 + 7


def test_equal_closures_are_one_function():
    def body(x, y, n):
        def fill(items, value):
            with tir.loop(0, n) as i:
                tir.outline("item", lambda: items.store(i, value))

        tir.outline("fill", lambda: fill(x, 0.0))
        tir.outline("fill", lambda: fill(y, 0.0))
        tir.outline("fill", lambda: fill(y + 2, -0.0))

    x, y = np.ones(2), np.ones(4)
    native = build(body, x, y, 2)
    native(x, y, 2)
    assert not x.any() and np.signbit(y).tolist() == [False, False, True, True]
    assert sum("fill" in d.symbol for d in native.module.definitions) == 2


def test_data_externs_atomics_and_function_pointers():
    def body(n):
        counter = tir.global_data("counter", "int64", 1)
        add = tir.function("add", ["int64*"], [], lambda p: p.store(0, p[0] + 10))
        tir.call_address(add.address, "int32", counter)
        tir.atomic_update("add", counter, tir.extern("strlen", "int64", tir.constant_data(b'a"\0')))
        with tir.if_(tir.compare_and_swap(counter, 24, n)):
            tir.spin_hint()
        return tir.atomic_load(counter)

    native = build(body, 0)
    assert [native(5), native(5), native(5)] == [12, 5, 17]


def test_a_long_chain_builds():
    def body(a, b):
        for _ in range(3000):
            a, b = b, (a ^ b) + 1
        return b

    assert run(body, 3, 5) == body(3, 5)


def test_a_value_cannot_leave_its_block():
    def body(n):
        with tir.if_(n > 0):
            inner = n + 1
        return inner

    with pytest.raises(AssertionError, match="outside the block"):
        build(body, 0)


@pytest.mark.parametrize(("name", "machine"), [("x86-64-v2", 62), ("aarch64", 183)])
def test_other_targets_build(name, machine):
    with tir.Module(tir.target_named(name)) as module:
        tir.export("main", 1, lambda n: (tir.spin_hint(), fibonacci(n))[1])
    assert tir.object_code(module)[18] == machine
    assert all("fibonacci" in tir.listing(module, it) for it in ("tir", "ll", "asm"))


def test_an_unknown_target_is_refused():
    with pytest.raises(CompileError, match="x86-64-v3"):
        tir.target_named("z80")
