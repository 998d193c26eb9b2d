"""Which tensors are certainly views of which, as far as the graph's text shows."""

from itertools import combinations

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.graph import ENTRY
from tensorscript.ir.types import dims_of


class Views:
    """Each view's parent tensor.

    It is remembered even after the view's operand has been replaced.
    """

    def __init__(self) -> None:
        self._parents: dict[SSAValue, SSAValue | None] = {}

    def parent(self, value: SSAValue) -> SSAValue | None:
        if value not in self._parents:
            self._parents[value] = _viewed(value)
        return self._parents[value]

    def path(self, value: SSAValue) -> list[SSAValue]:
        """The value, its parent, and so on to the one that is no view."""
        found = [value]
        while (parent := self.parent(found[-1])) is not None:
            found.append(parent)
        return found

    def owner(self, value: SSAValue) -> SSAValue:
        return self.path(value)[-1]

    def may_overlap_itself(self, value: SSAValue) -> bool:
        return any(isinstance(v.owner, ops.ExpandOp | ops.WindowOp) for v in self.path(value))


def _viewed(value: SSAValue) -> SSAValue | None:
    op = value.owner
    if isinstance(op, ops.ViewOrCopyOp):
        return op.source if _is_contiguous(op.source, set()) else None
    return op.source if isinstance(op, ops.ViewOp) else None


def always_copies(op: ops.ViewOrCopyOp) -> bool:
    """Whether a reshape must copy, since it puts in order two axes that a transpose has swapped."""
    swap = op.source.owner
    in_order = isinstance(op, ops.ContiguousOp) or len(dims_of(op.result)) == 1
    if not (in_order and isinstance(swap, ops.TransposeOp) and _is_contiguous(swap.source, set())):
        return False
    pairs = zip(swap.order.data, dims_of(op.source), strict=True)
    long_axes = [axis for axis, dim in pairs if isinstance(dim, int) and dim > 1]
    return any(first > second for first, second in combinations(long_axes, 2))


def _is_contiguous(value: SSAValue, assumed: set[SSAValue]) -> bool:
    if value in assumed:
        return True
    assumed.add(value)
    sources = _contiguous_if(value)
    return sources is not None and all(_is_contiguous(source, assumed) for source in sources)


def _contiguous_if(value: SSAValue) -> list[SSAValue] | None:
    """The tensors whose contiguity gives this one's, or None if nothing does."""
    if isinstance(value, BlockArgument):
        holder = value.block.parent_op()
        if isinstance(holder, ops.LoopOp):
            return [holder.results[value.index - 1]]
        return [] if isinstance(holder, FuncOp) and holder.sym_name.data == ENTRY else None
    assert isinstance(value, OpResult)
    op = value.op
    if isinstance(op, ops.LoopOp):
        return [op.initial[value.index], ops.yielded(op.body)[value.index + 1]]
    if isinstance(op, ops.RegionOp):
        return [ops.yielded(region)[value.index] for region in op.regions]
    if isinstance(op, ops.ReshapeOp | ops.UnsqueezeOp) or _takes_whole_rows(op):
        return [op.operands[0]]
    return None if isinstance(op, ops.ViewOp | ops.GetOp | ops.CallOp) else []


def _takes_whole_rows(op: object) -> bool:
    if not isinstance(op, ops.SelectOp | ops.SliceOp):
        return False
    is_outermost = all(dim == 1 for dim in dims_of(op.source)[: op.axis.data])
    return is_outermost and (isinstance(op, ops.SelectOp) or ops.constant_number(op.step) == 1)
