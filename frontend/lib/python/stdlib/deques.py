"""`collections.deque`: a list, and the position in it of the first item.

Room at the front is made and given back in large steps, so both ends cost constant time on
average. While the list is virtual it has no such room.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.core.objects import containers, operators, sequences
from tensorscript.frontend.core.objects.sequences import Counted
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Instance, ListObject, expect
from tensorscript.frontend.lib.python.comparisons import ORDERINGS, equal_items, ordered_items
from tensorscript.frontend.lib.python.primitives import at, definite, fixed_items, put
from tensorscript.frontend.staging.arithmetic import wrap_index
from tensorscript.frontend.staging.numbers import assume, is_int
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.objects import wrapped_containers


@implements(deque)
@definite
def make_deque(iterable: Any = (), maxlen: Any = None) -> Instance:
    if maxlen is not None:
        maxlen = operators.as_index(maxlen)
        check(maxlen >= 0, ValueError, "maxlen must be non-negative")
    fields = {
        wrapped_containers.ITEMS: containers.new_list(),
        wrapped_containers.START: 0,
        "maxlen": maxlen,
    }
    made = Instance(deque, (session().site(), deque), fields)
    invoke(_append_each, made, iterable)
    return made


def _items(queue: Instance) -> ListObject:
    return expect(ListObject, containers.get_field(queue, wrapped_containers.ITEMS))


def _start(queue: Instance) -> Any:
    start = containers.get_field(queue, wrapped_containers.START)
    assert is_int(start)
    return assume(start, 0, SIZE_MAX)


@raw
def _is_virtual(queue: Instance) -> bool:
    return fixed_items(_items(queue)) is not None


@method(deque, "__len__")
@raw
def length(queue: Instance) -> Any:
    return assume(containers.length(_items(queue)) - _start(queue), 0)


@raw
def _position(queue: Instance, index: Any) -> Any:
    count = length(queue)
    return _start(queue) + wrap_index(operators.as_index(index), count, "deque index out of range")


@dataclass(frozen=True, eq=False)
class Queued(Counted):
    """A deque as a loop runs over it, with where it began and ended when the loop started."""

    queue: Instance
    start: Any
    size: Any

    def container(self) -> ListObject:
        return _items(self.queue)

    def length(self) -> Any:
        unchanged = (_start(self.queue) == self.start) & (length(self.queue) == self.size)
        check(unchanged, RuntimeError, "deque mutated during iteration")
        return self.size

    def item_at(self, position: Any) -> Any:
        return sequences.item_at(self.container(), self.start + position)


@method(deque, "__iter__")
@raw
def forwards(queue: Instance) -> Any:
    return sequences.new_iterator(Queued(queue, _start(queue), length(queue)))


method(deque, "__reversed__")(from_source(lambda queue: reversed(list(queue))))
method(deque, "__getitem__")(from_source(lambda queue, i: at(queue._items, _position(queue, i))))
method(deque, "__contains__")(from_source(lambda queue, value: value in list(queue)))
method(deque, "count")(from_source(lambda queue, value: list(queue).count(value)))
method(deque, "index")(from_source(lambda queue, *args: list(queue).index(*args)))
method(deque, "copy")(from_source(lambda queue: deque(queue, queue.maxlen)))


@method(deque, "__setitem__")
@from_source
def set_item(queue: Any, index: int, value: Any) -> None:
    put(queue._items, _position(queue, index), value)


@method(deque, "__delitem__")
@from_source
def delete_item(queue: Any, index: int) -> None:
    del queue._items[_position(queue, index)]


@from_source
def _is_too_long(queue: Any) -> bool:
    return queue.maxlen is not None and len(queue) > queue.maxlen


@method(deque, "append")
@from_source
def append(queue: Any, value: Any, /) -> None:
    queue._items.append(value)
    if _is_too_long(queue):
        _drop_first(queue)


@method(deque, "appendleft")
@from_source
def append_left(queue: Any, value: Any, /) -> None:
    if _is_virtual(queue):
        queue._items.insert(queue._start, value)
    else:
        if queue._start == 0:
            queue._start = len(queue._items) // 2 + 1
            queue._items[:0] = [value] * queue._start
        queue._start -= 1
        put(queue._items, queue._start, value)
    if _is_too_long(queue):
        queue._items.pop()


@from_source
def _drop_first(queue: Any) -> None:
    if _is_virtual(queue):
        del queue._items[queue._start]
    elif queue._start < len(queue):
        queue._start += 1
    else:
        del queue._items[: queue._start + 1]
        queue._start = 0


@method(deque, "popleft")
@from_source
def pop_left(queue: Any) -> Any:
    check(len(queue) > 0, IndexError, "pop from an empty deque")
    value = at(queue._items, queue._start)
    _drop_first(queue)
    return value


@method(deque, "pop")
@from_source
def pop(queue: Any) -> Any:
    check(len(queue) > 0, IndexError, "pop from an empty deque")
    return queue._items.pop()


@from_source
def _append_each(queue: Any, iterable: Any) -> None:
    for value in iterable:
        append(queue, value)


@method(deque, "extend")
@from_source
def extend(queue: Any, iterable: Any, /) -> None:
    _append_each(queue, list(iterable) if isinstance(iterable, deque) else iterable)


@method(deque, "__iadd__")
@from_source
def extend_in_place(queue: Any, iterable: Any) -> Any:
    extend(queue, iterable)
    return queue


@method(deque, "__add__")
@from_source
def concatenate(queue: Any, other: Any) -> Any:
    return extend_in_place(queue.copy(), other) if isinstance(other, deque) else NotImplemented


@method(deque, "extendleft")
@from_source
def extend_left(queue: Any, iterable: Any, /) -> None:
    for value in list(iterable):
        append_left(queue, value)


@method(deque, "clear")
@from_source
def clear(queue: Any) -> None:
    del queue._items[queue._start :]


@method(deque, "insert")
@from_source
def insert(queue: Any, index: int, value: Any, /) -> None:
    if queue.maxlen is not None and len(queue) >= queue.maxlen:
        raise IndexError("deque already at its maximum size")
    queue._items.insert(queue._start + index if index >= 0 else max(index, -len(queue)), value)


@method(deque, "remove")
@from_source
def remove(queue: Any, value: Any, /) -> None:
    del queue[queue.index(value)]


@method(deque, "reverse")
@from_source
def reverse(queue: Any) -> None:
    queue._items[queue._start :] = list(queue)[::-1]


@method(deque, "rotate")
@from_source
def rotate(queue: Any, n: int = 1, /) -> None:
    steps = abs(n) % max(len(queue), 1)
    for _ in range(steps):
        if n > 0:
            append_left(queue, pop(queue))
        else:
            append(queue, pop_left(queue))


@method(deque, "__eq__")
@from_source
def equal(queue: Any, other: Any) -> Any:
    return equal_items(queue, other) if isinstance(other, deque) else NotImplemented


def _register_ordering(name: str) -> None:
    @method(deque, f"__{name}__")
    @from_source
    def ordered(queue: Any, other: Any) -> Any:
        return ordered_items(name, queue, other) if isinstance(other, deque) else NotImplemented


for _name in ORDERINGS:
    _register_ordering(_name)
