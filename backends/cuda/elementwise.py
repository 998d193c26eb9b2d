"""Spells constants and elementwise operations in CUDA C, over `device/elements.cuh`."""

import functools
from collections.abc import Sequence

import numpy as np

from tensorscript.backends.native.plan.expressions import Apply
from tensorscript.backends.native.plan.kernels import literal
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS, numpy_dtype

_SHORT_FLOATS = ("float16", "bfloat16")
_MOST_MULTIPLIED_POWER = 4  # each product adds half an ulp
_OPERATORS: dict[type, str] = {
    ops.DivOp: "/",
    ops.AndOp: "&",
    ops.OrOp: "|",
    ops.XorOp: "^",
    ops.EqOp: "==",
    ops.NeOp: "!=",
    ops.LtOp: "<",
    ops.LeOp: "<=",
}
# The others are functions of C's math library.
_OURS = (
    *(ops.NegOp, ops.AbsOp, ops.NotOp, ops.AddOp, ops.SubOp, ops.MulOp, ops.MaxOp, ops.MinOp),
    *(ops.FloorDivOp, ops.ModOp, ops.RemOp, ops.PowOp, ops.ShiftLeftOp, ops.ShiftRightOp),
    ops.SigmoidOp,
)


def constant(number: bool | int | float, dtype: str) -> str:
    """A number, exactly: a float goes in hexadecimal or as its bits."""
    if dtype not in FLOATS and dtype not in _SHORT_FLOATS:
        is_plain = abs(number) < 1 << 63
        return f"{dtype}({int(number)}LL)" if is_plain else f"{dtype}({int(number) % (1 << 64)}ULL)"
    with np.errstate(over="ignore"):
        item = np.array(number).astype(numpy_dtype(dtype))
    if dtype not in _SHORT_FLOATS and np.isfinite(item):
        return f"{dtype}({float(item).hex()})"
    return f"bitcast<{dtype}>({int(item.view(f'u{item.itemsize}')):#x}ULL)"


def applied(node: Apply, operands: Sequence[str]) -> str:
    """The node's operation, on operands that are names or constants."""
    function, dtype = node.function, node.children[-1].dtype
    if function in (ops.CastOp, ops.BitcastOp):
        return f"{_name(function)}<{node.dtype}>({operands[0]})"
    if function is ops.WhereOp:
        return "{} ? {} : {}".format(*operands)
    if dtype in _SHORT_FLOATS:
        wide = _computed(node, [f"cast<float32>({it})" for it in operands], "float32")
        return f"cast<{node.dtype}>({wide})"
    return _computed(node, operands, dtype)


def _name(function: type[ops.Op]) -> str:
    return function.name.removeprefix("ts.")


def _computed(node: Apply, operands: Sequence[str], dtype: str) -> str:
    function, listed = node.function, ", ".join(operands)
    if function in _OPERATORS:
        return f" {_OPERATORS[function]} ".join(operands)
    if function is ops.PowOp and dtype in FLOATS:
        power = literal(node.children[1])
        if power is not None and power in range(1, _MOST_MULTIPLIED_POWER + 1):
            return functools.reduce("op_mul({}, {})".format, [operands[0]] * int(power))
        if power in (-1, -2, -3):
            return " / ".join([f"{dtype}(1)", *[operands[0]] * int(-power)])
    if function in _OURS:
        return f"op_{_name(function)}({listed})"
    name = "rint" if function is ops.RoundOp else _name(function)
    return f"{name}{'f' if dtype == 'float32' else ''}({listed})"
