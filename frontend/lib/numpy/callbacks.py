"""NumPy's functions that call a function of the program's, and its error settings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.numpy.arguments import dtype_name, option
from tensorscript.frontend.lib.numpy.mapping import mapped
from tensorscript.frontend.staging.registry import from_source, implements, method
from tensorscript.ir.errors import CompileError


@implements(np.fromfunction)
@from_source
def _from_function(function: Callable[..., Any], shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.unstack(np.indices(shape, dtype)))


@implements(np.apply_along_axis)
@from_source
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lanes = np.moveaxis(arr, axis, -1)
    others = lanes.shape[:-1]
    found = [func1d(lanes[place], *args, **kwargs) for place in np.ndindex(others)]
    results = np.stack(found).astype(np.asarray(found[0]).dtype, copy=False)
    results = results.reshape(others + results.shape[1:])
    first, count = axis % lanes.ndim, results.ndim - len(others)
    sources = tuple(range(len(others), results.ndim))
    return np.moveaxis(results, sources, tuple(range(first, first + count)))


@from_source
def _call_vectorized(function: Any, dtype: Any, args: tuple[Any, ...]) -> Any:
    arrays = np.broadcast_arrays(*args)
    if dtype is None:
        if arrays[0].size == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        return _filled(function, np.asarray(function(*[x.flat[0] for x in arrays])).dtype, arrays)
    return _filled(function, dtype, arrays)


@from_source
def _filled(function: Any, dtype: Any, arrays: tuple[Any, ...]) -> Any:
    return mapped(lambda *items: function(*[x.item() for x in items]), arrays, dtype_name(dtype))


@implements(np.vectorize)
@from_source
def _vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return lambda *args: _call_vectorized(pyfunc, None if otypes is None else otypes[0], args)


@method(np.vectorize, "__call__")
def _call_existing(vectorized: np.vectorize, *args: Any) -> Any:
    if vectorized.signature or vectorized.excluded or len(vectorized.otypes or "d") > 1:
        raise CompileError(
            "only a vectorized function from numbers to one number is supported",
            "Write the loop over the elements yourself.",
        )
    return _call_vectorized(vectorized.pyfunc, (vectorized.otypes or [None])[0], args)


@implements(np.piecewise)
@from_source
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    values, masks = np.asarray(x), np.asarray(condlist, dtype=bool)
    if masks.ndim == 0 or (masks.ndim == 1 and values.ndim > 0):
        if not np.isscalar(condlist) and len(masks) == 0:
            raise IndexError("there are no conditions")
        masks = masks[None]
    if len(funclist) - len(masks) not in (0, 1):
        raise ValueError("there must be as many functions as conditions, or one more")
    otherwise = ~np.any(masks, axis=0)
    result = np.zeros_like(values)
    for place, piece in enumerate(funclist):
        condition = masks[place] if place < len(masks) else otherwise
        if not callable(piece):
            result[condition] = piece
        elif np.any(condition):
            result[condition] = piece(values[condition], *args, **kw)
    return result


@implements(np.errstate)
def _error_state(**settings: Any) -> Any:
    """Compiled code never warns, so the settings that only choose that change nothing."""
    for name, setting in settings.items():
        option(name, "the error", ("all", "divide", "over", "under", "invalid"))
        option(setting, name, ("ignore", "warn", None))
    return np.errstate()


method(np.errstate, "__enter__", "__exit__")(lambda state, *exception: None)
