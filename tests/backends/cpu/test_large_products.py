"""The schedules that only large products take, and the order of several products."""

import numpy as np
import pytest
import torch

import tensorscript as ts

RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.standard_normal(shape)


def complexes(*shape):
    return real(*shape) + 1j * real(*shape)


def assert_same(compiled, program, *arguments):
    given = [np.array(it) if it.flags.c_contiguous else it for it in arguments]
    for got, wanted in zip(compiled(*given), program(*arguments), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)


def with_a_write(total, a, left, right):
    total += a.T @ a
    return total, left @ a, a @ right, (a @ a.T).sum(0)


def test_any_strides_of_a_written_argument():
    def arguments(m, n, layout=lambda x: x):
        return real(n, n), layout(real(m, n)), real(2 * m)[::2], real(n)

    compiled = ts.compile(with_a_write, [arguments(3, 4), arguments(5, 6)])
    layouts = np.ascontiguousarray, np.asfortranarray, lambda x: np.repeat(x, 2, 1)[:, ::2]
    for m, n in (1, 1), (0, 3), (37, 70), (203, 33), (515, 1027):
        for layout in layouts:
            assert_same(compiled, with_a_write, *arguments(m, n, layout))


def by_vectors(a, left, right):
    return a @ right, left @ a, a.conj().T @ left


@pytest.mark.parametrize("make", [real, complexes])
def test_a_matrix_and_a_vector(make):
    def arguments(m, n):
        return make(m, n), make(m), make(n)

    compiled = ts.compile(by_vectors, [arguments(3, 4), arguments(5, 6)])
    for m, n in (1, 1), (2, 0), (11, 4100), (131, 4099):
        assert_same(compiled, by_vectors, *arguments(m, n))


def chains(a, b, c, v):
    by_torch = torch.linalg.multi_dot([torch.from_numpy(it) for it in (a, b, c, v)])
    return (
        np.einsum("ij,jk,kl->li", a, b, c, optimize=True),
        np.einsum("l,ij,kl,jk->", v, a, c, b),
        np.linalg.multi_dot([a, b, c]),
        by_torch,
    )


def test_several_products_take_the_cheapest_order():
    def arguments(p, q, r, s):
        return real(p, q), real(q, r), real(r, s), real(s)

    script = ts.script(chains)
    for sizes in (2, 3, 4, 5), (9, 1, 9, 2), (1, 8, 9, 7), (3, 4, 0, 2):
        assert_same(script, chains, *arguments(*sizes))
    # From the left, the first product would have 10 ** 12 items.
    tall, wide = (np.broadcast_to(1.0, shape) for shape in ((10**6, 1), (1, 10**6)))
    chain = ts.compile(
        lambda a, b, c: np.linalg.multi_dot([a, b, c]),
        [arguments(2, 3, 4, 5)[:3], (tall, wide, tall)],
    )
    assert chain(tall, wide, tall)[0, 0] == 10**6
