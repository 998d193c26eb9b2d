"""Joins of joins are written in one pass, and short rows as whole vectors."""

import numpy as np

import tensorscript as ts


def joins(a, b):
    inner = np.concatenate([a + 1, a @ b.T @ b], 1)
    shared, overwritten = np.concatenate([a, b]), b * 2
    early = np.concatenate([overwritten, a], 1)
    overwritten[0] = 0
    pairs = np.stack([a[0], b[0]], -1)
    return [
        np.block([[inner], [b, a]]),
        np.concatenate([shared, shared], 1),
        np.concatenate([early, np.concatenate([overwritten, b], 1)]),
        np.concatenate([pairs, pairs[:1] * 2, np.stack([a[-1], b[-1]], -1)]),
        np.stack([np.concatenate([a[0], b[0]]), np.concatenate([b[-1], a[-1]])], -1),
        np.fft.fftshift(a),
        np.roll(a, (1, -2, 5, 3), (0, 0, 1, 0)),
        np.pad(a, ((1, 2), (3, 0)), "symmetric"),
        np.pad(a, ((len(a), 1), (2, 2)), "wrap"),
        np.repeat(a[0], 3),
        a[0, :, None] * np.arange(4),
        np.packbits(a > 0, 1, "little"),
        np.packbits(a > 0),
    ]


def test_joins():
    def call(*shape):
        return tuple(np.random.default_rng(0).integers(-9, 9, (2, *shape)).astype(float))

    fast = ts.compile(joins, [call(2, 3), call(4, 5)])
    for arguments in call(1, 1), call(3, 37), call(130, 75):
        for pair in zip(fast(*arguments), joins(*arguments), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)
