"""The quick forms of xDSL's methods give what its own do."""

import pytest
from xdsl.ir import Block, Region

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import INT
from tensorscript.ir.xdsl_shortcuts import copy_of, new_operation, splice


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


def test_assigning_an_operand_moves_its_use():
    first, second, third = Block(arg_types=[INT] * 3).args
    operands = (op := ops.AddOp.of([first, first], [INT])).operands
    operands[0], operands[1] = second, third
    assert (op.lhs, op.rhs) == (second, third) == tuple(op.operands)
    assert (first.first_use, second.first_use.index, third.first_use.index) == (None, 0, 1)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_a_copy_is_a_clone(is_in_order):
    number = ops.ConstantOp.of_number(3)
    number.result.name_hint = "three"
    inner = ops.ForkOp.of([], [], [Region(Block([ops.AddOp.of([number.result] * 2, [INT])]))])
    outer = ops.ForkOp.of([], [], [Region(Block([number, inner][:: 1 if is_in_order else -1]))])
    copy = copy_of(outer)
    assert str(copy) == str(outer.clone())
    assert all(copy.is_ancestor(it.owner) for op in copy.walk() for it in op.operands)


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
