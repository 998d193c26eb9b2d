"""`ts.where`. ONNX Runtime's `Where` can turn a -0.0 into 0.0.

It keeps the one in its last input, if the middle input is no larger than the condition.
"""

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import Value
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

RULES = Rules()


def has_no_negative_zero(x: Value) -> bool:
    """Whether the way in which the value is made shows that it holds no -0.0."""
    if x.array is not None:
        return not np.signbit(x.array[x.array == 0]).any()
    if x.node is None:
        return False
    kind, inputs = x.node.op_type, x.made_by(x.node.op_type)
    if kind in ("Add", "Sum"):
        return any(value.array is not None and has_no_negative_zero(value) for value in inputs)
    if kind in ("AveragePool", "Expand", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
        return has_no_negative_zero(inputs[0])
    if kind == "Cast":
        return "float" not in inputs[0].dtype
    # The libraries leave open which zero `relu` gives.
    return kind in ("Abs", "Exp", "Relu", "Softmax") or (kind == "Mul" and inputs[0] is inputs[1])


def _excludes_zero(low: Lowering, condition: SSAValue, x: SSAValue) -> bool:
    """Whether it is a comparison such as `x > 0`, which no zero passes."""
    test = condition.owner
    if not isinstance(test, ops.LtOp) or x not in test.operands:
        return False
    bound = low.values[test.lhs if x is test.rhs else test.rhs].number
    return bound is not None and bool(bound >= 0 if x is test.rhs else bound <= 0)


def _negated(condition: Value) -> Value:
    """ONNX Runtime would drop a `Not`, and swap the choices back."""
    inner = condition.made_by("Not")
    return _plain(inner[0]) if inner else condition ^ True


def _plain(condition: Value) -> Value:
    inner = condition.made_by("Not")
    return _negated(inner[0]) if inner else condition


def _is_harmless(x: Value) -> bool:
    return x.number is not None and has_no_negative_zero(x)


@RULES.of(ops.WhereOp)
def _where(low: Lowering, op: ops.WhereOp, condition: Value, a: Value, b: Value) -> Value:
    if "float" not in dtype_of(op.result) or all(map(has_no_negative_zero, (a, b))):
        return condition.where(a, b)
    if _is_harmless(a) or _excludes_zero(low, op.condition, op.chosen):
        return _plain(condition).where(a, b)
    if _is_harmless(b):
        return _negated(condition).where(b, a)
    return _negated(condition).where(1, a) * _plain(condition).where(1, b)
