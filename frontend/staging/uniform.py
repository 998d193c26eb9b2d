"""Decides `all` and `any` of a tensor that the program has just filled, such as a default mask.

The branch that such a test never takes may hold a second copy of a whole model.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated, traverse, viewed
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.types import TensorType, dims_of, dtype_of

Element = NDArray[Any]

_DEEPEST = 32
_VIEWS = ops.ViewOp, ops.ViewOrCopyOp
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ops.EqOp: np.equal,
    ops.NeOp: np.not_equal,
    ops.LtOp: np.less,
    ops.LeOp: np.less_equal,
    ops.NotOp: np.invert,
    ops.AndOp: np.bitwise_and,
    ops.OrOp: np.bitwise_or,
    ops.AddOp: np.add,
    ops.SubOp: np.subtract,
    ops.MulOp: np.multiply,
    ops.CastOp: np.asarray,
    ops.CopyOp: np.asarray,
}


def certain_truth(value: SSAValue) -> bool | None:
    """True for `all` of what is true throughout, False for `any` of what is false, or else None.

    Other tests wait for run time, so that a loop that counts in a tensor is never unrolled.
    """
    op = viewed(value)[-1].owner
    if not isinstance(op, ops.ReduceOp) or dtype_of(value) != "bool":
        return None
    element = _Elements().of(value, _DEEPEST)
    if element is None or not _is_identity(op, element):
        return None
    # A record tells nothing of how a call's arguments were made.
    stage().spoil_records()
    return bool(element)


class _Elements:
    """Finds the one integer or bool that all the elements of a tensor are at this point."""

    def __init__(self) -> None:
        self._found: dict[SSAValue, Element | None] = {}

    @cached_property
    def _blocks(self) -> set[Block]:
        """The path's blocks in the innermost loop. A trip may write later what is made outside."""
        blocks = set()
        for node in stage().node.chain():
            blocks.add(node.block)
            if node.block.args:
                break
        return blocks

    def of(self, value: SSAValue, depth: int) -> Element | None:
        op, dtype = value.owner, dtype_of(value)
        if not (depth and isinstance(op, Operation) and (dtype == "bool" or dtype in INTEGERS)):
            return None
        if value not in self._found:
            found = self._made_by(op, depth - 1)
            is_sure = found is not None and op.parent in self._blocks and _is_only_read(value)
            self._found[value] = np.asarray(found).astype(dtype) if is_sure else None
        return self._found[value]

    def _made_by(self, op: Operation, depth: int) -> Element | int | None:
        if isinstance(op, ops.FullOp):
            number = ops.constant_number(op.value)
            return number if isinstance(number, int) else None
        if isinstance(op, ops.ConstantOp) and isinstance(op.result.type, TensorType):
            distinct = np.unique(op.array())
            return distinct.reshape(()) if distinct.size == 1 else None
        if isinstance(op, _VIEWS):
            return self.of(op.source, depth)
        if isinstance(op, ops.ReduceOp) and dtype_of(op.source) == "bool":
            element, dims = self.of(op.source, depth), dims_of(op.source)
            has_elements = all(isinstance(dims[axis], int) and dims[axis] for axis in op.axes.data)
            return element if has_elements or _is_identity(op, element) else None
        if type(op) not in _FUNCTIONS:
            return None
        known = [it for operand in op.operands if (it := self.of(operand, depth)) is not None]
        if isinstance(op, ops.MulOp | ops.AndOp) and not all(known):
            return 0
        return _FUNCTIONS[type(op)](*known) if len(known) == len(op.operands) else None


def _is_identity(op: ops.ReduceOp, element: Element | None) -> bool:
    """Whether the reduction of bools gives this even for no elements."""
    return element is not None and bool(element) == (op.combine.data == "min")


def _is_only_read(value: SSAValue) -> bool:
    """Whether no operation so far has written the tensor, or passed it on to where one could."""

    def views(tensor: SSAValue) -> list[SSAValue]:
        return [use.operation.result for use in tensor.uses if isinstance(use.operation, _VIEWS)]

    return all(_only_reads(use.operation) for it in traverse([value], views) for use in it.uses)


def _only_reads(op: Operation) -> bool:
    if isinstance(op, (*_VIEWS, ops.SizeOp, ops.ItemOp)):
        return True
    if not isinstance(op, ops.ValueOp) or op.WRITES:
        return False
    return isinstance(op.result.type, TensorType) and is_allocated(op.result)
