"""What structured arrays and arrays of times share: making, indexing and rearranging them."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls import folding, stand_ins
from tensorscript.frontend.core.objects import compounds, unmodelled
from tensorscript.frontend.core.objects.compounds import COMPOUNDS, Compound, CompoundArray, Record
from tensorscript.frontend.lib.algorithms import building
from tensorscript.frontend.lib.algorithms.basics import as_index, spread
from tensorscript.frontend.lib.numpy.arguments import as_array, ints_of
from tensorscript.frontend.lib.numpy.compound import units
from tensorscript.frontend.lib.numpy.registration import as_result
from tensorscript.frontend.staging import prims, registry
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import NoOverload, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Int
from tensorscript.frontend.staging.registry import attribute, call, for_compounds, from_source
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.compound_arrays import is_compound_dtype

SCALARS = (np.void, np.datetime64, np.timedelta64)


def for_all(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`for_compounds`, for methods that the scalars have too."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        registry.method(SCALARS, *names)(function)
        return for_compounds(*names)(function)

    return register


def times(counts: Tensor, dtype: np.dtype[Any]) -> Compound:
    """An array of times, or a scalar if the counts are one."""
    return COMPOUNDS[dtype.type if counts.kind == "scalar" else np.ndarray](dtype, (counts,))


def _own_ranks(dtype: np.dtype[Any]) -> list[int]:
    """For each column, how many axes it has beyond the array's."""
    return [dtype[name].ndim for name in dtype.names] if dtype.names else [0]


def each_column(x: Compound, change: Callable[[Tensor, int], Tensor], extra: int = 0) -> Compound:
    """The array of `change(column, rank)`, where `rank` counts the axes of the field itself."""
    ranks = (rank + extra for rank in _own_ranks(x.dtype))
    columns = (
        each_column(it, change, rank) if isinstance(it, Compound) else change(it, rank)
        for it, rank in zip(x.columns, ranks, strict=True)
    )
    return CompoundArray(x.dtype, tuple(columns))


def as_scalar(x: Compound) -> Compound:
    """The scalar for an array of rank 0. Any other is left as it is."""
    if x.ndim:
        return x
    return times(as_result(x.counts), x.dtype) if x.is_time else Record(x.dtype, x.columns)


def _new(shape: Any, dtype: np.dtype[Any], number: int = 0) -> Any:
    sizes = [*ints_of(shape), *dtype.shape]
    if not is_compound_dtype(dtype := dtype.base):
        return prims.full(sizes, number, dtype.name, "array")
    fields = [dtype[name] for name in dtype.names] if dtype.names else [np.dtype("int64")]
    return CompoundArray(dtype, tuple(_new(sizes, field, number) for field in fields))


def _register_filled(number: int, *names: str) -> None:
    for_compounds(*names)(lambda shape, dtype, order="C": _new(shape, np.dtype(dtype), number))

    @for_compounds(*(f"{name}_like" for name in names))
    def like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
        wanted = np.dtype(a.dtype if dtype is None else dtype)
        return _new(call(np.shape, a) if shape is None else shape, wanted, number)


_register_filled(0, "zeros", "empty")
_register_filled(1, "ones")


@for_compounds("full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    made = _new(shape, np.dtype(fill_value.dtype if dtype is None else dtype))
    assign(made, ..., fill_value)
    return made


def counts_in(value: Any, dtype: np.dtype[Any]) -> Tensor:
    """Times, numbers or constant text as counts of the dtype's unit."""
    if isinstance(value, Compound) and value.is_time:
        is_same_kind = value.dtype.kind == dtype.kind
        return units.converted(value.counts, value.dtype, dtype) if is_same_kind else value.counts
    known = folding.fold(np.array, [stand_ins.from_library(value), dtype], {})
    if isinstance(known, Compound):
        return known.counts
    if isinstance(value, list | tuple) and value:
        return building.stack([counts_in(item, dtype) for item in value], 0)
    if (numbers := as_array(value)).dtype not in INEXACT:
        return prims.cast(numbers, "int64")
    return prims.where(abs(numbers) < 2.0**63, prims.cast(numbers, "int64"), units.NOT_A_TIME)


def _dtype_in(data: Any) -> np.dtype[Any]:
    if isinstance(data, list | tuple):
        return np.result_type(*map(_dtype_in, data))
    if not isinstance(data, Compound):
        raise NoOverload("it mixes structured values or times with others")
    return data.dtype


@from_source
def _from_rows(rows: Any, dtype: Any) -> Any:
    made = np.zeros(len(rows), dtype)
    for position, row in enumerate(rows):
        made[position] = row
    return made


@for_compounds("array")
def _array(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    if not isinstance(object, Compound):
        known = folding.fold(np.array, [stand_ins.from_library(object), dtype], {})
        if known is not MISSING:
            return known
    wanted = _dtype_in(object) if dtype is None else np.dtype(dtype)
    if isinstance(object, Compound | Tensor):
        return astype(object, wanted, copy=bool(copy), as_array=True)
    if wanted.names is None and not isinstance(object, RunTimeList):
        return CompoundArray(wanted, (prims.copy(counts_in(object, wanted)),))
    return _full((), object, wanted) if isinstance(object, tuple) else _from_rows(object, wanted)


for_compounds("asarray", "asanyarray")(lambda a, dtype=None: _array(a, dtype, copy=False))


@for_all("astype")
def astype(x: Any, dtype: Any, *, copy: Any = True, as_array: bool = False) -> Any:
    wanted = np.dtype(dtype)
    is_scalar = not isinstance(x, CompoundArray) and getattr(x, "kind", "scalar") == "scalar"
    if isinstance(x, Compound) and x.is_time and not is_compound_dtype(wanted):
        return call(np.array if as_array else np.astype, x.counts, wanted)
    if wanted.names is None and isinstance(x, Compound) and not x.is_time:
        raise NoOverload("a structured array converts only to another")
    if (
        wanted.names is None
        and isinstance(x, Compound)
        and np.datetime_data(wanted)[0] == "generic"
    ):
        wanted = np.dtype(wanted.char + x.dtype.str[2:])
    if isinstance(x, CompoundArray) and x.dtype == wanted and not copy:
        return x
    made = _full(x.shape, x, wanted)
    return as_scalar(made) if is_scalar and not as_array else made


for_all("copy", "__copy__")(lambda x: astype(x, x.dtype))


@for_all("view")
def _view(x: Any, dtype: Any) -> Any:
    wanted = np.dtype(dtype)
    if wanted.names or not (isinstance(x, Tensor) or x.is_time):
        raise NoOverload("the memory of a structured array cannot be viewed as another dtype")
    numbers = x if isinstance(x, Tensor) else x.counts
    view = np.ndarray.view if numbers.kind == "array" else np.dtype(numbers.dtype).type.view
    if is_compound_dtype(wanted):
        return times(call(view, numbers, "int64"), wanted)
    return call(view, numbers, wanted)


def _field(x: Compound, key: Any) -> Any:
    """The column that a key names, if it names one."""
    names = x.dtype.names or ()
    if isinstance(key, str) and names:
        if key not in names:
            raise Raises(ValueError, "no field of name {}", key)
        return x.columns[names.index(key)]
    if isinstance(key, list) and any(isinstance(item, str) for item in key):
        raise CompileError("a view of several fields is not supported", "Take one at a time.")
    if isinstance(x, Record) and isinstance(key, int | Int | Tensor):
        return call(operator.getitem, x.columns, as_index(key))
    return None


def _for_column(index: Any, rank: int) -> tuple[Any, ...]:
    """An index that leaves a field's own axes whole, and makes no scalar."""
    entries = index if isinstance(index, tuple) else (index,)
    has_rest = any(entry is ... for entry in entries)
    return (*entries, *(() if has_rest else (...,)), *[slice(None)] * rank)


@for_all("__getitem__")
def _get_item(x: Any, index: Any) -> Any:
    if not isinstance(x, Compound):
        raise Raises(IndexError, "arrays used as indices must be of integer (or boolean) type")
    if (column := _field(x, index)) is not None:
        if not isinstance(x, Record):
            return column
        return as_scalar(column) if isinstance(column, Compound) else as_result(column)
    found = each_column(x, lambda it, rank: call(operator.getitem, it, _for_column(index, rank)))
    entries = index if isinstance(index, tuple) else (index,)
    return found if any(entry is ... for entry in entries) else as_scalar(found)


@for_all("__setitem__")
def assign(x: Any, index: Any, value: Any, extra: int = 0) -> None:
    if not isinstance(x, Compound):
        numbers = value.counts if isinstance(value, Compound) and value.is_time else value
        if isinstance(numbers, Compound):
            raise NoOverload("a structured value goes only into a structured array")
        call(operator.setitem, x, _for_column(index, extra), numbers)
    elif (column := _field(x, index)) is not None:
        assign(column, ..., value)
    elif x.is_time:
        assign(x.counts, index, counts_in(value, x.dtype), extra)
    else:
        value = _array(value, x.dtype) if isinstance(value, list | RunTimeList) else value
        is_record = isinstance(value, Compound) and not value.is_time
        parts = value.columns if is_record else value if isinstance(value, tuple) else None
        if parts is not None and len(parts) != len(x.columns):
            error = TypeError if is_record else ValueError
            raise Raises(error, "cannot assign {} fields to {}", len(parts), len(x.columns))
        for place, (column, rank) in enumerate(zip(x.columns, _own_ranks(x.dtype), strict=True)):
            part = value if parts is None else parts[place]
            is_spread = parts is None and isinstance(part, Tensor)
            assign(column, index, spread(part, after=rank) if is_spread else part, rank + extra)


for_compounds("fill")(lambda x, value: assign(x, ..., value))


@for_all("__len__")
def _length(x: Compound) -> Any:
    if isinstance(x, Record):
        return len(x.columns)
    if not x.ndim:
        raise Raises(TypeError, "len() of unsized object")
    return x.shape[0]


@registry.method((compounds.ndarray, np.void), "__iter__")
@for_compounds("__iter__")
@from_source
def _iterate(x: Any) -> Iterator[Any]:
    for position in range(len(x)):
        yield x[position]


def _register_view(*names: str) -> None:
    @for_compounds(*names)
    def view(x: Compound, /, *args: Any, **kwargs: Any) -> Compound:
        def change(column: Tensor, rank: int) -> Any:
            if rank:
                raise NoOverload("a field is an array")
            function = getattr(np.ndarray, names[0], None) or getattr(np, names[0])
            return call(function, call(np.asarray, column), *args, **kwargs)

        return each_column(x, change)


for _name in ("reshape", "ravel", "flatten", "transpose", "swapaxes", "flip", "expand_dims"):
    _register_view(_name)
for _name in ("atleast_1d", "atleast_2d", "broadcast_to", "moveaxis", "squeeze"):
    _register_view(_name)


def _register_copy(name: str, places: slice) -> None:
    """A function that only moves elements is applied to their positions in one long array."""

    @for_compounds(name)
    def move(*args: Any, **kwargs: Any) -> Any:
        dtype = _dtype_in(args[places])
        found: list[Compound] = []

        def positions(x: Any) -> Any:
            if not isinstance(x, Compound):
                return [*map(positions, x)]
            start = sum(it.numel() for it in found)
            found.append(astype(x, dtype, copy=False))
            return prims.regroup(prims.iota(x.numel()) + start, x.shape)

        given = list(args)
        given[places] = positions(args[places])
        return as_scalar(taken(found, as_array(call(getattr(np, name), *given, **kwargs))))


def taken(arrays: list[Compound], positions: Tensor) -> Compound:
    """The elements at these positions, if the arrays were flattened and joined."""
    pool = _new(sum(x.numel() for x in arrays), arrays[0].dtype)
    start = 0
    for x in arrays:
        flat = each_column(x, _flattened)
        assign(pool, slice(start, start := start + x.numel()), flat)
    return each_column(pool, lambda it, _: prims.gather(it, [positions], checked=False))


def _flattened(column: Tensor, rank: int) -> Tensor:
    return prims.flatten(prims.unsqueeze(column, 0), 0, column.ndim - rank)


for _name in ("concatenate", "stack", "hstack", "vstack", "take", "roll", "repeat", "tile"):
    _register_copy(_name, slice(0, 1))
_register_copy("delete", slice(0, 1))
_register_copy("append", slice(0, 2))
_register_copy("insert", slice(0, 3, 2))
_register_copy("where", slice(1, 3))

for_compounds("shape")(lambda a: a.shape)
for_compounds("ndim")(lambda a: a.ndim)
for_compounds("size")(lambda a: a.numel())
for_compounds("isscalar")(
    lambda element: isinstance(element, Compound) and not isinstance(element, CompoundArray)
)


def _refusing(name: str) -> Callable[[Any], Any]:
    def refuse(x: Any) -> Any:
        raise unmodelled.refusal(x, name)

    return refuse


_OWNERS = (compounds.ndarray, *SCALARS)
for _name in ("real", "imag", "flat", "flags", "strides", "mT", "device"):
    attribute(compounds.ndarray, _name)(_refusing(_name))
attribute(_OWNERS, "dtype")(lambda x: x.dtype)
attribute(_OWNERS, "shape")(lambda x: x.shape)
attribute(_OWNERS, "ndim")(lambda x: x.ndim)
attribute(_OWNERS, "size")(lambda x: x.numel())
attribute(_OWNERS, "itemsize")(lambda x: x.dtype.itemsize)
attribute(_OWNERS, "nbytes")(lambda x: x.numel() * x.dtype.itemsize)
attribute(compounds.ndarray, "T")(lambda x: call(np.transpose, x))
