"""Applies the functions of `ir/objects/set_layout.py` to a virtual or a run-time set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.objects import containers, operators, set_order
from tensorscript.frontend.core.objects.set_order import SetEntries, as_entries
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    DictObject,
    Instance,
    RunTimeDict,
    Value,
    expect,
    is_static,
)
from tensorscript.frontend.lib.python.dicts.hashing import for_table
from tensorscript.frontend.lib.python.primitives import at, definite, put, truncate
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.errors import ValueLimitError
from tensorscript.ir.objects import python_sets, set_layout

_CHANGED = "a set has changed during a loop over it: loop over `list(items)`"


def is_set(value: Any) -> bool:
    return isinstance(value, DictObject) and issubclass(value.cls, set | frozenset)


def is_ordered(items: DictObject) -> bool:
    """Whether the set has the same order in every process."""
    found = containers.content(items)
    if isinstance(found, RunTimeDict):
        return python_sets.is_ordered_set(found.spec)
    return as_entries(found).is_ordered


def _is_virtual(table: Any) -> bool:
    return isinstance(table, DictObject) and isinstance(containers.content(table), dict)


@definite
def follows_order(*operands: Any) -> bool:
    """Whether an operation on these sets must take CPython's very steps, to keep their order."""
    sets = list(filter(is_set, operands))
    return all(map(is_ordered, sets)) and (all(map(_is_virtual, sets)) or set_order.is_kept())


@definite
def are_one(first: Any, second: Any) -> Any:
    """`first is second`, where that matters to the order of a set."""
    if first is second or not (is_set(first) and is_set(second)):
        return first is second
    may_be = not _is_virtual(first) and not _is_virtual(second) and follows_order(first, second)
    return may_be and operators.is_same(first, second)


class _Unchecked:
    """A list for code that stays within it, which is then a fraction of the size."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: int) -> Any:
        return at(self.items, position)


class _Layout(_Unchecked):
    def __getitem__(self, position: int) -> Any:
        return assume(at(self.items, position), set_layout.DUMMY, SIZE_MAX)

    def __setitem__(self, position: int, number: int) -> None:
        put(self.items, position, number)

    def __delitem__(self, tail: slice) -> None:
        truncate(self.items, tail.start)

    def append(self, number: int) -> None:
        self.items.append(number)


def _layout(table: RunTimeDict) -> Any:
    return Instance(_Layout, _Layout, {"items": containers.list_of(table.holes)})


def _run(function: Callable[..., Any], table: RunTimeDict, *args: Any) -> Any:
    # No loop of the program runs over the layout, so none has to follow its length.
    before = len(session().loops.resized)
    keys = Instance(_Unchecked, _Unchecked, {"items": containers.list_of(table.keys)})
    with for_table():
        result = invoke(function, _layout(table), keys, *args)
    del session().loops.resized[before:]
    return result


@definite
def apply(function: Callable[..., Any], items: DictObject, *args: Any) -> Any:
    """Call a function that changes the set's layout, if it has one."""
    if not follows_order(items):
        return None
    found = containers.content(items)
    if isinstance(found, dict) and is_static(args):
        layout = list(as_entries(found).layout)
        result = function(layout, list(found), *args)
        if layout:
            containers.set_content(items, SetEntries(found, layout))
        return result
    if not set_order.is_kept():
        return None
    identity.note_write(items, CONTENT, by_value=False)
    return _run(function, containers.run_time_table(items), *args)


@definite
def apply_from(function: Callable[..., Any], items: DictObject, source: DictObject) -> None:
    """As `apply`, but also pass the layout of `source`, a set that a loop has just run over."""
    if follows_order(items, source):
        found = containers.content(source)
        if isinstance(found, RunTimeDict):
            apply(function, items, _layout(found))
        else:
            apply(function, items, tuple(as_entries(found).whole_layout))


@definite
def show(items: DictObject) -> None:
    """Note that what the program does next depends on the order of the set."""
    if not _is_virtual(items) and is_ordered(items):
        set_order.note_shown()


@dataclass(frozen=True, eq=False)
class _Snapshot:
    """A virtual set as a loop found it. The loop may see it become a run-time one."""

    entries: SetEntries


def begin_loop(items: DictObject) -> _Snapshot | None:
    found = containers.content(items)
    if isinstance(found, dict):
        return _Snapshot(as_entries(found))
    if follows_order(items):
        _run(set_layout.catch_up, found)
    return None


def nth_position(items: DictObject, start: Any, number: Any) -> Any:
    """Where the key is that a loop comes to after `number` others."""

    def since(snapshot: Value) -> Any:
        found = containers.content(items)
        if isinstance(snapshot, _Snapshot):
            entries = snapshot.entries
            if isinstance(found, dict) and found is not entries:
                check(not entries.is_ordered or [*found] == [*entries], ValueLimitError, _CHANGED)
            is_shuffled = not isinstance(entries.positions, range)
            return containers.pick(entries.positions, number) if is_shuffled else number
        if not follows_order(items):
            return number
        position = _run(set_layout.nth, expect(RunTimeDict, found), number)
        check(position >= 0, ValueLimitError, _CHANGED)
        return assume(position, 0, SIZE_MAX)

    return unions.split(start, since)
