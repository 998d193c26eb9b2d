"""NumPy's functions, methods and operators. Importing the package registers them all."""
# ruff: noqa: F401

from tensorscript.frontend.core.calls.families import on_demand
from tensorscript.frontend.lib.numpy import callbacks, grids, operators, ordering
from tensorscript.frontend.lib.numpy.math import (
    bits,
    complexes,
    fourier,
    numerical,
    polynomials,
    ufunc_methods,
)


@on_demand("numpy.random")
def _load_random() -> None:
    from tensorscript.frontend.lib.numpy.random import sampling
