"""Reading and writing at positions: subscripts, gathers, scatters and masks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging, indexing
from tensorscript.frontend.lib.algorithms.bad_indices import is_handled, store_rows_before_bad_index
from tensorscript.frontend.lib.algorithms.basics import maximum, over_all, positions, spread
from tensorscript.frontend.lib.algorithms.limits import require_read_in_range
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axis_of,
    choice,
    full,
    iota,
    replaced,
    require,
    with_rank_of,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define,
    define_only,
    define_update,
    stands_for,
)
from tensorscript.frontend.lib.torch.binding.dtypes import (
    combining,
    representable,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integer,
    Integers,
    Operand,
    Scalar,
    is_tensor,
)
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.lib.torch.tensor import joining, views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import FLOATS, INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import assume, is_number, max_int, select
from tensorscript.frontend.staging.tensors import Tensor

_REDUCTIONS = {"sum": "add", "prod": "mul", "mean": "add", "amax": "max", "amin": "min"}


@define_only("__getitem__")
def _get_item(x: Tensor, index: Any) -> Tensor:
    return indexing.get(x, index)


def _has_index_tensors(index: Any) -> bool:
    entries = index if isinstance(index, tuple) else (index,)
    return any(isinstance(e, list) or (isinstance(e, Tensor) and e.ndim) for e in entries)


def _put(x: Tensor, index: Any, value: Any, combine: str) -> None:
    rows = index[0] if isinstance(index, tuple) and len(index) == 1 else index
    if isinstance(rows, Tensor):
        store_rows_before_bad_index(x, rows, value, combine, IndexError, wrap=True)
    indexing.put(x, index, value, combine)


@define_only("__setitem__")
def _set_item(x: Tensor, index: Any, value: Any) -> None:
    if isinstance(value, Tensor) and value.kind == "scalar":
        value = prims.item(value)
    if is_number(value):
        representable(value, x.dtype)
    elif not is_tensor(value):
        raise Raises(TypeError, "only a tensor or a number can be assigned to a tensor")
    elif value.dtype != x.dtype and _has_index_tensors(index):
        require(value.numel() == 1, "Index put requires the source and destination dtypes match")
    _put(x, index, value, "set")


def _subscript(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@define("index", "_unsafe_index", as_method=False)
def index(input: Tensor, indices: Any) -> Tensor:
    found = indexing.get(input, _subscript(indices))
    return found if _has_index_tensors(tuple(indices)) else prims.copy(found)


@define_update("index_put", "_unsafe_index_put")
def index_put_(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    require_same_dtype(input, values)
    _put(input, _subscript(indices), values, combining(input) if accumulate else "set")
    return input


def checked_index(index: Tensor, size: Any, error: type[Exception], low: Any = 0) -> Tensor:
    require(index.dtype in ("int64", "int32"), "the index must be of dtype int32 or int64")
    index = prims.cast(index, "int64")
    prims.require_in_range(index, low, size, error)
    return index


def _places(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """An index for each axis of `x`, as `gather` and `scatter` read theirs."""
    axis, index = axis_of(x, dim), at_least_vector(index)
    if (index.numel() == 0) is True:
        return [full(index.shape, 0, "int64")] * x.ndim
    require(index.ndim == x.ndim, "the index must have as many dimensions as the tensor")
    for other, (count, size) in enumerate(zip(index.shape, x.shape, strict=True)):
        if other != axis:
            fits = (count <= size) | (index.numel() == 0)
            require(fits, "the index has the size {} where the tensor has {}", count, size)
    index = checked_index(index, x.shape[axis], RuntimeError)
    return [index if other == axis else positions(index.shape, other) for other in range(x.ndim)]


@define("gather")
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    x = at_least_vector(input)
    return with_rank_of(prims.gather(x, _places(x, dim, index), checked=False), index)


@define("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return gather(prims.flatten(input), 0, prims.flatten(indices))
    size = input.shape[axis_of(input, dim)]
    require((size > 0) | (indices.numel() == 0), "cannot take from an empty dimension")
    # PyTorch wraps every index around, however far out it is.
    return arranging.take_along_axis(input, indices % max_int(size, 1), dim, checked=False)


def _scattered_values(x: Tensor, index: Tensor, src: Any) -> Tensor:
    if not isinstance(src, Tensor):
        return binary.fill_value(src, x.dtype)
    require_same_dtype(x, src)
    if (index.numel() == 0) is True:
        return full((), 0, x.dtype)
    values, index = at_least_vector(src), at_least_vector(index)
    require(values.ndim == index.ndim, "the index must have as many dimensions as the source")
    for axis, (count, size) in enumerate(zip(index.shape, values.shape, strict=True)):
        require(count <= size, "the index has the size {} where the source has {}", count, size)
        values = prims.narrow(values, axis, 0, count)
    return values


@define_update("scatter")
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | None = None
) -> Tensor:
    combine = choice("reduce", reduce, {None: "set", "add": "add", "multiply": "mul"})
    x, values = at_least_vector(input), _scattered_values(input, index, src)
    combine = combining(x, combine)
    if x.ndim == 1:
        store_rows_before_bad_index(x, index, values, combine, RuntimeError, wrap=False)
    prims.scatter(x, _places(x, dim, index), values, 0, combine, checked=False)
    return input


@define_update("scatter")
def scatter_value_(
    input: Tensor, dim: int, index: Tensor, value: Scalar, *, reduce: str | None = None
) -> Tensor:
    return scatter_(input, dim, index, value, reduce=reduce)


@define_update("scatter_add")
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_(input, dim, index, src, reduce="add")


def _reduce_into(
    x: Tensor, places: list[Tensor], axis: int, values: Tensor, reduce: str, include_self: bool
) -> None:
    combine = combining(x, choice("reduce", reduce, _REDUCTIONS))

    def scattered(target: Tensor) -> Tensor:
        if not include_self:
            worst = -math.inf if combine == "max" else math.inf
            start = {"add": 0, "mul": 1}.get(combine, worst if x.dtype in FLOATS else values)
            prims.scatter(target, places, start, axis, checked=False)
        prims.scatter(target, places, values, axis, combine, checked=False)
        return target

    if include_self or combine not in ("max", "min") or x.dtype not in FLOATS:
        scattered(x)
    else:
        name, operands = f"scatter_{combine}_anew", [x, values, *places]
        result = named(name, operands, [axis_of(x, axis)], lambda: scattered(prims.copy(x)))
        prims.write(x, result)
    if reduce == "mean":
        counts = full(x.shape, int(include_self), x.dtype)
        prims.scatter(counts, places, 1, axis, "add", checked=False)
        counts = maximum(counts, 1)
        prims.write(x, x / counts if x.dtype in FLOATS else x // counts)


@define_update("scatter_reduce")
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    x, values = at_least_vector(input), _scattered_values(input, index, src)
    _reduce_into(x, _places(x, dim, index), 0, values, reduce, include_self)
    return input


def _index_vector(
    x: Tensor, dim: int, index: Tensor, error: type[Exception] = IndexError, *, wrap: bool = False
) -> Tensor:
    if index.ndim > 1:
        raise Raises(IndexError, "the index is supposed to be a vector")
    size = x.shape[axis_of(x, dim)]
    require_read_in_range(index, size, x.shape, error)
    return checked_index(at_least_vector(index), size, error, -size if wrap else 0)


@define("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    x = at_least_vector(input)
    # PyTorch has a kernel of its own for the second axis.
    places = _index_vector(x, dim, index, RuntimeError if axis_of(x, dim) == 1 else IndexError)
    return with_rank_of(prims.gather(x, [places], dim, checked=False), input)


def _slices(
    x: Tensor, dim: int, index: Tensor, source: Tensor, error: type[Exception] = IndexError
) -> tuple[list[Tensor], Tensor]:
    require_same_dtype(x, source)
    places = _index_vector(x, dim, index, error)
    shape = replaced(x.shape, axis_of(x, dim), places.shape[0])
    return [places], with_sizes(at_least_vector(source), shape)


@define_update("index_add")
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    x = at_least_vector(input)
    # Where it can, PyTorch calls `scatter_add`, whose errors have another class.
    is_outer = x.ndim > 1 and axis_of(x, dim) in (0, x.ndim - 1)
    is_scatter = is_outer and index.dtype == "int64" and binary.is_exactly(alpha, 1)
    error = RuntimeError if is_scatter else IndexError
    if axis_of(x, dim) == 0 and source.dtype == x.dtype and is_handled(error):
        rows = binary.scaled(source, alpha)
        store_rows_before_bad_index(x, index, rows, combining(x), error, wrap=False)
    places, values = _slices(x, dim, index, source, error)
    prims.scatter(x, places, binary.scaled(values, alpha), dim, combining(x), checked=False)
    return input


@define_update("index_copy")
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    x = at_least_vector(input)
    if axis_of(x, dim) == 0 and source.dtype == x.dtype:
        store_rows_before_bad_index(x, index, source, "set", IndexError, wrap=False)
    prims.scatter(x, *_slices(x, dim, index, source), dim, checked=False)
    return input


@define_update("index_reduce")
def index_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    x = at_least_vector(input)
    places, values = _slices(x, dim, index, source)
    _reduce_into(x, places, dim, values, reduce, include_self)
    return input


@define_update("index_fill")
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    x = at_least_vector(input)
    fill = binary.fill_value(value, x.dtype)
    if axis_of(x, dim) == 0:
        store_rows_before_bad_index(x, index, fill, "set", IndexError, wrap=True)
    places = _index_vector(x, dim, index, wrap=True)
    if isinstance(value, Tensor) and x.dtype in INEXACT:
        fill = _counted_once(fill, places, x.shape[dim], x.ndim - 1 - axis_of(x, dim))
    prims.scatter(x, [places], fill, dim, checked=False)
    return input


def _counted_once(fill: Tensor, places: Tensor, size: Any, later_axes: int) -> Tensor:
    """The value for each place. Of places that repeat, only one gives it a gradient."""
    turns, owners = iota(places.shape[0]), full([size], 0, "int64")
    prims.scatter(owners, [places], turns, checked=False)
    is_owner = prims.gather(owners, [places], checked=False) == turns
    return prims.where(spread(is_owner, after=later_axes), fill, detach(fill))


@define("take")
def take(input: Tensor, index: Tensor) -> Tensor:
    places = checked_index(index, input.numel(), IndexError, -input.numel())
    return prims.gather(prims.flatten(input), [places], checked=False)


@define_update("put")
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    require_same_dtype(input, source)
    x, count = at_least_vector(input), input.numel()
    combine = combining(x) if accumulate else "set"
    if x.ndim == 1:
        store_rows_before_bad_index(x, index, source, combine, IndexError, wrap=True)
    flat = prims.flatten(checked_index(index, count, IndexError, -count)) % count
    values = with_sizes(prims.flatten(source), flat.shape)
    places = indexing.unravel(flat, x.shape)
    prims.scatter(x, places, values, 0, combine, checked=False)
    return input


def _require_mask(mask: Tensor) -> Tensor:
    require(mask.dtype == "bool", "the mask must be a bool tensor")
    return mask


@define("masked_select")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    x, mask = views.broadcast_tensors([at_least_vector(input), _require_mask(mask)])
    return indexing.get(x, mask)


@define_only("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return masked_scatter_(prims.copy(views.broadcast_tensors([input, mask])[0]), mask, source)


@define_only("masked_scatter_")
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require_same_dtype(input, source)
    x = at_least_vector(input)
    places = indexing.true_positions(prims.expand(_require_mask(mask), x.shape))
    count = places[0].shape[0]
    require(count <= source.numel(), "the source has fewer elements than the mask has ones")
    prims.scatter(x, places, prims.narrow(prims.flatten(source), 0, 0, count), checked=False)
    return input


@define("nonzero", "argwhere")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    places = indexing.true_positions(at_least_vector(unary.truth(input)))
    if as_tuple:
        return tuple(places)
    if input.ndim > 1:
        return joining.stack(places, 1)
    return prims.narrow(prims.unsqueeze(places[0], 1), 1, 0, input.ndim)


@define("nonzero_static")
def nonzero_static(input: Tensor, *, size: Integer, fill_value: Integer = -1) -> Tensor:
    found = nonzero(input)
    return arranging.pad_constant(found, 0, 0, size - found.shape[0], (fill_value, fill_value))


@define("where")
def true_places(condition: Tensor) -> Any:
    return nonzero(condition, as_tuple=True)


@stands_for(torch.unravel_index)
def unravel_index(indices: Tensor, shape: Integers) -> tuple[Tensor, ...]:
    first, *rest = indexing.unravel(prims.cast(indices, "int64"), shape)
    return (first % shape[0], *rest)


@define("one_hot")
def one_hot(input: Tensor, num_classes: Integer = -1) -> Tensor:
    require(input.dtype == "int64", "one_hot is only applicable to index tensor of type LongTensor")
    if (num_classes == -1) is not False:
        require((num_classes != -1) | (input.numel() > 0), "cannot infer the number of classes")
        largest = assume(prims.item(maximum(over_all(input, "max"), 0)), 0)
        num_classes = select(num_classes == -1, largest + 1, num_classes)
    classes = checked_index(input, num_classes, RuntimeError)
    return prims.cast(spread(classes, after=1) == iota(num_classes), "int64")


def _define_view_scatter(name: str, view: Callable[..., Tensor]) -> None:
    @define_only(name)
    def apply(input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = prims.clone(input)
        target = view(result, *args, **kwargs)
        prims.write(target, with_sizes(src, target.shape))
        return result


for _name in ("select", "slice", "diagonal"):
    _define_view_scatter(f"{_name}_scatter", OPERATORS[_name])
