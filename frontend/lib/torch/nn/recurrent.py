"""Recurrent cells, and the layers that run them over a sequence."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging, indexing
from tensorscript.frontend.lib.algorithms.basics import all_true, at, known_as, spread, swap_axes
from tensorscript.frontend.lib.torch.binding.axes import (
    full,
    iota,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define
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

FAMILY = StandInFamily(order=Order.UNKNOWN, may_be_probed=False)

State = tuple[Tensor, ...]
# From the projected input, the projected hidden state and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, candidate, reveal = views.chunk(from_input + from_hidden, 4, -1)
    memory = unary.sigmoid(keep) * state[1] + unary.sigmoid(admit) * unary.tanh(candidate)
    return unary.sigmoid(reveal) * unary.tanh(memory), memory


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hidden = views.chunk(from_input, 3, -1), views.chunk(from_hidden, 3, -1)
    reset, keep = unary.sigmoid(inputs[0] + hidden[0]), unary.sigmoid(inputs[1] + hidden[1])
    candidate = unary.tanh(inputs[2] + reset * hidden[2])
    return ((state[0] - candidate) * keep + candidate,)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda a, b, _: (unary.tanh(a + b),),
    "rnn_relu": lambda a, b, _: (activations.relu(a + b),),
}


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
    weights: Sequence[Tensor | None],
    valid: Tensor | None,
    backwards: bool,
) -> tuple[Tensor, State]:
    """One direction of one layer. Where `valid` is false, a sequence's state stands still."""
    to_input, to_hidden, input_bias, hidden_bias, *projection = weights
    assert to_input is not None and to_hidden is not None
    projected, length = linear(x, to_input, input_bias), x.shape[0]

    def step(trip: Any, carried: State) -> State:
        time = length - 1 - trip if backwards else trip
        old = tuple(known_as(part, first.shape) for part, first in zip(carried, state, strict=True))
        new = cell(at(projected, 0, time), linear(old[0], to_hidden, hidden_bias), old)
        if projection and projection[0] is not None:
            new = linear(new[0], projection[0]), *new[1:]
        if valid is None:
            return new
        going = spread(at(valid, 0, time), after=1)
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
    params: Sequence[Tensor],
    settings: tuple[bool, int, Any, bool, bool],
    valid: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """[time, batch, features] through every layer. Gives the output, then the final states."""
    has_biases, layers, dropout, train, bidirectional = settings
    require(x.shape[0] > 0, "Expected sequence length to be larger than 0 in RNN")
    directions, state = 1 + bidirectional, _with_batch(state, x.shape[1])
    each, finals = len(params) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            weights: list[Tensor | None] = list(params[index * each : (index + 1) * each])
            weights[2:2] = [] if has_biases else [None, None]
            initial = tuple(prims.select(part, 0, index) for part in state)
            output, final = _run(cell, x, initial, weights, valid, bool(direction))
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


def _define_network(name: str, cell: Cell) -> None:
    @define(f"{name}_cell")
    def one_step(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        require_rank(input, 2)
        old = _with_batch(_as_state(hx), input.shape[0])
        new = cell(linear(input, w_ih, b_ih), linear(old[0], w_hh, b_hh), old)
        return new if len(new) > 1 else new[0]

    @define(name)
    def over_sequence(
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
        x = swap_axes(input, 0, 1) if batch_first else input
        settings = has_biases, num_layers, dropout, train, bidirectional
        output, *finals = _layers(cell, x, _as_state(hx), params, settings)
        return swap_axes(output, 0, 1) if batch_first else output, *finals

    @define(name)
    def over_packed_sequence(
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
        x, valid = _unpacked(data, batch_sizes)
        settings = has_biases, num_layers, dropout, train, bidirectional
        output, *finals = _layers(cell, x, _as_state(hx), params, settings, valid)
        return indexing.get(output, valid), *finals


for _name, _cell in _CELLS.items():
    _define_network(_name, _cell)
