"""Threads share the independent trips of a loop, with the results and errors of the plain loop."""

import math
import signal

import numpy as np
import pytest
from native_kernels import fresh_routines

import tensorscript as ts
from tensorscript.backends.cpu.parallel_loops import lowering, runtime, splitting


def rows(out, a, places, first):
    for i in range(first, len(out)):
        total = 0.0
        for j in range(a.shape[1]):
            total += math.sin(a[i, j])
            out[i, j] += total * a[places[i], j]


def flat(out, a, width):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[i * width + j] += math.sqrt(a[i, j] + j)


def eliminate(a, pivot, first):
    for i in range(first, len(a)):
        a[i] -= a[i, 0] * a[pivot]


def temporaries(a):
    out = np.empty((2, len(a)))
    for i in range(len(a)):
        row = a[i] if a[i, 0] > 0.5 else a[0] * 2
        large = [x for x in np.sort(row) if x > 0.5]
        out[0, i], out[1, i] = len(large), np.abs(row).max()
    return out


def searches(out, steps):
    for i in range(len(out)):
        if steps[i] == -1:
            raise ValueError(i, steps[i])
        place = 0.5
        while place != steps[i]:
            place = place % 1000 + 1
        out[i] = place


def totals(a, out):
    total, count, best, where, kept = 0.0, 0, np.float64(0), -1, []
    for i in range(len(a)):
        score = 0.0
        for j in range(a.shape[1]):
            score += math.sin(a[i, j])
        total, count, out[i] = total + score, count + (score > 1), score
        if a[i, 0] * score > best:
            best, where = a[i, 0] * score, i
            kept.append(score)
    return total, count, best, where, kept


def chunks(x, size, length, first):
    for i in range(len(x) // size):
        x[first + i * size : first + i * size + length] += np.sqrt(np.float64(i))
    return np.array([np.max(x[i : i + 9]) for i in range(len(x))])


def handed_out(results, a, places):
    results.append(out := np.zeros(len(a)))
    for i in range(len(a)):
        out[i] = np.sin(a[places[i]]).sum()


def recurrence(a):
    for i in range(1, len(a)):
        a[i] = np.sqrt(a[i - 1] + a[i])


def scattered(out, places, a):
    for i in range(len(a)):
        out[places[i]] = a[i].sum()


def values(*shape):
    return np.random.default_rng(0).random(shape)


PLACES = np.arange(200) * 7 % 200
EXAMPLES = {
    rows: lambda n: (values(n, n), values(n, n), PLACES[:n] % n, 0),
    flat: lambda n: (values(n * n), values(n, n), n),
    eliminate: lambda n: (values(n, n), 0, 1),
    temporaries: lambda n: (values(n, n),),
    searches: lambda n: (values(n), np.full(n, 900.5)),
    totals: lambda n: (values(n, n), values(n)),
    chunks: lambda n: (values(n * 50), 7, 7, 0),
    handed_out: lambda n: ([values(n)], values(n, n), PLACES[:n] % n),
    recurrence: lambda n: (values(n, n),),
    scattered: lambda n: (values(n), PLACES[:n] % 2, values(n, n)),
}


@pytest.fixture(scope="module")
def compiled():
    """Each program and the number of its shared loops. They share even the shortest."""
    found, shared, share = {}, [], lowering.ParallelLoops._share
    with pytest.MonkeyPatch.context() as patch, fresh_routines():
        patch.setenv("TENSORSCRIPT_CACHE_MB", "0")
        for name in "_LEAST_SHARED", "_LEAST_TIMED":
            patch.setattr(runtime, name, 0)
        patch.setattr(splitting, "_BLOCK", 64)
        patch.setattr(runtime, "_BYTES_PER_NANOSECOND", 1 << 40)
        patch.setattr(lowering.ParallelLoops, "_share", lambda *a: shared.append(share(*a)))
        for program, example in EXAMPLES.items():
            found[program] = ts.compile(program, [example(3), example(4)]), len(shared)
            shared.clear()
    return found


def assert_agrees(compiled, program, make_arguments):
    outcomes = []
    for function in compiled[program][0], program:
        arguments = make_arguments()
        try:
            outcomes.append((function(*arguments), arguments))
        except (IndexError, ValueError) as error:
            outcomes.append((error.args if program is searches else type(error), arguments))
    (found, written), (wanted, plain) = outcomes
    np.testing.assert_equal(found, wanted)
    for pair in zip(written, plain, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12)


@pytest.mark.parametrize("program", EXAMPLES)
def test_only_independent_trips_are_shared(compiled, program):
    assert compiled[program][1] == {recurrence: 0, scattered: 0, chunks: 2}.get(program, 1)
    assert_agrees(compiled, program, lambda: EXAMPLES[program](200))


def test_trips_that_turn_out_to_overlap_keep_their_order(compiled):
    def one_row():
        return np.lib.stride_tricks.as_strided(values(200), (200, 200), (0, 8))

    assert_agrees(compiled, rows, lambda: (*[values(200, 200) / 99] * 2, PLACES, 0))
    assert_agrees(compiled, rows, lambda: (values(200, 200), values(200, 200), PLACES, -150))
    assert_agrees(compiled, rows, lambda: (one_row(), values(200, 200), PLACES, 0))
    assert_agrees(compiled, flat, lambda: (values(40_000), values(200, 200), 3))
    assert_agrees(compiled, chunks, lambda: (values(9000), 7, 4000, 0))
    assert_agrees(compiled, chunks, lambda: (values(9000), 7, 7, -4000))
    assert_agrees(compiled, eliminate, lambda: (values(200, 200), 90, 1))


@pytest.mark.parametrize("bad", [[0], [70], [199], [160, 60]])
def test_an_error_leaves_only_the_writes_before_it(compiled, bad):
    places = PLACES.copy()
    places[bad] = 999
    assert_agrees(compiled, rows, lambda: (values(200, 200), values(200, 200), places, 0))
    assert_agrees(compiled, handed_out, lambda: ([values(200)], values(200, 200), places))


def test_an_error_ends_a_later_trip_that_would_never_end(compiled):
    steps = np.full(200, 900.5)
    steps[95], steps[100:] = -1, -2
    assert_agrees(compiled, searches, lambda: (values(200), steps))


def test_a_signal_ends_a_trip_on_another_thread(compiled):
    steps = np.full(2000, 900.5)
    steps[1100] = -2
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled[searches][0](values(2000), steps)
    finally:
        signal.signal(signal.SIGALRM, previous)
