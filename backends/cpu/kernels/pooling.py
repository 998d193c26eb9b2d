"""Pooling, with vectors across the channels."""

import math

import numpy as np

from tensorscript.backends.cpu.kernels import elementwise
from tensorscript.backends.cpu.kernels.operands import Strided, WindowStore
from tensorscript.backends.cpu.kernels.windows import axes_of, reduce_windows
from tensorscript.backends.cpu.tir import Value
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS


def pool(op: ops.PoolOp, source: Strided, store: WindowStore) -> None:
    dtype, is_sum = source.data.dtype, op.combine.data == "add"
    start: float = 0
    if not is_sum and dtype != "bool":
        start = -math.inf if dtype in FLOATS else int(np.iinfo(dtype).min)

    def combine(total: Value, items: Value, *where: object) -> Value:
        return elementwise.apply(
            ops.AddOp if is_sum and dtype != "bool" else ops.MaxOp, [total, items]
        )

    reduce_windows(source, axes_of(op, source, op.window.data), start, combine, store)
