"""Large results that native code copies into the order of their arguments."""

import numpy as np
import pytest
import torch

import tensorscript as ts
from tensorscript.backends.runtime import reordering


@pytest.fixture
def packed_items(monkeypatch):
    """The item size of each array that native code has copied."""
    sizes, array_at = [], reordering.array_at

    def noting(address, dtype, *args, **kwargs):
        sizes.append(dtype.itemsize)
        return array_at(address, dtype, *args, **kwargs)

    monkeypatch.setattr(reordering, "array_at", noting)
    return sizes


def centred(x):
    y = x - x[0]
    return y, y > 0, y.astype(np.int16), y.astype(np.float32)


def test_every_item_size_is_packed_into_memory_of_its_own(packed_items):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 99, (37, 5, 131)).transpose(it) for it in [(2, 1, 0), (1, 2, 0)] * 2]
    compiled = ts.jit(centred)
    compiled(arrays[0])  # its memory is used again
    rows = [[it[1:] for it in compiled(x)] for x in arrays]
    for x, found in zip(arrays, rows, strict=True):
        for ours, theirs in zip(found, centred(x), strict=True):
            np.testing.assert_array_equal(ours, theirs[1:], strict=True)
            assert ours.strides == theirs.strides
    assert packed_items == [8, 1, 2, 4] * 5


def test_a_channels_last_convolution_is_packed(packed_items):
    model = torch.nn.Conv2d(3, 12, 1).requires_grad_(False)
    x = torch.randn(2, 3, 31, 33).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(ts.jit(model)(x), model(x), check_stride=True)
    assert packed_items == [4]
