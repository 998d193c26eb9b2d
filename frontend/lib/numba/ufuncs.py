"""Calls of functions under `@vectorize` and `@guvectorize`, as loops around their source."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from tensorscript.frontend.core.control import tree
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.lib.algorithms import indexing
from tensorscript.frontend.lib.numba.functions import source_of
from tensorscript.frontend.lib.numba.scalar_types import (
    cast,
    dtype_in_numba,
    options_of,
    unified,
)
from tensorscript.frontend.lib.numpy.arguments import as_array, data_dtype, require_cast
from tensorscript.frontend.lib.numpy.mapping import each_position, mapped
from tensorscript.frontend.lib.numpy.math.ufuncs import loop_dtypes
from tensorscript.frontend.lib.numpy.registration import as_result, require_array, writable
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import Order, note_result
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.registry import call, from_source, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.ir.errors import CompileError

# The input dtypes of the loops that Numba would have made, had it run the compiled calls.
_SKIPPED_LOOPS: weakref.WeakKeyDictionary[Any, list[list[str]]] = weakref.WeakKeyDictionary()


class _Found(Exception):
    """Carries a dtype out of a trial, and so discards that."""


def _result_dtype(kernel: Any, arrays: Sequence[Tensor]) -> str:
    try:
        with tree.trial():
            samples = [indexing.get(prims.full([1], 1, x.dtype, "array"), 0) for x in arrays]
            raise _Found(dtype_in_numba(options_of(unified(invoke(kernel, *samples)))[0]))
    except _Found as found:
        if found.args[0] is None:
            raise CompileError("a vectorized function must return a number") from None
        return str(found.args[0])


def _outputs(args: Sequence[Any], out: Any, inputs: int, most: int) -> list[Tensor]:
    if not inputs <= len(args) <= inputs + most:
        raise Raises(TypeError, "the function takes {} arrays, not {}", inputs, len(args))
    given = args[inputs:] or (out if isinstance(out, tuple) else () if out is None else (out,))
    return [*map(require_array, given)]


@from_source
def _returning(kernel: Any, dtype: str) -> Any:
    return lambda *numbers: cast(kernel(*numbers), dtype)


def _lazy_loop(ufunc: Any, inputs: Sequence[Any]) -> Sequence[str]:
    """Called from Python, it makes a loop only if none fits. A new one's result dtype is empty."""
    dtypes, frames = [*map(data_dtype, inputs)], session().frames
    if frames and frames[-1].definition.dialect is not None:
        return [*dtypes, ""]
    skipped = _SKIPPED_LOOPS.setdefault(ufunc, [])
    if dtypes not in skipped:
        if ufunc.types:
            with contextlib.suppress(Raises):
                return loop_dtypes(ufunc.ufunc, inputs)
        if any(all(map(np.can_cast, dtypes, earlier)) for earlier in skipped):
            raise CompileError(
                f"the dtype that {ufunc.__name__} computes in depends on which call comes first",
                "List its signatures in `@vectorize`, or convert the arguments to one dtype.",
            )
        skipped.append(dtypes)
    return [*dtypes, ""]


@method(DUFunc, "__call__")
def _call_vectorized(ufunc: Any, /, *args: Any, out: Any = None) -> Any:
    kernel, count = source_of(ufunc, "__wrapped__", False), ufunc.nin
    targets, inputs = _outputs(args, out, count, 1), args[:count]
    if ufunc._frozen:
        *dtypes, dtype = loop_dtypes(ufunc.ufunc, inputs)
    else:
        *dtypes, dtype = _lazy_loop(ufunc, inputs)
    arrays = [*map(as_array, inputs, dtypes)]
    dtype = dtype or _result_dtype(kernel, arrays)
    result = mapped(_returning(kernel, dtype), arrays, dtype)
    if not targets:
        note_result(result, Order.PLAIN, arrays)
        return as_result(result)
    require_cast(dtype, targets[0])
    prims.write(targets[0], result)
    return targets[0]


def _core_sizes(arrays: Sequence[Tensor], cores: Sequence[Sequence[str]]) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    for x, core in zip(arrays, cores, strict=False):
        if x.ndim < len(core):
            raise Raises(ValueError, "an operand does not have enough dimensions")
        for name, size in zip(core, x.shape[x.ndim - len(core) :], strict=True):
            wanted = sizes.setdefault(name, size)
            check(size == wanted, ValueError, "a core dimension is {}, not {}", size, wanted)
    return sizes


def _takes_arrays(gufunc: Any, dtypes: Sequence[str]) -> list[bool]:
    """For each input, whether it comes as an array even if it has no core dimension."""
    for signature in gufunc.gufunc_builder._sigs if gufunc._frozen else ():
        if [str(getattr(it, "dtype", it)) for it in signature.args] == list(dtypes):
            return [isinstance(it, numba.types.Array) for it in signature.args]
    return [False] * len(dtypes)


@method(GUFunc, "__call__")
def _call_generalized(gufunc: Any, /, *args: Any, out: Any = None) -> Any:
    kernel, builder = source_of(gufunc, "__wrapped__", False), gufunc.gufunc_builder
    count, cores = len(builder.sin), [*builder.sin, *builder.sout]
    targets, inputs = _outputs(args, out, count, len(builder.sout)), args[:count]
    if len(targets) != len(builder.sout) and (targets or not gufunc._frozen):
        raise Raises(TypeError, "the function needs all of its {} outputs", len(builder.sout))
    if gufunc._frozen:
        dtypes = loop_dtypes(gufunc.ufunc, inputs, targets)
    else:
        dtypes = [*map(data_dtype, (*inputs, *targets))]
    arrays = [writable(as_array(x, it)) for x, it in zip((*inputs, *targets), dtypes, strict=False)]
    sizes = _core_sizes(arrays, cores)
    leading = [x.shape[: x.ndim - len(core)] for x, core in zip(arrays, cores, strict=False)]
    batch = broadcast_shapes(leading, ValueError)
    if unknown := {name for core in cores for name in core} - sizes.keys():
        raise Raises(ValueError, f"the core dimension {min(unknown)} is unspecified")
    shapes = [[*batch, *(sizes[name] for name in core)] for core in cores]
    for x, shape in zip(arrays[count:], shapes[count:], strict=False):
        check(x.numel() == size_product(shape), ValueError, "an output has too few items")
    arrays += [
        prims.full(*it, "array") for it in zip(shapes, [0] * len(cores), dtypes, strict=True)
    ][len(arrays) :]
    operands = [*map(prims.expand, arrays, shapes)]
    as_vectors = _takes_arrays(gufunc, dtypes)[:count] + [True] * len(builder.sout)

    def run(position: tuple[Any, ...]) -> None:
        ends = (
            (None,) if it and not core else () for it, core in zip(as_vectors, cores, strict=True)
        )
        call(
            kernel,
            *(indexing.get(x, (*position, *end)) for x, end in zip(operands, ends, strict=True)),
        )

    each_position(batch, run)
    for target, computed in zip(targets, arrays[count:], strict=False):
        if target.dtype != computed.dtype:
            prims.write(target, computed)
    results = targets or [*map(as_result, arrays[count:])]
    return results[0] if len(results) == 1 else tuple(results) or None


@method((DUFunc, GUFunc), "reduce", "accumulate", "reduceat", "outer", "at")
@raw
def _refuse_method(ufunc: Any, /, *args: Any, **kwargs: Any) -> None:
    raise CompileError(
        "the methods of a Numba ufunc are not supported", "Write the operation as a loop."
    )
