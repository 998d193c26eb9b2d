"""A model has none of the libraries' generators, so its draws are compared by distribution."""

import random

import numpy as np
import pytest
import torch

import tensorscript as ts

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)
_COUNT = 4000


def _session(program, example, folder):
    ts.export_onnx(program, [example], folder / "draws.onnx")
    return onnxruntime.InferenceSession(folder / "draws.onnx")


def _draws(rng, count):
    return (
        rng.random(count),
        rng.normal(1, 2, count),
        rng.exponential(2, count),
        rng.integers(-3, 9, count),
        rng.permutation(count),
        rng.choice(2 * count, count, replace=False),
    )


def from_outside(count):
    dice = np.array([random.randint(1, 6) + random.getrandbits(2) for _ in range(count)], int)
    return *_draws(RNG, count), torch.randn(count).numpy(), dice


def from_a_seed(count):
    return _draws(np.random.default_rng(count), count)


@pytest.mark.parametrize(("program", "repeats"), [(from_outside, False), (from_a_seed, True)])
def test_the_distributions_are_right_and_only_a_seed_repeats(program, repeats, tmp_path):
    session = _session(program, (5,), tmp_path)
    assert [given.name for given in session.get_inputs()] == ["count"]
    first, second = (session.run(None, {"count": np.array(_COUNT)}) for _ in range(2))
    for found, again, wanted in zip(first, second, program(_COUNT), strict=True):
        assert np.array_equal(found, again) is repeats
        for statistic in np.mean, np.std:
            assert statistic(found) == pytest.approx(statistic(wanted), abs=float(wanted.std()) / 5)


def test_a_generator_cannot_be_an_input(tmp_path):
    with pytest.raises(ts.CompileError, match="Pass a seed"):
        _session(lambda rng: rng.random(2), (RNG,), tmp_path)
