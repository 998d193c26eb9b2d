"""The views of a dict, and loops over dicts and sets."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import containers, sequences
from tensorscript.frontend.core.objects.sequences import Counted, Reversed
from tensorscript.frontend.core.state.values import Bundle, HeapObject, RunTimeDict, python_type
from tensorscript.frontend.lib.python.dicts import set_layouts, tables
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging.registry import from_source, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.signature import specs

VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
KEYS, VALUES, ITEMS = VIEWS


@dataclass(frozen=True, eq=False)
class Keys(Bundle):
    """The view that `dict.keys` gives."""

    STANDS_FOR: ClassVar[type] = KEYS
    table: Any

    def item_at(self, position: Any) -> Any:
        return tables.key_at(self.table, position)


@dataclass(frozen=True, eq=False)
class Values(Keys):
    """The view that `dict.values` gives."""

    STANDS_FOR: ClassVar[type] = VALUES

    def item_at(self, position: Any) -> Any:
        tables.note_order(self.table)
        return tables.value_at(self.table, position)


@dataclass(frozen=True, eq=False)
class Items(Keys):
    """The view that `dict.items` gives."""

    STANDS_FOR: ClassVar[type] = ITEMS

    def item_at(self, position: Any) -> Any:
        return tables.key_at(self.table, position), tables.value_at(self.table, position)


@dataclass(frozen=True, eq=False)
class Entries(Counted):
    """A dict's view as a loop runs over it. `size` is the table's when the loop began."""

    view: Keys
    size: Any

    def container(self) -> HeapObject:
        return tables.table_of(self.view.table)

    def length(self) -> Any:
        kind = "dictionary" if issubclass(python_type(self.view.table), dict) else "Set"
        unchanged = tables.size(self.view.table) == self.size
        check(unchanged, RuntimeError, f"{kind} changed size during iteration")
        return self.size

    def item_at(self, position: Any) -> Any:
        return self.view.item_at(tables.nth_position(self.view.table, position))


method(dict, "keys")(raw(lambda table: Keys(table)))
method(dict, "values")(raw(lambda table: Values(table)))
method(dict, "items")(raw(lambda table: Items(table)))
method(VIEWS, "__len__")(raw(lambda view: tables.size(view.table)))


def _entries(source: Any) -> Entries:
    view = source if isinstance(source, Keys) else Keys(source)
    return Entries(view, tables.size(view.table))


@dataclass(frozen=True, eq=False)
class Members(Entries):
    """A set as a loop runs over it, in CPython's order."""

    start: Any

    def item_at(self, position: Any) -> Any:
        def member(items: Any) -> Any:
            return tables.key_at(items, set_layouts.nth_position(items, self.start, position))

        return unions.split(self.view.table, member)


@definite
def members(items: Any) -> Any:
    """An iterator for a loop that makes one set from another.

    It keeps CPython's order if the program depends on the order of any set.
    """
    if not set_layouts.is_set(items):
        return items
    return sequences.new_iterator(
        Members(Keys(items), tables.size(items), set_layouts.begin_loop(items))
    )


@definite
def in_any_order(iterable: Any) -> Any:
    """The iterable for a loop whose outcome does not depend on the order of a set."""
    return forwards(iterable) if set_layouts.is_set(iterable) else iterable


@method((set, frozenset), "__iter__")
@definite
def in_order(items: Any) -> Any:
    set_layouts.show(items)
    return members(items)


@definite
def to_be_ranked(iterable: Any, key: Any) -> Any:
    """The iterable for `sorted`, `min` and `max`.

    A set of numbers or strings may come in any order, since no two of them can tie.
    """
    if key is not None or not set_layouts.is_set(iterable):
        return iterable
    found = containers.content(iterable)
    plain = specs.Number, specs.Tensor, specs.Text, specs.Tuple
    is_total = isinstance(found, RunTimeDict) and all(
        isinstance(part, plain) for part in specs.walk(found.spec.key)
    )
    return in_any_order(iterable) if is_total else iterable


@method((dict, *VIEWS), "__iter__")
@raw
def forwards(source: Any) -> Any:
    return sequences.new_iterator(_entries(source))


@method((dict, *VIEWS), "__reversed__")
@raw
def backwards(source: Any) -> Any:
    entries = _entries(source)
    return sequences.new_iterator(Reversed(entries, entries.size))


@method(KEYS, "__contains__")
@raw
def has_key(view: Keys, key: Any) -> Any:
    return tables.find(view.table, key) >= 0


@raw
def _viewed(view: Keys) -> Any:
    return view.table


@method(ITEMS, "__contains__")
@from_source
def has_item(view: Any, pair: Any) -> Any:
    if not isinstance(pair, tuple) or len(pair) != 2:
        return False
    position = tables.find(_viewed(view), pair[0])
    return position >= 0 and same_or_equal(tables.value_at(_viewed(view), position), pair[1])
