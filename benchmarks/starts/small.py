"""Compiles and calls a small NumPy function, with "tensorscript", "numba" or "numba-cached"."""

import sys

import numpy as np
from peak import report


def norm(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return np.sqrt(total)


def main(compiler):
    x = np.arange(10.0)
    if compiler == "tensorscript":
        import tensorscript as ts

        fast = ts.compile(norm, [(x,), (x[:3],)])
    else:
        import numba

        fast = numba.njit(norm, cache=compiler == "numba-cached")
    assert abs(fast(x) - norm(x)) < 1e-9
    report()


if __name__ == "__main__":
    main(sys.argv[1])
