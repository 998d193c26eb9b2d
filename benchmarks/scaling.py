"""Shows how the time and the memory of a compile grow, from a usual size to ten times that.

    python benchmarks/scaling.py [NAME ...]

Each compile runs in a process of its own. Times are the processor's, and memory is what the
compile adds to the process's peak. A ratio of 10 is growth in proportion.
"""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import tensorscript as ts

X = np.ones(8)


def _function(parameters, lines):
    return ts.define("\n    ".join([f"def program({parameters}):", *lines])).program


def elifs(count):
    arms = [f"{'el' * bool(i)}if k == {i}: x = x * {i}.5 + k" for i in range(count)]
    return _function("k, x", [*arms, "return x"]), [(3, 1.0)]


def layers(count):
    def block():
        return torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.ReLU())

    network = torch.nn.Sequential(*(block() for _ in range(count)))
    return network.eval(), [(torch.ones(2, 16),), (torch.ones(3, 16),)]


def statements(count):
    lines = [f"x = x * {i}.5 + y[{i % 8}]" for i in range(count)]
    return _function("x, y", [*lines, "return x"]), [(X, X)]


def branches(count):
    lines = [f"if x[{i % 8}] > {i}: x = x - {i}" for i in range(count)]
    return _function("x", [*lines, "return x"]), [(X,)]


def loops(count):
    lines = [f"for i in range(n): x[i] += x[i - 1] * {i}" for i in range(count)]
    return _function("x, n", [*lines, "return x"]), [(X, 4)]


def returns(count):
    lines = [f"if k * {i + 2} % 1009 == 1: return {i}" for i in range(count)]
    return _function("k", [*lines, "return -1"]), [(3,)]


def nested(count):
    lines = ["def level0(x): return x + 1"]
    for i in range(1, count + 1):
        step = f"x = level{i - 1}(x) - 1 if x % {i}1 != 3 else 0"
        lines += [f"def level{i}(x):", f"    for _ in range(x): {step}", "    return x"]
    return getattr(ts.define("\n".join(lines)), f"level{count}"), [(1,)]


USUAL_SIZES = {
    elifs: 50,
    layers: 20,
    statements: 100,
    branches: 20,
    loops: 10,
    returns: 20,
    nested: 2,
}


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _measure(make, size):
    program, examples = make(size)
    before, start = _peak_megabytes(), time.process_time()
    ts.compile(program, examples)
    return time.process_time() - start, _peak_megabytes() - before


def measure(make, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure, make, size).result()


def main():
    os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
    # The first compile imports the compiler, which the measured ones then inherit.
    ts.compile(*layers(1))
    for make, size in USUAL_SIZES.items():
        if make.__name__ in (sys.argv[1:] or [make.__name__]):
            (seconds, memory), (longer, more) = measure(make, size), measure(make, 10 * size)
            print(
                f"{make.__name__:10} {size:4} to {10 * size:4}:"
                f" {seconds:5.2f} to {longer:5.2f} s ({longer / seconds:4.1f} x),"
                f" {memory:4.0f} to {more:4.0f} MB ({more / max(memory, 1):4.1f} x)",
                flush=True,
            )


if __name__ == "__main__":
    main()
