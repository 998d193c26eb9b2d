"""Weights in the layout of the matrix kernel, and reading their rows from that layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.backends.cpu.kernels.matmul import packing
from tensorscript.backends.cpu.kernels.matmul.one_row import STREAMED_BYTES
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import (
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Weight,
    cast,
)
from tensorscript.backends.native.plan.reductions import accumulated
from tensorscript.backends.native.plan.tensors import Formula, Indices, Tensor
from tensorscript.backends.native.rules.formulas import formula_rule, gathered
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

_LARGE_BYTES = 1 << 20  # a smaller weight may as well be kept in both layouts


def is_streamed(frame: FunctionLowering) -> bool:
    """Whether the program has more weights than the caches keep from one call to the next."""
    return frame.program.weight_bytes > STREAMED_BYTES


def packed_view(
    frame: FunctionLowering, weight: Weight, start: int, depth: int, columns: int, *steps: int
) -> Weight:
    """A matrix within a weight, whose two `steps` count items."""
    name = ".".join(map(str, (weight.name, "packed", start, depth, columns, *steps)))
    if name in frame.program.constants:
        return _as_weight(name, frame.program.constants[name])
    array, size = np.ascontiguousarray(weight.array), weight.array.itemsize
    strides = [step * size for step in steps]
    matrix: NDArray[Any] = np.ndarray((depth, columns), array.dtype, array, start * size, strides)
    items = packing.narrowed(matrix)
    if matrix.size == array.size and matrix.flags.forc:
        turn = [] if matrix.flags.c_contiguous else [["transpose", [1, 0]]]
        back = [*packing.unpacking_steps(depth, columns), *turn, ["reshape", list(array.shape)]]
        back += [] if items is matrix else [["widen", []]]
        frame.program.unpacking[name] = {"weight": weight.name, "steps": back}
    return _as_weight(
        name, packing.pack_matrix(items, accumulated(weight.dtype), tir.in_background)
    )


def _as_weight(name: str, packed: NDArray[Any]) -> Weight:
    return Weight(name, packed, "bfloat16" if packed.dtype == "uint16" else None)


def _has_rows_as_columns(table: SSAValue) -> bool:
    """Whether a product will pack it with one row in each column."""
    for use in table.uses:
        user = use.operation
        if isinstance(user, ops.MatmulOp) and use.index == 0 and dims_of(user.result)[-1] == 1:
            return True
        if isinstance(user, ops.TransposeOp) and any(
            isinstance(later.operation, ops.MatmulOp) and later.index == 1
            for later in user.result.uses
        ):
            return True
    return False


def _table_of(frame: FunctionLowering, op: ops.GatherOp) -> Tensor:
    """The tensor that a gather reads.

    An embedding that is also an output matrix is kept only packed.
    """
    source, owner = frame.tensor(op.source), op.source.owner
    if not (isinstance(owner, ops.WeightOp) and source.dtype in ("float32", "float64")):
        return source
    array = frame.program.graph.weights[owner.key.data]
    if array.ndim != 2 or array.nbytes < _LARGE_BYTES or not _has_rows_as_columns(op.source):
        return source
    rows, depth = array.shape
    packed = packed_view(frame, Weight(owner.key.data, array), 0, depth, rows, 1, depth)
    return packed_items(packed, source, packing.panel_width(source.dtype))


def packed_items(packed: Weight, source: Tensor, width: int, per_word: int = 1) -> Formula:
    """A matrix that is packed with one row in each column, and `per_word` items together."""
    depth = -(-(source.sizes[1].constant or 0) // per_word) * per_word

    def rest(position: Index, size: int) -> Index:
        return Index.of(0 if size == 1 else Apply(ops.AndOp, [position, Const(size - 1, "int64")]))

    def at(index: Indices) -> Expr:
        row, item = index
        column, part = rest(row, width), rest(item, per_word)
        offset = (row - column) * depth + (item - part) * width + column * per_word + part
        return cast(Load(packed, offset), source.dtype)

    return Formula(source.dtype, source.sizes, at)


RULES: dict[type, Rule] = {
    ops.GatherOp: formula_rule(lambda frame, op: gathered(frame, op, _table_of(frame, op)))
}
