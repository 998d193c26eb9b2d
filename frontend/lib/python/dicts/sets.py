"""Sets, and the set operations of a dict's views. A set is a table whose values are None.

The order of a set depends on how it was made, so each operation takes CPython's steps.
"""

from typing import Any

from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.objects.set_order import SetEntries, as_entries
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import python_type
from tensorscript.frontend.lib.python.dicts import set_layouts, tables, views
from tensorscript.frontend.lib.python.dicts.methods import position_of
from tensorscript.frontend.lib.python.dicts.set_layouts import are_one, follows_order
from tensorscript.frontend.lib.python.dicts.tables import add_entry, find
from tensorscript.frontend.lib.python.dicts.views import in_any_order, members
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.ir.objects import set_layout

SETS = (set, frozenset)
_VIEWS = (views.KEYS, views.ITEMS)
SET_LIKE = (*SETS, *_VIEWS)


@from_source
def _collected(cls: type, iterable: Any) -> Any:
    made = tables.empty(cls)
    if isinstance(iterable, SETS):
        _copy_keys(made, iterable)
        _after_merging(made, 0, iterable)
    else:
        update(made, iterable)
    return made


@raw
def _copy_keys(target: Any, source: Any) -> None:
    """Give an empty set the keys of another, in order."""
    own, found = containers.content(target), containers.content(source)
    if isinstance(own, dict) and isinstance(found, dict):
        entries = SetEntries(as_entries(found).in_order(), as_entries(own).layout)
        containers.set_content(target, entries)
    else:
        invoke(_add_distinct, target, source)


@from_source
def _add_distinct(target: Any, source: Any) -> None:
    for item in members(source):
        add_entry(target, item, None)


@from_source
def _after_merging(items: Any, before: int, other: Any) -> None:
    if follows_order(items, other) and other:
        set_layouts.apply(set_layout.reserve, items, before, len(other))
        if isinstance(other, SETS):
            set_layouts.apply_from(set_layout.adopt, items, other)


@implements(set)
@from_source
def make_set(iterable: Any = (), /) -> Any:
    return _collected(set, iterable)


@implements(frozenset)
@method(frozenset, "copy")
@from_source
def make_frozenset(iterable: Any = (), /) -> Any:
    return iterable if type(iterable) is frozenset else _collected(frozenset, iterable)


@from_source
def _result_class(model: Any) -> type:
    return frozenset if isinstance(model, frozenset) else set


@method(set, "copy")
@from_source
def _copy(items: Any) -> Any:
    return _collected(_result_class(items), items)


@from_source
def _searchable(iterable: Any) -> Any:
    return iterable if isinstance(iterable, SET_LIKE) else set(iterable)


method(SETS, "__len__")(tables.size)
method(set, "clear")(tables.clear)
method(SETS, "__contains__")(raw(lambda items, item, /: find(items, item) >= 0))


@method(set, "add")
@from_source
def add(items: Any, item: Any, /) -> None:
    if find(items, item) < 0:
        add_entry(items, item, None)


@method(set, "discard")
@from_source
def discard(items: Any, item: Any, /) -> None:
    position = find(items, item)
    if position >= 0:
        tables.remove_entry(items, position)


@method(set, "remove")
@from_source
def remove(items: Any, item: Any, /) -> None:
    tables.remove_entry(items, position_of(items, item))


@method(set, "pop")
@from_source
def pop(items: Any) -> Any:
    if not items:
        raise KeyError("pop from an empty set")
    set_layouts.show(items)
    if not follows_order(items):
        item = tables.key_at(items, len(items) - 1)
        tables.remove_last(items)
        return item
    item = tables.key_at(items, set_layouts.apply(set_layout.pop, items))
    discard(items, item)
    return item


@method(set, "update")
@from_source
def update(items: Any, *others: Any) -> None:
    for other in others:
        if not are_one(items, other):
            before = len(items)
            for item in members(other):
                add(items, item)
            if isinstance(other, SETS) or type(other) is dict:
                _after_merging(items, before, other)


@method(SETS, "union")
@from_source
def union(items: Any, *others: Any) -> Any:
    made = _copy(items)
    for other in others:
        if not are_one(items, other):
            update(made, other)
    return made


@from_source
def _those(cls: type, items: Any, other: Any, inside: bool) -> Any:
    """A new set of the items that are in `other`, or of those that are not."""
    made = tables.empty(cls)
    for item in members(items):
        if (item in other) == inside:
            if isinstance(items, SETS):
                add_entry(made, item, None)
            else:
                add(made, item)
    return made


@method(SETS, "intersection")
@from_source
def intersection(items: Any, *others: Any) -> Any:
    if not others:
        return _copy(items)
    cls, other = _result_class(items), others[0]
    if are_one(items, other):
        made = _copy(items)
    elif not isinstance(other, SETS) or (follows_order(items, other) and len(other) <= len(items)):
        made = _those(cls, other, items, True)
    else:
        made = _those(cls, items, other, True)
    return intersection(made, *others[1:]) if len(others) > 1 else made


@method(SETS, "difference")
@from_source
def difference(items: Any, *others: Any) -> Any:
    if not others:
        return _copy(items)
    other = others[0]
    is_table = isinstance(other, SETS) or type(other) is dict
    if is_table and not (follows_order(items, other) and len(items) >> 2 > len(other)):
        made = _those(_result_class(items), items, other, False)
    else:
        made = _copy(items)
        difference_update(made, other)
    difference_update(made, *others[1:])
    return made


@method(SETS, "symmetric_difference")
@from_source
def symmetric_difference(items: Any, other: Any, /) -> Any:
    made = _collected(_result_class(items), other)
    _toggle(made, items)
    return made


@from_source
def _toggle(items: Any, distinct: Any) -> None:
    for item in list(members(distinct)):
        position = find(items, item)
        if position >= 0:
            tables.remove_entry(items, position)
        else:
            add_entry(items, item, None)


@method(set, "intersection_update")
@from_source
def intersection_update(items: Any, *others: Any) -> None:
    new = intersection(items, *others)
    items.clear()
    _copy_keys(items, new)
    set_layouts.apply_from(set_layout.imitate, items, new)


@method(set, "difference_update")
@from_source
def difference_update(items: Any, *others: Any) -> None:
    for other in others:
        if are_one(items, other):
            items.clear()
        else:
            for item in list(in_any_order(other)):
                discard(items, item)
            set_layouts.apply(set_layout.purge, items)


@method(set, "symmetric_difference_update")
@from_source
def symmetric_difference_update(items: Any, other: Any, /) -> None:
    if are_one(items, other):
        items.clear()
    else:
        _toggle(items, other if isinstance(other, SETS) or type(other) is dict else set(other))


@method(SET_LIKE, "isdisjoint")
@from_source
def is_disjoint(items: Any, other: Any, /) -> bool:
    return not any(item in items for item in in_any_order(other))


@method(SETS, "issuperset")
@from_source
def is_superset(items: Any, other: Any, /) -> bool:
    return all(item in items for item in in_any_order(other))


@method(SETS, "issubset")
@from_source
def is_subset(items: Any, other: Any, /) -> bool:
    return is_superset(_searchable(other), items)


def _register_comparison(name: str, holds: Any) -> None:
    @method(SET_LIKE, f"__{name}__")
    @from_source
    def compare(items: Any, other: Any) -> Any:
        return holds(items, other) if isinstance(other, SET_LIKE) else NotImplemented


_register_comparison("le", is_subset)
_register_comparison("ge", is_superset)
_register_comparison("eq", from_source(lambda a, b: len(a) == len(b) and is_subset(a, b)))
_register_comparison("lt", from_source(lambda a, b: len(a) < len(b) and is_subset(a, b)))
_register_comparison("gt", from_source(lambda a, b: len(a) > len(b) and is_subset(b, a)))


@definite
def _dict_for_keys(iterable: Any) -> Any:
    is_plain = type(iterable) is views.Keys and python_type(iterable.table) is dict
    return iterable.table if is_plain else iterable


@from_source
def _common_to_view(view: Any, other: Any) -> Any:
    if type(view) not in _VIEWS:
        return _common_to_view(other, view)
    if type(other) is set and len(view) <= len(other):
        return _those(set, view, other, True)
    if type(other) in _VIEWS and len(other) > len(view):
        return _those(set, view, other, True)
    return _those(set, other, view, True)


def _register_operator(name: str, combine: Any, change: Any) -> None:
    @method(SETS, f"__{name}__")
    @from_source
    def on_sets(items: Any, other: Any) -> Any:
        return combine(items, other) if isinstance(other, SETS) else NotImplemented

    @method(set, f"__i{name}__")
    @from_source
    def in_place(items: Any, other: Any) -> Any:
        if not isinstance(other, SETS):
            return NotImplemented
        change(items, other)
        return items

    @from_source
    def on_views(left: Any, right: Any) -> Any:
        if name == "and":
            return _common_to_view(left, right)
        if name == "xor" and (type(left), type(right)) == (views.ITEMS, views.ITEMS):
            made = _those(set, right, left, False)
            made.update(pair for pair in left if pair not in right)
            return made
        made = set(_dict_for_keys(left))
        change(made, right)
        return made

    method(_VIEWS, f"__{name}__")(on_views)
    method(_VIEWS, f"__r{name}__")(from_source(lambda view, other: on_views(other, view)))


_register_operator("or", union, update)
_register_operator("and", intersection, intersection_update)
_register_operator("sub", difference, difference_update)
_register_operator("xor", symmetric_difference, symmetric_difference_update)
