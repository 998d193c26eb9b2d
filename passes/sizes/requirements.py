"""What each operation needs of its operands' sizes and ints, which a check has established."""

import math
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.ops.base import broadcast_shape
from tensorscript.ir.types import TensorType, dims_of
from tensorscript.passes.sizes.polynomials import Poly, PolyLike, poly

Pair = tuple[Poly, PolyLike]


def equal_sizes(op: Operation, sizes: ops.Sizes) -> Iterator[Pair]:
    """The pairs of sizes that the operation needs to be equal."""
    if isinstance(op, ops.ElementwiseOp):
        if len(op.operands) > 1 and isinstance(op.result.type, TensorType):
            yield from fitting_sizes(op.operands, broadcast_shape(sizes, op.operands), sizes)
    elif isinstance(op, ops.MatmulOp):
        yield sizes.dims(op.lhs)[-1], sizes.dims(op.rhs)[-2]
        yield from fitting_sizes(op.operands, broadcast_shape(sizes, op.operands, 2), sizes, skip=2)
    elif isinstance(op, ops.WriteOp):
        yield from fitting_sizes([op.source], sizes.dims(op.target), sizes)
    elif isinstance(op, ops.ConcatOp):
        for part in op.parts[1:]:
            pairs = enumerate(zip(sizes.dims(part), sizes.dims(op.parts[0]), strict=True))
            yield from (pair for axis, pair in pairs if axis != op.axis.data)
    elif isinstance(op, ops.ReshapeOp):
        yield poly(math.prod(sizes.dims(op.source))), math.prod(op.shape(sizes))
    elif isinstance(op, ops.DiagonalOp):
        yield sizes.dims(op.source)[-1], sizes.dims(op.source)[-2]
    elif isinstance(op, ops.ConvOp):
        yield sizes.dims(op.source)[1], sizes.dims(op.weight)[1] * op.groups.data


def fitting_sizes(
    tensors: Sequence[SSAValue], shape: Sequence[PolyLike], sizes: ops.Sizes, skip: int = 0
) -> Iterator[Pair]:
    """The pairs of sizes that must be equal for the tensors to broadcast to `shape`."""
    for tensor in tensors:
        own = list(zip(dims_of(tensor), sizes.dims(tensor), strict=True))
        for (dim, size), wanted in zip(own[::-1][skip:], shape[::-1], strict=False):
            if dim != 1:
                yield size, wanted


def other_conditions(op: ops.ValueOp, sizes: ops.Sizes) -> list[Poly] | None:
    """What must not be negative, beyond `equal_sizes`.

    None if that cannot say all that the operation needs.
    """
    if isinstance(op, ops.SelectOp):
        index = sizes.number(op.index)
        return [index, sizes.dims(op.source)[op.axis.data] - index - 1]
    if isinstance(op, ops.SliceOp):
        start, length, step = map(sizes.number, op.operands[1:])
        size = sizes.dims(op.source)[op.axis.data]
        return [start, length, size - start - length] if step == 1 else None
    if isinstance(op, ops.ExpandOp):
        pairs = zip(sizes.dims(op.source), op.shape(sizes), strict=True)
        return [
            side for old, new in pairs for side in ((new,) if old == 1 else (new - old, old - new))
        ]
    if isinstance(op, ops.FullOp | ops.IotaOp | ops.ReshapeOp):
        return [side for size in op.shape(sizes) for side in (size, SIZE_MAX - size)]
    if isinstance(op, ops.ArgReduceOp):
        return [sizes.dims(op.source)[op.axis.data] - 1]
    return [] if isinstance(op, _NEED_NO_MORE) else None


_NEED_NO_MORE = (
    ops.ElementwiseOp,
    ops.DeclaredOp,
    ops.OverflowsOp,
    ops.SizeOp,
    ops.ItemOp,
    ops.LengthOp,
    ops.InRangeOp,
    ops.TransposeOp,
    ops.UnsqueezeOp,
    ops.DiagonalOp,
    ops.ContiguousOp,
    ops.CopyOp,
    ops.ConcatOp,
    ops.MatmulOp,
    ops.ReduceOp,
    ops.ScanOp,
    ops.NonzeroOp,
)
