"""Convolutions through cuDNN."""

from collections.abc import Sequence

from tensorscript.backends.cuda import library_calls
from tensorscript.backends.native import tir
from tensorscript.backends.runtime.cuda.abi import LIBRARY_DTYPES, Routine
from tensorscript.ir import ops

# Its address, its sizes, and its strides in elements.
Operand = tuple[tir.Index | tir.Pointer, Sequence[tir.Index], Sequence[tir.Index]]

_MOST_AXES = 3


def convolution(
    context: tir.Pointer,
    op: ops.ConvOp,
    dtype: str,
    source: Operand,
    weight: Operand,
    result: Operand,
) -> tir.Value:
    """Whether the library computes the result. If not, the caller must.

    It takes operands that are dense, with their channels second or last, and even padding.
    """
    is_even = op.before.data == op.after.data
    if dtype not in LIBRARY_DTYPES or not is_even or len(op.strides.data) > _MOST_AXES:
        return tir.as_value(False)
    numbers: list[tir.Index] = [LIBRARY_DTYPES.index(dtype), op.groups.data, len(op.strides.data)]
    numbers += [*op.before.data, *op.strides.data, *op.dilations.data]
    for _, sizes, strides in (source, weight, result):
        numbers += [*sizes, *strides]
    addresses = [source[0], weight[0], result[0]]
    return library_calls.call(context, Routine.CONVOLUTION, numbers, addresses)
