"""Forks in native code: they run beside their caller, and give what they would in sequence."""

import copy
import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from captured import graph_of
from conformance import assert_same, assert_same_call

import tensorscript as ts
from tensorscript.backends.cpu.compiler import kernel_text
from tensorscript.backends.runtime.threads import THREADS_VARIABLE
from tensorscript.passes.pipeline import optimize

pytestmark = pytest.mark.slow
ROUNDS = 300  # enough that a forked call is still running when its caller goes on


@pytest.fixture(autouse=True)
def several_threads(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "3")


def kernels_of(program, *arguments):
    graph = graph_of(program, [arguments])
    optimize(graph)
    return kernel_text(graph)


def spin(x):
    while x > 0:
        x = x * 0.5 + 1
    return x


def descend(n):
    return n if n < 0 else descend(n + 1) + 1


def spin_beside_a_recursion(x, n):
    endless, deep = ts.fork(spin, x), ts.fork(descend, n)
    return endless.wait(), deep.wait()


def test_forks_run_at_once_and_a_fatal_error_or_a_signal_stops_them_all():
    fast = ts.compile(spin_beside_a_recursion, [(0.0, -1)])
    # In sequence the recursion would never start.
    with pytest.raises(RecursionError):
        fast(1.0, 0)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            fast(1.0, -1)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert fast(0.0, -1) == (0.0, -1)


def slow_sum(values, rounds):
    total = 0.0
    for _ in range(rounds):
        for value in values:
            total = total * 0.5 + value
    return total


def slow_fill(part, rounds):
    for _ in range(rounds):
        for i in range(len(part)):
            part[i] = part[i] * 0.5 + i


def writes_to_what_may_overlap(x, y, rounds):
    before = ts.fork(slow_sum, x, rounds)
    y[-1] = 7.0
    filled = ts.fork(slow_fill, y, rounds)
    after = ts.fork(slow_sum, x, rounds)
    ts.fork(slow_fill, x, rounds)
    seen = y * 2
    return before.wait(), filled.wait(), after.wait(), seen


def test_arguments_that_overlap_at_run_time_do_not_race():
    fast = ts.compile(writes_to_what_may_overlap, [(np.ones(n), np.ones(n), 1) for n in (2, 3)])
    parts = [slice(0, 200), slice(200, 400), slice(199, 400), slice(None, None, -3), slice(0, 0)]
    for first in parts:
        for second in parts[:-1]:
            ours, theirs = np.arange(400.0), np.arange(400.0)
            wanted = writes_to_what_may_overlap(theirs[first], theirs[second], 3)
            assert_same((fast(ours[first], ours[second], 3), ours), (wanted, theirs))


def changes_what_was_passed(rows, rounds):
    numbers, grown, totals = [float(n) for n in rows[0]], rows[0][:1], []
    for step in range(4):
        totals.append(ts.fork(slow_sum, numbers, rounds))
        numbers.append(numbers.pop(0) + step)
    for step in range(4):
        totals.append(ts.fork(lambda: slow_sum(rows[-1], rounds) + slow_sum(rows[0], rounds)))
        rows[0][-1] += step
        rows.append(rows[-1] + 1)
    for row in rows:
        totals.append(ts.fork(slow_sum, grown, rounds))
        grown = np.concatenate([grown, row])
    return [total.wait() for total in totals]


def test_lists_and_their_items_do_not_race():
    rows = [np.arange(50.0), np.ones(60)]
    fast = ts.compile(changes_what_was_passed, [(rows, 1)])
    wanted = changes_what_was_passed(copy.deepcopy(rows), ROUNDS)
    for _ in range(20):
        assert_same(fast(copy.deepcopy(rows), ROUNDS), wanted)


def fill_then_raise(x, rounds):
    ts.fork(slow_fill, x, rounds)
    if rounds > 0:
        raise ValueError("stop")


def test_a_fork_finishes_its_writes_when_its_caller_raises():
    ours, theirs = np.zeros(100), np.zeros(100)
    slow_fill(theirs, ROUNDS)
    with pytest.raises(ValueError, match="stop"):
        ts.compile(fill_then_raise, [(ours.copy(), 1)])(ours, ROUNDS)
    assert_same(ours, theirs)


def merge_sort(items):
    if len(items) < 2:
        return items
    half = ts.fork(merge_sort, items[: len(items) // 2])
    right, left, merged = merge_sort(items[len(items) // 2 :]), half.wait(), []
    i = j = 0
    while i < len(left) and j < len(right):
        is_left = left[i] <= right[j]
        merged.append(left[i] if is_left else right[j])
        i, j = i + is_left, j + (not is_left)
    return merged + left[i:] + right[j:]


def quick_sort(x):
    if len(x) > 1:
        split = 0
        for i in range(len(x)):
            if x[i] <= x[-1]:
                x[split], x[i] = x[i], x[split]
                split += 1
        ts.fork(quick_sort, x[: split - 1])
        quick_sort(x[split:])


def test_recursions_that_write_their_own_memory_stay_parallel():
    numbers = np.random.default_rng(0).permutation(20_000)
    assert "in sequence" not in kernels_of(merge_sort, [2, 1])
    assert ts.compile(merge_sort, [([2, 1],)])(numbers.tolist()) == list(range(len(numbers)))
    ts.compile(quick_sort, [(numbers[:n].copy(),) for n in (2, 3)])(numbers)
    assert_same(numbers, np.arange(len(numbers)))


def tree(x, first, depth):
    if depth == 0:
        if first % 7 == 3:
            raise ValueError(f"leaf {first}")
        return x if first % 2 else x * first
    futures = [ts.fork(tree, x, 2 * first + side, depth - 1) for side in range(3)]
    total = x
    for future in futures[1:]:
        try:
            total = total + ts.fork(ts.wait, future).wait()
        except ValueError as error:
            total = total + len(str(error))
    return total


def test_threads_share_a_module_of_nested_forks_that_raise_or_are_dropped():
    x = np.arange(8.0)
    fast, roots = ts.compile(tree, [(x, 1, 2)]), range(1, 5)
    wanted = [tree(x, root, 6) for root in roots]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda root: fast(x, root, 6), [*roots] * 25)), wanted * 25)


def neighbours(x, y, shift, scale):
    out = np.zeros((len(x), 9))
    for i in range(len(x)):
        for j in range(9):
            out[i, j] = x[i] + y[i * scale + j - shift]
    return out


def test_a_forked_loop_raises_just_where_it_would_in_sequence():
    def forked(x, y, shift, scale):
        return ts.fork(neighbours, x, y, shift, scale).wait()

    fast = ts.compile(forked, [(np.ones(n), np.ones(n + 9), 0, 1) for n in (2, 3)])
    x, y = np.arange(10.0), np.arange(18.0) ** 2
    for shift, scale in itertools.product((-1, 0, 9, 18, 19), (-1, 0, 1, 2)):
        assert_same_call(neighbours, fast, (x, y, shift, scale), (x, y, shift, scale))
    with pytest.raises((IndexError, OverflowError)):
        fast(x[:5], y, 0, 2**62)


def products(a, b):
    futures = [ts.fork(np.matmul, a + k, b) for k in range(3)]
    return np.tanh(a @ b) + sum(future.wait() for future in futures)


def test_forks_run_parallel_kernels():
    a, b = np.random.default_rng(0).random((2, 200, 200))
    fast, wanted = ts.compile(products, [(a, b)]), products(a, b)
    for _ in range(20):
        assert_same(fast(a, b), wanted)


def with_effects(log, n):
    np.random.seed(n)
    ts.fork(lambda: [print(i) for i in range(n)])
    ts.fork(lambda: log.extend(range(n)))
    drawn = ts.fork(np.random.rand, n)
    print("caller")
    return np.concatenate([np.random.rand(n), drawn.wait()])


def test_effects_keep_their_order_and_the_listing_says_so(capsys):
    fast, log = ts.compile(with_effects, [([1], 2)]), [9]
    assert_same(fast(log, 2), fast([1], 2))
    assert (log, capsys.readouterr().out) == ([9, 0, 1], "0\n1\ncaller\n" * 2)
    notes = kernels_of(with_effects, [1], 2)
    for reason in ("ts.print", "it changes a list", "ts.draw"):
        assert f"runs in sequence, because {reason}" in notes


def simulations(shared, n):
    def simulate(rng):
        return sum([rng.random() for _ in range(n)])

    own = [ts.fork(lambda seed: simulate(np.random.default_rng(seed)), seed) for seed in range(n)]
    in_turn = [ts.fork(simulate, shared) for _ in range(n)]
    return shared.random(), [future.wait() for future in own + in_turn]


def test_forks_that_draw_from_other_generators_than_the_global_ones_run_side_by_side():
    fast = ts.compile(simulations, [(np.random.default_rng(), 2)])
    assert fast(np.random.default_rng(1), 99) == simulations(np.random.default_rng(1), 99)
    assert "runs in sequence" not in kernels_of(simulations, np.random.default_rng(), 2)


def test_a_program_without_forks_starts_no_threads():
    assert "pthread_create" not in kernels_of(slow_sum, [1.0, 2.0], 1)
    assert "pthread_create" in kernels_of(lambda x, n: ts.fork(slow_sum, x, n), [1.0, 2.0], 1)


EXITING = """
import sys, threading, time
import tensorscript as ts

fast = ts.load(sys.argv[1])
assert fast(0.0, -1) == (0.0, -1)
threading.Thread(target=fast, args=(1.0, -1), daemon=True).start()
time.sleep(0.05)
"""


def test_the_process_exits_while_a_daemon_thread_has_forked(tmp_path):
    ts.compile(spin_beside_a_recursion, [(0.0, -1)]).save(tmp_path / "spin.tsa")
    subprocess.run([sys.executable, "-c", EXITING, tmp_path / "spin.tsa"], check=True, timeout=120)
