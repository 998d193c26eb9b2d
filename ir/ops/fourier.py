"""Discrete Fourier transforms along one axis, which is not empty. None of them scales.

A spectrum that one gives has a new first axis, for the real and the imaginary part.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.ops.base import (
    Size,
    Sizes,
    TensorOp,
    references,
    require,
    require_axis,
    require_same_dtype,
)
from tensorscript.ir.types import IntType, TensorType, dims_agree, dims_of, dtype_of


class FourierOp(TensorOp):
    """A transform of float32 or float64 parts, which have one shape."""

    axis = prop_def(IntAttr)

    def resized(self, sizes: Sizes, size: Size) -> list[Size]:
        """The first operand's shape, with another size along the axis."""
        shape = list(sizes.dims(self.operands[0]))
        shape[self.axis.data] = size
        return shape

    def verify_operands(self) -> None:
        parts = references(self.operands)
        require_same_dtype(parts)
        require(dtype_of(parts[0]) in ("float32", "float64"), "it takes float32 or float64")
        require(dims_agree(dims_of(parts[0]), dims_of(parts[-1])), "the parts' shapes differ")
        require_axis(self.axis.data, len(dims_of(parts[0])))


@irdl_op_definition
class FftOp(FourierOp):
    """The spectrum of a complex signal. With the parts swapped on both sides it is the inverse."""

    name = "ts.fft"
    real = operand_def(TensorType)
    imag = operand_def(TensorType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [2, *sizes.dims(self.real)]


@irdl_op_definition
class RealFftOp(FourierOp):
    """The first `n // 2 + 1` terms of the spectrum of n real items."""

    name = "ts.real_fft"
    source = operand_def(TensorType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [2, *self.resized(sizes, sizes.dims(self.source)[self.axis.data] // 2 + 1)]


@irdl_op_definition
class InverseRealFftOp(FourierOp):
    """The real signal of `length` items, from the first `length // 2 + 1` terms of its spectrum.

    It ignores the imaginary parts that such a spectrum cannot have.
    """

    name = "ts.inverse_real_fft"
    real = operand_def(TensorType)
    imag = operand_def(TensorType)
    length = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return self.resized(sizes, sizes.number(self.length))
