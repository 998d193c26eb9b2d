"""NumPy's functions, methods and operators. Importing the package registers them all."""

from tensorscript.frontend.numpy_ops import (
    bits,
    callbacks,
    complexes,
    fourier,
    grids,
    numerical,
    operators,
    ordering,
    polynomials,
    sampling,
    ufunc_methods,
)

__all__ = [
    "bits",
    "callbacks",
    "complexes",
    "fourier",
    "grids",
    "numerical",
    "operators",
    "ordering",
    "polynomials",
    "sampling",
    "ufunc_methods",
]
