"""Measures what forks gain and cost, and that very many of them take no more memory than a few.

    python benchmarks/forks.py [speed | stress]

It needs two idle cores, and Linux, whose /proc gives the resident memory.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tensorscript as ts

TRIPS, PAIRS, REPEATS = 5_000_000, 100_000, 40
THREADS, ROUNDS, DEPTH, DROPPED = 4, 8, 14, 1_000_000


def orbit(x, trips):
    for _ in range(trips):
        x = 3.9 * x * (1.0 - x)
    return x


def longest_chain(start, stop):
    longest = 0
    for n in range(start, stop, 2):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        longest = max(longest, steps)
    return longest


def twice(function, first, second):
    def in_sequence(n):
        return function(first, n), function(second, n)

    def forked(n):
        futures = ts.fork(function, first, n), ts.fork(function, second, n)
        return ts.wait(futures[0]), ts.wait(futures[1])

    return in_sequence, forked


def fork_and_wait(pairs, trips):
    """The callee has a loop, since one that is too small would not be forked at all."""
    x = 0.3
    for _ in range(pairs):
        x = ts.wait(ts.fork(orbit, x, trips))
    return x


def tree(x, first, depth):
    """Each level below the root is two forks. A seventh of the leaves raise."""
    if depth == 0:
        if first % 7 == 3:
            raise ValueError(f"leaf {first}")
        return x * (60 // (first % 11))
    futures = [ts.fork(tree, x, 2 * first + side, depth - 1) for side in range(2)]
    total = np.zeros_like(x)
    for future in futures:
        try:
            total = total + future.wait()
        except ValueError as error:
            total = total + len(str(error))
        except ZeroDivisionError:
            if depth == 2:
                raise
    return total


def drop(x, count):
    for i in range(count):
        ts.fork(tree, x * 2, i, 0)


def seconds(function, *args, summary=min):
    """By default the best run, since any other process takes time from one of two busy cores."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return summary(times)


def resident_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:")) * 1024 / 1e6


def speed():
    loops = [("floats", twice(orbit, 0.3, 0.4), TRIPS)]
    loops.append(("ints", twice(longest_chain, 1, 3), TRIPS // 50))
    for name, programs, size in loops:
        plain, forked = (ts.compile(program, [(10,)]) for program in programs)
        assert plain(size) == forked(size)
        slow, quick = seconds(plain, size), seconds(forked, size)
        print(
            f"two loops of {name}: {slow * 1e3:.1f} ms in sequence, {quick * 1e3:.1f} ms forked, "
            f"{slow / quick:.2f} times as fast"
        )
    pairs = ts.compile(fork_and_wait, [(2, 1)])
    assert pairs(100, 1) == fork_and_wait(100, 1)
    each = seconds(pairs, PAIRS, 1, summary=statistics.median) / PAIRS
    print(f"a fork with its wait: {each * 1e6:.2f} us")


def stress():
    x, forks = np.arange(32.0), THREADS * (2 ** (DEPTH + 1) - 2)
    fast, roots = ts.compile(tree, [(x, 1, 3)]), range(1, THREADS + 1)
    wanted = [tree(x, root, DEPTH) for root in roots]
    with ThreadPoolExecutor(THREADS) as pool:
        for number in range(1, ROUNDS + 1):
            start = time.perf_counter()
            got = list(pool.map(lambda root: fast(x, root, DEPTH), roots))
            elapsed = time.perf_counter() - start
            np.testing.assert_array_equal(got, wanted)
            print(
                f"{number * forks:9,} nested forks from {THREADS} threads: right, "
                f"{elapsed * 1e3:4.0f} ms a round, {resident_megabytes():.1f} MB resident"
            )
    dropping = ts.compile(drop, [(x, 1)])
    dropping(x, 1000)
    before = resident_megabytes()
    dropping(x, DROPPED)
    print(f"{DROPPED:9,} dropped futures in one call: {resident_megabytes() - before:+.1f} MB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "stress"]:
        {"speed": speed, "stress": stress}[part]()
