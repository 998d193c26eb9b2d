"""`nextafter`, `spacing` and `frexp` are exact in every binade, and at its edges."""

import numpy as np
import pytest
import torch

import tensorscript as ts


def samples(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    parts = [powers * dtype(factor) for factor in (1, 1.2, 1.5, 1.6, 1.9)]
    parts += [np.nextafter(powers, dtype(end)) for end in (0, np.inf)]
    positive = np.concatenate([*parts, np.array([0, limits.max, np.inf, np.nan], dtype)])
    return np.concatenate([positive, -positive])


def with_numpy(arrays):
    return [
        [np.nextafter(x, np.inf), np.nextafter(x, -np.inf), np.spacing(x), *np.frexp(x)]
        for x in arrays
    ]


@pytest.mark.parametrize("is_native", [False, True])
def test_numpy(is_native):
    arrays = tuple(map(samples, (np.float16, np.float32, np.float64)))
    with np.errstate(all="ignore"):
        wanted = with_numpy(arrays)
    found = (ts.compile(with_numpy, [(arrays,)]) if is_native else ts.script(with_numpy))(arrays)
    for ours, theirs in zip(np.concatenate(found, 1), np.concatenate(wanted, 1), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


def test_every_bfloat16():
    def program(x):
        return torch.nextafter(x, x * 0), torch.nextafter(x, x * torch.inf), x.frexp().mantissa

    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)
    torch.testing.assert_close(ts.script(program)(x), program(x), rtol=0, atol=0, equal_nan=True)
