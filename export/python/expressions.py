"""Writes each operation as a Python expression.

Python's or the library's own spelling is used where it means exactly the same. Every other
operation is a call of its counterpart in `tensorscript.printed`, imported as `prim`.
"""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.text.info import settings_of
from tensorscript.ir.text.labels import type_label
from tensorscript.ir.types import BOOL, FLOAT, INT, NumberType, TensorType, dims_of, dtype_of
from tensorscript.passes.sizes import SizeAnalysis

_OPERATORS: dict[type[ops.Op], str] = {
    ops.AddOp: "+",
    ops.SubOp: "-",
    ops.MulOp: "*",
    ops.DivOp: "/",
    ops.MatmulOp: "@",
    ops.EqOp: "==",
    ops.NeOp: "!=",
    ops.LtOp: "<",
    ops.LeOp: "<=",
    ops.AndOp: "&",
    ops.OrOp: "|",
    ops.XorOp: "^",
}
_DIVISIONS: dict[type[ops.Op], str] = {ops.DivOp: "/", ops.FloorDivOp: "//", ops.ModOp: "%"}
_IN_BOTH_LIBRARIES = (ops.ExpOp, ops.LogOp, ops.SqrtOp, ops.TanhOp, ops.SinOp, ops.CosOp, ops.AbsOp)
# Both libraries have every operator for these.
_PLAIN_DTYPES = ("float32", "float64", "int32", "int64", "bool")

# The fields are the operands' names in `ops.COMPOSITES`.
TORCH_COMPOSITES = {
    "relu": "torch.relu({x})",
    "gelu": "torch.nn.functional.gelu({x})",
    "gelu_tanh": 'torch.nn.functional.gelu({x}, approximate="tanh")',
    "softmax": "torch.softmax({x}, {axis})",
    "log_softmax": "torch.log_softmax({x}, {axis})",
    "layer_norm": (
        "torch.nn.functional.layer_norm({x}, ({weight}).shape, {weight}, {bias}, {epsilon})"
    ),
    "batch_norm": (
        "torch.nn.functional.batch_norm({x}, {mean}, {variance}, {weight}, {bias}, eps={epsilon})"
    ),
}


@dataclass(frozen=True)
class Expression:
    """The text of a Python expression, and whether it needs brackets as an operand."""

    text: str
    # False for a name, a call or a subscript.
    needs_brackets: bool = False

    def __str__(self) -> str:
        """As an operand."""
        return f"({self.text})" if self.needs_brackets else self.text


def literal(number: bool | int | float) -> Expression:
    if isinstance(number, float) and not math.isfinite(number):
        return Expression(f'float("{number}")')
    return Expression(repr(number), repr(number).startswith("-"))


def type_text(found: Attribute) -> str:
    """What `prim.list` and `prim.undefined` take, such as "float32[?, 4]"."""
    if isinstance(found, TensorType):
        found = found.with_dims([dim if isinstance(dim, int) else None for dim in found.dims])
    return f'"{type_label(found)}"'


def prim_name(op: ops.Op | type[ops.Op]) -> str:
    name = op.name.removeprefix("ts.")
    return f"{name}_" if name in ("and", "or", "not") else name


class Speller:
    """Writes operations as expressions, in NumPy's or PyTorch's spelling."""

    def __init__(
        self, library: str, sizes: SizeAnalysis, read: Callable[[SSAValue], Expression]
    ) -> None:
        self._library, self._sizes, self._read = library, sizes, read

    def expression(self, op: ops.Op) -> Expression:
        if isinstance(op, ops.CompositeOp):
            texts = {name: self._read(value).text for name, value in op.named_operands().items()}
            return Expression(TORCH_COMPOSITES[op.function.data].format_map(texts))
        found = None
        if isinstance(op, ops.ValueOp):
            is_number = isinstance(op.result.type, NumberType)
            found = self._container(op) or (self._number(op) if is_number else self._tensor(op))
        return found or self._prim(op)

    def _texts(self, values: Iterable[SSAValue]) -> list[str]:
        return [self._read(value).text for value in values]

    def _prim(self, op: ops.Op) -> Expression:
        arguments = self._texts(op.operands)
        if isinstance(op, ops.ListOp | ops.UndefinedOp):
            arguments.insert(0, type_text(op.result.type))
        elif isinstance(op, ops.ValueOp) and _chooses_dtype(op):
            arguments.append(f'dtype="{dtype_of(op.result)}"')
        settings = settings_of(op).items()
        arguments += [f"{k}={json.dumps(v) if isinstance(v, str) else v}" for k, v in settings]
        return Expression(f"prim.{prim_name(op)}({', '.join(arguments)})")

    def _infix(self, symbol: str, left: Expression, right: Expression) -> Expression:
        return Expression(f"{left} {symbol} {right}", True)

    def _container(self, op: ops.ValueOp) -> Expression | None:
        if isinstance(op, ops.LengthOp):
            return Expression(f"len({self._read(op.source).text})")
        if isinstance(op, ops.GetOp):
            return Expression(f"{self._read(op.source)}[{self._read(op.index).text}]")
        if isinstance(op, ops.SizeOp):
            return Expression(f"{self._read(op.source)}.shape[{op.axis.data}]")
        return None

    def _number(self, op: ops.ValueOp) -> Expression | None:
        if isinstance(op, ops.ItemOp) and dtype_of(op.source) != "uint64":
            return Expression(f"{self._read(op.source)}.item()")
        if not isinstance(op, ops.ElementwiseOp):
            return None
        operands, given = [self._read(v) for v in op.operands], op.operands[-1].type
        if isinstance(op, ops.WhereOp):
            return Expression(f"{operands[1]} if {operands[0]} else {operands[2]}", True)
        if isinstance(op, ops.NotOp) and given == BOOL:
            return Expression(f"not {operands[0]}", True)
        if isinstance(op, ops.CastOp) and (given != FLOAT or op.result.type == BOOL):
            return Expression(f"{type_label(op.result.type)}({operands[0].text})")
        if isinstance(op, ops.MaxOp | ops.MinOp) and given == INT:
            return Expression(f"{prim_name(op)}({operands[0].text}, {operands[1].text})")
        if type(op) in _DIVISIONS:
            # Python raises where the operation gives a value, and that may never be used.
            safe = (ops.constant_number(op.operands[1]) or 0) > 0
            return self._infix(_DIVISIONS[type(op)], *operands) if safe else None
        if type(op) in _OPERATORS and not self._may_wrap(op):
            return self._infix(_OPERATORS[type(op)], *operands)
        return None

    def _may_wrap(self, op: ops.ValueOp) -> bool:
        if op.result.type != INT or isinstance(op, ops.BitwiseOp):
            return False
        return any(s.origin[0] is op.result for s in self._sizes.number(op.result).symbols)

    def _tensor(self, op: ops.ValueOp) -> Expression | None:
        if not isinstance(op.result.type, TensorType) or not op.operands:
            return None
        # NumPy would give a scalar, which is a copy and cannot be written.
        if self._library == "np" and not op.result.type.rank:
            return None
        if isinstance(op, ops.ViewOp | ops.ReshapeOp):
            return self._view(op)
        if not isinstance(op.operands[0].type, TensorType):
            return None
        dtype = dtype_of(op.operands[0])
        if type(op) in _OPERATORS and dtype in _PLAIN_DTYPES:
            left, right = op.operands
            sides = self._beside(left, right), self._beside(right, left)
            return self._infix(_OPERATORS[type(op)], *sides)
        if isinstance(op, _IN_BOTH_LIBRARIES) and dtype in ("float32", "float64"):
            return Expression(f"{self._library}.{prim_name(op)}({self._read(op.source).text})")
        return None

    def _beside(self, value: SSAValue, other: SSAValue) -> Expression:
        """A float takes the dtype of the tensor that it meets, in both libraries."""
        number = filling_of(value)
        return literal(number) if number is not None and dims_of(other) else self._read(value)

    def _view(self, op: ops.ViewOp | ops.ReshapeOp) -> Expression | None:
        source, rest = self._read(op.source), self._texts(op.operands[1:])
        if isinstance(op, ops.ReshapeOp):
            return Expression(f"{source}.reshape({', '.join(rest)})") if rest else None
        if isinstance(op, ops.TransposeOp) and op.order.data:
            method = "transpose" if self._library == "np" else "permute"
            return Expression(f"{source}.{method}({', '.join(map(str, op.order.data))})")
        if isinstance(op, ops.SliceOp) and ops.constant_number(op.step) == 1:
            start, length = (ops.constant_number(v) for v in (op.start, op.length))
            if start is None or start < 0 or (start and length is None):
                return None
            index = f"{start}:{start + length}" if start and length is not None else f":{rest[1]}"
        elif isinstance(op, ops.SelectOp | ops.UnsqueezeOp):
            index = rest[0] if rest else "None"
        else:
            return None
        return Expression(f"{source}[{':, ' * op.axis.data}{index}]")


def filling_of(value: SSAValue) -> float | None:
    """The constant in a float tensor of rank 0 that only elementwise operations use."""
    op = value.owner
    if not isinstance(op, ops.FullOp) or op.sizes or dtype_of(value) not in ("float32", "float64"):
        return None
    number = ops.constant_number(op.value)
    if not isinstance(number, float):
        return None
    return number if all(isinstance(u.operation, ops.ElementwiseOp) for u in value.uses) else None


def _chooses_dtype(op: ops.ValueOp) -> bool:
    return not isinstance(op, ops.FixedTypeOp) and op.result_dtype() is None
