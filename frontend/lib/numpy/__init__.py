"""NumPy's functions, methods and operators. Importing the package registers them all."""
# ruff: noqa: F401

import sys

from tensorscript.frontend.core.calls.families import on_demand
from tensorscript.frontend.lib.numpy import (
    callbacks,
    flags,
    foreign,
    grids,
    nditer,
    operators,
    ordering,
)
from tensorscript.frontend.lib.numpy.compound import arrays, records, times
from tensorscript.frontend.lib.numpy.math import (
    bits,
    complexes,
    fourier,
    numerical,
    polynomials,
    ufunc_methods,
)
from tensorscript.frontend.staging.registry import foldable


@on_demand("numpy.random")
def _load_random() -> None:
    from tensorscript.frontend.lib.numpy.random import sampling


@on_demand("numpy.polynomial")
def _fold_polynomials() -> None:
    families = ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")
    foldable(*(sys.modules[f"numpy.polynomial.{name}"] for name in families))
