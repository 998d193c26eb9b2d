"""Sets, and the set operations of a dict's views. A set is a table whose values are None."""

from typing import Any

from tensorscript.frontend.python_ops import tables, views
from tensorscript.frontend.python_ops.dicts import position_of
from tensorscript.frontend.python_ops.tables import add_entry, find
from tensorscript.frontend.staging.registry import compiled, implements, method, raw

SETS = (set, frozenset)
SET_LIKE = (*SETS, views.KEYS, views.ITEMS)


@compiled
def _collected(cls: type, iterable: Any) -> Any:
    made = tables.empty(cls)
    if isinstance(iterable, SETS):
        return tables.copy_into(made, iterable)
    update(made, iterable)
    return made


@implements(set)
@compiled
def make_set(iterable: Any = (), /) -> Any:
    return _collected(set, iterable)


@implements(frozenset)
@compiled
def make_frozenset(iterable: Any = (), /) -> Any:
    return _collected(frozenset, iterable)


@compiled
def _result_class(model: Any) -> type:
    return frozenset if isinstance(model, frozenset) else set


@compiled
def _searchable(iterable: Any) -> Any:
    return iterable if isinstance(iterable, SET_LIKE) else set(iterable)


method(SETS, "__len__")(tables.size)
method(set, "clear")(tables.clear)
method(SETS, "__contains__")(raw(lambda items, item, /: find(items, item) >= 0))


@method(set, "add")
@compiled
def add(items: Any, item: Any, /) -> None:
    if find(items, item) < 0:
        add_entry(items, item, None)


@method(set, "discard")
@compiled
def discard(items: Any, item: Any, /) -> None:
    position = find(items, item)
    if position >= 0:
        tables.remove_entry(items, position)


@method(set, "remove")
@compiled
def remove(items: Any, item: Any, /) -> None:
    tables.remove_entry(items, position_of(items, item))


@method(set, "pop")
@compiled
def pop(items: Any) -> Any:
    if not items:
        raise KeyError("pop from an empty set")
    item = tables.key_at(items, len(items) - 1)
    tables.remove_last(items)
    return item


@method(set, "update")
@compiled
def update(items: Any, *others: Any) -> None:
    for other in others:
        for item in other:
            add(items, item)


@method(SETS, "union", "copy")
@compiled
def union(items: Any, *others: Any) -> Any:
    made = _collected(_result_class(items), items)
    update(made, *others)
    return made


@compiled
def _add_those(target: Any, items: Any, other: Any, inside: bool) -> Any:
    """Add the distinct items that are in `other`, or those that are not."""
    for item in items:
        if (item in other) == inside:
            add_entry(target, item, None)
    return target


@compiled
def _filtered(items: Any, others: tuple[Any, ...], inside: bool) -> Any:
    if not others:
        return union(items)
    made = _add_those(tables.empty(_result_class(items)), items, _searchable(others[0]), inside)
    return _filtered(made, others[1:], inside) if len(others) > 1 else made


@method(SETS, "intersection")
@compiled
def intersection(items: Any, *others: Any) -> Any:
    return _filtered(items, others, True)


@method(SETS, "difference")
@compiled
def difference(items: Any, *others: Any) -> Any:
    return _filtered(items, others, False)


@method(SETS, "symmetric_difference")
@compiled
def symmetric_difference(items: Any, other: Any, /) -> Any:
    other = _searchable(other)
    return _add_those(difference(items, other), other, items, False)


@compiled
def _become(items: Any, new: Any) -> None:
    items.clear()
    tables.copy_into(items, new)


@method(set, "intersection_update")
@compiled
def intersection_update(items: Any, *others: Any) -> None:
    _become(items, intersection(items, *others))


@method(set, "difference_update")
@compiled
def difference_update(items: Any, *others: Any) -> None:
    for other in others:
        for item in list(other):
            discard(items, item)


@method(set, "symmetric_difference_update")
@compiled
def symmetric_difference_update(items: Any, other: Any, /) -> None:
    _become(items, symmetric_difference(items, other))


@method(SET_LIKE, "isdisjoint")
@compiled
def is_disjoint(items: Any, other: Any, /) -> bool:
    return not any(item in items for item in other)


@method(SETS, "issuperset")
@compiled
def is_superset(items: Any, other: Any, /) -> bool:
    return all(item in items for item in other)


@method(SETS, "issubset")
@compiled
def is_subset(items: Any, other: Any, /) -> bool:
    return is_superset(_searchable(other), items)


def _register_comparison(name: str, holds: Any) -> None:
    @method(SET_LIKE, f"__{name}__")
    @compiled
    def compare(items: Any, other: Any) -> Any:
        return holds(items, other) if isinstance(other, SET_LIKE) else NotImplemented


_register_comparison("le", is_subset)
_register_comparison("ge", is_superset)
_register_comparison("eq", compiled(lambda a, b: len(a) == len(b) and is_subset(a, b)))
_register_comparison("lt", compiled(lambda a, b: len(a) < len(b) and is_subset(a, b)))
_register_comparison("gt", compiled(lambda a, b: len(a) > len(b) and is_subset(b, a)))


def _register_operator(name: str, combine: Any, change: Any) -> None:
    @method(SETS, f"__{name}__")
    @compiled
    def on_sets(items: Any, other: Any) -> Any:
        return combine(items, other) if isinstance(other, SETS) else NotImplemented

    @method(set, f"__i{name}__")
    @compiled
    def in_place(items: Any, other: Any) -> Any:
        if not isinstance(other, SETS):
            return NotImplemented
        change(items, other)
        return items

    method((views.KEYS, views.ITEMS), f"__{name}__")(combine)
    method((views.KEYS, views.ITEMS), f"__r{name}__")(
        compiled(lambda view, other: combine(set(other), view))
    )


_register_operator("or", union, update)
_register_operator("and", intersection, intersection_update)
_register_operator("sub", difference, difference_update)
_register_operator("xor", symmetric_difference, symmetric_difference_update)
