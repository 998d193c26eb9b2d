"""Measures how long a large archive takes to load, and how much memory its users share.

    python benchmarks/load.py

It needs Linux, whose /proc tells shared memory from private.
"""

import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorscript as ts

LAYERS, WIDTH, PROCESSES, LOADS = 18, 2048, 8, 5


class Stack:
    def __init__(self):
        random = np.random.default_rng(0)
        self.weights = [random.standard_normal((WIDTH, WIDTH), np.float32) for _ in range(LAYERS)]

    def __call__(self, x):
        for weight in self.weights:
            x = np.tanh(x @ weight)
        return x


def example():
    return (np.ones((4, WIDTH), np.float32),)


def proportional_megabytes():
    """This process's memory, with each shared page divided among those that map it."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


def serve(small, large, barrier, growths):
    ts.load(small)(1.0)  # brings in every library first
    barrier.wait()
    before = proportional_megabytes()
    barrier.wait()
    loaded = ts.load(large, mmap=True)
    loaded(*example())
    barrier.wait()
    growths.put(proportional_megabytes() - before)
    barrier.wait()


def negate(x):
    return -x


def load_seconds(path, mmap):
    start = time.perf_counter()
    ts.load(path, mmap=mmap)
    return time.perf_counter() - start


def shared_megabytes(small, large):
    context = multiprocessing.get_context("spawn")
    barrier, growths = context.Barrier(PROCESSES, timeout=600), context.Queue()
    arguments = small, large, barrier, growths
    workers = [context.Process(target=serve, args=arguments) for _ in range(PROCESSES)]
    for worker in workers:
        worker.start()
    total = sum(growths.get(timeout=600) for _ in workers)
    for worker in workers:
        worker.join()
    return total


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.tsa"), Path(folder, "large.tsa")
        ts.compile(negate, [(1.0,)]).save(small)
        ts.compile(Stack(), [example()]).save(large)
        print(f"archive: {large.stat().st_size / 1e6:.0f} MB")
        for mmap in (False, True):
            seconds = statistics.median(load_seconds(large, mmap) for _ in range(LOADS))
            print(f"load with mmap={mmap}, checksums included: {seconds:.3f} s")
        print(f"added by {PROCESSES} processes together: {shared_megabytes(small, large):.0f} MB")


if __name__ == "__main__":
    main()
