"""Pooling, with vectors across the channels."""

import math
from collections.abc import Callable

import numpy as np

from tensorscript.backends.cpu.kernels.conv.segments import reduce_each_channel
from tensorscript.backends.cpu.kernels.conv.windows import axes_of
from tensorscript.backends.cpu.kernels.operands import Strided, WindowStore
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.tir import Value
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.types import dtype_of


def reduction_of(op: ops.PoolOp) -> tuple[float, Callable[..., Value]]:
    """The pooling's identity, and its step from a total and more items to the next total."""
    dtype = dtype_of(op.source)
    is_sum = op.combine.data == "add" and dtype != "bool"
    start: float = 0
    if not is_sum and dtype != "bool":
        start = -math.inf if dtype in FLOATS else int(np.iinfo(dtype).min)

    def combine(total: Value, items: Value, *where: object) -> Value:
        return elementwise.apply(ops.AddOp if is_sum else ops.MaxOp, [total, items])

    return start, combine


def pool(op: ops.PoolOp, source: Strided, store: WindowStore) -> None:
    reduce_each_channel(source, axes_of(op, source, op.window.data), *reduction_of(op), store)
