"""Reading and writing at positions that tensors give."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.ops.base import (
    EffectOp,
    FixedTypeOp,
    Size,
    Sizes,
    TensorOp,
    broadcast_shape,
    require,
    require_same_dtype,
)
from tensorscript.ir.types import BOOL, IntType, TensorType, dims_of, dtype_of


def indexed_shape(
    sizes: Sizes, source: SSAValue, indices: Sequence[SSAValue], axis: int
) -> list[Size]:
    dims = sizes.dims(source)
    return [*dims[:axis], *broadcast_shape(sizes, indices), *dims[axis + len(indices) :]]


def _verify_indices(source: SSAValue, indices: Sequence[SSAValue], axis: int) -> None:
    fits = indices and 0 <= axis <= len(dims_of(source)) - len(indices)
    require(fits, "the indices must name axes of the tensor")
    require(all(dtype_of(index) == "int64" for index in indices), "indices must be int64")


def verify_scatter(
    target: SSAValue, values: SSAValue, indices: Sequence[SSAValue], axis: int, combine: str
) -> None:
    _verify_indices(target, indices, axis)
    require_same_dtype([target, values])
    require(combine in ("set", "add", "mul", "max", "min"), "unknown combine")


@irdl_op_definition
class GatherOp(TensorOp):
    """NumPy's `source[:, ..., i, j]`, with `axis` colons. An index is from -size to size - 1."""

    name = "ts.gather"
    source = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis = prop_def(IntAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return indexed_shape(sizes, self.source, self.indices, self.axis.data)

    def verify_operands(self) -> None:
        _verify_indices(self.source, self.indices, self.axis.data)


@irdl_op_definition
class ScatterOp(EffectOp):
    """Store `values`, broadcast, where `ts.gather` would read, one by one in C order.

    `combine` is "set", "add", "mul", "max" or "min". The values and indices are read before
    anything is stored.
    """

    name = "ts.scatter"
    WRITES: ClassVar[bool] = True
    target = operand_def(TensorType)
    values = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis = prop_def(IntAttr)
    combine = prop_def(StringAttr)

    def verify_(self) -> None:
        verify_scatter(self.target, self.values, self.indices, self.axis.data, self.combine.data)


@irdl_op_definition
class InRangeOp(FixedTypeOp):
    """Whether low <= index < high for every element."""

    name = "ts.in_range"
    indices = operand_def(TensorType)
    low = operand_def(IntType)
    high = operand_def(IntType)

    def result_type(self) -> Attribute:
        return BOOL

    def verify_operands(self) -> None:
        require(dtype_of(self.indices) == "int64", "indices must be int64")


@irdl_op_definition
class NonzeroOp(TensorOp):
    """The positions at which a bool vector is true, in order."""

    name = "ts.nonzero"
    mask = operand_def(TensorType)

    def result_dtype(self) -> str:
        return "int64"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.from_data()]

    def verify_operands(self) -> None:
        is_vector = dtype_of(self.mask) == "bool" and len(dims_of(self.mask)) == 1
        require(is_vector, "the mask must be a bool vector")
