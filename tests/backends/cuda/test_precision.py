"""Lower precision on the mock GPU."""

import mock_gpu
import pytest
import torch
from torch import nn

import tensorscript as ts
from tensorscript.archive.reader import read_archive


@pytest.fixture(scope="module", autouse=True)
def gpu():
    return mock_gpu.install()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(1000, 72), nn.Linear(72, 256), nn.ReLU(), nn.Linear(256, 64))


# One row takes a reduction, 9 take our tiles, and 70 take cuBLASLt.
CALLS = [(torch.arange(rows) * 13,) for rows in (1, 9, 70)]


@pytest.mark.parametrize(
    ("precision", "dtype", "error"),
    [
        ("bfloat16", torch.float32, 0.01),
        ("int8", torch.float32, 0.02),
        ("int4", torch.float32, 0.15),
        (None, torch.bfloat16, 0.01),
    ],
)
@torch.no_grad()
def test_products_read_narrow_weights(precision, dtype, error, tmp_path):
    model = network().to(dtype)
    compiled = ts.compile(model, CALLS[1:], target="cuda", precision=precision)
    for call in CALLS:
        wanted = model(*call)
        assert (compiled(*call) - wanted).norm() < error * wanted.norm()
    compiled.save(tmp_path / "model.tsa")
    (method,) = read_archive(tmp_path / "model.tsa").methods.values()
    large = [it for it in method.builds[0].code.constants.values() if it.size > 1000]
    assert large and all(it.itemsize <= 2 for it in large)
