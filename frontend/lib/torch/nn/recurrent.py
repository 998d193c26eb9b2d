"""Recurrent cells, and the layers that run them over a sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.calls.saving import note_kept_result
from tensorscript.frontend.lib.algorithms import arranging, indexing
from tensorscript.frontend.lib.algorithms.basics import all_true, at, known_as, spread, swap_axes
from tensorscript.frontend.lib.torch.binding.autocast import lowered
from tensorscript.frontend.lib.torch.binding.axes import (
    full,
    iota,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define
from tensorscript.frontend.lib.torch.binding.dtypes import in_float32, promote_types
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integer,
    Real,
    Scalar,
    Tensors,
    read_tensor,
)
from tensorscript.frontend.lib.torch.linalg.products import linear
from tensorscript.frontend.lib.torch.math import reductions, unary
from tensorscript.frontend.lib.torch.nn import activations
from tensorscript.frontend.lib.torch.tensor import joining, views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import max_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.UNKNOWN, may_be_probed=False, saves_operands=True)

State = tuple[Tensor, ...]
# From the projected input, the projected hidden state and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]
Projection = Callable[[Tensor], Tensor]
# The number of layers, the dropout, whether it trains, and whether it is bidirectional.
Settings = tuple[int, Any, bool, bool]


@dataclass(frozen=True)
class Weights:
    """The products of one direction of one layer."""

    of_input: Projection
    of_hidden: Projection
    of_output: Projection | None = None
    # Whether a row's result depends on the other rows, so that padding must hold zeros.
    mixes_rows: bool = False


def _dense(weight: Tensor, bias: Tensor | None = None) -> Projection:
    return lambda x: linear(*lowered(x, weight, bias))


def _dense_layers(params: Sequence[Tensor], has_biases: bool, count: int) -> list[Weights]:
    each, found = len(params) // count, []
    for start in range(0, each * count, each):
        to_input, to_hidden, *rest = params[start : start + each]
        biases, outputs = (rest[:2], rest[2:]) if has_biases else ([None, None], rest)
        pair = _dense(to_input, biases[0]), _dense(to_hidden, biases[1])
        found.append(Weights(*pair, _dense(outputs[0]) if outputs else None))
    return found


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, candidate, reveal = views.chunk(from_input + from_hidden, 4, -1)
    memory = unary.sigmoid(keep) * state[1] + unary.sigmoid(admit) * unary.tanh(candidate)
    return unary.sigmoid(reveal) * unary.tanh(memory), memory


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hidden = views.chunk(from_input, 3, -1), views.chunk(from_hidden, 3, -1)
    reset, keep = unary.sigmoid(inputs[0] + hidden[0]), unary.sigmoid(inputs[1] + hidden[1])
    candidate = unary.tanh(inputs[2] + reset * hidden[2])
    return ((state[0] - candidate) * keep + candidate,)


CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda a, b, _: (unary.tanh(a + b),),
    "rnn_relu": lambda a, b, _: (activations.relu(a + b),),
}


def _advanced(cell: Cell, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    """The next state. Under autocast it may be wider than the products."""
    dtype = promote_types([from_input.dtype, state[-1].dtype])
    gates = prims.cast(from_input, dtype), prims.cast(from_hidden, dtype)
    return in_float32(cell)(*gates, tuple(prims.cast(part, dtype) for part in state))


def _as_state(hx: Any) -> State:
    return tuple(map(read_tensor, hx if isinstance(hx, list | tuple) else [hx]))


def _with_batch(state: State, batch: Any) -> State:
    return tuple(with_sizes(part, [*part.shape[:-2], batch, part.shape[-1]]) for part in state)


@from_source
def _scan(step: Callable[[Any, Any], Any], length: int, state: Any) -> Any:
    outputs = []
    for time in range(length):
        state = step(time, state)
        outputs.append(state[0])
    return outputs, state


def _run(
    cell: Cell,
    x: Tensor,
    state: State,
    weights: Weights,
    valid: Tensor | None,
    backwards: bool,
) -> tuple[Tensor, State]:
    """One direction of one layer. Where `valid` is false, a sequence's state stands still."""
    is_masked = valid is not None and weights.mixes_rows
    if valid is not None and is_masked:
        x = prims.where(spread(valid, after=1), x, 0)
    projected, length = weights.of_input(x), x.shape[0]
    if weights.of_output is not None:
        state = *lowered(state[0]), *state[1:]

    def step(trip: Any, carried: State) -> State:
        time = length - 1 - trip if backwards else trip
        old = tuple(known_as(part, first.shape) for part, first in zip(carried, state, strict=True))
        going = None if valid is None else spread(at(valid, 0, time), after=1)
        hidden = prims.where(going, old[0], 0) if going is not None and is_masked else old[0]
        new = _advanced(cell, at(projected, 0, time), weights.of_hidden(hidden), old)
        if weights.of_output is not None:
            new = weights.of_output(new[0]), *new[1:]
        if going is None:
            return new
        return tuple(prims.where(going, a, b) for a, b in zip(new, old, strict=True))

    outputs, last = _scan(step, length, state)
    # Every step gives the state's shape, so a list of them needs no checks.
    is_fixed = isinstance(outputs, list)
    stacked = joining.stack(outputs) if is_fixed else prims.concat_list(outputs, 0, stack=True)
    stacked = known_as(stacked, [length, *state[0].shape])
    last = tuple(known_as(part, first.shape) for part, first in zip(last, state, strict=True))
    return arranging.flip(stacked, [0]) if backwards else stacked, last


def _layers(
    cell: Cell,
    x: Tensor,
    state: State,
    weights: Sequence[Weights],
    settings: Settings,
    valid: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """[time, batch, features] through every layer. Gives the output, then the final states."""
    layers, dropout, train, bidirectional = settings
    require(x.shape[0] > 0, "Expected sequence length to be larger than 0 in RNN")
    directions, state = 1 + bidirectional, _with_batch(state, x.shape[1])
    finals = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            initial = tuple(prims.select(part, 0, index) for part in state)
            output, final = _run(cell, x, initial, weights[index], valid, bool(direction))
            outputs.append(output)
            finals.append(final)
        x = joining.cat(outputs, -1) if bidirectional else outputs[0]
        x = OPERATORS["dropout"](x, dropout, train and layer < layers - 1)
    return x, *(joining.stack(parts) for parts in zip(*finals, strict=True))


def _unpacked(data: Tensor, batch_sizes: Tensor, fill: Any = 0) -> tuple[Tensor, Tensor]:
    """A packed sequence as [time, batch, ...], and which of its places are real."""
    widest = prims.item(prims.select(batch_sizes, 0, 0))
    valid = spread(batch_sizes, after=1) > iota(widest)
    padded = full([*valid.shape, *data.shape[1:]], fill, data.dtype)
    indexing.put(padded, valid, data)
    return padded, valid


@define("_pack_padded_sequence")
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> Any:
    x = swap_axes(input, 0, 1) if batch_first else input
    require(x.numel() > 0, "Cannot pack empty tensors.")
    lengths = with_sizes(lengths, [x.shape[1]])
    require(prims.item(prims.select(lengths, 0, -1)) > 0, "every length must be greater than 0")
    later, earlier = (prims.slice_axis(lengths, 0, slice(*ends)) for ends in ((1, None), (0, -1)))
    require(all_true(later <= earlier), "`lengths` array must be sorted in decreasing order")
    x = views.narrow(x, 0, 0, prims.item(at(lengths, 0, 0)))
    valid = spread(iota(x.shape[0]), after=1) < lengths
    return indexing.get(x, valid), reductions.total(valid, [1])


@define("_pad_packed_sequence")
def pad_packed_sequence(
    data: Tensor,
    batch_sizes: Tensor,
    batch_first: bool,
    padding_value: Scalar,
    total_length: Integer,
) -> Any:
    padded, valid = _unpacked(data, batch_sizes, padding_value)
    missing = max_int(total_length - padded.shape[0], 0)
    padded = arranging.pad_constant(padded, 0, 0, missing, (padding_value, padding_value))
    return swap_axes(padded, 0, 1) if batch_first else padded, reductions.total(valid, [0])


def one_step(cell: Cell, x: Tensor, hx: Any, weights: Weights) -> Any:
    require_rank(x, 2)
    old = _with_batch(_as_state(hx), x.shape[0])
    new = _advanced(cell, weights.of_input(x), weights.of_hidden(old[0]), old)
    return new if len(new) > 1 else new[0]


def over_sequence(
    cell: Cell, x: Tensor, hx: Any, weights: Sequence[Weights], settings: Settings, swaps: bool
) -> Any:
    x = swap_axes(x, 0, 1) if swaps else x
    output, *finals = _layers(cell, x, _as_state(hx), weights, settings)
    return swap_axes(output, 0, 1) if swaps else output, *finals


def over_packed_sequence(
    cell: Cell, data: Tensor, sizes: Tensor, hx: Any, weights: Sequence[Weights], settings: Settings
) -> Any:
    x, valid = _unpacked(data, sizes)
    output, *finals = _layers(cell, x, _as_state(hx), weights, settings, valid)
    return indexing.get(output, valid), *finals


def _is_for_onednn(dtype: str) -> bool:
    """Whether PyTorch gives an LSTM of this dtype to oneDNN, which saves the output."""
    if not (torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()):
        return False
    if dtype == "bfloat16":
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == "float32"


def _define_network(name: str, cell: Cell) -> None:
    @define(f"{name}_cell")
    def step(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        return one_step(cell, input, hx, Weights(_dense(w_ih, b_ih), _dense(w_hh, b_hh)))

    @define(name)
    def sequence(
        input: Tensor,
        hx: Any,
        params: Tensors,
        has_biases: bool,
        num_layers: int,
        dropout: Real,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        weights = _dense_layers(params, has_biases, num_layers * (1 + bidirectional))
        settings = num_layers, dropout, train, bidirectional
        found = over_sequence(cell, input, hx, weights, settings, batch_first)
        is_plain = cell is _lstm and not bidirectional and weights[0].of_output is None
        if is_plain and _is_for_onednn(found[0].dtype):
            note_kept_result()
        return found

    @define(name)
    def packed_sequence(
        data: Tensor,
        batch_sizes: Tensor,
        hx: Any,
        params: Tensors,
        has_biases: bool,
        num_layers: int,
        dropout: Real,
        train: bool,
        bidirectional: bool,
    ) -> Any:
        weights = _dense_layers(params, has_biases, num_layers * (1 + bidirectional))
        settings = num_layers, dropout, train, bidirectional
        return over_packed_sequence(cell, data, batch_sizes, hx, weights, settings)


for _name, _cell in CELLS.items():
    _define_network(_name, _cell)
