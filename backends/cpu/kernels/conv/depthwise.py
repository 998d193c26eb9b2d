"""Convolution with one filter for each channel: a weighted pooling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.conv.segments import reduce_each_channel
from tensorscript.backends.cpu.kernels.conv.windows import axes_of, weight_sizes
from tensorscript.backends.cpu.kernels.indices import load_strided, offset_of, unravel
from tensorscript.backends.cpu.kernels.matmul.packing import Steps
from tensorscript.backends.cpu.kernels.matmul.tiles import multiply_add
from tensorscript.backends.cpu.kernels.operands import Packed, Strided, WindowStore
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of


class Depthwise:
    """The schedule for a convolution whose groups each have one input and one output channel."""

    def __init__(self, op: ops.ConvOp) -> None:
        self.op = op

    def fits(self, is_constant: bool) -> bool:
        groups = self.op.groups.data
        return groups > 1 and dims_of(self.op.weight)[:2] == (groups, 1)

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]:
        """Pack the weight as [*window, channels]."""
        back = [weight.ndim - 1, *range(weight.ndim - 1)]
        return np.ascontiguousarray(np.moveaxis(weight, 0, -1)), [["transpose", back]]

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index:
        return 0

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None:
        channels, _, *window = weight_sizes(self.op, weight)

        def combine(
            total: Value, items: Value, tap: Value, channel: Value, mask: Value | None
        ) -> Value:
            if isinstance(weight, Packed):
                factors = weight.data.load(tap * channels + channel, items.lanes, mask)
            else:
                first = weight.data + offset_of([channel, 0, *unravel(tap, window)], weight.strides)
                factors = load_strided(first, weight.strides[0], items.lanes, mask)
            return multiply_add(items, factors.cast(total.dtype), total)

        reduce_each_channel(source, axes_of(self.op, source, window), 0, combine, store)
