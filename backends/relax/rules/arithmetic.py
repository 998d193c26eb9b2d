"""Elementwise operations, and the crossings between numbers and tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tvm
from tvm import relax
from xdsl.ir import SSAValue

from tensorscript.backends.relax import formulas, kernels
from tensorscript.backends.relax.emitter import Emitter, shape_of
from tensorscript.backends.relax.formulas import Expr, dtype_name
from tensorscript.backends.relax.lowering import Lowering, lowers
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.types import NumberType, dtype_of

# Those of Relax's operators that are exact on floats, unless an operand is the constant 0.
_OPERATORS: dict[type[ops.Op], Callable[..., Expr]] = {
    ops.AddOp: relax.op.add,
    ops.SubOp: relax.op.subtract,
    ops.MulOp: relax.op.multiply,
    ops.DivOp: relax.op.divide,
    ops.ExpOp: relax.op.exp,
    ops.LogOp: relax.op.log,
    ops.SqrtOp: relax.op.sqrt,
}
_MAY_OVERFLOW: dict[str, type[ops.Op]] = {"add": ops.AddOp, "sub": ops.SubOp, "mul": ops.MulOp}


def broadcastable(emit: Emitter, tensor: Expr, dims: Sequence[Any]) -> Expr:
    """The tensor under these last sizes, so that Relax can prove that they agree."""
    own = shape_of(tensor)
    pairs = zip(own, dims[len(dims) - len(own) :], strict=True)
    return emit.with_shape(tensor, [1 if _stretches(mine) else size for mine, size in pairs])


def _stretches(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def cast(emit: Emitter, tensor: Expr, dtype: str) -> Expr:
    if dtype_name(tensor) == dtype:
        return tensor
    if {dtype_name(tensor), dtype} <= FLOATS:
        return emit.bind(relax.op.astype(tensor, dtype))
    return _map(emit, ops.CastOp, shape_of(tensor), dtype, [tensor])


def _map(
    emit: Emitter,
    cls: type[ops.Op],
    dims: Sequence[Any],
    dtype: str,
    operands: Sequence[Expr],
    *,
    may_fuse: bool = True,
) -> Expr:
    def element(index: list[Expr], *tensors: Any) -> Expr:
        return formulas.element(cls, [kernels.load_broadcast(x, index) for x in tensors], dtype)

    return kernels.compute(
        emit, cls.name.removeprefix("ts."), dims, element, *operands, may_fuse=may_fuse
    )


def _parts(term: SSAValue) -> Sequence[SSAValue]:
    """What it is the sum of, or a part of."""
    if isinstance(op := term.owner, ops.AddOp):
        return op.operands
    return op.operands[:1] if isinstance(op, ops.ViewOp | ops.ViewOrCopyOp | ops.CopyOp) else ()


def _would_be_simplified(op: ops.ElementwiseOp) -> bool:
    """Whether, in a fused kernel, TVM could rewrite it as if no float were NaN or infinite.

    It turns `x - x` into 0, `(x + y) - y` into `x`, and `not (x < y)` into `x >= y`.
    """
    if not isinstance(op, ops.SubOp | ops.CompareOp) or dtype_of(op.lhs) not in FLOATS:
        return False
    left, right = traverse([op.lhs], _parts), traverse([op.rhs], _parts)
    return isinstance(op, ops.CompareOp) or not set(left).isdisjoint(right)


@lowers(ops.ElementwiseOp)
def _elementwise(low: Lowering, op: ops.ElementwiseOp) -> Expr:
    emit, cls, dtype, operands = low.emit, type(op), dtype_of(op.result), low.operands(op)
    if isinstance(op.result.type, NumberType):
        return emit.number(cls, dtype, *operands)
    if cls is ops.CastOp:
        return cast(emit, operands[0], dtype)
    dims = low.shape(op)
    if _would_be_simplified(op):
        return _map(emit, cls, dims, dtype, operands, may_fuse=False)
    if cls in _OPERATORS and dtype in FLOATS and not any(map(low.is_zero, op.operands)):
        return emit.bind(_OPERATORS[cls](*(broadcastable(emit, x, dims) for x in operands)))
    return _map(emit, cls, dims, dtype, operands)


@lowers(ops.OverflowsOp)
def _overflows(low: Lowering, op: ops.OverflowsOp) -> Expr:
    name, operands = op.operation.data, low.operands(op)
    wrapped = low.emit.number(_MAY_OVERFLOW[name], "int64", *operands)
    formula = partial(formulas.overflows, name)
    return low.emit.on_host(f"{name}_overflows", formula, *operands, wrapped)


@lowers(ops.SizeOp)
def _size(low: Lowering, op: ops.SizeOp) -> Expr:
    return low.emit.as_number(low.dims(op.source)[op.axis.data])


@lowers(ops.ItemOp)
def _item(low: Lowering, op: ops.ItemOp) -> Expr:
    def read(buffer: Any) -> Expr:
        return formulas.convert(kernels.load(buffer, []), dtype_of(op.result))

    source, host = low[op.source], tvm.cpu().dlpack_device_type()
    copy = low.emit.query("vm.builtin.to_device", source.ty, source, int(host), 0)
    return low.emit.on_host("item", read, copy)


@lowers(ops.FullOp)
def _full(low: Lowering, op: ops.FullOp) -> Expr:
    value, dtype = low[op.value], dtype_of(op.result)
    # A GPU kernel takes no bool, and a constant int would have to fit the dtype.
    if dtype_name(value) != "float64":
        value = low.emit.number(ops.CastOp, "int64", value)
    return kernels.compute(
        low.emit, "full", low.shape(op), lambda index, x: formulas.convert(x, dtype), value
    )


@lowers(ops.IotaOp)
def _iota(low: Lowering, op: ops.IotaOp) -> Expr:
    return kernels.compute(low.emit, "iota", low.shape(op), lambda index: index[0])
