"""Reads the packed weights that PyTorch's quantized layers hold, as weights of the program.

A packed object cannot change, so it is unpacked once, and what its products need is derived then.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, TypeAlias, TypeVar

import torch

from tensorscript.frontend.core.state.readings import UNCHANGING
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.torch.binding.parameters import Unfit, sequence_of
from tensorscript.ir.objects.quantized import quantized_parts

T = TypeVar("T")

# By the id of a packed object, for as long as that lives.
_UNPACKED: dict[int, Any] = {}
_HOLDERS = ("._packed_params", "._packed_weight", ".param")


@dataclass(frozen=True)
class Filters:
    """The weights of a linear layer or a convolution, as real tensors or as staged ones.

    A float16 `weight` has only a bias. The vectors have an item for each output channel, or one.
    """

    weight: Any
    bias: Any
    scales: Any = None
    # None if they are all 0.
    zero_points: Any = None
    # For each index of the weight's first axis, the sum of its integers.
    sums: Any = None


@dataclass(frozen=True)
class Table:
    """The rows of an embedding, each `codes * scale + offset`. Codes of 4 bits come in pairs."""

    codes: Any
    scaling: Any  # each row's scale and offset, which one cache line then brings
    bits: int


def _reader(kind: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if not (isinstance(value, torch.ScriptObject) and kind in str(value._type())):
            raise Unfit(f"must be a packed object of the kind {kind}, known when compiling")
        return value

    return read


PackedLinear: TypeAlias = Annotated[Any, _reader("LinearPackedParamsBase")]
PackedConv: TypeAlias = Annotated[Any, _reader("dPackedParamsBase")]
PackedTable: TypeAlias = Annotated[Any, _reader("EmbeddingPackedParamsBase")]
PackedCells: TypeAlias = Annotated[Any, sequence_of(_reader("CellParamsBase"))]


def _once(packed: Any, unpack: Callable[[Any], T]) -> T:
    if id(packed) not in _UNPACKED:
        with torch.no_grad():
            _UNPACKED[id(packed)] = unpack(packed)
        weakref.finalize(packed, _UNPACKED.pop, id(packed))
    found: T = _UNPACKED[id(packed)]
    return found


def _staged(record: Any, packed: Any, part: str = "") -> Any:
    outside = session().outside
    layer = outside.name(packed, "")
    while layer.endswith(_HOLDERS):
        layer = layer.rpartition(".")[0]
    held = {field.name: getattr(record, field.name) for field in fields(record)}
    # The bias is the layer's own tensor, and the rest are copies.
    copies = (it for name, it in held.items() if name != "bias" and torch.is_tensor(it))
    UNCHANGING.update({id(it): it for it in copies})
    names = {name: f"{layer}{part}.{name}".lstrip(".") for name in held}
    return replace(record, **{name: outside.lift(it, names[name]) for name, it in held.items()})


def _filters(packed: Any) -> Filters:
    weight, bias = packed.unpack()
    bias = None if bias is None else bias.detach()
    if not weight.is_quantized:
        return Filters(weight.half(), bias)
    integers, scales, zero_points = quantized_parts(weight)
    zero_points = torch.as_tensor(zero_points).flatten().int()
    return Filters(
        integers.contiguous(),
        bias,
        torch.as_tensor(scales, dtype=torch.float32).flatten(),
        zero_points if zero_points.any() else None,
        integers.flatten(1).sum(1, dtype=torch.int32),
    )


def filters_of(packed: Any) -> Filters:
    found: Filters = _staged(_once(packed, _filters), packed)
    return found


def _cell(packed: Any) -> tuple[Filters, Filters, bool]:
    (_, _, _, flags, (of_input, of_hidden)), _ = packed.__getstate__()
    return _filters(of_input), _filters(of_hidden), bool(flags and flags[0])


def cell_of(packed: Any) -> tuple[Filters, Filters, bool]:
    """A recurrent layer's weights for the input and for the state, and its `reduce_range`."""
    of_input, of_hidden, reduce_range = _once(packed, _cell)
    return _staged(of_input, packed, ".ih"), _staged(of_hidden, packed, ".hh"), reduce_range


def _table(packed: Any) -> Table:
    weight = packed.unpack()
    scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    codes = weight.int_repr().reshape(len(weight), -1)
    return Table(codes, torch.stack([scales, -zero_points * scales], 1).float(), packed.bit_rate())


def table_of(packed: Any) -> Table:
    found: Table = _staged(_once(packed, _table), packed)
    return found
