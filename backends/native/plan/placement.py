"""Decides which tensors get memory, and which are formulas that their users compute.

One walk backwards tells each value the kernels that read it, and which elements they read.
A value is fused when that costs no repeated work, or when its work is slight.
"""

import enum
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.passes.device_numbers import CheckEachOp
from tensorscript.backends.native.passes.halves import DecodeOp
from tensorscript.backends.native.passes.joint_reductions import JointReduceOp
from tensorscript.backends.native.passes.narrow_operations import NarrowMatmulOp, NarrowOp
from tensorscript.backends.native.passes.segments import SegmentSumOp
from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.backends.native.plan.fork_footprints import Claims
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import joins
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import TensorType, dims_of, dtype_of

POINTWISE = (ops.ElementwiseOp, ops.CopyOp, ops.FullOp, ops.IotaOp, ops.GatherOp, ops.DequantizeOp)
REDUCING = (ops.ReduceOp, ops.ArgReduceOp)
WITH_EPILOGUE = (ops.MatmulOp, ops.SlidingOp, AttendOp, NarrowMatmulOp)
# The other operations that take formulas as operands.
_READING = (
    ops.ConcatOp,
    ops.ScanOp,
    ops.NonzeroOp,
    ops.InRangeOp,
    ops.ItemOp,
    CheckEachOp,
    JointReduceOp,
    SegmentSumOp,
)

_SLIGHT_COST = 4
_MOST_READS = 8
_MOST_ELEMENT_READS = 4
_MOST_DEPTH = 40
_ROW_BYTES = 16384
_MOST_PARTS = 3
_LEAST_ROW = 16
_MASKED = ("float32", "float64", "int32", "int64")


class Placement(enum.Enum):
    """Where a tensor's elements are kept, if anywhere."""

    MEMORY = enum.auto()
    FUSED = enum.auto()
    ROW = enum.auto()  # fused, and kept one row at a time
    REGISTER = enum.auto()  # of rank 0, and computed where it is defined


@dataclass(frozen=True)
class _Read:
    kernel: Operation
    path: tuple[object, ...] = ()  # reads with one path see the same element at the same time
    share: float = 1.0  # of the value's elements
    rows: int = 0  # how many leading axes are the kernel's own leading axes
    depth: int = 0
    is_whole: bool = False  # it is element for element the kernel's result
    is_early: bool = False  # it is done before the kernel stores any of the row

    @property
    def nest(self) -> object:
        """A join has a loop nest for each of its parts."""
        return (self.kernel, self.path[0]) if isinstance(self.kernel, ops.ConcatOp) else self.kernel

    def through(self, op: Operation, rows: int, share: float = 1.0) -> "_Read":
        path = (*self.path, op)
        rows, share = min(self.rows, rows), self.share * share
        return _Read(self.kernel, path, share, rows, self.depth + 1, is_early=self.is_early)


def _is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType)


class Placements:
    """The `Placement` of each tensor in a graph."""

    def __init__(
        self,
        graph: Graph,
        aliases: AliasDb,
        boundaries: Boundaries,
        claims: Claims,
        has_masks: bool,
    ) -> None:
        self._has_masks = has_masks
        self._aliases, self._boundaries, self._claims = aliases, boundaries, claims
        self._placed: dict[SSAValue, Placement] = {}
        self._reads: dict[SSAValue, dict[object, _Read]] = defaultdict(dict)
        self._addressed: set[SSAValue] = set()
        # For a `ROW` value that is not on the stack, the result whose memory holds its row.
        self.row_keepers: dict[SSAValue, SSAValue] = {}
        self._costs: dict[SSAValue, float] = {}
        # A kernel is built around one product or around rows, not both.
        self._with_product: set[object] = set()
        self._with_rows: set[Operation] = set()
        for op in graph.module.walk():
            if isinstance(op, ops.ValueOp) and _is_tensor(op.result):
                self._costs[op.result] = self._cost(op)
        for function in graph.functions.values():
            self._place_block(function.body.block)

    def __getitem__(self, value: SSAValue) -> Placement:
        return self._placed.get(value, Placement.MEMORY)

    def _cost(self, op: ops.ValueOp) -> float:
        """Of one element, if all that could be fused into it were."""
        if isinstance(op, WITH_EPILOGUE):
            return _SLIGHT_COST
        if not dims_of(op.result):
            return 0
        if not isinstance(op, (*POINTWISE, ops.ViewOp)):
            return 1
        own = function_cost(type(op)) if isinstance(op, ops.ElementwiseOp | ops.GatherOp) else 0
        return own + sum(self._costs.get(v, 1) for v in set(op.operands) if dims_of(v))

    def _place_block(self, block: Block) -> None:
        for op in reversed(block.ops):
            if op.regions:
                self._place_regions(op)
            elif isinstance(op, ops.ViewOp):
                self._pass_through_view(op)
            elif isinstance(op, (*POINTWISE, *REDUCING, *WITH_EPILOGUE)):
                if _is_tensor(op.result):
                    self._place(op)
            elif isinstance(op, DecodeOp):
                self._placed[op.result] = Placement.FUSED
                self._addressed.update([op.source] * (dtype_of(op.source) != "float32"))
            elif isinstance(op, NarrowOp):
                self._read(op.source, _Read(op, rows=len(dims_of(op.source)), is_whole=True))
            elif isinstance(op, ops.ConcatOp) and (self._fuses_parts(op) or self._is_nested(op)):
                self._place_parts(op)
            elif isinstance(op, ops.ConstantOp | ops.WeightOp | ops.UndefinedOp):
                self._place_element(op.result)
            elif not isinstance(op, ops.YieldOp | ops.SizeOp):
                self._note_operands(op)

    def _place_regions(self, op: Operation) -> None:
        is_loop = isinstance(op, ops.LoopOp)
        carried = op.regions[0].block.args[1:] if is_loop else op.results
        elements = set(filter(self._boundaries.is_element, carried))
        for value, name in joins(op):
            if name in elements:
                self._read(value, _Read(structure.terminator(op.regions[0].block), (name,)))
            elif value not in elements:
                self._addressed.add(value)
        for region in op.regions:
            self._place_block(region.block)
        for name, result in zip(carried, op.results, strict=True):
            if name in elements:
                self._place_element(name)
                self._place_element(result)

    def _fuses_parts(self, op: ops.ConcatOp) -> bool:
        """Whether one kernel reads it once, and can load from all its parts under masks."""
        reads, last = list(self._reads[op.result].values()), dims_of(op.result)[-1]
        if not self._has_masks or self._needs_memory(op.result) or self._boundaries.grows(op):
            return False
        if len(reads) != 1 or not (reads[0].share == 1 and self._can_wait(op, reads)):
            return False
        is_wide = dtype_of(op.result) in _MASKED and not (
            isinstance(last, int) and last < _LEAST_ROW
        )
        kernel = reads[0].kernel
        is_plain = isinstance(kernel, (ops.ElementwiseOp, ops.WriteOp, JointReduceOp, *REDUCING))
        return is_wide and is_plain and len(op.parts) <= _MOST_PARTS

    def _is_nested(self, op: ops.ConcatOp) -> bool:
        """Whether it is only a part of another join, into which its own parts can go."""
        reads = list(self._reads[op.result].values())
        users = [it.operation for it in op.result.uses if not isinstance(it.operation, ops.SizeOp)]
        if len(reads) != 1 or self._needs_memory(op.result) or self._boundaries.grows(op):
            return False
        is_part = all(isinstance(user, ops.ConcatOp) for user in (*users, reads[0].kernel))
        return is_part and self._can_wait(op, reads)

    def _place_parts(self, op: ops.ConcatOp) -> None:
        self._placed[op.result] = Placement.FUSED
        (read,) = self._reads.pop(op.result).values()
        for number, part in enumerate(op.parts):
            if isinstance(read.kernel, ops.ConcatOp):  # each part has a nest of its own
                self._read(part, replace(read, path=((*read.path, number),), depth=read.depth + 1))
                continue
            # Each part is computed at every position.
            through = read.through(op, op.axis.data, len(op.parts))
            self._read(part, replace(through, path=(*through.path, number)))

    def _place_element(self, value: SSAValue) -> None:
        if _is_tensor(value) and not dims_of(value) and not self._needs_memory(value):
            self._placed[value] = Placement.REGISTER

    def _note_operands(self, op: Operation) -> None:
        is_write = isinstance(op, ops.WriteOp | ops.ScatterOp)
        for position, operand in enumerate(op.operands):
            if isinstance(op, _READING) or (is_write and position):
                self._read(operand, _Read(op, (position,), is_whole=isinstance(op, ops.ConcatOp)))
            else:
                self._addressed.add(operand)

    def _read(self, value: SSAValue, read: _Read) -> None:
        if _is_tensor(value):
            reads, key = self._reads[value], (read.kernel, read.path)
            if (other := reads.get(key)) is not None:
                rows, depth = min(read.rows, other.rows), max(read.depth, other.depth)
                is_whole = read.is_whole and other.is_whole
                read = replace(read, rows=rows, depth=depth, is_whole=is_whole)
            reads[key] = read

    def _needs_memory(self, value: SSAValue) -> bool:
        return value in self._addressed or self._aliases.has_writers(value)

    def _pass_through_view(self, op: ops.ViewOp) -> None:
        if op.result in self._addressed:
            self._addressed.add(op.source)
            return
        rows, share = _rows_kept(op), _share_kept(op)
        for read in self._reads.pop(op.result, {}).values():
            is_whole = read.is_whole and _keeps_rows_whole(op)
            self._read(op.source, replace(read.through(op, rows, share), is_whole=is_whole))

    def _place(self, op: ops.ValueOp) -> None:
        reads = list(self._reads.pop(op.result, {}).values())
        placement = self._placed[op.result] = self._choose(op, reads)
        rank = len(dims_of(op.result))
        if placement in (Placement.MEMORY, Placement.REGISTER):
            reads = [_Read(op, rows=rank, is_whole=isinstance(op, ops.ElementwiseOp | ops.CopyOp))]
        elif reads and isinstance(op, WITH_EPILOGUE):
            self._with_product.add(reads[0].nest)
        elif reads and (placement is Placement.ROW or isinstance(op, REDUCING)):
            self._with_rows.add(reads[0].kernel)
            rows, depth = rank - (placement is Placement.ROW), max(r.depth for r in reads)
            reads = [_Read(reads[0].kernel, (op,), rows=rows, depth=depth, is_early=True)]
        if isinstance(op, AttendOp):
            self._read(op.lhs, _Read(op, is_whole=True))
            self._addressed.add(op.rhs)
            return
        if isinstance(op, (*WITH_EPILOGUE, ops.DequantizeOp)):
            self._addressed.update(op.operands)
            return
        for position, operand in enumerate(op.operands):
            for read in reads:
                self._read(operand, _operand_read(op, position, read))

    def _choose(self, op: ops.ValueOp, reads: list[_Read]) -> Placement:
        if self._needs_memory(op.result):
            return Placement.MEMORY
        if not dims_of(op.result):
            return Placement.FUSED if self._saves_kernel(op, reads) else Placement.REGISTER
        if isinstance(op, ops.FullOp | ops.IotaOp | ops.DequantizeOp) or not reads:
            return Placement.FUSED
        if len(reads) > _MOST_READS or not self._can_wait(op, reads):
            return Placement.MEMORY
        if isinstance(op, AttendOp) and not _follows_directly(reads[0].kernel, op):
            return Placement.MEMORY  # the formula of its scores may wait only as far as itself
        if isinstance(op, WITH_EPILOGUE):
            return Placement.FUSED if self._takes_epilogue(op, reads) else Placement.MEMORY
        if isinstance(op, REDUCING):
            return Placement.FUSED if self._reduces_by_row(op, reads) else Placement.MEMORY
        if sum(read.share for read in reads) <= 1.001 or self._costs[op.result] <= _SLIGHT_COST:
            return Placement.FUSED
        if self._is_by_row(reads, len(dims_of(op.result)) - 1) and self._finds_room(op, reads):
            return Placement.ROW
        return Placement.MEMORY

    def _saves_kernel(self, op: ops.ValueOp, reads: list[_Read]) -> bool:
        """Whether to fuse one element that would otherwise be a kernel of its own."""
        if self._boundaries.shares_memory or not isinstance(op, POINTWISE):
            return False
        return 0 < len(reads) <= _MOST_ELEMENT_READS and self._can_wait(op, reads)

    def _finds_room(self, op: ops.ValueOp, reads: list[_Read]) -> bool:
        """For one row: in the kernel's result, until that is stored over it, or on the stack."""
        if not self._boundaries.shares_memory:
            return True  # a device computes the row again
        result, dims, dtype = reads[0].kernel.results[0], dims_of(op.result), dtype_of(op.result)
        is_alike = dtype_of(result) == dtype and len(dims_of(result)) == len(dims)
        in_place = [read.is_whole and not read.path for read in reads if not read.is_early]
        is_alike = is_alike and not isinstance(reads[0].kernel, NarrowOp)
        if is_alike and in_place == [True] and result not in self.row_keepers.values():
            self.row_keepers[op.result] = result
            return True
        return isinstance(dims[-1], int) and dims[-1] * np.dtype(dtype).itemsize <= _ROW_BYTES

    def _can_wait(self, op: Operation, reads: list[_Read]) -> bool:
        """Whether computing it in the kernels that read it gives the same elements."""
        if any(read.kernel.parent is not op.parent or read.depth > _MOST_DEPTH for read in reads):
            return False
        if any(self._claims.waits_between(op, read.kernel) for read in reads):
            return False
        written = filter(self._aliases.has_writers, filter(_is_tensor, op.operands))
        is_overwritten = self._aliases.is_written_between
        return not any(is_overwritten(v, op, read.kernel) for v in written for read in reads)

    def _takes_epilogue(self, op: ops.ValueOp, reads: list[_Read]) -> bool:
        kernel = reads[0].kernel
        if isinstance(kernel, NarrowOp) and not isinstance(op, NarrowMatmulOp):
            return False
        is_taken = reads[0].nest in self._with_product or kernel in self._with_rows
        return len(reads) == 1 and reads[0].is_whole and not is_taken

    def _is_by_row(self, reads: list[_Read], rows: int) -> bool:
        kernel = reads[0].kernel
        if kernel in self._with_product or not isinstance(
            kernel, (*POINTWISE, *REDUCING, NarrowOp)
        ):
            return False
        return all(read.kernel is kernel and read.rows >= rows for read in reads)

    def _reduces_by_row(self, op: ops.ReduceOp | ops.ArgReduceOp, reads: list[_Read]) -> bool:
        rank = len(dims_of(op.result))
        is_trailing = min(_reduced_axes(op), default=rank) >= rank
        is_whole = all(r.is_whole and not isinstance(r.kernel, NarrowOp) for r in reads)
        return self._is_by_row(reads, rank) and (is_trailing or is_whole)


def _follows_directly(later: Operation, op: Operation) -> bool:
    """Whether nothing between them can change memory."""
    between = op.next_op
    while between is not later and isinstance(between, ops.ValueOp | ops.CheckOp):
        between = between.next_op
    return between is later


def _reduced_axes(op: ops.ReduceOp | ops.ArgReduceOp) -> Iterable[int]:
    return op.axes.data if isinstance(op, ops.ReduceOp) else [op.axis.data]


def _operand_read(op: ops.ValueOp, position: int, read: _Read) -> _Read:
    """How a kernel that reads the result reads one operand."""
    if isinstance(op, REDUCING):
        return read.through(op, min(_reduced_axes(op), default=read.rows))
    if isinstance(op, ops.GatherOp):
        # The source's elements may each be read many times.
        return read.through(op, 0, 1.0 if position else 2.0 / read.share)
    dims, result = dims_of(op.operands[position]), dims_of(op.result)
    if len(dims) < len(result):
        return replace(read, rows=0, depth=read.depth + 1, is_whole=False)
    stretched = [axis for axis, dim in enumerate(dims) if dim == 1 and result[axis] != 1]
    rows, is_whole = min([read.rows, *stretched]), read.is_whole and not stretched
    return replace(read, rows=rows, depth=read.depth + 1, is_whole=is_whole)


def _rows_kept(op: ops.ViewOp) -> int:
    """How many leading axes a view leaves as they are."""
    source, result = dims_of(op.source), dims_of(op.result)
    if isinstance(op, ops.AxisViewOp | ops.UnsqueezeOp):
        return int(op.axis.data)
    if isinstance(op, ops.TransposeOp):
        changed = [axis for axis, moved in enumerate(op.order.data) if axis != moved]
    elif isinstance(op, ops.ExpandOp):
        changed = [axis for axis, dim in enumerate(source) if dim is None or dim != result[axis]]
    else:
        changed = [len(source) - 2]
    return min(changed, default=len(source))


def _keeps_rows_whole(op: ops.ViewOp) -> bool:
    """Whether a view shows each element once, and leaves the last axis last."""
    if isinstance(op, ops.TransposeOp):
        return op.order.data[-1:] == (len(op.order.data) - 1,)
    is_squeeze = isinstance(op, ops.SelectOp) and dims_of(op.source)[op.axis.data] == 1
    return is_squeeze or isinstance(op, ops.UnsqueezeOp)


def _share_kept(op: ops.ViewOp) -> float:
    if isinstance(op, ops.WindowOp):
        return 2.0
    if not isinstance(op, ops.AxisViewOp):
        return 1.0
    size = dims_of(op.source)[op.axis.data]
    kept = 1 if isinstance(op, ops.SelectOp) else dims_of(op.result)[op.axis.data]
    if isinstance(kept, int) and isinstance(size, int):
        return max(kept, 1) / max(size, 1)
    return 0.25 if kept == 1 else 1.0
