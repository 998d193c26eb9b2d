"""Hands large products to cuBLASLt and large convolutions to cuDNN.

Their epilogue is then a stage of its own. Our kernels run wherever a library is absent or declines.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace as changed
from itertools import chain

from tensorscript.backends.cuda import blas, dnn
from tensorscript.backends.cuda.launches import count_of
from tensorscript.backends.cuda.schedules.products import MatrixProduct, match_product
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.plan.expressions import (
    ONE,
    ZERO,
    Address,
    Apply,
    Axis,
    Expr,
    Index,
    Load,
    product,
    replace,
)
from tensorscript.backends.native.plan.nests import Nest, Produced, with_merged_axes
from tensorscript.backends.native.plan.reductions import factors_of
from tensorscript.backends.native.plan.tensors import Stored
from tensorscript.backends.native.rules.formulas import Elements
from tensorscript.ir import ops

# In multiplications. Only the libraries use tensor cores, which halves need to be fast.
_LEAST_PRODUCT = {"bfloat16": 1 << 20, "float16": 1 << 20, "float32": 1 << 27, "float64": 1 << 24}
_LEAST_CONVOLUTION = 1 << 24
_LEAST_DECODED_SIDE = 32


def _try_library(
    frame: FunctionLowering, is_large: tir.Value, attempt: Callable[[], tir.Value], nest: Nest
) -> None:
    """Run our own kernels for the nest, unless it is large and the attempt succeeds."""
    if tir.known(is_large) is False:
        run_nest(frame, nest)
        return
    is_done = tir.Variable(False)
    with tir.if_(is_large), frame.temporaries():
        is_done.set(attempt())
    with tir.if_(~is_done.get()), frame.temporaries():
        run_nest(frame, nest)


def _unconverted(node: Expr) -> Expr:
    return node.children[0] if isinstance(node, Apply) and node.function is ops.CastOp else node


def _matrix(place: Expr, *axes: Sequence[Axis]) -> list[Expr] | None:
    """A load's address and its step along each group of axes, if a group has no more than one."""
    if not isinstance(place, Load) or place.guard or any(it.has_loads for it in place.children):
        return None
    steps = [place.offset.step(group[0]) if group else ZERO for group in axes]
    if any(len(group) > 1 for group in axes) or any(step is None or step.axes for step in steps):
        return None
    return [Address(place.pointer, place.offset.without(place.axes)), *(it or ZERO for it in steps)]


def _in_memory(frame: FunctionLowering, factor: Expr, axes: Sequence[Axis]) -> Load:
    if isinstance(factor, Load):
        return factor
    own = [axis for axis in reversed(axes) if axis in factor.axes]
    place = frame.allocate(factor.dtype, tuple(it.extent for it in own)).at(
        tuple(map(Index.of, own))
    )
    run_nest(frame, Nest(own, place, factor))
    return place


def _bias(found: MatrixProduct) -> Expr | None:
    """The address of the row that is added to the product, if that is the whole epilogue."""
    value = _unconverted(found.nest.value)
    if not (isinstance(value, Apply) and value.function is ops.AddOp):
        return None
    total, other = sorted(value.children, key=lambda term: not term.has_loops)
    other = _unconverted(other)
    fits = other.axes == set(found.columns) and other.dtype == found.nest.place.dtype
    row = _matrix(other, found.columns) if fits else None
    return row[0] if row and row[1] == ONE and _unconverted(total) is found.node else None


def run_product(frame: FunctionLowering, nest: Nest) -> bool:
    """Compute a nest into new memory. False if it is not a product that cuBLASLt could take."""
    if factors_of(nest.value) is None or (found := match_product(with_merged_axes(nest))) is None:
        return False
    (batch, rows, columns, depth), nest = found.groups, found.nest
    lhs, rhs = _unconverted(found.lhs), _unconverted(found.rhs)
    factors = (lhs, (batch, rows, depth)), (rhs, (batch, depth, columns))
    if lhs.dtype != rhs.dtype or lhs.dtype not in _LEAST_PRODUCT:
        return False
    if found.node.dtype != ("float64" if lhs.dtype == "float64" else "float32"):
        return False
    # A rounded weight is decoded into memory first, which only many rows repay.
    decoded = [axes for it, axes in factors if it.dtype == "bfloat16" and not isinstance(it, Load)]
    if (
        not all(_matrix(it, *axes) or axes in decoded for it, axes in factors)
        or max(map(len, found.groups)) > 1
    ):
        return False

    def attempt() -> tir.Value:
        a, b = (_matrix(_in_memory(frame, it, [*chain(*axes)]), *axes) for it, axes in factors)
        bias, c = _bias(found), _matrix(nest.place, batch, rows, columns)
        is_whole = bias is not None or _unconverted(nest.value) is found.node
        place = nest.place
        if not (c and is_whole and place.dtype == lhs.dtype):
            axes = [*batch, *rows, *columns]
            temporary = frame.allocate(found.node.dtype, tuple(axis.extent for axis in axes))
            place, bias = temporary.at(tuple(map(Index.of, axes))), None
            c = _matrix(place, batch, rows, columns)
        batches, m, n, k = (frame.evaluate(count_of(axes)) for axes in found.groups)
        left, right, out = (tuple(map(frame.evaluate, it or ())) for it in (a, b, c))
        row = None if bias is None else frame.evaluate(bias)
        is_done = blas.matmul(
            frame.context,
            lhs.dtype,
            batches,
            m,
            n,
            k,
            left,
            right,
            out,
            row,
            result_dtype=place.dtype,
        )
        if place is not nest.place:
            with tir.if_(is_done):
                run_nest(frame, changed(nest, value=replace([nest.value], {found.node: place})[0]))
        return is_done

    work = frame.evaluate(count_of([*nest.axes, *depth]))
    is_large = work >= _LEAST_PRODUCT[lhs.dtype]
    for side in (rows, columns) * bool(decoded):
        is_large &= frame.evaluate(count_of(side)) >= _LEAST_DECODED_SIDE
    _try_library(frame, is_large, attempt, nest)
    return True


def run_convolution(
    frame: FunctionLowering, op: ops.ConvOp, elements: Elements, node: Produced, nest: Nest
) -> None:
    """Compute a nest around a convolution, whose formula `elements` gives."""
    index, sizes = tuple(map(Index.of, node.children)), frame.sizes_of(op)
    source, weight = frame.stored(op.source), frame.stored(op.weight)

    def around(element: Expr) -> Nest:
        return changed(nest, value=replace([nest.value], {node: element})[0])

    def described(tensor: Stored) -> dnn.Operand:
        numbers = ([frame.evaluate(it) for it in row] for row in (tensor.sizes, tensor.strides))
        return frame.evaluate(tensor.pointer), next(numbers), next(numbers)

    def attempt() -> tir.Value:
        result = frame.allocate(source.dtype, sizes)
        is_done = dnn.convolution(
            frame.context, op, source.dtype, described(source), described(weight), described(result)
        )
        with tir.if_(is_done):
            run_nest(frame, around(result.at(index)))
        return is_done

    # A depthwise convolution is bound by memory, and so gains more from its epilogue.
    work = frame.evaluate(product([*sizes, *weight.sizes[1:]]) if weight.sizes[1] != 1 else ZERO)
    _try_library(frame, work >= _LEAST_CONVOLUTION, attempt, around(elements(index)))
