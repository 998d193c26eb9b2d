"""Embeddings whose rows have 8, 4 or 2 bits, and a scale and an offset each."""

from functools import partial
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import at, spread
from tensorscript.frontend.lib.algorithms.segments import sums_between, taken
from tensorscript.frontend.lib.torch.binding.axes import (
    iota,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_quantized
from tensorscript.frontend.lib.torch.binding.dtypes import torch_dtype
from tensorscript.frontend.lib.torch.binding.parameters import Unfit
from tensorscript.frontend.lib.torch.nn.embeddings import edges_of_bags
from tensorscript.frontend.lib.torch.quantization.affine import single
from tensorscript.frontend.lib.torch.quantization.packed import PackedTable, Table, table_of
from tensorscript.frontend.lib.torch.tensor.indexing import checked_index
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

FAMILY = StandInFamily(order=Order.C, may_be_probed=False)


def _decoded(rows: Table) -> Tensor:
    codes = rows.codes
    if rows.bits < 8:
        shifts = iota(8 // rows.bits, "uint8") * rows.bits
        shifted = elementwise(ops.ShiftRightOp, spread(codes, after=1), shifts)
        codes = prims.flatten(shifted & 2**rows.bits - 1, -2)
    scales, offsets = (spread(single(at(rows.scaling, -1, n)), after=1) for n in (0, 1))
    return single(codes) * scales + offsets


def _checked(table: Any, indices: Tensor) -> Tensor:
    rows = table if isinstance(table, Tensor) else table_of(table).codes
    require_rank(rows, 2)
    return checked_index(indices, rows.shape[0], RuntimeError)


def _rows_of(packed: Any, places: Tensor) -> Tensor:
    table = table_of(packed)
    return _decoded(Table(taken(table.codes, places), taken(table.scaling, places), table.bits))


def _fused_rows(bits: int, table: Tensor, places: Tensor) -> Tensor:
    """Each row of bytes ends with its scale and its offset."""
    require(table.dtype == "uint8", "expected a table of bytes")
    dtype = torch_dtype("float32" if bits == 8 else "float16")
    rows = taken(table, places)
    codes = prims.slice_axis(rows, -1, slice(None, -2 * dtype.itemsize))
    tail = prims.copy(prims.slice_axis(rows, -1, slice(-2 * dtype.itemsize, None)))
    return _decoded(Table(codes, OPERATORS["view"](tail, dtype), bits))


@define_quantized("quantized::embedding_byte", "quantized::embedding_4bit")
def _embedding(weight: PackedTable, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    return _rows_of(weight, _checked(weight, indices))


def _define_bags(name: str, kind: Any, look_up: Any) -> None:
    @define_quantized(f"quantized::embedding_bag_{name}")
    def sums(
        weight: kind,
        indices: Tensor,
        offsets: Tensor | None = None,
        scale_grad_by_freq: bool = False,
        mode: int = 0,
        pruned_weights: bool = False,
        per_sample_weights: Tensor | None = None,
        compressed_indices_mapping: Tensor | None = None,
        include_last_offset: bool = False,
    ) -> Tensor:
        """These kernels sum, whatever the mode."""
        if pruned_weights:
            raise Unfit("must not be pruned")
        require(indices.ndim == (2 if offsets is None else 1), "only a vector takes offsets")
        if per_sample_weights is not None:
            per_sample_weights = with_sizes(per_sample_weights, indices.shape)
        rows: Tensor = look_up(weight, _checked(weight, indices))
        if per_sample_weights is not None:
            rows = rows * spread(per_sample_weights, after=1)
        if offsets is None:
            return prims.reduce(rows, "add", [1])
        return sums_between(rows, edges_of_bags(offsets, rows.shape[0], include_last_offset))


for _name in ("byte", "4bit"):
    _define_bags(_name, PackedTable, _rows_of)
for _name, _bits in {"byte": 8, "4bit": 4, "2bit": 2}.items():
    _define_bags(f"{_name}_rowwise_offsets", Tensor, partial(_fused_rows, _bits))
