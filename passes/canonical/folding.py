"""Constant folding: computes operations on constants, where the result is cheap to keep."""

import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, Kind
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import NumberType, dims_of, dtype_of, tensor_type, type_of_tensor
from tensorscript.passes.rewriter import Rewriter

Array = NDArray[Any]

# In elements. A result may always be this big, whatever it is made from.
_TINY = 64
_INLINE = 1024
# A weight up to this size may be kept both as it was and folded.
_DUPLICABLE = 1 << 14

# NumPy computes each of these exactly as the dialect defines it.
_UFUNCS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.EqOp: np.equal,
    ops.NeOp: np.not_equal,
    ops.LtOp: np.less,
    ops.LeOp: np.less_equal,
    ops.WhereOp: np.where,
    ops.NotOp: np.invert,
    ops.AndOp: np.bitwise_and,
    ops.OrOp: np.bitwise_or,
    ops.XorOp: np.bitwise_xor,
    ops.AddOp: np.add,
    ops.SubOp: np.subtract,
    ops.MulOp: np.multiply,
    ops.DivOp: np.divide,
    ops.NegOp: np.negative,
    ops.AbsOp: np.abs,
    ops.MaxOp: np.maximum,
    ops.MinOp: np.minimum,
    ops.FloorDivOp: np.floor_divide,
    ops.ModOp: np.remainder,
    ops.RemOp: np.fmod,
    ops.ShiftLeftOp: np.left_shift,
    ops.ShiftRightOp: np.right_shift,
    ops.SqrtOp: np.sqrt,
    ops.FloorOp: np.floor,
    ops.CeilOp: np.ceil,
    ops.TruncOp: np.trunc,
}
# On numbers these would have to round as Python's `math` does.
_TENSOR_UFUNCS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.ExpOp: np.exp,
    ops.LogOp: np.log,
    ops.SinOp: np.sin,
    ops.CosOp: np.cos,
}


def _cast(op: ops.ValueOp, source: Any) -> Array | None:
    array, dtype = np.asarray(source), np.dtype(dtype_of(op.result))
    if array.dtype.kind == "f" and dtype.kind in "iu":
        if not (np.abs(array) < 2.0**63).all():
            return None
        array = array.astype("int64")
    return array.astype(dtype)


def _full(op: ops.FullOp, value: Any, *sizes: int) -> Array | None:
    element = _cast(op, value)
    return None if element is None else np.broadcast_to(element, sizes)


def _slice(op: ops.SliceOp, source: Array, start: int, length: int, step: int) -> Array:
    return np.moveaxis(np.moveaxis(source, op.axis.data, 0)[start::step][:length], 0, op.axis.data)


def _overflows(op: ops.OverflowsOp, lhs: int, rhs: int) -> bool:
    return not INT_MIN <= getattr(operator, op.operation.data)(lhs, rhs) <= INT_MAX


def _gather(op: ops.GatherOp, source: Array, *indices: Array) -> Any:
    return source[(slice(None),) * op.axis.data + indices]


# These stay in the graph as they are: they cost less than the constant that they give.
_FREE: dict[type[ops.Op], Callable[..., Any]] = {
    ops.FullOp: _full,
    ops.IotaOp: lambda op, length: np.arange(length, dtype="int64"),
    ops.SelectOp: lambda op, x, index: np.moveaxis(x, op.axis.data, 0)[index, ...],
    ops.SliceOp: _slice,
    ops.UnsqueezeOp: lambda op, x: np.expand_dims(x, op.axis.data),
    ops.TransposeOp: lambda op, x: x.transpose(op.order.data),
    ops.ExpandOp: lambda op, x, *sizes: np.broadcast_to(x, sizes),
    ops.ReshapeOp: lambda op, x, *sizes: x.reshape(sizes),
    ops.ContiguousOp: lambda op, x: x,
}
_COMPUTED: dict[type[ops.Op], Callable[..., Any]] = {
    ops.CastOp: _cast,
    ops.CopyOp: lambda op, x: x,
    ops.ItemOp: _cast,
    ops.OverflowsOp: _overflows,
    ops.ConcatOp: lambda op, *parts: np.concatenate(parts, op.axis.data),
    ops.GatherOp: _gather,
    ops.InRangeOp: lambda op, x, low, high: np.all((low <= x) & (x < high)),
}


def evaluated(op: ops.ValueOp, operands: Sequence[Any]) -> Array | None:
    """The result in NumPy's dtype, if there is a rule for it.

    None too where the operands break the operation's rules, as they may behind a check.
    """
    kind = type(op)
    try:
        with np.errstate(all="ignore"):
            if rule := _FREE.get(kind) or _COMPUTED.get(kind):
                result = rule(op, *operands)
            else:
                result = (_UFUNCS.get(kind) or _TENSOR_UFUNCS[kind])(*map(np.asarray, operands))
    except (LookupError, ValueError):
        return None
    fits = result is not None and np.shape(result) == dims_of(op.result)
    return np.asarray(result) if fits else None


def _element_count(value: SSAValue) -> int | None:
    sizes = [dim for dim in dims_of(value) if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(dims_of(value)) else None


@dataclass(frozen=True)
class _Known:
    """A constant tensor that has not been computed yet."""

    stored: int  # how many elements the graph keeps for it
    from_weight: bool = False


def add_constant(
    build: Builder, graph: Graph, array: Array, kind: Kind, prefix: str = ""
) -> SSAValue:
    """Add a copy of the array as a constant: in the IR if it is tiny, and otherwise as a weight."""
    array = np.array(array, order="C")
    if array.size <= _TINY:
        return build.array(array, kind)
    # Named by its contents, since the graphs of one module's methods pool their weights.
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(array.reshape(-1).view("uint8").data)
    key = f"{prefix}folded.{digest.hexdigest()[:16]}"
    graph.weights[key] = array
    found = tensor_type(kind, array.dtype.name, array.shape)
    return build.add(ops.WeightOp, types=[found], key=key)[0]


class Folder:
    """The constant tensors of a graph, found in one sweep and computed only when asked for."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._weights = rewriter.graph.weights
        self._known: dict[SSAValue, _Known] = {}

    def array(self, value: SSAValue) -> Array | None:
        """The contents of a tensor that `note` has found to be constant."""
        if value not in self._known:
            return None
        op = value.owner
        if isinstance(op, ops.ConstantOp):
            return op.array()
        if isinstance(op, ops.WeightOp):
            return self._weights[op.key.data]
        assert isinstance(op, ops.ValueOp)
        return self._compute(op)

    def uniform(self, value: SSAValue) -> int | float | bool | None:
        """A constant number, or the one number that every element of a tensor is."""
        if isinstance(value.type, NumberType):
            return ops.constant_number(value)
        known = self._known.get(value)
        array = self.array(value) if known and known.stored == 1 else None
        return None if array is None or not array.size else array.flat[0].item()

    def note(self, op: ops.ValueOp) -> None:
        """Remember the result if it is a constant tensor. Call this in the order of the graph."""
        if type(op) not in _FREE and not isinstance(op, ops.ConstantOp | ops.WeightOp):
            return
        count = _element_count(op.result)
        if count is None or isinstance(op.result.type, NumberType):
            return
        if isinstance(op, ops.ConstantOp):
            self._known[op.result] = _Known(count)
        elif isinstance(op, ops.WeightOp):
            if op.key.data in self._weights:
                self._known[op.result] = _Known(count, from_weight=True)
        elif self._has_constant_operands(op) and not self._rewriter.aliases.has_writers(op.result):
            if source := self._known.get(op.operands[0]):
                self._known[op.result] = _Known(min(count, source.stored), source.from_weight)
            elif isinstance(op, ops.FullOp) or count <= _DUPLICABLE:
                self._known[op.result] = _Known(1 if isinstance(op, ops.FullOp) else count)

    def fold(self, op: ops.ValueOp) -> SSAValue | None:
        """A constant, made before the operation, that can take the place of its result."""
        cls, is_number = type(op), isinstance(op.result.type, NumberType)
        foldable = cls in _UFUNCS or cls in _COMPUTED or (cls in _TENSOR_UFUNCS and not is_number)
        if not (foldable and self._has_constant_operands(op)):
            return None
        if not (is_number or self._is_worth_keeping(op)):
            return None
        if (result := self._compute(op)) is None:
            return None
        build = Builder.before(op)
        if is_number:
            return build.operand(result.item())
        kind = type_of_tensor(op.result).kind
        if self._uses_weight(op):
            return add_constant(build, self._rewriter.graph, result, kind)
        # It stays in the text, which may be all that is kept of a graph without weights.
        return build.array(result, kind)

    def _has_constant_operands(self, op: ops.ValueOp) -> bool:
        return all(v in self._known or ops.constant_number(v) is not None for v in op.operands)

    def _uses_weight(self, op: ops.ValueOp) -> bool:
        return any(self._known[v].from_weight for v in op.operands if v in self._known)

    def _is_worth_keeping(self, op: ops.ValueOp) -> bool:
        count, aliases = _element_count(op.result), self._rewriter.aliases
        if count is None or aliases.has_writers(op.result) or aliases.escapes(op.result):
            return False
        tensors = [operand for operand in op.operands if operand in self._known]
        if count > max(_TINY, sum(self._known[tensor].stored for tensor in tensors)):
            return False
        if not self._uses_weight(op):
            return count <= _INLINE
        if count >= _INLINE and widens_bytes(op):
            return False
        large = [tensor for tensor in tensors if self._known[tensor].stored > _DUPLICABLE]
        return count <= _DUPLICABLE or all(map(_is_used_once, large))

    def _compute(self, op: ops.ValueOp) -> Array | None:
        operands = [
            self.array(operand) if operand in self._known else ops.constant_number(operand)
            for operand in op.operands
        ]
        result = None if any(operand is None for operand in operands) else evaluated(op, operands)
        return None if result is None else np.asarray(result, dtype_of(op.result))


def _is_used_once(value: SSAValue) -> bool:
    """Whether folding its user frees the weight behind it."""
    while value.has_one_use() and isinstance(value.owner, ops.ViewOp | ops.ViewOrCopyOp):
        value = value.owner.operands[0]
    return value.has_one_use()


def widens_bytes(op: object) -> bool:
    """Whether it is a cast of 8-bit integers. A weight of those is kept as it is."""
    return isinstance(op, ops.CastOp) and dtype_of(op.source) in ("int8", "uint8")
