"""NumPy's functions, methods and operators. Importing the package registers them all."""
# ruff: noqa: F401

from tensorscript.frontend.lib.numpy import callbacks, grids, operators, ordering
from tensorscript.frontend.lib.numpy.math import (
    bits,
    complexes,
    fourier,
    numerical,
    polynomials,
    ufunc_methods,
)
from tensorscript.frontend.lib.numpy.random import sampling
