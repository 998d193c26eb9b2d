"""Quicker forms of the few xDSL methods in which a compile would spend a third of its time.

Each means what xDSL's own does. They rely on its private fields, so `pyproject.toml` pins its
minor version, and `tests/ir/test_xdsl_shortcuts.py` compares the two.
"""

from abc import ABCMeta
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import (
    Attribute,
    Block,
    BlockArgument,
    BlockOps,
    Operation,
    OpOperands,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.irdl import IRDLOperation, VarIRConstruct
from xdsl.irdl.operations import BeforeVariadicSingleAccessor

OpT = TypeVar("OpT", bound=Operation)
_tuple_item = tuple.__getitem__


class Concrete(ABCMeta):
    """The metaclass of our operations and types, with which `isinstance` runs no Python code.

    Nothing is ever registered as a virtual subclass of one.
    """

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    def __setattr__(cls, name: str, value: object) -> None:
        # `irdl_op_definition` adds accessors that take five calls to read an operand.
        if isinstance(value, BeforeVariadicSingleAccessor):
            value = _accessor(value.construct, value.idx)
        super().__setattr__(name, value)


def new_operation(
    cls: type[OpT],
    operands: Sequence[SSAValue],
    types: Sequence[Attribute],
    properties: dict[str, Attribute],
    regions: Sequence[Region] = (),
) -> OpT:
    """`cls.create`, for a class without successors or default values. It keeps `properties`."""
    op = cls.__new__(cls)
    op._operands = SSAValues(operands)
    uses = []
    for index, operand in enumerate(op._operands):
        uses.append(use := Use(op, index))
        operand.add_use(use)
    op._operand_uses = tuple(uses)
    op.results = SSAValues([OpResult(found, op, index) for index, found in enumerate(types)])
    op.properties, op.attributes, op.location = properties, {}, UNKNOWN_LOC
    for region in regions:
        op.add_region(region)
    return op


def splice(source: Block, target: Block) -> None:
    """Move all of one block's operations to the end of another."""
    if (first := source._first_op) is None:
        return
    for op in source.ops:
        op.parent = target
    if (last := target._last_op) is None:
        target._first_op = first
    else:
        last._next_op, first._prev_op = first, last
    target._last_op, source._first_op, source._last_op = source._last_op, None, None


def _accessor(construct: VarIRConstruct, index: int) -> property:
    if construct is VarIRConstruct.OPERAND:
        return property(lambda op: _tuple_item(op._operands, index))
    if construct is VarIRConstruct.RESULT:
        return property(lambda op: _tuple_item(op.results, index))
    return property(lambda op: op.regions[index])


def _item(values: SSAValues, index: int | slice) -> object:
    found = _tuple_item(values, index)
    return SSAValues(found) if isinstance(found, tuple) else found


def _operand(operands: OpOperands, index: int | slice) -> object:
    found = _tuple_item(operands._op._operands, index)
    return SSAValues(found) if isinstance(found, tuple) else found


def _operations(ops: BlockOps) -> Iterator[Operation]:
    following = ops.block._first_op
    while (op := following) is not None:
        # Read first, so that the caller may erase the operation.
        following = op._next_op
        yield op


_xdsl_walk = Operation.walk


def _walk(
    op: Operation, *, reverse: bool = False, region_first: bool = False
) -> Iterator[Operation]:
    if reverse or region_first:
        yield from _xdsl_walk(op, reverse=reverse, region_first=region_first)
        return
    yield op
    for region in op.regions:
        for block in region.blocks:
            for inner in block.ops:
                if inner.regions:
                    yield from _walk(inner)
                else:
                    yield inner


def _install() -> None:
    shortcuts: list[tuple[type, str, object]] = [
        (SSAValue, "type", property(attrgetter("_type"))),
        (OpResult, "owner", property(attrgetter("op"))),
        (BlockArgument, "owner", property(attrgetter("block"))),
        (Operation, "next_op", property(attrgetter("_next_op"))),
        (Operation, "prev_op", property(attrgetter("_prev_op"))),
        (Operation, "walk", _walk),
        (Operation, "operands", property(OpOperands, vars(Operation)["operands"].fset)),
        (OpOperands, "__getitem__", _operand),
        (SSAValues, "__getitem__", _item),
        (BlockOps, "__iter__", _operations),
    ]
    # They compare by identity already, but in Python code.
    for cls in SSAValue, Operation, IRDLOperation, Block, Use:
        shortcuts += [(cls, "__eq__", object.__eq__), (cls, "__hash__", object.__hash__)]
    for owner, name, shortcut in shortcuts:
        setattr(owner, name, shortcut)
    for checked in SSAValue, OpResult, BlockArgument, Block, Operation, FuncOp, ReturnOp:
        checked.__class__ = Concrete


_install()
