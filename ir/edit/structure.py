"""Changes to the structure of a graph that xDSL's rewriter does not make."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import FunctionType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues

from tensorscript.ir import ops
from tensorscript.ir.types import BOOL


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def first_op(block: Block) -> Operation:
    assert block.first_op is not None
    return block.first_op


def body_of(block: Block) -> list[Operation]:
    """The operations before the terminator."""
    return list(block.ops)[:-1]


def home(value: SSAValue) -> Block | None:
    """The block that defines the value."""
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def ancestors(op: Operation) -> Iterator[Operation]:
    """The operations around this one, innermost first."""
    parent = op.parent_op()
    while parent is not None:
        yield parent
        parent = parent.parent_op()


def runs_every_trip(loop: ops.LoopOp) -> bool:
    """Whether the loop has a count of trips, and no condition that ends it sooner."""
    conditions = loop.go, ops.yielded(loop.body)[0]
    return loop.is_counted() and all(ops.constant_number(go) is True for go in conditions)


def expected_types(block: Block) -> Sequence[Attribute]:
    """The types that the block's terminator hands on."""
    parent = block.parent_op()
    if isinstance(parent, FuncOp):
        return parent.function_type.outputs.data
    assert parent is not None
    return [BOOL, *parent.result_types] if isinstance(parent, ops.LoopOp) else parent.result_types


def detach(op: Operation) -> None:
    assert op.parent is not None
    op.parent.detach_op(op)


def erase(op: Operation) -> None:
    """Remove an operation whose remaining users are about to go too."""
    detach(op)
    op.drop_all_references()


def move_before(operations: Sequence[Operation], anchor: Operation) -> None:
    assert anchor.parent is not None
    for op in operations:
        detach(op)
        anchor.parent.insert_op_before(op, anchor)


def set_type(value: SSAValue, new: Attribute) -> None:
    """Change a value's type in place. xDSL would make a new value, which analyses do not know."""
    value._type = new


def set_results(op: Operation, results: Sequence[OpResult]) -> None:
    """Drop or reorder an operation's results in place."""
    op.results = SSAValues(results)
    for index, result in enumerate(op.results):
        result.index = index


def set_arguments(block: Block, arguments: Sequence[BlockArgument]) -> None:
    """Drop or reorder a block's arguments in place."""
    block._args = tuple(arguments)
    for index, argument in enumerate(block.args):
        argument.index = index


def add_result(op: Operation, found: Attribute) -> OpResult:
    result = OpResult(found, op, len(op.results))
    set_results(op, [*op.results, result])
    return result


def add_operands(op: Operation, values: Sequence[SSAValue]) -> None:
    op.operands = [*op.operands, *values]


def update_function_type(function: FuncOp) -> None:
    block = function.body.block
    function.function_type = FunctionType.from_lists(
        block.arg_types, terminator(block).operand_types
    )


def captured_by(op: Operation) -> list[SSAValue]:
    """The values from outside that the operation's regions use."""
    used = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return [value for value in dict.fromkeys(used) if not op.is_ancestor(value.owner)]
