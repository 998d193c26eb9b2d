"""Checks and wraps a Python index of unknown sign with one comparison, where it is not negative.

The graph checks `-size <= i < size`, and then adds `size` if `i < 0`. As unsigned numbers,
`i < size` shows at once that the check passes and that there is nothing to add.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.ir import ops
from tensorscript.ir.types import INT


def counts_from_end(op: object) -> bool:
    """Whether it is `i + size if i < 0 else i`."""
    if not (isinstance(op, ops.WhereOp) and isinstance(test := op.operands[0].owner, ops.LtOp)):
        return False
    return test.lhs is op.operands[2] and ops.constant_number(test.rhs) == 0


def _is_minus(value: SSAValue, size: SSAValue) -> bool:
    if isinstance(number := ops.constant_number(size), int):
        return ops.constant_number(value) == -number
    op = value.owner
    return isinstance(op, ops.MulOp) and op.lhs is size and ops.constant_number(op.rhs) == -1


def _range_test(condition: SSAValue) -> ops.LtOp | None:
    """The upper test of `-size <= i < size`."""
    if not isinstance(both := condition.owner, ops.AndOp):
        return None
    lower, upper = both.lhs.owner, both.rhs.owner
    if not (isinstance(lower, ops.LeOp) and isinstance(upper, ops.LtOp)):
        return None
    is_index = lower.rhs is upper.lhs and upper.lhs.type == INT
    return upper if is_index and _is_minus(lower.lhs, upper.rhs) else None


def _wrap_after(check: ops.CheckOp, index: SSAValue, size: SSAValue) -> Operation | None:
    users: list[Operation] = [use.operation for use in index.uses]
    for op in users:
        if counts_from_end(op) and op.operands[2] is index and op.parent is check.parent:
            added = op.operands[1].owner
            is_size = isinstance(added, ops.AddOp) and set(added.operands) == {index, size}
            if is_size and check.is_before_in_block(op):
                return op
    return None


@contextmanager
def unless_plain_index(frame: FunctionLowering, check: ops.CheckOp) -> Iterator[None]:
    """Around a check's code: if it tests an index, put it in one cold branch.

    The branch is taken where the index is negative or too large, and it also wraps the index.
    """
    if (test := _range_test(check.condition)) is None:
        yield
        return
    index, size = map(frame.register, test.operands)
    position = tir.Variable(index)
    with tir.if_(index.cast("uint64") >= tir.maximum(size, 0).cast("uint64"), likely=False):
        yield
        position.set(index + size)
    if (wrap := _wrap_after(check, *test.operands)) is not None:
        frame.wrapped[wrap] = position.get()
