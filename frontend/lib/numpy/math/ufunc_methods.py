"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc of two operands."""

from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import indexing
from tensorscript.frontend.lib.algorithms.basics import at, full_like, spread, with_size
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import as_array, axis_of, common_dtype, dtype_name
from tensorscript.frontend.lib.numpy.math import reductions
from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS
from tensorscript.frontend.lib.numpy.math.reductions import COMBINES, combine_for
from tensorscript.frontend.lib.numpy.math.ufuncs import apply, apply_into, loop_dtypes
from tensorscript.frontend.lib.numpy.orders import note_order
from tensorscript.frontend.lib.numpy.registration import as_result, require_array
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import assume, is_number, max_int, size_product
from tensorscript.frontend.staging.registry import method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.errors import CompileError

_ON_TRUTH: dict[np.ufunc, np.ufunc] = {np.logical_and: np.multiply, np.logical_or: np.add}


def _require_known(ufunc: np.ufunc) -> None:
    if ufunc not in FORMULAS:
        raise CompileError(
            f"the methods of the ufunc `{ufunc.__name__}` are not supported",
            "Write the operation as a loop.",
        )


def _prepared(ufunc: np.ufunc, array: Any, dtype: Any) -> tuple[np.ufunc, Tensor]:
    """The simplest ufunc that does the same, and the array in the dtype of the result."""
    _require_known(ufunc)
    if (ufunc.nin, ufunc.nout) != (2, 1):
        raise Raises(ValueError, "only a function of two operands and one result can reduce")
    x = as_array(array)
    is_total = ufunc in (np.add, np.multiply)
    default = reductions.total_dtype(x) if is_total else loop_dtypes(ufunc, [x, x])[2]
    return _ON_TRUTH.get(ufunc, ufunc), prims.cast(x, dtype_name(dtype, default))


def _folded(ufunc: np.ufunc, rows: Tensor, initial: Any) -> Tensor:
    """Combine the items of the first axis in order."""
    start = ufunc.identity if initial is None else initial
    if start is None:
        check(rows.shape[0] > 0, ValueError, "a reduction without an identity has no elements")
        result = prims.copy(at(rows, 0, 0))
    else:
        result = prims.copy(prims.expand(prims.cast(as_array(start), rows.dtype), rows.shape[1:]))
    skipped = int(start is None)

    def take_in(step: Any) -> None:
        apply_into(ufunc, [result, at(rows, 0, step + skipped)], [result])

    for_range(rows.shape[0] - skipped, take_in)
    return result


def _reduced(ufunc: np.ufunc, x: Tensor, axis: Any, keepdims: Any, initial: Any) -> Tensor:
    if ufunc in COMBINES:
        return reductions.reduce(ufunc, x, axis, keepdims, initial)
    axes = reductions.reduced_axes(x, axis)
    moved = prims.permute(x, [*axes, *(other for other in range(x.ndim) if other not in axes)])
    rows = prims.regroup(moved, [size_product(moved.shape[: len(axes)]), *moved.shape[len(axes) :]])
    result = _folded(ufunc, rows, initial)
    return reductions.with_kept_axes(result, axes) if keepdims else result


@method(np.ufunc, "reduce")
def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    ufunc, x = _prepared(ufunc, array, dtype)
    result = _reduced(ufunc, x, axis, keepdims, initial)
    note_order(_reduce, "reduce", {"array": x, "axis": axis}, result)
    return as_result(result)


@method(np.ufunc, "accumulate")
def _accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    ufunc, x = _prepared(ufunc, array, dtype)
    position = axis_of(axis, x.ndim)
    if ufunc in COMBINES:
        result = prims.scan(x, combine_for(ufunc, x.dtype), position)
    else:
        result = prims.copy(x)

        def take_in(step: Any) -> None:
            current = at(result, position, step + 1)
            apply_into(ufunc, [at(result, position, step), current], [current])

        for_range(x.shape[position] - 1, take_in)
    if out is None:
        note_order(_accumulate, "accumulate", {"array": x}, result)
        return result
    prims.write(target := require_array(out), result)
    return target


@method(np.ufunc, "reduceat")
def _reduce_at(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None
) -> Tensor:
    ufunc, x = _prepared(ufunc, array, dtype)
    position, starts = axis_of(axis, x.ndim), as_array(indices, "int64")
    size = x.shape[position]
    prims.require_in_range(starts, 0, size, IndexError)
    edges = prims.concat([starts, full_like(starts, size, [1])], 0)
    result = full_like(x, 0, with_size(x.shape, position, starts.shape[0]))

    def reduce_run(run: Any) -> None:
        start, stop = (assume(prims.item(at(edges, 0, run + end)), 0, 2**47) for end in (0, 1))
        items = prims.narrow(x, position, start, max_int(stop - start, 1))
        prims.write(at(result, position, run), _reduced(ufunc, items, position, False, None))

    for_range(starts.shape[0], reduce_run)
    return result


@method(np.ufunc, "outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    _require_known(ufunc)
    if not installed.OUTER_CONVERTS_NUMBERS and (is_number(a) or is_number(b)):
        return apply(ufunc, a, b, dtype=dtype)
    second = as_array(b)
    return apply(ufunc, spread(as_array(a), after=second.ndim), second, dtype=dtype)


@method(np.ufunc, "at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    _require_known(ufunc)
    target = require_array(a)
    is_weak = is_number(b) and not installed.AT_CONVERTS_NUMBERS
    operands = [] if b is None else [as_array(b, common_dtype(target, b) if is_weak else None)]
    dtype = loop_dtypes(ufunc, [target, *operands])[0]
    wraps = {dtype, target.dtype} <= set(INTEGERS) and ufunc in (np.add, np.subtract, np.multiply)
    is_exact = wraps or dtype == target.dtype or target.dtype.startswith("float")
    if is_exact and (ufunc in COMBINES or ufunc is np.subtract):
        values = as_array(operands[0], target.dtype)
        ufunc, values = (np.add, -values) if ufunc is np.subtract else (ufunc, values)
        indexing.put(target, indices, values, combine_for(ufunc, target.dtype))
        return
    # Each update reads what the last one wrote, so they go one by one.
    places = indexing.get(prims.regroup(prims.iota(target.numel()), target.shape), indices)
    amounts = [prims.flatten(prims.expand(x, places.shape)) for x in operands]
    places, flat = prims.flatten(places), prims.copy(prims.flatten(target))

    def update(step: Any) -> None:
        element = at(flat, 0, prims.item(at(places, 0, step)))
        inputs = [element, *(at(amount, 0, step) for amount in amounts)]
        apply_into(ufunc, inputs, [element], casting="unsafe")

    for_range(places.shape[0], update)
    prims.write(target, prims.regroup(flat, target.shape))
