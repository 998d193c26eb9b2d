"""The costs that belong to no workload: of a call, and of a loop's length."""

import statistics
import timeit

import numpy as np
import torch

import tensorscript as ts
from suite import memory

_CALLS = 2000
TRIPS = 10, 100_000


def add_one(x):
    return x + 1


def _call_cost(x):
    def microseconds(function):
        names = {"function": function, "x": x}
        times = timeit.repeat("function(x)", number=_CALLS, repeat=200, globals=names)
        return 1e6 * statistics.median(times) / _CALLS

    return {"us": microseconds(ts.compile(add_one, [(x,)])), "eager_us": microseconds(add_one)}


def rotate(x, trips):
    """Each trip makes a list and several tensors, whose sizes depend on the data."""
    for _ in range(trips):
        parts = [x[x > x[0]], x[x <= x[0]]]
        x = np.concatenate(parts) * 0.5 + np.roll(x, 1) * 0.5
    return x


def _loop_memory():
    x = np.random.default_rng(0).random(4000)
    fast = ts.compile(rotate, [(x, 1), (x[:9], 2)])
    return {"added_mb": [memory.added_megabytes(lambda n=n: fast(x, n)) for n in TRIPS]}


MEASURES = {
    "numpy_call": lambda: _call_cost(np.ones(4)),
    "torch_call": lambda: _call_cost(torch.ones(4)),
    "loop_memory": _loop_memory,
}
