"""Kernels read and write interleaved and overlapping arguments where they lie."""

import itertools

import numpy as np
import pytest
import torch

import tensorscript as ts


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape)


def turned(z, x):
    square = z * z
    twice = z + 1
    columns = np.stack([x, x * 2, np.ones_like(x)], -1)
    return square, z.sum(), columns, twice, twice.real, torch.from_numpy(z).conj() * 2


@pytest.mark.parametrize("target", ["cpu", "x86-64-v2"])
def test_complex_arguments_and_results(target):
    def call(rows, columns):
        return numbers(rows, 2 * columns).view(complex), numbers(rows, columns)

    fast = ts.compile(turned, [call(2, 3), call(4, 5)], target=target)
    large = call(37, 41)
    for arguments in (
        large,
        [x.T for x in large],
        [x[::2, ::-1].copy()[:, 1:] for x in large],
        call(0, 3),
    ):
        found, wanted = fast(*arguments), turned(*arguments)
        for pair in zip(found, wanted, strict=True):
            np.testing.assert_allclose(*pair)
        assert found[0].flags.c_contiguous == wanted[0].flags.c_contiguous


def rotate(z):
    z *= 1j
    for i in range(len(z)):
        z[i, 0] += z[i, -1]


def test_a_complex_argument_that_is_written():
    fast = ts.compile(rotate, [(numbers(n, 2 * n).view(complex),) for n in (2, 3)])
    for view in (lambda z: z), (lambda z: z.T), (lambda z: z[1:, ::-2]):
        found, wanted = (numbers(37, 82).view(complex) for _ in range(2))
        fast(view(found))
        rotate(view(wanted))
        np.testing.assert_array_equal(found, wanted)


def permute(x, places, values):
    x[places] = values


def test_a_scatter_whose_values_may_be_its_target():
    places = np.random.default_rng(0).permutation(999)
    fast = ts.compile(permute, [(numbers(n), np.arange(n), numbers(n)) for n in (2, 3)])
    for values in (lambda x: x), (lambda x: x[::-1]), (lambda x: x + 1):
        found, wanted = numbers(999), numbers(999)
        fast(found, places, values(found))
        permute(wanted, places, values(wanted).copy())
        np.testing.assert_array_equal(found, wanted)


def layouts_of(whole):
    """Views of three axes: evenly spaced, with gaps, reversed, repeated, reordered and empty."""
    evens = whole[..., ::2]
    yield from (whole, evens, whole[::-1, ::-1, ::-1], whole[:1, :, 3:4], whole[..., 1::3])
    yield from (whole[:, 1:, 2:], whole[::2, :, :5], evens[:, 1:, 1:], whole[:1, :1, :1])
    yield from (
        np.broadcast_to(whole[:, :1], whole.shape),
        np.broadcast_to(whole[0, 0, 0], (2, 3, 9)),
    )
    yield from (whole.transpose(order) for order in itertools.permutations(range(3)))
    yield from (whole.reshape(1, 2, -1)[..., 1:], whole.reshape(1, -1, 2).mT, whole[:, :0])


def several_passes(*arrays):
    return [np.flip(x, 1).mT.copy() for x in arrays]


@pytest.mark.parametrize("target", ["cpu", "x86-64-v2"])
def test_strided_arguments_are_packed(target):
    dtypes = "uint8", "int16", "float32", "float64"
    wholes = [(np.arange(3 * 37 * 300) % 251).astype(it).reshape(3, 37, 300) for it in dtypes]
    examples = [tuple(x[:n, : n + 2, : n + 4].copy() for x in wholes) for n in (2, 3)]
    fast = ts.compile(several_passes, examples, target=target)
    for arguments in zip(*map(layouts_of, wholes), strict=True):
        for pair in zip(fast(*arguments), several_passes(*arguments), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


def one_pass(x, y):
    return x + y, np.concatenate([x, y], 1), x.sum(-1), x.reshape(-1) @ y.reshape(-1), y.argmax(-1)


def lines(x):
    return np.trace(x[0]), x[0, :, 0].copy(), np.diagonal(x[-1]).copy()


@pytest.mark.parametrize("target", ["cpu", "x86-64-v2"])
def test_strided_arguments_of_one_cheap_pass(target):
    whole = np.round(numbers(3, 37, 300) * 9)
    examples = [(numbers(n, n + 2, n + 4),) for n in (2, 3)]
    fast = ts.compile(one_pass, [it * 2 for it in examples], target=target)
    picking = ts.compile(lines, examples, target=target)
    for x in layouts_of(whole):
        for y in x, x + 1:
            for pair in zip(fast(x, y), one_pass(x, y), strict=True):
                np.testing.assert_array_equal(*pair, strict=True)
        for pair in zip(picking(x), lines(x), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)
