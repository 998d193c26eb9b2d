"""Lowers convolution and pooling, whose kernels give vectors of results to an epilogue."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.backends.cpu.kernels.conv import lines, pooling
from tensorscript.backends.cpu.kernels.conv.schedules import Convolution
from tensorscript.backends.cpu.kernels.operands import Packed, Strided
from tensorscript.backends.cpu.launches import host_scope, launch
from tensorscript.backends.cpu.nests import Epilogue
from tensorscript.backends.cpu.rules.transposes import match_transposition
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    Weight,
)
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.nests import Nest, Produced, with_merged_axes
from tensorscript.backends.native.plan.tensors import Formula, Indices, Stored, dense_strides
from tensorscript.backends.native.rules.formulas import define
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of, dtype_of

Store = Callable[[tir.Index, Sequence[tir.Index], tir.Index, tir.Value, Any], None]
# Called where the kernel is to run. It gives what the kernel uses, and the kernel itself.
Preparation = Callable[[], tuple[list[Expr], Callable[[Scope, Store], None]]]


def parts_of(tensor: Stored) -> list[Expr]:
    return [tensor.pointer, *tensor.sizes, *tensor.strides]


def strided_in(scope: Scope, tensor: Stored) -> Strided:
    def numbers(row: Indices) -> tuple[tir.Index, ...]:
        return tuple(scope.value(n) if n.constant is None else n.constant for n in row)

    return Strided(scope.value(tensor.pointer), numbers(tensor.sizes), numbers(tensor.strides))


def _is_transposing(nest: Nest, axes: Sequence[Axis]) -> bool:
    """Whether the results had better be stored in the order of `axes` first, and then moved."""
    strides = dense_strides(tuple(axis.extent for axis in axes))
    dense = Load(nest.place.pointer, sum(map(operator.mul, strides, axes), ZERO))
    copy = with_merged_axes(Nest(nest.axes, nest.place, dense))
    return match_transposition(copy.axes, copy.place, copy.value) is not None


def define_sliding(
    frame: FunctionLowering, op: ops.SlidingOp, prepare: Preparation, along_lines: bool = False
) -> None:
    def run(node: Produced, nest: Nest) -> None:
        batch, channel, *space = (next(iter(position.axes), None) for position in node.children)
        order = (batch, channel, *space) if along_lines else (batch, *space, channel)
        axes = [axis for axis in order if axis]
        if not along_lines and _is_transposing(nest, axes):
            with frame.temporaries():
                room = frame.allocate(nest.place.dtype, tuple(axis.extent for axis in axes))
                between = room.at(tuple(map(Index.of, axes)))
                run(node, Nest(nest.axes, between, nest.value))
                run_nest(frame, Nest(nest.axes, nest.place, between))
            return
        epilogue, (roots, kernel) = Epilogue.of(frame, nest, node, axes), prepare()

        def emit(scope: Scope) -> None:
            def store(n: Any, at: Sequence[Any], first: Any, vector: tir.Value, mask: Any) -> None:
                pairs = zip((batch, channel, *space), (n, first, *at), strict=True)
                positions: dict[Axis, tir.Index] = {axis: where for axis, where in pairs if axis}
                epilogue.store(scope, positions, order[-1], vector, mask)

            kernel(scope, store)

        parts: Parts = {"over": [it or ZERO for it in order], "operands": roots, **epilogue.parts}
        settings = " ".join(f"{key}={getattr(it, 'data', it)}" for key, it in op.properties.items())
        types = [dims_of(value) for value in (*op.operands, op.result)]
        name = op.name.partition(".")[2]
        launch(frame, name, parts, emit, f"{settings} {types}{' lines' * along_lines}")

    dtype, sizes = dtype_of(op.result), frame.sizes_of(op)
    define(frame, op.result, Formula(dtype, sizes, lambda index: Produced(dtype, index, run)))


def _run_along_lines(frame: FunctionLowering, op: ops.SlidingOp) -> bool:
    """False if the operation is not one for this schedule."""
    operands = [frame.stored(operand) for operand in op.operands]
    if not lines.fits(op, has_channels_last=operands[0].strides[1] == 1):
        return False

    def schedule(scope: Scope) -> lines.Lines:
        source, *weights = (strided_in(scope, operand) for operand in operands)
        if isinstance(op, ops.PoolOp):
            return lines.for_pool(op, source)
        assert isinstance(op, ops.ConvOp)
        return lines.for_convolution(op, source, *weights)

    def prepare() -> tuple[list[Expr], Callable[[Scope, Store], None]]:
        scratch = Known(frame.scratch(schedule(host_scope(frame)).scratch_bytes()))
        roots = [scratch, *(part for operand in operands for part in parts_of(operand))]
        return roots, lambda scope, store: schedule(scope).emit(scope.value(scratch), store)

    define_sliding(frame, op, prepare, along_lines=True)
    return True


def _packed_filters(
    frame: FunctionLowering, op: ops.ConvOp, convolution: Convolution
) -> Weight | None:
    if not isinstance(op.weight.owner, ops.WeightOp):
        return None
    key = op.weight.owner.key.data
    packed, steps = convolution.pack(frame.program.graph.weights[key])
    name = f"{key}.packed.{op.groups.data}.{'.'.join(map(str, packed.shape))}"
    if steps is not None:
        frame.program.unpacking[name] = {"weight": key, "steps": steps}
    if reserve := convolution.reserved_items(frame.program.graph.weights[key]):
        frame.program.reserves[name] = reserve
    return Weight(name, packed)


def _conv(frame: FunctionLowering, op: ops.ConvOp) -> None:
    if _run_along_lines(frame, op):
        return
    source, weight, convolution = frame.stored(op.source), frame.stored(op.weight), Convolution(op)
    packed = _packed_filters(frame, op, convolution)

    def filters(scope: Scope) -> Any:
        return Packed(scope.value(packed)) if packed else strided_in(scope, weight)

    def prepare() -> tuple[list[Expr], Callable[[Scope, Store], None]]:
        host = host_scope(frame)
        size = convolution.scratch_bytes(strided_in(host, source), filters(host))
        scratch = Known(frame.scratch(size))

        def kernel(scope: Scope, store: Store) -> None:
            convolution.emit(strided_in(scope, source), filters(scope), scope.value(scratch), store)

        return [scratch, *parts_of(source), *([packed] if packed else parts_of(weight))], kernel

    define_sliding(frame, op, prepare)


def _pool(frame: FunctionLowering, op: ops.PoolOp) -> None:
    if _run_along_lines(frame, op):
        return
    source = frame.stored(op.source)

    def kernel(scope: Scope, store: Store) -> None:
        pooling.pool(op, strided_in(scope, source), store)

    define_sliding(frame, op, lambda: (parts_of(source), kernel))


RULES: dict[type, Rule] = {ops.ConvOp: _conv, ops.PoolOp: _pool}
