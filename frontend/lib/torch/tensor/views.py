"""Functions whose results share memory with their operands."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging, bits
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.algorithms.basics import at, spread, swap_axes
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axes_of,
    axis_of,
    replaced,
    require,
    require_rank,
)
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_only, stands_for
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    DType,
    Integer,
    IntegerList,
    Integers,
    Tensors,
    read_integer,
    read_tensor,
    unsupported,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import require_view
from tensorscript.frontend.staging.numbers import (
    assume,
    bounds,
    exact_quotient,
    is_int,
    max_int,
    min_int,
    same_int,
    select,
    size_product,
)
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, another, broadcast_shapes

FAMILY = StandInFamily(order=None)

# More pieces than this become a run-time list, which keeps the graph small.
_MOST_FIXED_PIECES = 64


def _resolved(sizes: Sequence[Any], count: Any) -> list[Any]:
    """The sizes with a -1 that comes at run time worked out. A constant one is left."""
    unsure = [not isinstance(size, int) and bounds(size)[0] < 0 for size in sizes]
    if not any(unsure) or any(same_int(size, -1) for size in sizes):
        return list(sizes)
    known: Any = 1
    for size in sizes:
        known = known * abs(size)
    missing = count // max_int(known, 1)
    return [select(s == -1, missing, s) if u else s for s, u in zip(sizes, unsure, strict=True)]


@define_only("reshape", "_unsafe_view")
def reshape(input: Tensor, shape: Integers) -> Tensor:
    return prims.reshape(input, _resolved(shape, input.numel()))


@define_only("view")
def view(input: Tensor, size: Integers) -> Tensor:
    return require_view(input, reshape(input, size))


@define_only("view")
def view_as_dtype(input: Tensor, dtype: DType) -> Tensor:
    return bits.viewed_as(detach(input), dtype)


@define_only("reshape_as")
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return prims.reshape(input, other.shape)


@define_only("view_as")
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return require_view(input, reshape_as(input, other))


@define_only("flatten")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = axis_of(input, start_dim), axis_of(input, end_dim)
    require(first <= last, "flatten() has invalid args: start_dim cannot come after end_dim")
    return prims.flatten(input, first, last)


@define_only("ravel")
def ravel(input: Tensor) -> Tensor:
    return prims.flatten(prims.contiguous(input))


@define_only("unflatten")
def unflatten(input: Tensor, dim: int, sizes: IntegerList) -> Tensor:
    axis, parts = prims.axis_in(dim, input.ndim), list(sizes)
    require(bool(parts), "unflatten: sizes must be non-empty")
    size = input.shape[axis]
    for place, part in enumerate(parts):
        if same_int(part, -1):
            known = size_product(prims.checked_sizes(replaced(parts, place), RuntimeError))
            require(known != 0, "cannot infer a size beside one that is 0")
            parts[place] = size // known
    parts = prims.checked_sizes(parts, RuntimeError)
    require(size_product(parts) == size, "the sizes do not multiply up to {}", size)
    return prims.regroup(input, replaced(input.shape, axis, *parts))


@define_only("unsqueeze")
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return prims.unsqueeze(input, dim)


def _squeezed(x: Tensor, axes: Sequence[int]) -> Any:
    """A size that is 1 only at run time makes the rank, and so the result, a union."""
    if not axes:
        return x
    *rest, axis = axes
    return either(
        x.shape[axis] == 1, lambda: _squeezed(at(x, axis, 0), rest), lambda: _squeezed(x, rest)
    )


@define_only("squeeze")
def squeeze(input: Tensor, dim: Dims | None = None) -> Any:
    return input if dim == [] else _squeezed(input, sorted(axes_of(input, dim)))


@define_only("permute")
def permute(input: Tensor, dims: Dims) -> Tensor:
    return prims.permute(input, dims)


@define_only("transpose", "swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = axis_of(input, dim0), axis_of(input, dim1)
    return swap_axes(input, first, second) if input.ndim else input


@define_only("swapaxes")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


attribute(torch.Tensor, "T")(lambda x: reversed_axes(x) if x.ndim > 1 else another(x))


@define_only("t")
def t(input: Tensor) -> Tensor:
    require_rank(input, 0, 1, 2)
    return reversed_axes(input)


@attribute(torch.Tensor, "mT")
def matrix_transpose(input: Tensor) -> Tensor:
    require(input.ndim != 1, "only matrices and batches of them can be transposed so")
    return transpose(input, -2, -1) if input.ndim else input


@define_only("movedim", "moveaxis")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    require(len(source) == len(destination), "source and destination must be equally long")
    moved = axes_of(input, source) if source else []
    places = axes_of(input, destination) if source else []
    return arranging.move_axes(input, moved, places)


@define_only("expand", "broadcast_to")
def expand(input: Tensor, size: Integers, *, implicit: bool = False) -> Tensor:
    require(len(size) >= input.ndim, "expand needs a size for each of {} dimensions", input.ndim)
    new = len(size) - input.ndim
    kept = [select(s == -1, old, s) for s, old in zip(size[new:], input.shape, strict=True)]
    return prims.expand(input, [*size[:new], *kept])


@define_only("expand_as")
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return prims.expand(input, other.shape)


@define_only("broadcast_tensors")
def broadcast_tensors(tensors: Tensors) -> tuple[Tensor, ...]:
    shape = broadcast_shapes([tensor.shape for tensor in tensors], RuntimeError)
    return tuple(prims.expand(tensor, shape) for tensor in tensors)


@stands_for(torch.broadcast_shapes)
def _broadcast_shapes(*shapes: Integers) -> Size:
    checked = [prims.checked_sizes(shape, RuntimeError) for shape in shapes]
    return Size(broadcast_shapes(checked, RuntimeError))


@define_only("select")
def select_view(input: Tensor, dim: int, index: Integer) -> Tensor:
    return prims.select(input, dim, index)


@define_only("narrow")
def narrow(input: Tensor, dim: int, start: Integer, length: Integer) -> Tensor:
    require(input.ndim > 0, "narrow() cannot be applied to a 0-dim tensor")
    size = input.shape[axis_of(input, dim)]
    require(length >= 0, "narrow(): length must be non-negative")
    check((start >= -size) & (start <= size), IndexError, "the start {} is out of range", start)
    start = assume(select(start < 0, start + size, start), 0, bounds(size)[1])
    require(length <= size - start, "start {} + length {} exceeds the size", start, length)
    return prims.narrow(input, dim, start, assume(length, 0))


@define_only("slice")
def slice_view(
    input: Tensor,
    dim: int = 0,
    start: Integer | None = None,
    end: Integer | None = None,
    step: Integer = 1,
) -> Tensor:
    require(step > 0, "slice step must be positive")
    return prims.slice_axis(input, dim, slice(start, end, step))


@define_only("unfold")
def unfold(input: Tensor, dimension: int, size: Integer, step: Integer) -> Tensor:
    windows = prims.window(at_least_vector(input), dimension, size, step)
    return windows if input.ndim else at(windows, 0, 0)


@define_only("diagonal")
def diagonal(input: Tensor, offset: Integer = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return arranging.diagonal(input, offset, dim1, dim2)


@define_only("linalg_diagonal")
def _last_diagonal(A: Tensor, *, offset: Integer = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(A, offset, dim1, dim2)


def at_least(x: Tensor, rank: int) -> Tensor:
    """`torch.atleast_2d` and its kin."""
    if rank == 3 and 0 < x.ndim < 3:
        return spread(x, 2 - x.ndim, 1)
    return spread(x, max(rank - x.ndim, 0))


def _define_at_least(rank: int) -> None:
    @implements(getattr(torch, f"atleast_{rank}d"))
    def apply(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        if isinstance(given, Tensor):
            return at_least(read_tensor(given), rank)
        return tuple(at_least(read_tensor(tensor), rank) for tensor in given)


for _rank in (1, 2, 3):
    _define_at_least(_rank)


@from_source
def _run_time_pieces(count: int, piece: Callable[[Any], Tensor]) -> Any:
    return tuple([piece(index) for index in range(count)])


def _pieces(count: Any, piece: Callable[[Any], Tensor]) -> Any:
    if isinstance(count, int) and count <= _MOST_FIXED_PIECES:
        return tuple(map(piece, range(count)))
    return _run_time_pieces(count, piece)


@define_only("unbind")
def unbind(input: Tensor, dim: int = 0) -> Any:
    axis = prims.axis_in(dim, input.ndim)
    return _pieces(input.shape[axis], lambda index: at(input, axis, index))


def _size_to_split(x: Tensor, dim: int) -> Any:
    require(x.ndim > 0, "a 0-d tensor cannot be split")
    return x.shape[axis_of(x, dim)]


def _runs(x: Tensor, dim: int, width: Any, count: Any) -> Any:
    size = _size_to_split(x, dim)
    is_even = (width * count == size) is True

    def run(index: Any) -> Tensor:
        start = index * width
        return prims.narrow(x, dim, start, width if is_even else min_int(width, size - start))

    return _pieces(count, run)


@define_only("split", "unsafe_split")
def split(input: Tensor, split_size: Integer, dim: int = 0) -> Any:
    size = _size_to_split(input, dim)
    valid = (split_size > 0) | ((split_size == 0) & (size == 0))
    require(valid, "cannot split a size of {} by {}", size, split_size)
    width = assume(split_size, 0)
    if (count := exact_quotient(size, width)) is None:
        count = (size - 1) // max_int(width, 1) + 1
    return _runs(input, dim, width, max_int(count, 1))


@from_source
def _split_by_list(x: Any, sizes: list[int], dim: int) -> Any:
    start, pieces = 0, []
    for size in sizes:
        pieces.append(x.narrow(dim, start, size))
        start += size
    if start != x.shape[dim]:
        raise RuntimeError("the split sizes must sum to the size of the dimension")
    return tuple(pieces)


@define_only("split", "split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0) -> Any:
    size = _size_to_split(input, dim)
    if not isinstance(split_sizes, list | tuple):
        return _split_by_list(input, split_sizes, dim)
    widths = prims.checked_sizes([read_integer(width) for width in split_sizes], RuntimeError)
    *starts, end = itertools.accumulate(widths, initial=0)
    require(end == size, "the split sizes sum to {}, but the size is {}", end, size)
    return tuple(prims.narrow(input, dim, *run) for run in zip(starts, widths, strict=True))


@implements(torch.split)
def _split_function(tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    return OPERATORS["split"](tensor, split_size_or_sections, dim)


@define_only("chunk", "unsafe_chunk")
def chunk(input: Tensor, chunks: Integer, dim: int = 0) -> Any:
    size = _size_to_split(input, dim)
    require(chunks > 0, "chunk expects `chunks` to be greater than 0")
    if (width := exact_quotient(size, chunks)) is not None:
        return _runs(input, dim, width, chunks)
    width = (size + chunks - 1) // chunks
    return _runs(input, dim, width, select(size == 0, chunks, (size - 1) // max_int(width, 1) + 1))


def _split_in_sections(x: Tensor, sections: Any, dim: int) -> Any:
    require(sections > 0, "number of sections must be larger than 0")
    size = _size_to_split(x, dim)
    width, longer = size // sections, size % sections

    def section(index: Any) -> Tensor:
        start = index * width + min_int(index, longer)
        return prims.narrow(x, dim, start, width + select(index < longer, 1, 0))

    return _pieces(sections, section)


@from_source
def _split_at(x: Any, places: Any, dim: int) -> Any:
    start, pieces = 0, []
    for place in places:
        pieces.append(slice_view(x, dim, start, int(place)))
        start = int(place)
    pieces.append(slice_view(x, dim, start))
    return tuple(pieces)


def _counts_sections(value: Any) -> bool:
    return is_int(value) or (isinstance(value, Tensor) and not value.ndim)


@define_only("tensor_split")
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> Any:
    if _counts_sections(indices_or_sections):
        return _split_in_sections(input, read_integer(indices_or_sections), dim)
    if not isinstance(indices_or_sections, list | tuple):
        return _split_at(input, indices_or_sections, dim)
    ends = [None, *map(read_integer, indices_or_sections), None]
    return tuple(slice_view(input, dim, *span) for span in itertools.pairwise(ends))


def _define_even_split(name: str, least_rank: int, dim: int) -> None:
    @define_only(name)
    def apply(input: Tensor, indices_or_sections: Any) -> Any:
        require(input.ndim >= least_rank, f"{name} needs at least {least_rank} dimensions")
        axis = min(dim, input.ndim - 1)
        if _counts_sections(indices_or_sections):
            sections = read_integer(indices_or_sections)
            is_even = (sections > 0) & (input.shape[axis] % max_int(sections, 1) == 0)
            require(is_even, "the size is not divisible by {}", sections)
        return tensor_split(input, indices_or_sections, axis)


_define_even_split("vsplit", 2, 0)
_define_even_split("hsplit", 1, 1)
_define_even_split("dsplit", 3, 2)


def _define_copy(name: str) -> None:
    @define_only(f"{name}_copy")
    def apply(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return prims.copy(OPERATORS[name](input, *args, **kwargs))


for _name in ("diagonal", "expand", "narrow", "permute", "select", "slice", "unfold"):
    _define_copy(_name)


@define_only("view_copy")
def view_copy(input: Tensor, size: Integers) -> Tensor:
    return prims.copy(reshape(input, size))


@define_only("view_copy")
def view_copy_as_dtype(input: Tensor, dtype: DType) -> Tensor:
    return prims.copy(view_as_dtype(input, dtype))


@from_source
def _copies(pieces: Any) -> Any:
    return tuple([prims.copy(piece) for piece in pieces])


def _define_copies(name: str) -> None:
    @define_only(f"{name}_copy")
    def apply(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return _copies(OPERATORS[name](input, *args, **kwargs))


for _name in ("split", "split_with_sizes", "unbind"):
    _define_copies(_name)


def _refuse(names: Sequence[str], what: str, hint: str) -> None:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise unsupported(what, hint)

    method(torch.Tensor, *names)(refuse)


_refuse(
    ["data_ptr", "untyped_storage", "storage", "set_"],
    "working with a tensor's storage",
    "Use slices, unfold, expand or as_strided.",
)
