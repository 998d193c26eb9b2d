"""Loops of scalars that run as lanes or as a wavefront give exactly what Python gives."""

import math

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.backends.cpu.compiler import kernel_text
from tensorscript.backends.native import tir
from tensorscript.frontend.translate import build_graph
from tensorscript.passes.pipeline import optimize

pytestmark = pytest.mark.skipif(not tir.host_target().has_masks, reason="lanes need masks")


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def ints(high, *shape):
    return np.random.default_rng(sum(shape)).integers(0, high, shape)


def outcome(program, arguments):
    try:
        with np.errstate(all="ignore"):
            return program(*arguments)
    except (IndexError, ValueError) as error:
        return type(error).__name__


def assert_identical(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple):
        for pair in zip(got, wanted, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_exact(program, calls, kernel, target="cpu"):
    """`calls` makes the argument tuples afresh, so that they may overlap."""
    graph = build_graph(program, calls()[:2])
    optimize(graph)
    assert f"ts_{kernel}_" in kernel_text(graph)
    compiled = ts.compile(program, calls()[:2], target=target)
    for ours, theirs in zip(calls(), calls(), strict=True):
        assert_identical(outcome(compiled, ours), outcome(program, theirs))
        assert_identical(ours, theirs)


def filtered(out, x, taps):
    for i in range(len(out)):
        out[i] = 0.0
        for k in range(len(taps)):
            out[i] += taps[k] * x[i - k]


def test_inner_sums_keep_their_order_and_overlaps_their_meaning():
    def calls():
        shared, strided = floats(90), floats(80)
        plain = [(floats(n), floats(m), floats(k)) for n, m, k in [(50, 50, 5), (3, 9, 2)]]
        too_short = floats(40), floats(29), floats(3)
        overlapping = [
            (shared[a : a + 40], shared[b : b + 40], floats(3)) for a, b in [(1, 0), (0, 9)]
        ]
        return [*plain, too_short, *overlapping, (strided[::2], floats(40), floats(4))]

    assert_exact(filtered, calls, "lanes")


def escapes(seeds, limit):
    counts, ends = np.zeros(len(seeds), dtype=np.int64), np.zeros((len(seeds), 2))
    for i in range(len(seeds)):
        z, steps = float(seeds[i]), 0
        while steps < limit and z < 4.0:
            z = z * z + 0.3 if steps % 3 else math.sqrt(z + 3.0) - 1.0
            steps += 1
        counts[i] = steps
        if steps > 2:
            ends[i, 0], ends[i, 1] = z, seeds[steps % len(seeds)]
    return counts, ends


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
def test_lanes_part_in_loops_and_branches(target):
    def calls():
        return [(floats(37), 20), (floats(5), 0), (floats(64) * 3, 9), (abs(floats(99)) * 3, 7)]

    assert_exact(escapes, calls, "lanes", target)


def around(x, count, reach):
    out = np.zeros(count)
    for i in range(count):
        out[i] = x[(i + reach) % len(x)] + x[max(i - 3, 0) % 7] - x[min(i - 1, len(x) - 1)]
    return out


def test_indices_that_wrap_round_or_are_clamped():
    def calls():
        return [(floats(n), count, reach) for n, count, reach in [(40, 40, 1), (9, 50, -30)]]

    assert_exact(around, calls, "lanes")


def knapsack(weights, values, room, step):
    best = np.zeros(room + 1)
    for i in range(len(weights)):
        for c in range(room, weights[i] - 1, -1):
            best[c] = max(best[c], best[c - weights[i]] + values[i])
        for c in range(step, room + 1):
            best[c] = max(best[c], best[c - step] + 0.01 * values[i])
    return best


def test_a_distance_that_comes_at_run_time():
    def calls():
        return [
            (ints(20, n), floats(n), 70 + n, step) for n, step in [(9, 1), (4, 7), (6, 8), (5, 0)]
        ]

    assert_exact(knapsack, calls, "lanes")


def highest(x):
    best, where = -1.0, -1
    for i in range(len(x)):
        if x[i] * x[i] > best:
            best, where = x[i] * x[i], i
    return best, where


def test_records():
    def calls():
        return [(floats(500),), (floats(0),), (np.arange(200.0),), (np.full(150, np.nan),)]

    assert_exact(highest, calls, "lanes")


def align(a, b):
    score = np.zeros((len(a) + 1, len(b) + 1))
    gaps = np.full((len(a) + 1, len(b) + 1), -np.inf)
    best, place = 0, (0, 0)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            gaps[i, j] = max(gaps[i, j - 1] - 0.5, score[i, j - 1] - 2.0)
            match = score[i - 1, j - 1] + (2.0 if a[i - 1] == b[j - 1] else -1.0)
            score[i, j] = value = max(0, match, gaps[i, j], score[i - 1, j] - 1.0)
            if value > best:
                best, place = value, (i, j)
    return score, gaps, best, place


def test_two_tables_and_their_best_cell():
    def calls():
        sizes = [(19, 120), (8, 9), (16, 8), (3, 40), (0, 0)]
        return [*((ints(4, n), ints(4, m)) for n, m in sizes), (np.zeros(9, int), np.ones(99, int))]

    assert_exact(align, calls, "strip")


def relax(u, costs):
    for i in range(2, u.shape[0] - 1):
        for j in range(2, u.shape[1] - 2):
            if costs[i, j] > -1:
                u[i, j] = u[i, j - 1] - u[i - 2, j + 1] + 0.5 * u[i + 1, j - 2] - u[i - 1, j - 2]


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
def test_neighbours_on_every_side(target):
    def calls():
        sizes = [(22, 41), (11, 12), (11, 23), (11, 22), (30, 19)]
        plain = [(floats(*size), floats(*size)[::-1].copy()) for size in sizes]
        return [*plain, (floats(30, 30).T, floats(30, 30)), (floats(20, 30), floats(15, 30))]

    assert_exact(relax, calls, "strip", target)


def cheapest(paths, costs):
    for i in range(paths.shape[0]):
        for j in range(paths.shape[1]):
            if i == 0:
                paths[i, j] = j if j < 1 else paths[i, j - 1] + 0.5
            elif j == 0:
                paths[i, j] = paths[i - 1, j] + costs[i, j]
            else:
                paths[i, j] = costs[i, j] + min(paths[i - 1, j], paths[i, j - 1])


def test_edges_that_take_branches_of_their_own():
    def calls():
        shared = floats(21, 21)
        sizes = [(20, 25), (9, 9), (1, 20), (31, 12)]
        plain = [(floats(n, m), floats(min(n, 30), m + 1)) for n, m in sizes]
        return [*plain, (shared[1:, 1:], shared[:-1, :-1]), (floats(20, 20).T, floats(20, 20))]

    assert_exact(cheapest, calls, "strip")


def extremes(x, k, number):
    best = 0.75
    for item in x[: k[0]]:
        best = max(best, item)
    return max(0, x[0], number), min(k[0], 3, k[1]), best, best >= number, min(k[1], 3) == k[0]


def test_an_extreme_keeps_the_type_of_its_winner():
    calls = [
        (np.array(x), np.array(k, "int32"), number)
        for x in ([1.0, 5.0], [-1.0, 0.5], [0.0, np.nan], [np.nan, 1.0])
        for k, number in (([1, 9], 0.0), ([3, 7], 2.0), ([8, 2], math.nan))
    ]
    for compiled in (ts.compile(extremes, calls[:1]), ts.script(extremes)):
        for call in calls:
            assert_identical(compiled(*call), extremes(*call))


def picks_lists(out, first, second):
    for i in range(len(out)):
        if i % 3:
            chosen, out[i] = first, 1.0
        else:
            chosen, out[i] = second, 2.0
        chosen.append(i)
    return out, first, second


def test_a_branch_that_gives_a_list_is_no_scalar():
    compiled = ts.compile(picks_lists, [(floats(n), [1], [2, 3]) for n in (9, 12)])
    assert_identical(compiled(floats(20), [4], [5]), picks_lists(floats(20), [4], [5]))
