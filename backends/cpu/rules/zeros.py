"""Leaves a large new tensor of zeros to the system, which clears each page on its first use.

One that is marked as unfilled is left as it is.
"""

import math

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering, element
from tensorscript.backends.native.host.nests import fill
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Const, product
from tensorscript.backends.native.plan.placement import Placement
from tensorscript.backends.native.rules import formulas
from tensorscript.backends.native.support import blocks
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

_LEAST_UNFILLED = 1 << 13  # elements


def _is_unfilled(frame: FunctionLowering, op: ops.FullOp) -> bool:
    """Passes take a tensor that nothing writes for zeros, and may drop checks on that ground."""
    if ops.UNFILLED not in op.attributes:
        return False
    end = frame.program.graph.block.last_op
    is_read = any(use.operation is not end for use in op.result.uses)
    return not is_read or frame.program.aliases.has_writers(op.result)


def _full(frame: FunctionLowering, op: ops.FullOp) -> None:
    number, dtype, sizes = ops.constant_number(op.value), dtype_of(op.result), frame.sizes_of(op)
    is_zero = number is not None and number == 0 and math.copysign(1, number) > 0
    count = product(sizes).constant
    is_unfilled = _is_unfilled(frame, op)
    least = _LEAST_UNFILLED if is_unfilled else blocks.MAPPED_BYTES // tir.item_size(dtype)
    is_small = count is not None and count < least
    if not is_zero or is_small or frame.program.placements[op.result] is not Placement.MEMORY:
        formulas.RULES[ops.FullOp](frame, op)
        return
    result = frame.values[op.result] = frame.allocate(dtype, sizes, op.result)
    if is_unfilled:
        needs_fill = frame.evaluate(product(sizes)) < least
    else:
        needs_fill = ~blocks.zero_untouched(result.owner)
    with tir.if_(needs_fill):
        fill(frame, result, element(Const(0, dtype)))


RULES: dict[type, Rule] = {ops.FullOp: _full}
