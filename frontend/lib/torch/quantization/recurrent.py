"""Recurrent layers and cells whose products are dynamically quantized."""

from functools import partial
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.binding.definitions import define_quantized
from tensorscript.frontend.lib.torch.binding.parameters import Real
from tensorscript.frontend.lib.torch.nn import recurrent
from tensorscript.frontend.lib.torch.quantization.packed import (
    Filters,
    PackedCells,
    PackedLinear,
    cell_of,
    filters_of,
)
from tensorscript.frontend.lib.torch.quantization.products import dynamic_linear
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.UNKNOWN, may_be_probed=False)


def _weights(of_input: Filters, of_hidden: Filters, reduce_range: bool) -> recurrent.Weights:
    product = partial(dynamic_linear, reduce_range=reduce_range)
    pair = partial(product, filters=of_input), partial(product, filters=of_hidden)
    return recurrent.Weights(*pair, mixes_rows=True)


def _define_cell(name: str, cell: recurrent.Cell) -> None:
    @define_quantized(f"quantized::quantized_{name}_cell_dynamic")
    def step(input: Tensor, hx: Any, w_ih: PackedLinear, w_hh: PackedLinear, *biases: Any) -> Any:
        """The packed weights have the biases too."""
        weights = _weights(filters_of(w_ih), filters_of(w_hh), True)
        return recurrent.one_step(cell, input, hx, weights)


def _define_layer(name: str, cell: recurrent.Cell) -> None:
    @define_quantized(f"quantized_{name}")
    def sequence(
        input: Tensor,
        hx: Any,
        params: PackedCells,
        has_biases: bool,
        num_layers: int,
        dropout: Real,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        *,
        dtype: Any = None,
        use_dynamic: bool = False,
    ) -> Any:
        weights = [_weights(*cell_of(packed)) for packed in params]
        settings = num_layers, dropout, train, bidirectional
        return recurrent.over_sequence(cell, input, hx, weights, settings, batch_first)

    @define_quantized(f"quantized_{name}")
    def packed_sequence(
        data: Tensor,
        batch_sizes: Tensor,
        hx: Any,
        params: PackedCells,
        has_biases: bool,
        num_layers: int,
        dropout: Real,
        train: bool,
        bidirectional: bool,
        *,
        dtype: Any = None,
        use_dynamic: bool = False,
    ) -> Any:
        weights = [_weights(*cell_of(packed)) for packed in params]
        settings = num_layers, dropout, train, bidirectional
        return recurrent.over_packed_sequence(cell, data, batch_sizes, hx, weights, settings)


for _name, _cell in recurrent.CELLS.items():
    _define_cell(_name, _cell)
for _name in ("lstm", "gru"):
    _define_layer(_name, recurrent.CELLS[_name])
