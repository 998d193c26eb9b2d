"""A C library has global generators of its own."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from c_programs import needs_c

import tensorscript as ts

pytestmark = [pytest.mark.slow, needs_c]


def noise(seed):
    if seed:
        np.random.seed(seed)
    return np.random.rand(999)


def test_it_differs_between_runs_and_threads_unless_it_is_seeded(tmp_path):
    ts.compile(noise, [(1,)]).save_library(tmp_path / "noise")
    copies = (shutil.copytree(tmp_path / "noise", tmp_path / name) for name in "ab")
    first, second = (tvm.runtime.load_module(it / "libnoise.so")["forward"] for it in copies)
    with ThreadPoolExecutor(3) as pool:
        drawn = np.concatenate([it.numpy() for it in (second(0), *pool.map(first, [0] * 60))])
    assert len(np.unique(drawn)) == len(drawn)
    for seed in 7, 0:
        np.testing.assert_array_equal(first(seed).numpy(), noise(seed))


class Dice:
    def seed(self, number):
        np.random.seed(number)

    def roll(self):
        return np.random.rand(), random.random()


def test_a_seed_reaches_the_other_methods(tmp_path):
    ts.compile(Dice(), methods={"seed": [(1,)], "roll": [()]}).save_library(tmp_path / "dice")
    copies = (shutil.copytree(tmp_path / "dice", tmp_path / name) for name in "ab")
    unseeded = set()
    for module in (tvm.runtime.load_module(it / "libdice.so") for it in copies):
        module["seed"](5)
        seeded, other = module["roll"]()
        assert seeded == np.random.RandomState(5).rand()
        unseeded.add(other)
    assert len(unseeded) == 2
