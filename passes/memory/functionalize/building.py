"""Short sequences of operations that moving to heaps and replacing writes both emit."""

from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.types import TensorType, dims_of, dtype_of, tensor_type, type_of_tensor

LIST_CHANGES: dict[type[ops.Op], type[ops.ValueOp]] = {
    ops.SetOp: ops.ReplacedOp,
    ops.AppendOp: ops.AppendedOp,
    ops.TruncateOp: ops.TruncatedOp,
}


def sizes_of(build: Builder, tensor: SSAValue) -> list[SSAValue]:
    return [build.size(tensor, axis) for axis in range(len(dims_of(tensor)))]


def element_count(build: Builder, tensor: SSAValue) -> SSAValue:
    sizes = sizes_of(build, tensor) or [build.operand(1)]
    return reduce(lambda a, b: build.value(ops.MulOp, a, b), sizes)


def flattened(build: Builder, tensor: SSAValue) -> SSAValue:
    return build.value(ops.ReshapeOp, tensor, element_count(build, tensor))


def shaped_like(build: Builder, tensor: SSAValue, model: SSAValue) -> SSAValue:
    return build.value(ops.ReshapeOp, tensor, *sizes_of(build, model))


def index_tensor(build: Builder, number: Operand) -> SSAValue:
    return build.value(ops.FullOp, number, dtype="int64")


def positions_in(build: Builder, tensor: SSAValue) -> SSAValue:
    """A tensor of the same shape that counts its elements in C order."""
    return shaped_like(build, build.value(ops.IotaOp, element_count(build, tensor)), tensor)


def scattered(
    build: Builder,
    source: SSAValue,
    values: SSAValue,
    indices: Sequence[SSAValue],
    axis: int = 0,
    combine: str = "set",
) -> SSAValue:
    return build.value(ops.ScatteredOp, source, values, *indices, axis=axis, combine=combine)


def with_dtype_of(model: SSAValue, other: SSAValue) -> TensorType:
    found = type_of_tensor(model)
    return tensor_type(found.kind, dtype_of(other), found.dims)
