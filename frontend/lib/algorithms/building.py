"""Tensors from nested Python data, and from lists of tensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.state.values import Range
from tensorscript.frontend.lib.algorithms.basics import known_as, over_all
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.arithmetic import range_length
from tensorscript.frontend.staging.exceptions import Misfit, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import is_bool, is_float, is_number, same_int, to_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex, scalar
from tensorscript.frontend.staging.wide import Long, narrowed
from tensorscript.ir.dtypes import INT_MAX, INTEGERS, Kind, numpy_dtype
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs

Parts = Sequence[Tensor] | RunTimeList
SEQUENCES = (list, tuple, range, Range, RunTimeList)


def _not_numbers(found: object) -> CompileError:
    return Misfit(
        f"a tensor cannot be made from {found}",
        "Use bools, ints, floats, tensors, or lists and tuples of them.",
    )


def _fields(spec: specs.Spec) -> tuple[specs.Spec, ...] | None:
    """The items of a tuple or list of fixed length."""
    if isinstance(spec, specs.Record) and spec.container == "list":
        return spec.fields
    return spec.items if isinstance(spec, specs.Tuple) and spec != specs.LONG else None


def spec_types(spec: specs.Spec) -> Iterator[str]:
    if isinstance(spec, specs.Number):
        yield spec.name
    elif spec == specs.LONG:
        yield "int"
    elif (tensor := specs.as_one_tensor(spec)) is not None:
        yield tensor.dtype
    elif isinstance(spec, specs.Constant):
        yield from element_types(spec.value)
    elif isinstance(spec, specs.List | specs.Cell):
        yield from spec_types(spec.item)
    elif spec == specs.COMPLEX:
        yield "complex"
    elif not isinstance(spec, specs.Never):
        inner = spec.options if isinstance(spec, specs.Union) else _fields(spec)
        if inner is None:
            raise _not_numbers(spec)
        for part in inner:
            yield from spec_types(part)


def element_types(data: Any) -> set[str]:
    """What nested data holds: dtypes, and "bool", "int", "float" or "complex" for numbers."""
    if isinstance(data, Tensor):
        return {data.dtype}
    if is_number(data):
        return {"bool" if is_bool(data) else "float" if is_float(data) else "int"}
    if isinstance(data, RunTimeList):
        return set(spec_types(data.item))
    if isinstance(data, range | Range):
        return {"int"}
    if is_complex(data):
        return {"complex"}
    if isinstance(data, list | tuple):
        return set().union(*map(element_types, data))
    raise _not_numbers(f"a value of type {type(data).__name__}")


def static_value(data: Any) -> Any:
    """Nested data as plain Python, or None if any of it comes at run time."""
    if isinstance(data, Tensor):
        return data.known
    if isinstance(data, list | tuple):
        items = [static_value(item) for item in data]
        return None if any(item is None for item in items) else items
    return data if isinstance(data, int | float | complex) else None


def _constant(values: Any, dtype: str, kind: Kind) -> Tensor:
    try:
        with np.errstate(all="ignore"):
            table = np.array(values, numpy_dtype(dtype))
    except (OverflowError, TypeError, ValueError) as error:
        raise Raises(type(error), "{}", str(error)) from None
    return prims.constant(table, kind)


def _storable(number: Any, dtype: str, kind: Kind) -> Any:
    """NumPy refuses a Python number that an integer dtype cannot hold."""
    if kind == "torch" or dtype not in INTEGERS:
        return number
    whole, limits = to_int(number), np.iinfo(dtype)
    if isinstance(whole, int):
        fits, shown = limits.min <= whole <= limits.max, str(whole)
        check(fits, OverflowError, f"Python integer {shown} out of bounds for {dtype}")
        return whole
    if isinstance(whole, Long) and dtype == "uint64":
        check(whole >= 0, OverflowError, "Python integer out of bounds for uint64")
        return whole.bits()
    whole = narrowed(whole)
    fits = (whole >= limits.min) & (whole <= min(limits.max, INT_MAX))
    check(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", whole)
    return whole


def _from_numbers(numbers: RunTimeList, dtype: str, kind: Kind) -> Tensor:
    if kind == "torch" or dtype not in INTEGERS or (numbers.item, dtype) == (specs.INT, "int64"):
        return prims.from_list(numbers, dtype, kind)
    wide = prims.from_list(numbers, "float64" if numbers.item == specs.FLOAT else "int64", kind)
    is_empty = scalar(wide.shape[0] == 0, "bool")
    for extreme in "min", "max":
        _storable(prims.item(prims.where(is_empty, 0, over_all(wide, extreme))), dtype, kind)
    return prims.cast(wide, dtype)


def counted(start: Any, stop: Any, step: Any, kind: Kind) -> Tensor:
    """The items of a `range`, as int64."""
    items = prims.iota(range_length(start, stop, step), kind)
    items = items if same_int(step, 1) else items * step
    return items if same_int(start, 0) else items + start


def from_data(data: Any, dtype: str, kind: Kind) -> Tensor:
    """A new tensor from a number, a tensor, or nested sequences of them.

    An empty run-time list keeps the rank that its items would give. See `from_data_or_empty`.
    """
    if is_number(data):
        return scalar(_storable(data, dtype, kind), dtype, kind)
    if isinstance(data, Tensor):
        converted = prims.coerce(data, dtype)
        return (prims.copy(data) if converted is data else converted).as_kind(kind)
    if is_complex(data):
        return scalar(data, dtype, kind)
    if isinstance(data, RunTimeList):
        return _from_run_time_list(data, dtype, kind)
    if isinstance(data, range | Range):
        return prims.cast(counted(data.start, data.stop, data.step, kind), dtype)
    element_types(data)
    if (values := static_value(data)) is not None:
        return _constant(values, dtype, kind)
    if all(map(is_number, data)):
        numbers = [_storable(number, dtype, kind) for number in data]
        return prims.concat([prims.full([1], number, dtype, kind) for number in numbers], 0)
    return _stack([_as_item(item, dtype, kind) for item in data], 0, ValueError)


def from_data_or_empty(
    data: Any, dtype: str, kind: Kind, empty_dtype: str, then: Callable[[Tensor], Any] = lambda x: x
) -> Any:
    """`then(from_data(...))`, where an empty run-time list is a vector of `empty_dtype`.

    The result may be a union, so return it as it is.
    """
    length: Any = 1
    if isinstance(data, range | Range):
        length = range_length(data.start, data.stop, data.step)
    elif isinstance(data, RunTimeList) and not (dtype == empty_dtype and _holds_numbers(data.item)):
        length = data.length()
    return either(
        length > 0,
        lambda: then(from_data(data, dtype, kind)),
        lambda: then(prims.full([0], 0, empty_dtype, kind)),
    )


def _holds_numbers(item: specs.Spec) -> bool:
    if isinstance(item, specs.Union):
        return all(map(_holds_numbers, item.options))
    if (tensor := specs.as_one_tensor(item)) is not None:
        return not tensor.dims
    plain = specs.Number | specs.Complex | specs.Never | specs.Constant
    return isinstance(item, plain) or item == specs.LONG


def _as_tensor(data: Any, dtype: str, kind: Kind) -> Tensor:
    if isinstance(data, Tensor):
        return prims.coerce(data, dtype).as_kind(kind)
    return from_data(data, dtype, kind)


@from_source
def _each_as_tensor(items: Any, dtype: str, kind: Kind) -> Any:
    return [_as_tensor(item, dtype, kind) for item in items]


def _as_item(data: Any, dtype: str, kind: Kind) -> Tensor:
    """To PyTorch, one of its tensors inside a sequence is a number, whatever its rank."""
    if isinstance(data, Tensor) and kind == data.kind == "torch":
        check(data.numel() == 1, ValueError, "only one element tensors can be converted to numbers")
        data = prims.regroup(data, [])
    return _as_tensor(data, dtype, kind)


@from_source
def _each_as_item(items: Any, dtype: str, kind: Kind) -> Any:
    return [_as_item(item, dtype, kind) for item in items]


def _from_run_time_list(items: RunTimeList, dtype: str, kind: Kind) -> Tensor:
    item = items.item
    if isinstance(item, specs.Never):
        return prims.full([0], 0, dtype, kind)
    if isinstance(item, specs.Number):
        return _from_numbers(items, dtype, kind)
    fields = _fields(item)
    if fields and all(isinstance(field, specs.Number) for field in fields):
        pairs = zip(fields, items.columns, strict=False)
        vectors = [_from_numbers(RunTimeList(specs.List(f), (c,)), dtype, kind) for f, c in pairs]
        return stack([known_as(vector, vectors[0].shape) for vector in vectors], 1)
    if kind == "torch" and not _holds_numbers(item):
        items = _each_as_item(items, dtype, kind)
    parts = tensor_list(items, dtype, kind)
    assert isinstance(parts, RunTimeList)
    nothing = [0, *(dim if isinstance(dim, int) else 0 for dim in item_of(parts).dims)]
    stacked: Tensor = either(
        parts.length() > 0,
        lambda: prims.cast(_joined_list(parts, 0, ValueError, stack=True), dtype).as_kind(kind),
        lambda: prims.full(nothing, 0, dtype, kind),
    )
    return stacked


def tensor_list(parts: Any, dtype: str, kind: Kind) -> Parts:
    """The items of a sequence as tensors of one dtype, which may be the items themselves."""
    if not isinstance(parts, RunTimeList):
        return [_as_tensor(part, dtype, kind) for part in parts]
    if isinstance(parts.item, specs.Never):
        return []
    if getattr(specs.as_one_tensor(parts.item), "dtype", None) != dtype:
        parts = _each_as_tensor(parts, dtype, kind)
    if specs.as_one_tensor(parts.item) is None:
        raise CompileError(
            f"the items of this list have different numbers of dimensions: {parts.item}",
            "Give them one number of dimensions before they go in the list.",
        )
    found: RunTimeList = parts
    return found


def item_of(parts: RunTimeList) -> specs.Tensor:
    """The type of the items of a `tensor_list`."""
    found = specs.as_one_tensor(parts.item)
    assert found is not None
    return found


def _require_same_sizes(a: Tensor, b: Tensor, skipped: int | None, error: type[Exception]) -> None:
    if a.ndim != b.ndim:
        raise Raises(error, "the tensors have different numbers of dimensions")
    for axis, (first, second) in enumerate(zip(a.shape, b.shape, strict=True)):
        if axis != skipped:
            check(first == second, error, "cannot join the sizes {} and {}", first, second)


@from_source
def _require_one_shape(parts: Any, skipped: int | None, error: type[Exception]) -> None:
    first = parts[0]
    for part in parts:
        _require_same_sizes(first, part, skipped, error)


def _joined_list(
    parts: RunTimeList, axis: int, error: type[Exception] | None, *, stack: bool
) -> Tensor:
    if isinstance(parts.item, specs.Never):
        raise Raises(error or ValueError, "need at least one tensor to join")
    item = item_of(parts)
    error = error or (RuntimeError if item.kind == "torch" else ValueError)
    check(parts.length() > 0, error, "need at least one tensor to join")
    if not (stack or item.dims):
        raise Raises(error, "zero-dimensional tensors cannot be concatenated")
    skipped = None if stack else prims.axis_in(axis, len(item.dims))
    if any(not isinstance(dim, int) for at, dim in enumerate(item.dims) if at != skipped):
        _require_one_shape(parts, skipped, error)
    return prims.concat_list(parts, axis, stack=stack)


def _stack(parts: Sequence[Tensor], axis: int, error: type[Exception]) -> Tensor:
    for part in parts[1:]:
        _require_same_sizes(parts[0], part, None, error)
    return prims.concat([prims.unsqueeze(part, axis) for part in parts], axis)


def stack(parts: Parts, axis: int, error: type[Exception] | None = None) -> Tensor:
    """Join tensors of one dtype along a new axis. `error` is raised for an empty list."""
    if isinstance(parts, RunTimeList):
        return _joined_list(parts, axis, error, stack=True)
    if not parts:
        raise Raises(error or ValueError, "need at least one tensor to join")
    return _stack(parts, axis, parts[0].shape_error)


def concatenate(parts: Parts, axis: int, error: type[Exception] | None = None) -> Tensor:
    """Join tensors of one dtype along an axis. `error` is raised for an empty list."""
    if isinstance(parts, RunTimeList):
        return _joined_list(parts, axis, error, stack=False)
    if not parts:
        raise Raises(error or ValueError, "need at least one tensor to join")
    if not parts[0].ndim:
        raise Raises(parts[0].shape_error, "zero-dimensional tensors cannot be concatenated")
    return prims.concat(parts, axis)


@from_source
def _rows_as_lists(x: Any) -> Any:
    return [to_lists(row) for row in x]


def to_lists(x: Tensor) -> Any:
    """`x.tolist()`."""
    if x.ndim <= (0 if is_complex(x) else 1):
        return prims.to_list(x) if x.ndim else prims.item(x)
    return _rows_as_lists(x)
