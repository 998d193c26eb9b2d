"""Adds operations at an insertion point, with inferred types and a source location."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from numpy.typing import NDArray
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.attributes import Plain
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.types import INT, dims_of

OpT = TypeVar("OpT", bound=Operation)
# A Python number stands for a constant.
Operand = SSAValue | bool | int | float


class Builder:
    """Creates operations before `anchor`, or at the end of `block` when there is none."""

    def __init__(self, block: Block, location: LocationAttr = UNKNOWN_LOC) -> None:
        self.block = block
        self.anchor: Operation | None = None
        self.location = location
        # If there is one, it collects the operations that are inserted.
        self.log: set[Operation] | None = None

    @classmethod
    def before(cls, op: Operation) -> Self:
        """A builder that inserts before `op`, and uses its source location."""
        assert op.parent is not None
        builder = cls(op.parent, op.location)
        builder.anchor = op
        return builder

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        saved = self.block, self.anchor
        self.block, self.anchor = block, None
        try:
            yield block
        finally:
            self.block, self.anchor = saved

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        if self.log is not None:
            self.log.add(op)
        if self.anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.anchor)
        return op

    def operand(self, value: Operand) -> SSAValue:
        if isinstance(value, SSAValue):
            return value
        return self.insert(ops.ConstantOp.of_number(value)).result

    def array(self, array: NDArray[Any], kind: Kind = "array") -> SSAValue:
        return self.insert(ops.ConstantOp.of_array(array, kind)).result

    def value(
        self,
        cls: type[ops.ValueOp],
        *operands: Operand,
        dtype: str | None = None,
        kind: Kind | None = None,
        **properties: Plain,
    ) -> SSAValue:
        """Add an operation whose one result has the type that its rules give."""
        values = [self.operand(operand) for operand in operands]
        return self.insert(cls.inferred(values, dtype, kind, **properties)).result

    def add(
        self,
        cls: type[ops.Op],
        *operands: Operand,
        types: Sequence[Attribute] = (),
        blocks: Sequence[Block] = (),
        **properties: Plain,
    ) -> Sequence[SSAValue]:
        """Add any operation, with the given result types and one region for each block."""
        values = [self.operand(operand) for operand in operands]
        regions = [Region(block) for block in blocks]
        return self.insert(cls.of(values, types, regions, **properties)).results

    def size(self, tensor: SSAValue, axis: int) -> SSAValue:
        dim = dims_of(tensor)[axis]
        if isinstance(dim, int):
            return self.operand(dim)
        return self.value(ops.SizeOp, tensor, axis=axis % len(dims_of(tensor)))

    def undefined(self, of_type: Attribute) -> SSAValue:
        return self.add(ops.UndefinedOp, types=[of_type])[0]

    @contextmanager
    def each_item(self, items: SSAValue) -> Iterator[tuple[SSAValue, SSAValue]]:
        """Build the body of a loop over a list. Gives the position and the item."""
        with self.inside(loop_body([])) as body:
            yield body.args[0], self.value(ops.GetOp, items, body.args[0])
            self.add(ops.YieldOp, True)
        self.add(ops.LoopOp, self.value(ops.LengthOp, items), True, blocks=[body])


def loop_body(carried: Sequence[Attribute]) -> Block:
    """An empty body for a `ts.loop`: its arguments are the trip number and the carried values."""
    return Block(arg_types=[INT, *carried])
