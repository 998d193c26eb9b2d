"""Measures memory over a million calls, a tenth of which raise, and how soon Ctrl-C is heard.

    python benchmarks/safety.py

It needs Linux, whose /proc gives the resident memory.
"""

import mmap
import signal
import time
from pathlib import Path

import numpy as np

import tensorscript as ts

CALLS, REPORTS, SIGNAL_SECONDS = 1_000_000, 5, 0.3


def normalise(x, limit):
    """It takes the short way in, and raises while it holds tensors in a list."""
    parts = [x * scale for scale in range(limit + 2)]
    if limit == 0:
        raise ValueError(f"{len(parts)} parts are too few")
    return np.concatenate(parts) / limit


class Window:
    """It replaces its state, and takes and gives containers and text."""

    def __init__(self):
        self.recent = [np.zeros(3), np.zeros(4)]

    def __call__(self, x, limit):
        self.recent = [self.recent[-1], normalise(x, limit)]
        return {"size": f"{len(x)} items", "recent": self.recent}


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def report_memory(name, program):
    fast = ts.compile(program, [(np.ones(3), 1), (np.ones(4), 2)])
    # The largest makes a result whose block is taken over, not copied.
    inputs, raised, sizes = [np.ones(size) for size in (3, 40, 900)], 0, []
    for number in range(CALLS):
        try:
            fast(inputs[number % 3], number % 10)
        except ValueError:
            raised += 1
        if (number + 1) % (CALLS // REPORTS) == 0:
            sizes.append(resident_megabytes())
    shown = ", ".join(f"{size:.1f}" for size in sizes)
    print(f"{name}: {CALLS:,} calls, {raised:,} raised; MB after each fifth: {shown}")


def endless(x):
    while x[0, 0] > 0:
        x = np.tanh(x @ x)
    return x


def report_interrupts():
    fast = ts.compile(endless, [(np.ones((2, 2)),), (np.ones((3, 3)),)])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for size in (2, 1500):
        x, start = np.ones((size, size)), time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, SIGNAL_SECONDS)
        try:
            fast(x)
        except KeyboardInterrupt:
            delay = time.perf_counter() - start - SIGNAL_SECONDS
            print(f"a loop of {size}x{size} products stops {delay:.2f} s after the signal")


if __name__ == "__main__":
    report_interrupts()
    report_memory("a function", normalise)
    report_memory("an object with state", Window())
