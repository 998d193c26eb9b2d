"""`sorted` and `list.sort`.

Keys that are known are sorted when compiling. Numbers, and tuples of them, go through the
dialect's stable sort. Other keys with a total order are merged, and the rest take CPython's very
steps, on which their result may depend.
"""

import contextlib
import functools
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.joins.value_specs import Describer, settled
from tensorscript.frontend.core.objects import containers, nans, operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import ListObject, expect
from tensorscript.frontend.lib.python import timsort
from tensorscript.frontend.lib.python.dicts.views import to_be_ranked
from tensorscript.frontend.lib.python.primitives import FEW, at, choose, fixed_items, folding, put
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import ValueLimitError
from tensorscript.ir.signature import specs

_NAN = "cannot sort by a key that is NaN, whose place is an accident in Python: filter it out first"


@implements(sorted)
@folding(sorted)
@from_source
def sorted_list(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(to_be_ranked(iterable, key))
    keys = items if key is None else [key(item) for item in items]
    if reverse:
        return _arranged(items, _order(keys, True))
    return _arranged(items, _order(keys, False))


@method(list, "sort")
@from_source
def sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    ordered = sorted(items, key=key, reverse=reverse)
    items.clear()
    items.extend(ordered)


@raw
def _arranged(items: Any, order: Any) -> Any:
    known = fixed_items(items)
    if known is not None and (isinstance(order, tuple) or len(known) <= FEW):
        return containers.new_list(at(known, at(order, i)) for i in range(len(known)))
    return invoke(_gathered, items, order)


@from_source
def _gathered(items: list[Any], order: list[int]) -> list[Any]:
    return [at(items, position) for position in order]


@raw
def _order(keys: Any, reverse: bool) -> Any:
    """The position of each key in turn, in a stable sort."""
    if (known := fixed_items(keys)) is not None:
        with contextlib.suppress(NeedsStatic):
            return paths.tentatively(lambda: _static_order(known, reverse))
    item = _item_spec(keys)
    columns = _numeric_columns(item)
    if not columns:
        if any(part == specs.FLOAT or isinstance(part, specs.Tensor) for part in specs.walk(item)):
            invoke(_require_no_nan, keys)
        return invoke(_merged_order if _is_total(item) else _pythons_order, keys, reverse)
    order = None
    for path, dtype in reversed(columns):
        vector = _vector(expect(ListObject, invoke(_column, keys, path)), dtype)
        if order is None:
            order = prims.arg_sort(vector, 0, descending=reverse)
        else:
            ranked = prims.gather(vector, [order], checked=False)
            again = prims.arg_sort(ranked, 0, descending=reverse)
            order = prims.gather(order, [again], checked=False)
    assert order is not None
    if known is not None and len(known) <= FEW:
        return containers.new_list(prims.item(prims.select(order, 0, i)) for i in range(len(known)))
    return stand_ins.from_library(prims.to_list(order))


def _item_spec(keys: Any) -> specs.Spec:
    if (known := fixed_items(keys)) is not None:
        return specs.join_all(settled(Describer().describe(k), stored=True) for k in known)
    item: specs.Spec = containers.content(keys).item
    return item


@raw
def is_totally_ordered(keys: Any) -> bool:
    return _is_total(_item_spec(keys))


def _static_order(keys: tuple[Any, ...], reverse: bool) -> tuple[int, ...]:
    def compare(first: int, second: int) -> int:
        return -1 if operators.truth(operators.binary("lt", keys[first], keys[second])) else 0

    return tuple(sorted(range(len(keys)), key=functools.cmp_to_key(compare), reverse=reverse))


def _is_total(key: specs.Spec) -> bool:
    """Whether `<` certainly puts such keys in one order, which any stable sort finds."""
    if isinstance(key, specs.Tuple | specs.List | specs.Record | specs.Dict):
        if getattr(key.cls.resolve(), "__lt__", None) not in (tuple.__lt__, list.__lt__):
            return False
    elif isinstance(key, specs.Constant):
        return isinstance(key.value, str | int | float | None)
    return all(map(_is_total, specs.members(key)))


def _numeric_columns(key: specs.Spec, path: tuple[int, ...] = ()) -> list[tuple[Any, str]]:
    """The indices and dtype of each number in a key. Empty if it holds anything else."""
    if isinstance(key, specs.Number):
        return [(path, "float64" if key == specs.FLOAT else "int64")]
    if isinstance(key, specs.Tensor) and not key.dims and key.dtype != "uint64":
        return [(path, "float64" if key.dtype in FLOATS else "int64")]
    if isinstance(key, specs.Tuple) and getattr(key.cls.resolve(), "__lt__", 0) is tuple.__lt__:
        parts = [_numeric_columns(item, (*path, i)) for i, item in enumerate(key.items)]
        return [column for part in parts for column in part] if all(parts) else []
    return []


@raw
def _number_at(key: Any, path: tuple[int, ...]) -> Any:
    for position in path:
        key = key[position]
    return prims.item(key) if isinstance(key, Tensor) else key


@from_source
def _column(keys: list[Any], path: tuple[int, ...]) -> list[Any]:
    return [_number_at(key, path) for key in keys]


def _vector(numbers: ListObject, dtype: str) -> Tensor:
    vector = prims.from_list(containers.run_time_items(numbers), dtype, "array")
    if dtype == "float64":
        has_nan = prims.item(prims.reduce(vector != vector, "max", [0]))
        check(has_nan == 0, ValueLimitError, _NAN)
    return vector


@from_source
def _require_no_nan(key: Any) -> None:
    if isinstance(key, (list, tuple)):
        for part in key:
            _require_no_nan(part)
    else:
        check(not _is_nan(key), ValueLimitError, _NAN)


@raw
def _is_nan(value: Any) -> Any:
    return nans.is_nan(value)


@from_source
def _pythons_order(keys: list[Any], reverse: bool) -> list[int]:
    order = list(range(len(keys) - 1, -1, -1) if reverse else range(len(keys)))
    timsort.sort(order, lambda first, second: bool(at(keys, first) < at(keys, second)))
    return order[::-1] if reverse else order


@from_source
def _merged_order(keys: list[Any], reverse: bool) -> list[int]:
    count = len(keys)
    order = list(range(count))
    spare = list(range(count))
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for target in range(start, stop):
                from_right = left == middle
                if left < middle and right < stop:
                    a, b = at(keys, at(order, left)), at(keys, at(order, right))
                    from_right = bool(a < b if reverse else b < a)
                put(spare, target, at(order, choose(from_right, right, left)))
                left, right = left + (not from_right), right + from_right
        for position in range(count):
            put(order, position, at(spare, position))
        width *= 2
    return order
