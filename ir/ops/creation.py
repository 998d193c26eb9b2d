"""Constants, and operations that make tensors or take numbers out of them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tensorscript.ir.dtypes import INT_MAX, INT_MIN, Kind
from tensorscript.ir.ops.base import (
    Aliasing,
    FixedTypeOp,
    Size,
    Sizes,
    TensorOp,
    ValueOp,
    require,
    require_axis,
    require_same_dtype,
)
from tensorscript.ir.types import (
    BOOL,
    FLOAT,
    INT,
    IntType,
    NumberType,
    TensorType,
    dims_agree,
    dims_of,
    dtype_of,
    number_type_for,
    tensor_type,
    type_of_tensor,
)

Number = bool | int | float
# An attribute of a `ts.full`: the program gives its elements no meaning, so they may be any.
UNFILLED = "unfilled"


@lru_cache(maxsize=4096)
def _read_number(text: str, dtype: str) -> Number:
    if dtype == "bool":
        return bool(("False", "True").index(text))
    return int(text) if dtype == "int64" else float(text)


class DeclaredOp(ValueOp):
    """An operation with no operands, whose result type says all that is known."""

    ALIASING: ClassVar[Aliasing] = Aliasing.CONSTANT

    def result_dtype(self) -> None:
        return None

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [d if isinstance(d, int) else sizes.from_data() for d in dims_of(self.result)]

    def require_fixed_tensor(self) -> None:
        found = self.result.type
        fixed = isinstance(found, TensorType) and all(isinstance(d, int) for d in found.dims)
        require(fixed, "the result must be a tensor of constant sizes")


@irdl_op_definition
class ConstantOp(DeclaredOp):
    """A number as Python writes it, or a small tensor as little-endian hexadecimal bytes."""

    name = "ts.constant"
    value = prop_def(StringAttr)

    @classmethod
    def of_number(cls, number: Number) -> Self:
        found = BOOL if isinstance(number, bool) else INT if isinstance(number, int) else FLOAT
        return cls.of([], [found], value=repr(_read_number(str(number), found.DTYPE)))

    @classmethod
    def of_array(cls, array: NDArray[Any], kind: Kind = "array") -> Self:
        found = tensor_type(kind, array.dtype.name, array.shape)
        return cls.of([], [found], value=array.tobytes().hex())

    def known_number(self) -> Number | None:
        found = self.result.type
        return _read_number(self.value.data, found.DTYPE) if isinstance(found, NumberType) else None

    def array(self) -> NDArray[Any]:
        found = type_of_tensor(self.result)
        shape: Any = found.dims
        return np.frombuffer(bytes.fromhex(self.value.data), found.dtype).reshape(shape).view()

    def verify_operands(self) -> None:
        try:
            number = self.known_number()
            if number is None:
                self.require_fixed_tensor()
                self.array()
        except ValueError:
            raise VerifyException(f"the value is not a {self.result.type}") from None
        require(not isinstance(number, int) or INT_MIN <= number <= INT_MAX, "the int is too big")


def constant_number(value: SSAValue) -> Number | None:
    """The number that `value` is, if a `ts.constant` makes it."""
    return value.owner.known_number() if isinstance(value.owner, ConstantOp) else None


@irdl_op_definition
class WeightOp(DeclaredOp):
    """A constant tensor that the graph keeps outside its text, under `key`."""

    name = "ts.weight"
    key = prop_def(StringAttr)

    def verify_operands(self) -> None:
        self.require_fixed_tensor()


@irdl_op_definition
class UndefinedOp(DeclaredOp):
    """A value of any type that is only passed along. Nothing reads it; its sizes mean nothing."""

    name = "ts.undefined"


@irdl_op_definition
class FullOp(TensorOp):
    """A tensor filled with a number, which is converted as by `ts.cast`."""

    name = "ts.full"
    value = operand_def(NumberType)
    sizes = var_operand_def(IntType)

    def result_dtype(self) -> None:
        return None

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(size) for size in self.sizes]


@irdl_op_definition
class IotaOp(TensorOp):
    """0, 1, ..., length - 1."""

    name = "ts.iota"
    length = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(self.length)]


@irdl_op_definition
class CopyOp(TensorOp):
    """A copy that is in C order in Python too."""

    name = "ts.copy"
    source = operand_def(TensorType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)


@irdl_op_definition
class ConcatOp(TensorOp):
    """Join tensors whose other sizes are equal."""

    name = "ts.concat"
    parts = var_operand_def(TensorType)
    axis = prop_def(IntAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        shapes = [sizes.dims(part) for part in self.parts]
        return [
            sum(column[1:], column[0])
            if axis == self.axis.data
            else next((size for size in column if isinstance(size, int)), column[0])
            for axis, column in enumerate(zip(*shapes, strict=True))
        ]

    def verify_operands(self) -> None:
        require_same_dtype(self.parts)
        axis, shapes = self.axis.data, [dims_of(part) for part in self.parts]
        for shape in shapes:
            require_axis(axis, len(shape))
        rest = [shape[:axis] + shape[axis + 1 :] for shape in shapes]
        require(all(dims_agree(rest[0], other) for other in rest), "the other sizes differ")


@irdl_op_definition
class SizeOp(FixedTypeOp):
    """One size of a tensor. Sizes never change."""

    name = "ts.size"
    READS: ClassVar[bool] = False
    source = operand_def(TensorType)
    axis = prop_def(IntAttr)

    def result_type(self) -> Attribute:
        return INT

    def verify_operands(self) -> None:
        require_axis(self.axis.data, len(dims_of(self.source)))


@irdl_op_definition
class ItemOp(FixedTypeOp):
    """The element of a tensor of rank 0, as a number."""

    name = "ts.item"
    source = operand_def(TensorType)

    def result_type(self) -> Attribute:
        return number_type_for(dtype_of(self.source))

    def verify_operands(self) -> None:
        require(not dims_of(self.source), "the operand must have rank 0")
