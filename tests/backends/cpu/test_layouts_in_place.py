"""Kernels read and write interleaved and overlapping arguments where they lie."""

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
        assert found[0].flags.c_contiguous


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
