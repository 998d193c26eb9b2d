"""`x[index]` and `x[index] = value`, by the rules of the library that `x` belongs to.

Ints, slices and None make a view. Index arrays and masks then gather from it or scatter to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorscript.frontend.lib.algorithms import building
from tensorscript.frontend.lib.algorithms.basics import (
    as_index,
    at,
    full_like,
    known_as,
    library_of,
    spread,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.limits import require_read_in_range
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.arithmetic import wrap_index
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import (
    Order,
    note_result,
    require_apart,
    require_unexpanded,
    require_writable,
)
from tensorscript.frontend.staging.numbers import is_bool, is_int, is_number
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, another, emit, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS, Kind
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature import specs

_NOT_AN_INDEX = "only integers, slices, ellipsis, None and integer or boolean arrays are indices"
_OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}"
_SHORT_LIST = 32


@dataclass
class _Selection:
    view: Tensor
    # Each index array or mask, with the first axis of the view that it applies to.
    arrays: list[tuple[int, Tensor]] = field(default_factory=list)
    # Whether other entries lie between them, so that their axes come first in the result.
    is_scattered: bool = False

    def only_mask(self) -> tuple[int, Tensor] | None:
        alone = len(self.arrays) == 1 and not self.is_scattered
        return self.arrays[0] if alone and self.arrays[0][1].dtype == "bool" else None


def unravel(flat: Any, shape: Sequence[Any]) -> list[Any]:
    """The coordinates of a position in C order, or of a tensor of positions."""
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(flat % size)
        flat = flat // size
    return [flat, *reversed(coordinates)]


def true_positions(mask: Tensor) -> list[Tensor]:
    """`np.nonzero` of a bool tensor: one vector for each axis."""
    return unravel(prims.nonzero(prims.flatten(mask)), mask.shape)


def _from_sequence(entry: Any, kind: Kind) -> Tensor:
    types = building.element_types(entry)
    if not types <= {"bool", "int", *INTEGERS}:
        raise Raises(IndexError, _NOT_AN_INDEX)
    is_mask = types == {"bool"} or (types == {"uint8"} and kind == "torch")
    return building.from_data(entry, "bool" if is_mask else "int64", kind)


def _entry(entry: Any, kind: Kind) -> Any:
    """None, Ellipsis, a slice, an int, or an int64 or bool tensor."""
    if entry is None or entry is ... or isinstance(entry, slice) or is_int(entry):
        return entry
    if is_bool(entry):
        return scalar(entry, "bool", kind)
    if isinstance(entry, building.SEQUENCES):
        return _from_sequence(entry, kind)
    if not isinstance(entry, Tensor) or entry.dtype not in {"bool", *INTEGERS}:
        raise Raises(IndexError, _NOT_AN_INDEX)
    if entry.dtype == "bool" or (
        entry.dtype == "uint8" and kind == "torch" and entry.kind != "scalar"
    ):
        return prims.cast(entry, "bool")
    # To NumPy an array of rank 0 is an index array, so it gives a copy.
    if not entry.ndim and (kind == "torch" or entry.kind != "array"):
        return prims.item(entry)
    return prims.cast(entry, "int64")


def _are_numbers(items: list[Any] | RunTimeList) -> bool:
    return all(
        item.kind == "scalar"
        if isinstance(item, Tensor | specs.Tensor)
        else is_number(item) or isinstance(item, specs.Number | specs.Constant)
        for item in (items if isinstance(items, list) else specs.options_of(items.item))
    )


def _entries(x: Tensor, index: Any) -> list[Any]:
    # PyTorch reads a short list of anything but numbers as a tuple.
    if x.kind == "torch" and isinstance(index, list) and not _are_numbers(index):
        index = index if len(index) >= _SHORT_LIST else tuple(index)
    elif x.kind == "torch" and isinstance(index, RunTimeList) and not _are_numbers(index):
        is_tuple = "PyTorch reads this list as one index for each axis: use a tensor, or a tuple"
        check(
            (index.length() == 0) | (index.length() >= _SHORT_LIST), UnsupportedLimitError, is_tuple
        )
    given = index if isinstance(index, tuple) else (index,)
    return [_entry(entry, library_of(x)) for entry in given]


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.dtype == "bool":
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def _sliced(x: Tensor, axis: int, span: slice) -> Tensor:
    start, stop, step = (
        None if bound is None else as_index(bound) for bound in (span.start, span.stop, span.step)
    )
    if x.kind == "torch" and step is not None:
        check(step > 0, ValueError, "step must be greater than zero")
    return prims.slice_axis(x, axis, slice(start, stop, step))


def _masked_axes(view: Tensor, axis: int, mask: Tensor) -> Tensor:
    """The mask with the sizes of the axes that it must match."""
    wanted = view.shape[axis : axis + mask.ndim]
    matches: Any = True
    for size, found in zip(wanted, mask.shape, strict=True):
        fits = size == found
        # NumPy lets an empty axis of a mask index any size.
        if view.kind != "torch" and fits is not True and (is_empty := found == 0) is not False:
            matches, fits = matches & fits, fits | is_empty
        check(fits, IndexError, "a mask of size {} cannot index a size of {}", found, size)
    fitted = either(matches, lambda: known_as(mask, wanted), lambda: full_like(mask, False, wanted))
    return known_as(fitted, wanted)


def _is_scattered(x: Tensor, entries: Sequence[Any], skipped: int) -> bool:
    if x.kind == "torch":
        entries = [e for e in entries if not is_int(e) and (e is not ... or skipped)]
    advanced = [place for place, e in enumerate(entries) if isinstance(e, Tensor) or is_int(e)]
    return advanced[-1] - advanced[0] >= len(advanced)


def _other_sizes(x: Tensor, entries: Sequence[Any]) -> Iterator[Any]:
    """The library reads no index if one of these is 0."""
    yield from x.shape if x.kind == "torch" else ()
    for entry in entries:
        if isinstance(entry, Tensor) and entry.dtype != "bool":
            yield from entry.shape


def _select(x: Tensor, entries: Sequence[Any]) -> _Selection:
    skipped = x.ndim - sum(map(_axes_taken, entries))
    if skipped < 0:
        raise Raises(IndexError, "too many indices for {} dimensions", x.ndim)
    if sum(entry is ... for entry in entries) > 1:
        raise Raises(IndexError, "an index can only have a single ellipsis ('...')")
    view, arrays, axis, source_axis = x, [], 0, 0
    for entry in entries:
        if entry is None:
            view, axis = prims.unsqueeze(view, axis), axis + 1
        elif entry is ...:
            axis, source_axis = axis + skipped, source_axis + skipped
        elif isinstance(entry, slice):
            view, axis = _sliced(view, axis, entry), axis + 1
        elif not isinstance(entry, Tensor):
            size = view.shape[axis]
            view = at(view, axis, wrap_index(entry, size, _OUT_OF_BOUNDS, entry, source_axis, size))
        elif entry.dtype == "bool":
            if not entry.ndim:
                view = prims.unsqueeze(view, axis)
            arrays.append((axis, _masked_axes(view, axis, spread(entry, int(not entry.ndim)))))
            axis += max(entry.ndim, 1)
        else:
            require_read_in_range(entry, view.shape[axis], _other_sizes(x, entries))
            prims.require_in_range(entry, -view.shape[axis], view.shape[axis], IndexError)
            arrays.append((axis, entry))
            axis += 1
        source_axis += _axes_taken(entry)
    return _Selection(view, arrays, bool(arrays) and _is_scattered(x, entries, skipped))


def _operands(selection: _Selection) -> tuple[Tensor, list[Tensor], int]:
    """The tensor, indices and axis for a gather or a scatter."""
    view, axes, indices = selection.view, list[int](), list[Tensor]()
    for axis, array in selection.arrays:
        found = true_positions(array) if array.dtype == "bool" else [array]
        axes += range(axis, axis + len(found))
        indices += found
    if not selection.is_scattered:
        return view, indices, axes[0]
    others = [axis for axis in range(view.ndim) if axis not in axes]
    return prims.permute(view, [*axes, *others]), indices, 0


def _gathered(x: Tensor, indices: Sequence[Tensor], axis: int) -> Tensor:
    found = prims.gather(x, indices, axis, checked=False)
    for part, source in zip(found.parts(), x.parts(), strict=True):
        note_result(part, Order.INDEXED, [source, *indices])
    return found


def get(x: Tensor, index: Any) -> Tensor:
    """A view or a copy, as the library gives."""
    entries = _entries(x, index)
    selection = _select(x, entries)
    if (only := selection.only_mask()) is not None:
        axis, mask = only
        merged = prims.flatten(selection.view, axis, axis + mask.ndim - 1)
        return _gathered(merged, [prims.nonzero(prims.flatten(mask))], axis)
    found = _gathered(*_operands(selection)) if selection.arrays else selection.view
    if found.ndim or x.kind == "torch" or any(entry is ... for entry in entries):
        return another(found) if found is x else found
    return emit(ops.CopyOp, found, kind="scalar")


def put(x: Tensor, index: Any, value: Any, combine: str = "set") -> None:
    """Store a number or a tensor, which is converted as C would.

    `value` may be a function that gives it, and is told whether the index makes a view.
    With "add", "mul", "max" or "min", a position that is named twice is combined twice.
    """
    require_writable(x)
    selection = _select(x, _entries(x, index))
    view, value = selection.view, value(not selection.arrays) if callable(value) else value
    if x.kind == "torch" and not selection.arrays:
        require_unexpanded(view)
        if isinstance(value, Tensor) and value.ndim:
            require_apart(view, value, unless_broadcast=True)
    value = prims.coerce(value, x.dtype) if isinstance(value, Tensor) else scalar(value, x.dtype)
    if combine == "set" and (only := selection.only_mask()) is not None:
        axis, mask = only
        trailing = view.ndim - axis - mask.ndim
        if value.ndim <= trailing:
            value = prims.expand(value.as_kind(x.kind), view.shape[view.ndim - value.ndim :])
            prims.write(view, prims.where(spread(mask, after=trailing), value, view))
            return
    if selection.arrays:
        target, indices, axis = _operands(selection)
        prims.scatter(target, indices, value, axis, combine, checked=False)
    elif combine == "set":
        prims.write(view, value)
    else:
        prims.scatter(prims.unsqueeze(view, 0), [scalar(0, "int64")], value, 0, combine)
