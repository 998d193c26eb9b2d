"""Lowers the operations that may fuse into their users: elementwise ones, gathers and sums."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.backends.native.host.frame import FunctionLowering, element
from tensorscript.backends.native.host.nests import compute_scalar, run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Apply,
    ArgReduce,
    Axis,
    Const,
    Expr,
    Index,
    Known,
    Load,
    Row,
    cast,
    replace,
)
from tensorscript.backends.native.plan.nests import nest_for
from tensorscript.backends.native.plan.placement import Placement
from tensorscript.backends.native.plan.reductions import accumulated, reduction
from tensorscript.backends.native.plan.tensors import (
    Formula,
    Indices,
    Stored,
    Tensor,
    broadcast_at,
    new_axes,
)
from tensorscript.ir import ops
from tensorscript.ir.types import NumberType, dtype_of, number_type_for

Elements = Callable[[Indices], Expr]


def compute_into(frame: FunctionLowering, target: Stored, source: Tensor) -> None:
    """`fill`, for a source that may be built around a matrix product."""
    nest = nest_for(target, source)
    if not frame.processor.run_product(frame, nest):
        run_nest(frame, nest)


def define(frame: FunctionLowering, name: SSAValue, formula: Formula) -> None:
    """Give a value this formula, in the way that its placement says."""
    placement = frame.program.placements[name]
    if placement is Placement.REGISTER and not frame.processor.shares_memory:
        # In a register, an element that is read from a device would have to be waited for.
        value = formula.at(())
        placement = Placement.MEMORY if value.has_loads or value.has_loops else placement
    if placement is Placement.MEMORY:
        target = frame.values[name] = frame.allocate(formula.dtype, formula.sizes, name)
        compute_into(frame, target, formula)
    elif placement is Placement.REGISTER:
        value = formula.at(())
        is_ready = isinstance(value, Const)
        frame.values[name] = element(value if is_ready else Known(compute_scalar(frame, value)))
    else:
        is_by_row = placement is Placement.ROW
        frame.values[name] = _by_row(frame, name, formula) if is_by_row else formula


def _by_row(frame: FunctionLowering, name: SSAValue, formula: Formula) -> Formula:
    keeper = frame.program.placements.row_keepers.get(name)

    @cache
    def row(leading: Indices) -> Row:
        axis = Axis(formula.sizes[-1])
        index = (*leading, Index.of(axis))
        return Row(axis, formula.at(index), frame.stored(keeper).at(index) if keeper else None)

    def at(index: Indices) -> Expr:
        found = row(index[:-1])
        if found.place is None:
            return Load(found, index[-1])
        (offset,) = replace([found.place.offset], {found.bound[0]: index[-1]})
        return Load(found, Index.of(offset))

    return Formula(formula.dtype, formula.sizes, at)


def formula_rule(
    elements: Callable[[FunctionLowering, Any], Elements],
) -> Rule:
    """The rule for an operation whose result is a formula of these elements."""

    def lower(frame: FunctionLowering, op: ops.ValueOp) -> None:
        formula = Formula(dtype_of(op.result), frame.sizes_of(op), elements(frame, op))
        define(frame, op.result, formula)

    return lower


def _elementwise(frame: FunctionLowering, op: ops.ElementwiseOp) -> Elements:
    operands, dtype = [frame.tensor(operand) for operand in op.operands], dtype_of(op.result)
    if isinstance(op, ops.CastOp):
        return lambda index: cast(operands[0].at(index), dtype)
    return lambda index: Apply(type(op), [broadcast_at(x, index) for x in operands], dtype)


def _lower_elementwise(frame: FunctionLowering, op: ops.ElementwiseOp) -> None:
    if not isinstance(op.result.type, NumberType):
        formula_rule(_elementwise)(frame, op)
        return
    if op in frame.wrapped:
        frame.values[op.result] = frame.wrapped.pop(op)
        return
    operands = [frame.register(operand) for operand in op.operands]
    frame.values[op.result] = elementwise.apply(type(op), operands, dtype_of(op.result), exact=True)


def _full(frame: FunctionLowering, op: ops.FullOp) -> Elements:
    value = cast(frame.expr(op.value), dtype_of(op.result))
    return lambda index: value


def indexed(source: Tensor, indices: Sequence[Tensor], axis: int, index: Indices) -> Expr:
    """The element that a gather from `source` gives at this position."""
    end = len(index) - (len(source.sizes) - axis - len(indices))
    chosen = []
    for size, positions in zip(source.sizes[axis:], indices, strict=False):
        position = broadcast_at(positions, index[axis:end])
        chosen.append(ZERO if size == 1 else _from_start(position, size))
    return source.at((*index[:axis], *chosen, *index[end:]))


def _from_start(position: Expr, size: Index) -> Index:
    """A negative position counts from the end."""
    if isinstance(position, Const):
        return Index.of(position) + (size if position.value < 0 else 0)
    if isinstance(position, Index) and all(
        factor > 0 and all(isinstance(atom, Axis) for atom in monomial)
        for monomial, factor in position.terms.items()
    ):
        return position
    sign = Apply(ops.ShiftRightOp, [position, Const(63, "int64")])
    return Index.of(position) + Apply(ops.AndOp, [sign, size])


def gathered(frame: FunctionLowering, op: ops.GatherOp, source: Tensor) -> Elements:
    indices = [frame.tensor(index) for index in op.indices]
    return lambda index: indexed(source, indices, op.axis.data, index)


def with_inner(outer: Indices, axes: Sequence[int], inner: Indices) -> Indices:
    """A whole position, from that along the reduced axes and that along the others."""
    position = list(outer)
    for axis, at in zip(axes, inner, strict=True):
        position.insert(axis, at)
    return tuple(position)


def _reduce(frame: FunctionLowering, op: ops.ReduceOp) -> Elements:
    source, reduced = frame.tensor(op.source), op.axes.data

    def at(index: Indices) -> Expr:
        axes, inner = new_axes([source.sizes[axis] for axis in reduced])
        return reduction(op.combine.data, axes, source.at(with_inner(index, reduced, inner)))

    return at


def _arg_reduce(frame: FunctionLowering, op: ops.ArgReduceOp) -> Elements:
    source = frame.tensor(op.source)

    def at(index: Indices) -> Expr:
        axis = Axis(source.sizes[op.axis.data])
        body = source.at(with_inner(index, [op.axis.data], (Index.of(axis),)))
        return ArgReduce(op.combine.data, axis, cast(body, accumulated(body.dtype)))

    return at


def _matmul(frame: FunctionLowering, op: ops.MatmulOp) -> Elements:
    lhs, rhs = frame.tensor(op.lhs), frame.tensor(op.rhs)
    dtype, depth = (
        accumulated(lhs.dtype),
        min(lhs.sizes[-1], rhs.sizes[-2], key=lambda n: len(n.children)),
    )

    def at(index: Indices) -> Expr:
        *batch, row, column = index
        axes, (inner,) = new_axes([depth])
        factors = (
            broadcast_at(lhs, (*batch, row, inner)),
            broadcast_at(rhs, (*batch, inner, column)),
        )
        term = Apply(ops.MulOp, [cast(factor, dtype) for factor in factors])
        return cast(reduction("add", axes, term, is_dot=True), lhs.dtype)

    return at


def _item(frame: FunctionLowering, op: ops.ItemOp) -> None:
    source = frame.tensor(op.source)
    value = cast(source.at(()), number_type_for(source.dtype).DTYPE)
    frame.values[op.result] = compute_scalar(frame, value)


def _in_range(frame: FunctionLowering, op: ops.InRangeOp) -> None:
    indices = frame.tensor(op.indices)
    axes, index = new_axes(indices.sizes)
    position = indices.at(index)
    is_low = Apply(ops.LtOp, [position, frame.expr(op.low)])
    is_outside = Apply(ops.OrOp, [is_low, Apply(ops.LeOp, [frame.expr(op.high), position])])
    frame.values[op.result] = ~compute_scalar(frame, reduction("max", axes, is_outside))


RULES: dict[type, Rule] = {
    ops.ElementwiseOp: _lower_elementwise,
    ops.FullOp: formula_rule(_full),
    ops.IotaOp: formula_rule(lambda frame, op: lambda index: index[0]),
    ops.CopyOp: formula_rule(lambda frame, op: frame.tensor(op.source).at),
    ops.GatherOp: formula_rule(lambda frame, op: gathered(frame, op, frame.tensor(op.source))),
    ops.ReduceOp: formula_rule(_reduce),
    ops.ArgReduceOp: formula_rule(_arg_reduce),
    ops.MatmulOp: formula_rule(_matmul),
    ops.ItemOp: _item,
    ops.InRangeOp: _in_range,
}
