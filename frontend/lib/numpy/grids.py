"""Grids of coordinates, the objects that build arrays by indexing, and iteration over elements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.core.state.values import Bundle
from tensorscript.frontend.lib.algorithms import building, indexing
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.algorithms.indexing import unravel
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    common_dtype,
    dtype_name,
    ints_of,
    option,
    require_rank,
)
from tensorscript.frontend.lib.numpy.creation import arange, linspace
from tensorscript.frontend.lib.numpy.joining import concatenate
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import arranges
from tensorscript.frontend.lib.numpy.selection import put, store_before_bad_flat_index
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import Number, is_number, max_int
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError, UnsupportedLimitError


def _open_grid(vectors: Sequence[Tensor]) -> list[Tensor]:
    """Each vector along an axis of its own."""
    return [spread(x, axis, len(vectors) - 1 - axis) for axis, x in enumerate(vectors)]


def _dense_grid(vectors: Sequence[Tensor]) -> list[Tensor]:
    return [prims.expand(x, [each.shape[0] for each in vectors]) for x in _open_grid(vectors)]


@arranges(np.meshgrid)
def _meshgrid(*xi: Tensor, sparse: Any = False, indexing: Any = "xy") -> tuple[Tensor, ...]:
    def in_order(items: list[Tensor]) -> list[Tensor]:
        is_swapped = option(indexing, "indexing", ("xy", "ij")) == "xy"
        return [*items[:2][::-1], *items[2:]] if is_swapped else items

    vectors = in_order([prims.flatten(x) for x in xi])
    return tuple(map(prims.copy, in_order((_open_grid if sparse else _dense_grid)(vectors))))


def _cross_index(given: Any) -> Tensor:
    """An empty list has no integers to show that it is an index. An array keeps its dtype."""
    x = as_array(given)
    if isinstance(given, Tensor) or x.dtype not in INEXACT:
        return x
    if (x.numel() == 0) is True:
        return prims.cast(x, "int64")
    check(x.numel() > 0, UnsupportedLimitError, "an empty list changes the dtype. Pass an array.")
    return x


@arranges(np.ix_)
def _ix(*args: Any) -> tuple[Tensor, ...]:
    vectors = list(map(_cross_index, args))
    for x in vectors:
        require_rank(x, (1,), "a cross index")
    return tuple(_open_grid([prims.nonzero(x) if x.dtype == "bool" else x for x in vectors]))


@arranges(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    name = dtype_name(dtype, "int64" if sparse else "float64")
    vectors = [prims.cast(prims.iota(size), name) for size in ints_of(dimensions)]
    return tuple(_open_grid(vectors)) if sparse else building.stack(_dense_grid(vectors), 0)


def _spanned(span: slice) -> Any:
    """An imaginary step is the number of points."""
    if isinstance(span.step, complex):
        return linspace(0 if span.start is None else span.start, span.stop, int(abs(span.step)))
    return arange(0 if span.start is None else span.start, span.stop, span.step)


@from_source
def _grid_steps(start: Any, stop: Any, step: Any) -> tuple[Any, Any]:
    """The number of points and the gap between them, in the arithmetic of the bounds' own types."""
    if isinstance(step, complex):
        count = int(abs(step))
        return count, (stop - start) / float(count - 1) if count != 1 else 1
    return math.ceil((stop - start) / step), step


@method((type(np.mgrid), type(np.ogrid)), "__getitem__")
def _grid(grid: Any, key: Any) -> Any:
    if isinstance(key, slice) and not isinstance(key.step, complex):
        return _spanned(key)
    spans = [
        (0 if span.start is None else span.start, span.stop, 1 if span.step is None else span.step)
        for span in ([key] if isinstance(key, slice) else key)
    ]
    numbers = [0.0 if isinstance(n, complex) else n for span in spans for n in span]
    dtype, vectors = common_dtype(0, *numbers), []
    for start, stop, step in spans:
        count, gap = _grid_steps(start, stop, step)
        places = prims.cast(prims.iota(max_int(count, 0) if grid.sparse else count), dtype)
        vectors.append(prims.cast(apply(np.add, apply(np.multiply, places, gap), start), dtype))
    if isinstance(key, slice):
        return vectors[0]
    return tuple(_open_grid(vectors)) if grid.sparse else building.stack(_dense_grid(vectors), 0)


@method((type(np.r_), type(np.c_)), "__getitem__")
def _joined(joiner: Any, key: Any) -> Tensor:
    given = key if isinstance(key, tuple) else (key,)
    if isinstance(given[0], str):
        raise CompileError("a directive string is not supported here", "Use `np.concatenate`.")
    items = [_spanned(item) if isinstance(item, slice) else item for item in given]
    parts = [as_array(item, common_dtype(*items)) for item in items]
    return concatenate([spread(x, after=max(joiner.ndmin - x.ndim, 0)) for x in parts], joiner.axis)


@method(type(np.s_), "__getitem__")
def _index_expression(maker: Any, key: Any) -> Any:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


def _coordinates(number: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(unravel(number, shape)) if shape else ()


@from_source
def _each_position(shape: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    for number in range(math.prod(shape)):
        yield _coordinates(number, shape)


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    return _each_position(
        tuple(prims.checked_sizes(ints_of(shape[0] if len(shape) == 1 else shape), ValueError))
    )


@implements(np.ndenumerate)
@from_source
def _ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    array = np.asarray(arr)
    for position in _each_position(array.shape):
        yield position, array[position]


@dataclass(frozen=True, eq=False)
class _Flat(Bundle):
    STANDS_FOR: ClassVar[type] = np.flatiter
    base: Tensor


attribute(np.ndarray, "flat")(lambda x: _Flat(x))
attribute(np.flatiter, "base")(lambda flat: flat.base)
method(np.flatiter, "__len__")(lambda flat: flat.base.numel())


@method(np.flatiter, "__getitem__")
def _flat_item(flat: _Flat, index: Any) -> Tensor:
    found = indexing.get(prims.flatten(flat.base), index)
    return prims.copy(found) if found.ndim else found


@method(np.flatiter, "__setitem__")
def _set_flat_item(flat: _Flat, index: Any, value: Any) -> None:
    store_before_bad_flat_index(flat.base, index, value)
    places = indexing.get(prims.iota(flat.base.numel()), index)
    if places.kind == "scalar" and is_number(value):
        value = _single_item(value, flat.base.dtype)
    put(flat.base, places, value, "wrap")


@from_source
def _single_item(number: float | Number, dtype: str) -> Any:
    try:
        return np.array(number, dtype)
    except OverflowError:
        raise ValueError("Error setting single item of array.") from None


@method(np.flatiter, "__iter__")
@from_source
def _each_element(flat: Any) -> Iterator[Any]:
    for _, element in np.ndenumerate(flat.base):
        yield element
