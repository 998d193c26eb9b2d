"""PyTorch warns that TorchScript is deprecated, which is why these tests exist."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def _without_deprecations():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")
        yield
