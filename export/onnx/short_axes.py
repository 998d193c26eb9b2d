"""Moves a short last axis, such as a point's coordinates, to the front of pairwise arithmetic.

A runtime broadcasts by calling a vector loop for each run of the last axis. With runs of two or
three elements, as in `a[:, None] - b[None]` on points, the calls are nearly all of the time.
"""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import TensorType, dims_of, dtype_of, type_of_tensor

_SHORT = range(2, 9)


def front_short_axes(graph: Graph) -> bool:
    """Rewrite a graph that has no writes, and tell whether it changed. Dead code stays behind."""
    # For a tensor, the same tensor with its last axis first.
    fronted: dict[SSAValue, SSAValue] = {}
    for op in list(graph.module.walk()):
        if isinstance(op, ops.ElementwiseOp) and _gains(op, fronted):
            _front_arithmetic(op, fronted)
        elif isinstance(op, ops.SelectOp | ops.ReduceOp) and op.source in fronted:
            _drop_front_axis(op, fronted[op.source])
    return bool(fronted)


def _gains(op: ops.ElementwiseOp, fronted: dict[SSAValue, SSAValue]) -> bool:
    """Whether the result is worth turning, and no operand as large as it has to be turned."""
    if not isinstance(op.result.type, TensorType):
        return False
    dims = dims_of(op.result)
    if len(dims) < 3 or dims[-1] not in _SHORT or dims[-2] in (1, *_SHORT):
        return False
    # Taking an operand apart must not fail before the check that its size fits.
    sized = all(dims_of(value)[-1:] in ((), (1,), dims[-1:]) for value in op.operands)
    return sized and all(v in fronted or _is_stretched(v, op.result) for v in op.operands)


def _is_stretched(operand: SSAValue, result: SSAValue) -> bool:
    given, wanted = dims_of(operand), dims_of(result)
    pairs = zip((1,) * (len(wanted) - len(given)) + given, wanted, strict=True)
    return any(mine == 1 and theirs != 1 for mine, theirs in list(pairs)[:-1])


def _front_arithmetic(op: ops.ElementwiseOp, fronted: dict[SSAValue, SSAValue]) -> None:
    build, rank = Builder.before(op), len(dims_of(op.result))
    length = dims_of(op.result)[-1]
    assert isinstance(length, int)

    def turned(value: SSAValue) -> SSAValue:
        if value in fronted and len(dims_of(value)) == rank:
            return fronted[value]
        if not dims_of(value):
            return value
        while len(dims_of(value)) < rank:
            value = build.value(ops.UnsqueezeOp, value, axis=0)
        # ONNX Runtime would move a `Transpose` down through the arithmetic, and so undo this.
        count = 1 if dims_of(value)[-1] == 1 else length
        planes = [build.value(ops.SelectOp, value, at, axis=rank - 1) for at in range(count)]
        rows = [build.value(ops.UnsqueezeOp, plane, axis=0) for plane in planes]
        return build.value(ops.ConcatOp, *rows, axis=0)

    twin = type(op).inferred(
        [turned(value) for value in op.operands],
        dtype_of(op.result),
        type_of_tensor(op.result).kind,
    )
    twin.properties = dict(op.properties)
    back = build.value(ops.TransposeOp, build.insert(twin).result, order=(*range(1, rank), 0))
    if _replace(op, back):
        fronted[back] = twin.result


def _drop_front_axis(op: ops.SelectOp | ops.ReduceOp, source: SSAValue) -> None:
    build, last = Builder.before(op), len(dims_of(source)) - 1
    kind = type_of_tensor(op.result).kind
    if isinstance(op, ops.SelectOp) and op.axis.data == last:
        _replace(op, build.value(ops.SelectOp, source, op.index, kind=kind, axis=0))
    elif isinstance(op, ops.ReduceOp) and last in op.axes.data:
        axes = (0, *(axis + 1 for axis in op.axes.data[:-1]))
        reduced = build.value(ops.ReduceOp, source, kind=kind, axes=axes, combine=op.combine.data)
        _replace(op, reduced)


def _replace(op: Operation, value: SSAValue) -> bool:
    """An analysis may have put sizes in the old type that the new operation cannot infer."""
    if value.type != op.results[0].type:
        return False
    op.results[0].replace_all_uses_with(value)
    return True
