"""Whether a strided argument is read where it lies, or first packed for dense kernels.

Packing costs one pass over the argument, so it is left out where that may be far more than
the program reads.
"""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.types import dims_of


def is_read_in_place(value: SSAValue, *, is_part: bool = False) -> bool:
    """Whether to leave an argument unpacked.

    That is if only some rows or elements of it are read, or it is a vector that is reduced.
    """
    return all(_reads_little(use.operation, use.index, is_part) for use in value.uses)


def _reads_little(op: Operation, position: int, is_part: bool) -> bool:
    if isinstance(op, ops.SizeOp | ops.MemoryQueryOp):
        return True
    loops = [outer for outer in ancestors(op) if isinstance(outer, ops.LoopOp)]
    if any(loop.is_counted() for loop in loops):
        return False
    source = op.operands[position]
    if isinstance(op, ops.SelectOp | ops.SliceOp | ops.TransposeOp | ops.UnsqueezeOp):
        is_part |= isinstance(op, ops.SelectOp)
        return is_read_in_place(op.result, is_part=is_part)
    if is_part and not dims_of(source):
        return True
    if loops:
        return False
    is_reduced_vector = isinstance(op, ops.ReduceOp) and len(dims_of(source)) == 1
    return is_reduced_vector or (isinstance(op, ops.GatherOp) and position == 0)
