"""The quick forms of xDSL's methods give what its own do."""

from xdsl.ir import Block, Region

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import INT
from tensorscript.ir.xdsl_shortcuts import new_operation, splice


def numbers(*values):
    block = Block()
    for value in values:
        Builder(block).operand(value)
    return block


def test_a_new_operation_has_the_fields_of_a_created_one():
    operands = Block(arg_types=[INT, INT]).args
    quick = new_operation(ops.AddOp, operands, [INT], {})
    created = ops.AddOp.create(operands=operands, result_types=[INT])
    for name in vars(created).keys() - {"results", "_operand_uses"}:
        assert getattr(quick, name) == getattr(created, name)
    assert (quick.lhs, quick.rhs, quick.result.owner, quick.result.type) == (*operands, quick, INT)
    assert {(use.operation, use.index) for use in operands[1].uses} == {(quick, 1), (created, 1)}
    quick.verify()


def test_splicing_keeps_the_order_in_both_directions():
    target = Block()
    for source in numbers(1, 2), Block(), numbers(3):
        splice(source, target)
        assert source.is_empty
    assert [op.known_number() for op in target.ops] == [1, 2, 3]
    assert [op.known_number() for op in reversed(target.ops)] == [3, 2, 1]
    assert all(op.parent is target for op in target.ops)


def test_a_walk_goes_through_regions_and_may_erase():
    inner = ops.ForkOp.of([], [], [Region(numbers(1, 2))])
    outer = ops.ForkOp.of([], [], [Region(Block([inner, ops.ConstantOp.of_number(3)]))])
    expected = list(outer.walk(reverse=True, region_first=True))[::-1]
    seen = []
    for op in outer.walk():
        seen.append(op)
        if isinstance(op, ops.ConstantOp):
            op.parent.erase_op(op)
    assert seen == expected
    assert list(outer.walk()) == [outer, inner]
