"""Quicker forms of the few xDSL methods in which a compile would spend a third of its time.

Each means what xDSL's own does. They rely on its private fields, so `pyproject.toml` pins its
minor version, and `tests/ir/test_xdsl_shortcuts.py` compares the two.
"""

from abc import ABCMeta
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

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
from xdsl.irdl.operations import BeforeVariadicSingleAccessor, UniqueVariadicAccessor

OpT = TypeVar("OpT", bound=Operation)
_tuple_item = tuple.__getitem__
_FIELDS = {
    VarIRConstruct.OPERAND: "_operands",
    VarIRConstruct.RESULT: "results",
    VarIRConstruct.REGION: "regions",
}
# Its fields read the first items of any tuple, with no Python code.
_Items = namedtuple("_Items", "item0 item1 item2 item3")
_set_xdsl_operands = vars(Operation)["operands"].fset


class Concrete(ABCMeta):
    """The metaclass of our operations and types, with which `isinstance` runs no Python code.

    Nothing is ever registered as a virtual subclass of one.
    """

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    def __setattr__(cls, name: str, value: object) -> None:
        # `irdl_op_definition` adds accessors that take five calls to read an operand.
        if isinstance(value, BeforeVariadicSingleAccessor):
            value = _accessor(_FIELDS[value.construct], value.idx)
        elif isinstance(value, UniqueVariadicAccessor):
            after = value.num_defs - 1 - value.idx
            value = _run_accessor(_FIELDS[value.construct], slice(value.idx, -after or None))
        super().__setattr__(name, value)


class Operands(SSAValues):
    """The operands that one of our operations has at some time. Assigning one changes that."""

    op: Operation

    def __setitem__(self, index: int, value: SSAValue) -> None:
        OpOperands(self.op)[index] = value
        _hold(self.op, self.op._operands)


def _hold(op: Operation, values: Iterable[SSAValue]) -> None:
    op._operands = held = Operands(values)
    held.op = op


def _set_operands(op: Operation, values: Sequence[SSAValue]) -> None:
    _set_xdsl_operands(op, values)
    _hold(op, op._operands)


def hold_operands(cls: type[Operation]) -> None:
    """Have a class give `Operands`. xDSL makes a view each time, whose methods are Python code."""
    cls.operands = property(attrgetter("_operands"), _set_operands)  # type: ignore[assignment]


def new_operation(
    cls: type[OpT],
    operands: Sequence[SSAValue],
    types: Sequence[Attribute],
    properties: dict[str, Attribute],
    regions: Sequence[Region] = (),
) -> OpT:
    """`cls.create`, for a class without successors or default values. It keeps `properties`."""
    op = cls.__new__(cls)
    _hold(op, operands)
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


def copy_of(op: OpT) -> OpT:
    """`op.clone()`, for one that uses no outer values."""
    try:
        return _copy(op, {})
    except (KeyError, ValueError):  # a use precedes its definition, or a region is not one block
        return op.clone()


def _copy(old: OpT, values: dict[SSAValue, SSAValue]) -> OpT:
    operands = [values[operand] for operand in old._operands]
    types = [result._type for result in old.results]
    new = new_operation(type(old), operands, types, dict(old.properties))
    new.attributes, new.location = dict(old.attributes), old.location
    _pair(old.results, new.results, values)
    for region in old.regions:
        block = Block(arg_types=region.block.arg_types)
        _pair(region.block.args, block.args, values)
        for given, made in zip(region.block.args, block.args, strict=True):
            made.location = given.location
        for inner in region.block.ops:
            block.add_op(_copy(inner, values))
        new.add_region(Region(block))
    return new


def _pair(
    olds: Sequence[SSAValue], news: Sequence[SSAValue], values: dict[SSAValue, SSAValue]
) -> None:
    for old, new in zip(olds, news, strict=True):
        values[old], new._name = new, old._name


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


def _accessor(field: str, index: int) -> property:
    if field != "regions" and index < len(_Items._fields):
        return property(attrgetter(f"{field}.{_Items._fields[index]}"))
    return property(lambda op: _tuple_item(getattr(op, field), index))


def _run_accessor(field: str, run: slice) -> property:
    return property(lambda op: getattr(op, field)[run])


def _item(values: SSAValues, index: int | slice) -> object:
    found = _tuple_item(values, index)
    return SSAValues(found) if isinstance(found, tuple) else found


def _operations(ops: BlockOps) -> Iterator[Operation]:
    following = ops.block._first_op
    while (op := following) is not None:
        # Read first, so that the caller may erase the operation.
        following = op._next_op
        yield op


def _walk_blocks(blocks: Iterable[Block], region_first: bool) -> Iterator[Operation]:
    for block in blocks:
        following = block._first_op
        while (op := following) is not None:
            following = op._next_op
            if op.regions:
                yield from _walk_operation(op, region_first)
            else:
                yield op


def _walk_operation(op: Operation, region_first: bool) -> Iterator[Operation]:
    if not region_first:
        yield op
    for region in op.regions:
        first = region._first_block
        is_alone = first is not None and first is region._last_block
        yield from _walk_blocks([region.block] if is_alone else region.blocks, region_first)
    if region_first:
        yield op


def _forwards(cls: type, walk: Callable[[Any, bool], Iterator[Operation]]) -> object:
    """A method that walks in this way, unless it is to go backwards."""
    backwards = vars(cls)["walk"]

    def method(it: object, *, reverse: bool = False, region_first: bool = False) -> object:
        if reverse:
            return backwards(it, reverse=True, region_first=region_first)
        return walk(it, region_first)

    return method


def _parent_op(op: Operation) -> Operation | None:
    block = op.parent
    return None if block is None or block.parent is None else block.parent.parent


_xdsl_attach = Block._attach_op


def _attach(block: Block, op: Operation) -> None:
    """One without regions cannot hold the block, so the block's ancestors need no visit."""
    if op.regions or op.parent is not None:
        _xdsl_attach(block, op)
    op.parent = block


def _install() -> None:
    shortcuts: list[tuple[type, str, object]] = [
        (SSAValue, "type", property(attrgetter("_type"))),
        (OpResult, "owner", property(attrgetter("op"))),
        (BlockArgument, "owner", property(attrgetter("block"))),
        (Operation, "next_op", property(attrgetter("_next_op"))),
        (Operation, "prev_op", property(attrgetter("_prev_op"))),
        (Operation, "parent_op", _parent_op),
        (Operation, "walk", _forwards(Operation, _walk_operation)),
        (Region, "walk", _forwards(Region, lambda it, first: _walk_blocks(it.blocks, first))),
        (Block, "walk", _forwards(Block, lambda it, first: _walk_blocks([it], first))),
        (Block, "args", property(attrgetter("_args"))),
        (Block, "first_op", property(attrgetter("_first_op"))),
        (Block, "last_op", property(attrgetter("_last_op"))),
        (Block, "_attach_op", _attach),
        *((SSAValues, name, vars(_Items)[name]) for name in _Items._fields),
        (SSAValues, "__getitem__", _item),
        (BlockOps, "__iter__", _operations),
    ]
    # They compare by identity already, but in Python code.
    for cls in SSAValue, Operation, IRDLOperation, Block, Use:
        shortcuts += [(cls, "__eq__", object.__eq__), (cls, "__hash__", object.__hash__)]
    checked = SSAValue, OpResult, BlockArgument, Block, Operation, FuncOp, ReturnOp
    shortcuts += [(cls, "__class__", Concrete) for cls in checked]
    for owner, name, shortcut in shortcuts:
        setattr(owner, name, shortcut)


_install()
