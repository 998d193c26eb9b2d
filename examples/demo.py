"""Compiles a NumPy program, saves it, loads it, and checks and times it against Python."""

import tempfile
import time
from pathlib import Path

import numpy as np
from heat import hot_edge, plates, settle

import tensorscript as ts


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def main():
    fast, seconds = timed(ts.compile, settle, plates())
    print(f"compiled {fast.schema} in {seconds:.1f} s")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "heat.tsa")
        fast.save(path)
        loaded = ts.load(path)
        print(f"saved and loaded {path.stat().st_size:,} bytes, with code for {loaded.target}")

        loaded(*plates()[0])  # the first call links the code
        arguments = hot_edge(40, 50), 1e-3  # a size that no example had
        (want, want_sweeps), python_seconds = timed(settle, *arguments)
        (got, got_sweeps), native_seconds = timed(loaded, *arguments)

    np.testing.assert_equal(got_sweeps, want_sweeps)
    np.testing.assert_allclose(got, want, rtol=1e-12)
    print(f"the same result as Python, after {got_sweeps} sweeps")
    print(f"Python {python_seconds * 1e3:9.1f} ms")
    print(f"native {native_seconds * 1e3:9.1f} ms ({python_seconds / native_seconds:.0f}x faster)")


if __name__ == "__main__":
    main()
