"""Reductions that share a pass, and those that read a transposed argument where it lies."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

import tensorscript as ts
from tensorscript.ir.graph import Graph
from tensorscript.passes.hardening import harden


def numbers(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_all_close(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert type(ours) is type(theirs)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-9)


def siblings(z, row, column, x):
    narrow = abs(x).astype(np.float32)
    mean = narrow.sum() / x.size
    moments = mean, (narrow * narrow).sum(), narrow.max()
    low = x.min()
    x[0, 0] += 100
    wide = np.broadcast_to(np.exp(x[0]), x.shape)
    return (
        *moments,
        wide.sum(),
        wide.min(),
        low,
        x.max(),
        np.vdot(row, row),
        z.sum(0),
        z @ row,
        column @ z,
    )


@pytest.mark.parametrize("target", ["cpu", "x86-64-v2"])
def test_siblings_give_their_own_results(target):
    def call(rows, columns):
        z = numbers(rows, 2 * columns).view(complex)
        return z, z[0].copy(), z[:, 0], numbers(rows, columns)

    fast = ts.compile(siblings, [call(2, 3), call(4, 5)], target=target)
    for shape in (1, 1), (3, 7), (131, 259):
        assert_all_close(fast(*call(*shape)), siblings(*call(*shape)))


class Spread(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def spread(x):
    return Spread(x.min(), x.max())


def test_extremes_keep_nan_and_their_named_tuple():
    x = numbers(20_000)
    fast = ts.compile(spread, [(x,), (x[:5],)])
    assert type(fast(x)) is Spread
    assert fast(x) == fast(x=x) == spread(x)
    x[12_345] = np.nan
    assert np.isnan(fast(x)).all()


def scaled(z, w):
    return np.vdot(z, z) * w, w * w


def test_complex_scalars_cross_the_fast_path():
    z, w = numbers(18).astype(np.float32).view(np.complex64), np.complex64(2 - 1j)
    fast = ts.compile(scaled, [(z, w)])
    assert_all_close(fast(z, w), scaled(z, w))


def distance(a, b):
    return ((a - b) ** 2).sum(), (a * 2).max()


def weighted(a, b):
    return (a * np.arange(a.shape[1])).sum(), (a * b.T.T[::-1]).sum()


@pytest.mark.parametrize("function", [distance, weighted])
def test_transposed_arguments(function):
    fast = ts.compile(function, [(numbers(n, n + 1), numbers(n, n + 1)) for n in (2, 4)])
    a, b = numbers(70, 90), numbers(70, 90)[::-1] + 1
    spaced = np.repeat(b, 2, 1)[:, ::2]
    for call in (a.T, b.T), (a.T, spaced.T), (a.T, b.T.copy()), (a.T, b.T[:1]), (a.T, b[:1].T):
        assert_all_close(fast(*call), function(*call))


def split(x, y):
    return *np.frexp(x), *np.frexp(y), torch.frexp(torch.from_numpy(x)).exponent.numpy()


def test_exponents_from_bits():
    def edges(dtype):
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.5, 1, 3, info.max, np.inf]
        return np.array([*sizes, *(-np.array(sizes)), np.nan], dtype)

    call = edges("float64"), edges("float32")
    for ours, theirs in zip(ts.compile(split, [call])(*call), split(*call), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert (np.signbit(ours) == np.signbit(theirs)).all()


def beside_empty(x):
    unfilled, zeros = np.empty_like(x), np.zeros_like(x)
    return unfilled, zeros + x, np.zeros_like(x)


def test_zeros_beside_an_empty_array_are_filled():
    x = numbers(40_000)
    fast = ts.compile(beside_empty, [(x,)])
    for _ in range(3):
        results = fast(x)
        assert_all_close(results[1:], beside_empty(x)[1:])
        for array in results:
            array.fill(np.nan)


def indexed_by_empty(x):
    places = np.empty(x.shape)
    return x[places.astype(np.int64)], places


def test_an_empty_array_that_is_read_and_never_written_is_zeros():
    x = numbers(40_000)
    fast = ts.compile(indexed_by_empty, [(x,)])
    for _ in range(3):
        picked, places = fast(x)
        assert (picked == x[0]).all() and not places.any()
        picked.fill(1e9), places.fill(1e9)


def test_untrusted_ir_leaves_nothing_unfilled():
    graph = Graph.parse(ts.compile(beside_empty, [(numbers(40_000),)]).graph.text())
    assert "unfilled" in graph.text()
    harden(graph)
    assert not any(op.attributes for op in graph.find_all("ts.full"))
