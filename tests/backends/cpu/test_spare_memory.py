"""The memory that is mapped ahead for packed weights."""

import sys

import pytest
import torch

import tensorscript as ts
from tensorscript.backends.native.tir import spare_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps ahead")


@pytest.fixture(autouse=True)
def an_idle_core(monkeypatch):
    monkeypatch.setattr(spare_memory, "helper_count", lambda: 1)
    monkeypatch.setattr(spare_memory, "_LEAST_BYTES", 1)


def test_what_was_taken_is_zero_and_aligned_and_outlasts_the_block():
    with spare_memory.mapping_ahead(1 << 20):
        pieces = [spare_memory.spare_zeros(size) for size in (3, 5000, 70)]
        assert spare_memory.spare_zeros(1 << 20) is None
        for number, piece in enumerate(pieces, 1):
            assert not piece.any() and piece.ctypes.data % 64 == 0
            piece[:] = number
    assert [set(piece) for piece in pieces] == [{1}, {2}, {3}]
    assert spare_memory.spare_zeros(1) is None


def test_a_model_whose_packed_weights_fit_only_in_part():
    layers = torch.nn.Linear(64, 17), torch.nn.Linear(17, 33), torch.nn.Linear(33, 49)
    model, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(5, 64)
    torch.testing.assert_close(ts.compile(model, [(x,)])(x), model(x))
