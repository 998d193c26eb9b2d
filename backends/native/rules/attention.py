"""What the CPU and the GPU share in lowering attention: its formula, and its kernel's axes."""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.plan.expressions import Axis, Expr, Index
from tensorscript.backends.native.plan.nests import Nest, Produced
from tensorscript.backends.native.plan.tensors import Formula, broadcast_at
from tensorscript.backends.native.rules.formulas import define


@dataclass(frozen=True)
class Attention:
    """One kernel's work: `node` is the softmax of `scores` along `key`, times `values`."""

    node: Produced
    batch: list[Axis]
    rows: list[Axis]
    columns: list[Axis]
    key: Axis
    scores: Expr
    values: Expr
    is_safe: bool


def define_attention(
    frame: FunctionLowering, op: AttendOp, emit: Callable[[Attention, Nest], None]
) -> None:
    """Give the result a formula. `emit` makes the kernel, with the rest of the nest as epilogue."""
    dtype = frame.stored(op.rhs).dtype

    def run(node: Produced, nest: Nest) -> None:
        *leading, down, across = map(Index.of, node.children)
        batch = [axis for position in leading for axis in position.axes]
        key = Axis(frame.dims(op.lhs)[-1])
        scores = broadcast_at(frame.tensor(op.lhs), (*leading, down, Index.of(key)))
        values = broadcast_at(frame.stored(op.rhs), (*leading, Index.of(key), across))
        axes = batch, [*down.axes], [*across.axes], key
        emit(Attention(node, *axes, scores, values, op.is_safe is not None), nest)

    formula = Formula(dtype, frame.sizes_of(op), lambda index: Produced(dtype, index, run))
    define(frame, op.result, formula)
