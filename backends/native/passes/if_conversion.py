"""Computes both sides of a cheap branch in a loop of scalars, and chooses between the results.

A branch on data is often guessed wrongly. The two sides may check, index and write, if they
do so in the same order and differ only in the value that they write.
"""

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import NumberType, TensorType, dims_of, tensor_type

_FREE = (ops.ConstantOp, ops.UndefinedOp, ops.FullOp, ops.ItemOp, ops.CopyOp)
_SHARED = (ops.SelectOp, ops.CheckOp, ops.WriteOp)
_MOST_WORK = 48


def flatten_cheap_branches(graph: Graph) -> None:
    for op in list(graph.module.walk(region_first=True)):
        if isinstance(op, ops.IfOp) and _is_in_loop(op) and _can_flatten(op):
            _flatten(op)


def _is_in_loop(op: ops.IfOp) -> bool:
    return any(isinstance(outer, ops.LoopOp) for outer in structure.ancestors(op))


def is_immutable(value: SSAValue) -> bool:
    """Whether it is a number or a NumPy scalar, so that a copy cannot be told from it."""
    found = value.type
    return isinstance(found, NumberType) or (
        isinstance(found, TensorType) and found.kind == "scalar"
    )


def _can_run_anyway(op: Operation) -> bool:
    is_cheap = isinstance(op, ops.ElementwiseOp) and function_cost(type(op)) == 1
    if not (is_cheap or isinstance(op, _FREE)):
        return False
    values = (*op.operands, *op.results)
    return all(isinstance(v.type, NumberType | TensorType) and not dims_of(v) for v in values)


def _can_flatten(op: ops.IfOp) -> bool:
    sides = [structure.body_of(region.block) for region in op.regions]
    work = sum(isinstance(inner, ops.ElementwiseOp) for side in sides for inner in side)
    if work > _MOST_WORK or not all(map(is_immutable, op.results)):
        return False
    first, second = ([inner for inner in side if not _can_run_anyway(inner)] for side in sides)
    same: dict[SSAValue, SSAValue] = {}
    return len(first) == len(second) and all(
        _are_twins(one, other, same) for one, other in zip(first, second, strict=True)
    )


def _are_twins(one: Operation, other: Operation, same: dict[SSAValue, SSAValue]) -> bool:
    """Whether an operation of each side can be merged into one.

    `same` maps the second side's earlier results to their counterparts, and gains these.
    """
    if type(one) is not type(other) or not isinstance(one, _SHARED):
        return False
    if one.properties != other.properties or len(one.operands) != len(other.operands):
        return False
    pairs = list(zip(one.operands, other.operands, strict=True))
    if isinstance(one, ops.WriteOp):
        if dims_of(one.target):
            return False
        pairs = pairs[:1]
    elif isinstance(one, ops.CheckOp) and one.location != other.location:
        return False
    same.update(zip(other.results, one.results, strict=True))
    return all(ours is same.get(theirs, theirs) for ours, theirs in pairs)


def _flatten(op: ops.IfOp) -> None:
    first, second = (structure.body_of(region.block) for region in op.regions)
    while True:
        for side in (first, second):
            while side and _can_run_anyway(side[0]):
                structure.move_before([side.pop(0)], op)
        if not first:
            break
        one, other = first.pop(0), second.pop(0)
        if isinstance(one, ops.WriteOp):
            one.operands[1] = _choose(op, one.source, other.operands[1], one.source)
        structure.move_before([one], op)
        for ours, theirs in zip(one.results, other.results, strict=True):
            theirs.replace_all_uses_with(ours)
        structure.erase(other)
    for result, *sides in zip(op.results, *map(ops.yielded, op.regions), strict=True):
        result.replace_all_uses_with(_choose(op, sides[0], sides[1], result))
    structure.erase(op)


def _choose(op: ops.IfOp, chosen: SSAValue, otherwise: SSAValue, like: SSAValue) -> SSAValue:
    build, condition = Builder.before(op), op.condition
    build.location = op.location
    if isinstance(chosen.owner, ops.UndefinedOp):
        chosen = otherwise
    elif isinstance(otherwise.owner, ops.UndefinedOp):
        otherwise = chosen
    if isinstance(like.type, TensorType):
        (condition,) = build.add(ops.FullOp, condition, types=[tensor_type("array", "bool", ())])
    return build.add(ops.WhereOp, condition, chosen, otherwise, types=[like.type])[0]
