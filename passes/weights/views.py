"""Finds the weight that a value shows, and which of its items."""

from typing import Any

from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dtype_of
from tensorscript.passes.canonical.folding import evaluated

_SHOWING = (ops.ViewOp, ops.ViewOrCopyOp, ops.GatherOp)
_WIDER = {
    "bfloat16": ("float32", "float64"),
    "float16": ("float32", "float64"),
    "float32": ("float64",),
    "int8": ("int32",),
}


class WeightViews:
    """Follows values back to weights, through views, gathers and widening casts."""

    def __init__(self, graph: Graph) -> None:
        self._weights, self.aliases = graph.weights, AliasDb(graph)

    def name(self, value: SSAValue) -> str | None:
        """That of the weight behind the value, unless something writes a copy on the way."""
        while isinstance(op := value.owner, ops.ValueOp) and (
            isinstance(op, _SHOWING) or _keeps_items(op)
        ):
            if self.aliases.has_writers(value):
                return None
            value = op.operands[0]
        return (
            op.key.data if isinstance(op, ops.WeightOp) and op.key.data in self._weights else None
        )

    def items(self, value: SSAValue) -> NDArray[Any] | None:
        """What a value with a `name` shows, if that is fixed. It keeps the weight's dtype."""
        op = value.owner
        if isinstance(op, ops.WeightOp):
            return self._weights[op.key.data]
        assert isinstance(op, ops.ValueOp)
        source = self.items(op.operands[0])
        numbers = [ops.constant_number(it) for it in op.operands[1:]]
        if isinstance(op, ops.CastOp):
            return source
        if source is None or None in numbers or isinstance(op, ops.GatherOp):
            return None
        return evaluated(op, [source, *numbers])


def _keeps_items(op: object) -> bool:
    """Whether it is a cast that changes no item."""
    if not isinstance(op, ops.CastOp):
        return False
    before, after = dtype_of(op.source), dtype_of(op.result)
    return before == after or after in _WIDER.get(before, ())
