"""Lowers narrow weights to formulas, so that a kernel decodes only the items that it reads."""

from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.halves import DecodeOp
from tensorscript.backends.native.plan.expressions import Apply, Const, Expr, Index, cast
from tensorscript.backends.native.plan.tensors import Indices, Tensor, converted
from tensorscript.backends.native.rules.formulas import Elements, formula_rule
from tensorscript.ir import ops


def _shifted(position: Index, factor: int) -> Index:
    """The position divided by a power of two."""
    if factor == 1:
        return position
    return Index.of(Apply(ops.ShiftRightOp, [position, Const(factor.bit_length() - 1, "int64")]))


def dequantized(bits: int, codes: Tensor, scales: Tensor | None = None) -> Elements:
    if scales is None:
        return lambda index: cast(codes.at(index), "float32")

    def at(index: Indices) -> Expr:
        *row, item = index
        code = cast(codes.at((*row, _shifted(item, 8 // bits))), "int32")
        if bits == 4:
            start = Apply(ops.AndOp, [cast(item * bits, "int32"), Const(4, "int32")])
            code = Apply(ops.AndOp, [Apply(ops.ShiftRightOp, [code, start]), Const(15, "int32")])
        number = cast(Apply(ops.SubOp, [code, Const(1 << bits - 1, "int32")]), "float32")
        scale = cast(scales.at((*row, _shifted(item, ops.GROUP))), "float32")
        return Apply(ops.MulOp, [number, scale])

    return at


def _decoded(frame: FunctionLowering, op: DecodeOp) -> Elements:
    source = frame.tensor(op.source)
    halves = source if source.dtype == "float16" else converted(source, "bfloat16")
    return converted(halves, "float32").at


RULES: dict[type, Rule] = {
    DecodeOp: formula_rule(_decoded),
    ops.DequantizeOp: formula_rule(
        lambda frame, op: dequantized(op.bits.data, *map(frame.tensor, op.operands))
    ),
}
