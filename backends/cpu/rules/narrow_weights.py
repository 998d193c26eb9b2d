"""The weights of narrow products in their packed layout, and reading items from that layout."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.backends.cpu.kernels.narrow.packing import pack_rows
from tensorscript.backends.cpu.passes.narrow_products import PACKED
from tensorscript.backends.cpu.rules.packed import packed_items
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Weight
from tensorscript.backends.native.plan.tensors import Tensor
from tensorscript.backends.native.rules.formulas import Elements, formula_rule
from tensorscript.backends.native.rules.quantized import dequantized
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of


def packed_weights(
    frame: FunctionLowering, weights: Sequence[SSAValue], order: Sequence[int], groups: int | None
) -> list[Weight]:
    """Codes and any scales, packed. `groups` is a convolution's, and None for matrices."""
    return [
        _packed(frame, weight, order, groups, is_scales=bool(at))
        for at, weight in enumerate(weights)
    ]


def _packed(
    frame: FunctionLowering,
    weight: SSAValue,
    order: Sequence[int],
    groups: int | None,
    is_scales: bool,
) -> Weight:
    assert isinstance(weight.owner, ops.WeightOp)
    key, program = weight.owner.key.data, frame.program
    name = ".".join(map(str, (key, "narrow", groups, *order)))
    if name not in program.constants:
        turned = program.graph.weights[key].transpose(order)
        is_wide = turned.dtype == "float32"
        items = turned.view("uint32")[..., None].view("uint16")[..., 1] if is_wide else turned
        if groups is None:
            rows = items.reshape(-1, turned.shape[-2], 1, turned.shape[-1])
        else:
            rows = items.reshape(groups, -1, math.prod(turned.shape[1:-1]), turned.shape[-1])
        packed, steps = pack_rows(rows, 1 if is_scales else 4 // rows.itemsize)
        steps += [["reshape", list(turned.shape)], ["transpose", np.argsort(order).tolist()]]
        program.unpacking[name] = {"weight": key, "steps": steps + [["widen", []]] * is_wide}
        program.constant_number(name, packed)
    return Weight(name, program.constants[name], dtype_of(weight))


def _decoded(frame: FunctionLowering, op: ops.DequantizeOp) -> Elements:
    operands: list[Tensor] = list(map(frame.tensor, op.operands))
    if PACKED in op.attributes:
        packed = packed_weights(frame, op.operands, (0, 1), None)
        operands = [
            packed_items(it, plain, *it.array.shape[-2:])
            for it, plain in zip(packed, operands, strict=True)
        ]
    return dequantized(op.bits.data, *operands)


RULES: dict[type, Rule] = {ops.DequantizeOp: formula_rule(_decoded)}
