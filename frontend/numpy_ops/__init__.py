"""NumPy's functions, methods and operators. Importing the package registers them all."""

from tensorscript.frontend.numpy_ops import (
    callbacks,
    fourier,
    grids,
    numerical,
    operators,
    ordering,
    sampling,
    ufunc_methods,
)

__all__ = [
    "callbacks",
    "fourier",
    "grids",
    "numerical",
    "operators",
    "ordering",
    "sampling",
    "ufunc_methods",
]
