"""Finds `softmax(scores) @ values`, whose kernel never holds all the scores at once."""

import math
from collections.abc import Sequence
from typing import TypeVar, cast

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.ops.creation import Number
from tensorscript.ir.types import TensorType, dims_of, dtype_of

T = TypeVar("T", bound=Operation)

_WIDTHS = range(8, 257)
_FEWEST_KEYS = 16


@irdl_op_definition
class AttendOp(TensorOp):
    """`ts.matmul` of the softmax of `lhs`. It exists only inside this back end."""

    name = "cpu.attend"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    # Whether a row that is all minus infinity has weights of 0, and not NaN.
    is_safe = opt_prop_def(UnitAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return ops.MatmulOp.shape(cast(ops.MatmulOp, self), sizes)


def fuse_attention(graph: Graph) -> None:
    products = [op for op in graph.module.walk() if isinstance(op, ops.MatmulOp) and _fits(op)]
    matches = [(op, found) for op in products if (found := _softmax_before(op))]
    aliases = AliasDb(graph) if matches else None
    for op, (scores, chain) in matches:
        assert aliases is not None and op.parent is not None
        if not any(map(aliases.has_writers, (scores, *(link.results[0] for link in chain)))):
            fused = AttendOp.create(operands=[scores, op.rhs], result_types=op.result_types)
            if any(isinstance(link, ops.WhereOp) for link in chain):
                fused.is_safe = UnitAttr()
            fused.location = op.location
            op.parent.insert_op_before(fused, op)
            op.result.replace_all_uses_with(fused.result)
            for link in (op, *chain):
                structure.erase(link)


def _fits(op: ops.MatmulOp) -> bool:
    *_, keys, width = dims_of(op.rhs)
    values = op.rhs
    while isinstance(values.owner, ops.ViewOp):
        values = values.owner.source
    if isinstance(values.owner, ops.WeightOp) or (isinstance(keys, int) and keys < _FEWEST_KEYS):
        return False
    return width in _WIDTHS and dtype_of(op.result) in ("float32", "float64")


class _Mismatch(Exception):
    pass


def _filling(value: SSAValue) -> Number | None:
    """The constant that fills a tensor of rank 0."""
    if not isinstance(value.owner, ops.FullOp) or dims_of(value):
        return None
    return ops.constant_number(value.owner.operands[0])


def _softmax_before(op: ops.MatmulOp) -> tuple[SSAValue, list[Operation]] | None:
    """Its operand, and its operations, if nothing else uses them."""
    chain: list[Operation] = []

    def made_by(value: SSAValue, kind: type[T]) -> T:
        if not isinstance(value.owner, kind) or value.owner.parent is not op.parent:
            raise _Mismatch
        chain.append(value.owner)
        return value.owner

    def require_reduced(value: SSAValue, combine: str, source: SSAValue) -> None:
        kept, last = made_by(value, ops.UnsqueezeOp), len(dims_of(source)) - 1
        reduce = made_by(kept.source, ops.ReduceOp)
        found = kept.axis.data, tuple(reduce.axes.data), reduce.combine.data, reduce.source
        if found != (last, (last,), combine, source):
            raise _Mismatch

    weights = op.lhs
    while isinstance(copy := weights.owner, ops.CopyOp | ops.CastOp):
        if dtype_of(copy.source) != dtype_of(weights):
            return None
        chain.append(copy)
        weights = copy.source
    try:
        top = None
        if isinstance(weights.owner, ops.WhereOp):
            choice = made_by(weights, ops.WhereOp)
            top, lowest = made_by(choice.condition, ops.EqOp).operands
            if (_filling(lowest), _filling(choice.chosen)) != (-math.inf, 0):
                return None
            weights = choice.otherwise
        quotient = made_by(weights, ops.DivOp)
        require_reduced(quotient.rhs, "add", quotient.lhs)
        shifted = made_by(made_by(quotient.lhs, ops.ExpOp).source, ops.SubOp)
        require_reduced(shifted.rhs, "max", shifted.lhs)
        if top is not None and top is not shifted.rhs:
            require_reduced(top, "max", shifted.lhs)
    except _Mismatch:
        return None
    chain = list(dict.fromkeys(reversed(chain)))[::-1]  # Each comes after all of its users.
    users = {use.operation for link in chain for use in link.results[0].uses}
    return (shifted.lhs, chain) if users <= {op, *chain} and op.rhs is not op.lhs else None
