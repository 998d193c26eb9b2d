"""Embeddings whose rows have 8, 4 or 2 bits, and a scale and an offset each."""

from functools import partial
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.torch.binding.axes import iota, require, require_rank
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_quantized
from tensorscript.frontend.lib.torch.binding.dtypes import torch_dtype
from tensorscript.frontend.lib.torch.binding.parameters import Unfit
from tensorscript.frontend.lib.torch.nn.embeddings import embedding_bag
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
    scales, offsets = (spread(single(it), after=1) for it in (rows.scales, rows.offsets))
    return single(codes) * scales + offsets


def _rows_of(packed: Any, indices: Tensor) -> Tensor:
    table = table_of(packed)
    places = [checked_index(indices, table.codes.shape[0], RuntimeError)]
    parts = table.codes, table.scales, table.offsets
    codes, scales, offsets = (prims.gather(it, places, checked=False) for it in parts)
    return _decoded(Table(codes, scales, offsets, table.bits))


def _fused_rows(bits: int, table: Tensor, indices: Tensor) -> Tensor:
    """Each row of bytes ends with its scale and its offset."""
    require_rank(table, 2)
    require(table.dtype == "uint8", "expected a table of bytes")
    dtype = torch_dtype("float32" if bits == 8 else "float16")
    rows = prims.gather(
        table, [checked_index(indices, table.shape[0], RuntimeError)], checked=False
    )
    codes = prims.slice_axis(rows, -1, slice(None, -2 * dtype.itemsize))
    tail = prims.copy(prims.slice_axis(rows, -1, slice(-2 * dtype.itemsize, None)))
    pairs = OPERATORS["view"](tail, dtype)
    return _decoded(Table(codes, prims.select(pairs, -1, 0), prims.select(pairs, -1, 1), bits))


@define_quantized("quantized::embedding_byte", "quantized::embedding_4bit")
def _embedding(weight: PackedTable, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    return _rows_of(weight, indices)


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
        rows = look_up(weight, prims.flatten(indices))
        places = prims.regroup(iota(rows.shape[0]), indices.shape)
        options = "sum", False, per_sample_weights, include_last_offset
        return embedding_bag(places, rows, offsets, None, 2, False, *options)


for _name in ("byte", "4bit"):
    _define_bags(_name, PackedTable, _rows_of)
for _name, _bits in {"byte": 8, "4bit": 4, "2bit": 2}.items():
    _define_bags(f"{_name}_rowwise_offsets", Tensor, partial(_fused_rows, _bits))
