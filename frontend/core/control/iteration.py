"""Loops over any iterable: unrolled where the items must be static, and staged otherwise.

The loop's body is a callback. A generator is run with that callback at each of its yields.
"""

import contextlib
import enum
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, NoReturn, TypeGuard, TypeVar

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import closing, first_trips, paths, unions
from tensorscript.frontend.core.control.loops import UNBOUNDED, Builds, StagedLoop
from tensorscript.frontend.core.joins.slots import Slot
from tensorscript.frontend.core.objects import containers, operators, sequences
from tensorscript.frontend.core.objects.attributes import special_method
from tensorscript.frontend.core.objects.containers import Unroll
from tensorscript.frontend.core.objects.sequences import Indexable, SequenceIterator
from tensorscript.frontend.core.state import heap, limits
from tensorscript.frontend.core.state.session import Handler, Label, invoke, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    HeapObject,
    Instance,
    ListObject,
    RunTimeDict,
    Union,
    Unusable,
    Value,
    type_name,
)
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises, Restart
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Atom, BoolLike, Int, IntLike, bounds, logical_not
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.ir.errors import UnsupportedLimitError

Visit = Callable[[Value], Value]
T = TypeVar("T")

MOST_UNROLLED_TRIPS = 20_000
# A loop is unrolled for its own sake only if it is this short and this small in all.
_SHORT_TRIPS, _SMALL_OPERATIONS = 32, 192
# A loop that builds settings or an object's parts is unrolled if it is this short.
_MOST_BUILDING_TRIPS = 128
# Among the lists that were resized, it stands for all that the program's caller can reach.
ANY_SHARED_LIST = HeapObject(list, None, born=0)


class Yielded(NamedTuple):
    """What one step of a generator gives, unless the generator has ended."""

    item: Value


def _used_up(iterator: Instance) -> Unusable:
    return Unusable(
        "this iterator has been used before, and cannot be resumed",
        "Put its items in a list first, or consume it in a single `for` loop.",
        iterator.origin,
    )


class _Resized(Exception):
    """The body may change the length of a list that the loop runs over."""


def is_generator(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and value.cls is types.GeneratorType


def _runs_whole(value: Value) -> TypeGuard[Instance]:
    """A generator is inlined around its one consumer, and is a state machine otherwise."""
    return is_generator(value) and "call" in value.initial


def is_iterator(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and value.cls is SequenceIterator


def iterator_of(value: Value) -> Value:
    """`iter(value)`: an iterator over a sequence, a generator, or an object with `__next__`."""
    value = stand_ins.usable(value)
    if isinstance(value, Union):
        return unions.split(value, iterator_of)
    if is_generator(value) or is_iterator(value):
        return value
    if sequences.is_sequence(value):
        sequences.length(value)
        return sequences.new_iterator(value)
    if isinstance(value, enum.EnumType | bytes):
        return sequences.new_iterator(session().outside.lift(tuple(value)))
    if (method := special_method(value, "__iter__")) is not None:
        found = invoke(method)
        return iterator_of(found) if sequences.is_sequence(found) else found
    if special_method(value, "__getitem__") is not None:
        return invoke(_until_index_error, value)
    raise Raises(TypeError, "'{}' object is not iterable", type_name(value))


@from_source
def _until_index_error(container: Sequence[Value]) -> Iterator[Value]:
    position = 0
    while True:
        try:
            item = container[position]
        except IndexError:
            return
        yield item
        position += 1


def _as_sequence(value: Value) -> Indexable:
    assert sequences.is_sequence(value)
    return value


def split_sequence(value: Value, use: Callable[[Indexable], T]) -> T:
    """`use(value)`, for a sequence or for each option of a union of sequences."""
    return unions.split(value, lambda option: use(_as_sequence(option)))


def take_sequence(value: Value) -> Value:
    """The sequence, or union of them, that the value runs through, if it can be taken whole."""
    if sequences.is_sequence(value):
        return value
    if not is_iterator(value) or value.is_copy or value.origin in session().speculation.stepped:
        return None
    if (stand_ins.usable(heap.read(value, "position")) == 0) is not True:
        return None
    heap.write(value, "position", _used_up(value))
    return heap.resolve(heap.read(value, "sequence"))


def iterate(iterable: Value, visit: Visit, seeds: Sequence[Slot] = ()) -> None:
    """Call `visit` with each item. It may leave the loop by parking at a label outside it."""
    source = stand_ins.usable(iterable)
    if not sequences.is_sequence(source) and not isinstance(source, Union):
        source = heap.resolve(iterator_of(source))
    if isinstance(source, Union):
        unions.split(source, lambda option: iterate(option, visit, seeds))
    elif (sequence := take_sequence(source)) is not None:
        split_sequence(sequence, lambda option: _count_through(option, visit, seeds))
    elif _runs_whole(source):
        _run_generator(source, visit)
    else:
        done = Label()
        paths.arrive(
            done, lambda: repeat(lambda: True, lambda: visit(advance(source, done)), seeds)
        )
        paths.resume(done)


def advance(iterator: Value, exhausted: Label) -> Value:
    """The next item. The path on which there is none parks at the label."""
    if _runs_whole(iterator):

        def first(found: Label) -> NoReturn:
            _run_generator(iterator, lambda item: paths.park(found, item))
            paths.park(exhausted)

        return paths.joined(first)
    if is_generator(iterator):
        step = invoke(containers.get_field(iterator, "step"), None, None)
        ended = unions.ask(step, lambda option: not isinstance(option, Yielded))
        paths.leave_if(ended, lambda: paths.park(exhausted))
        return unions.split_as(Yielded, step, lambda found: found.item)
    if is_iterator(iterator):
        sequence = containers.get_field(iterator, "sequence")
        position = stand_ins.usable(containers.get_field(iterator, "position"))
        assert isinstance(position, int | Int)
        count = split_sequence(sequence, sequences.length)
        paths.leave_if(position >= count, lambda: paths.park(exhausted))
        containers.set_field(iterator, "position", position + 1)
        return split_sequence(sequence, lambda option: sequences.item_at(option, position))
    stopped, returned = Label(), Label()
    with session().switched(
        session().frames, [*session().handlers, Handler(stopped, (StopIteration,))]
    ):
        paths.arrive(returned, lambda: operators.call_special(iterator, "next"))
    if paths.has_arrivals(stopped):
        paths.resume(stopped)
        paths.arrive(exhausted, lambda: None)
    return paths.resume(returned)


def _inline(generator: Instance, on_yield: closing.OnYield) -> Value:
    call = stand_ins.usable(containers.get_field(generator, "call"))
    heap.write(generator, "call", _used_up(generator))
    return unions.split_as(tuple, call, lambda it: closing.run_body(it[0], it[1], on_yield))


def _run_generator(generator: Instance, visit: Visit) -> None:
    cleanups = session().speculation.cleanups
    if generator.origin in cleanups:
        closing.Closing(generator, visit).run(partial(_inline, generator))
        return
    frames, handlers = list(session().frames), list(session().handlers)

    def on_yield(item: Value) -> None:
        def visit_item(_: Label) -> None:
            visit(item)

        if closing.is_in_cleanup(frames, handlers):
            cleanups.add(generator.origin)
            raise Restart(None)
        with session().switched(frames, handlers):
            paths.joined(visit_item)

    _inline(generator, on_yield)


def delegate(iterable: Value, on_yield: closing.OnYield) -> Value:
    """`yield from iterable`, in a generator that does this at each of its own yields."""
    source = heap.resolve(stand_ins.usable(iterable))
    if isinstance(source, Union):
        return unions.split(source, lambda option: delegate(option, on_yield))
    if _runs_whole(source):
        return closing.delegated(partial(_inline, source), on_yield)

    def require_none(sent: Value) -> None:
        if sent is not None and is_generator(source):
            raise Raises(UnsupportedLimitError, "a generator that has begun cannot be sent a value")
        if sent is not None:
            raise Raises(AttributeError, "'{}_iterator' object has no attribute 'send'", name)

    name = type_name(source)
    iterate(source, lambda item: unions.split(on_yield(item), require_none))
    return None


def _count_through(sequence: Indexable, visit: Visit, seeds: Sequence[Slot]) -> None:
    count = sequences.length(sequence)
    can_unroll = bounds(count)[1] <= MOST_UNROLLED_TRIPS
    always = isinstance(count, int) and session().speculation.unroll_everything
    if can_unroll and (always or sequences.wants_unrolling(sequence)):
        try:
            paths.tentatively(lambda: _unroll(sequence, visit))
        except _Resized:
            _follow_length(sequence, visit, seeds)
        return
    counters: list[Atom | None] = []
    try:
        paths.tentatively(lambda: _stage_counted(sequence, count, visit, seeds, counters))
        session().loops.staged_a_static_loop |= isinstance(count, int)
    except _Resized:
        _follow_length(sequence, visit, seeds)
    except (Builds, Unroll, NeedsStatic) as reason:
        if not can_unroll or (isinstance(reason, Unroll) and reason.counter not in counters):
            raise
        session().locate()
        _unroll(sequence, visit)


def _unroll(sequence: Indexable, visit: Visit) -> None:
    def each(done: Label) -> None:
        position, most = 0, bounds(sequences.length(sequence))[1]
        with limits.Unrolling(most) as budget:
            while (more := sequences.length(sequence) > position) is not False:
                if position >= (MOST_UNROLLED_TRIPS if more is True else most):
                    raise _Resized
                paths.leave_if(logical_not(more), lambda: paths.park(done))
                visit(sequences.item_at(sequence, position))
                position += 1
                paths.keep_shallow(done.node)
                budget.trip_ended()

    paths.joined(each)


def _may_be_one(first: HeapObject, second: HeapObject) -> bool:
    if second is ANY_SHARED_LIST:
        return isinstance(heap.read(first, CONTENT), RunTimeList | RunTimeDict)
    if first is second or type(first) is not type(second):
        return first is second
    contents = [heap.read(target, CONTENT) for target in (first, second)]
    specs = [getattr(found, "item", None) for found in contents]
    younger = max(first, second, key=lambda target: target.born)
    return younger.is_copy and (None in specs or specs[0] == specs[1])


def _stage_counted(
    sequence: Indexable,
    count: IntLike,
    visit: Visit,
    seeds: Sequence[Slot],
    counters: list[Atom | None],
) -> None:
    lists = [part for part in sequences.parts(sequence) if isinstance(part, HeapObject)]
    before, is_static = len(session().loops.resized), isinstance(count, int)

    def body(trip: IntLike) -> bool:
        mine = (
            [trip.terms[0][0]]
            if isinstance(trip, Int) and is_static and bounds(count)[1] <= 1024
            else []
        )
        counters.extend(mine)
        session().loops.unrollable += mine
        try:
            visit(sequences.item_at(sequence, trip))
        finally:
            del session().loops.unrollable[len(session().loops.unrollable) - len(mine) :]
        return True

    def review(size: int) -> None:
        if any(_may_be_one(a, b) for a in lists for b in session().loops.resized[before:]):
            raise _Resized
        if isinstance(count, int) and count <= _SHORT_TRIPS and size * count <= _SMALL_OPERATIONS:
            counters.append(None)
            raise Unroll(None)

    if is_static and count == 1:
        body(0)
    else:
        is_short = is_static and bounds(count)[1] <= _MOST_BUILDING_TRIPS
        StagedLoop(body, seeds, review, may_unroll=is_short).run(count, True)


def _follow_length(sequence: Indexable, visit: Visit, seeds: Sequence[Slot]) -> None:
    def body(trip: IntLike) -> BoolLike:
        visit(sequences.item_at(sequence, trip))
        more: BoolLike = trip + 1 < sequences.length(sequence)
        return more

    StagedLoop(body, seeds).run(UNBOUNDED, sequences.length(sequence) > 0)


def repeat(
    test: Callable[[], BoolLike], body: Callable[[], Value], seeds: Sequence[Slot] = ()
) -> None:
    """`while test(): body()`. It is unrolled only if something in it must be static."""

    def trip(_: IntLike) -> BoolLike:
        body()
        return test()

    def staged(may_unroll: bool) -> None:
        paths.tentatively(lambda: StagedLoop(trip, seeds, may_unroll=may_unroll).run(UNBOUNDED, go))
        session().loops.staged_a_static_loop |= go is True

    def unrolls(most: int) -> bool:
        with contextlib.suppress(_TooLong):
            paths.tentatively(lambda: _unroll_while(trip, seeds, most))
            return True
        return False

    has_flag = bool(session().frames) and first_trips.has_flag(session().frames[-1].node)
    go = paths.decided(test())
    if go is True and has_flag:
        go = paths.decided(trip(0))
    if go is True and session().speculation.unroll_everything and unrolls(MOST_UNROLLED_TRIPS):
        return
    try:
        try:
            staged(go is True)
        except Builds:
            if not unrolls(_MOST_BUILDING_TRIPS):
                staged(False)
    except NeedsStatic:
        if go is not True or not unrolls(MOST_UNROLLED_TRIPS):
            raise


class _TooLong(Exception):
    """A `while` loop does not end by itself when it is unrolled."""


def _unroll_while(trip: Callable[[IntLike], BoolLike], seeds: Sequence[Slot], most: int) -> None:
    depth = sum(1 for _ in stage().node.chain())
    for number in range(most):
        go = paths.decided(trip(number))
        if go is not True:
            StagedLoop(trip, seeds).run(UNBOUNDED, go)
            return
        if sum(1 for _ in stage().node.chain()) > depth + 2 * _SHORT_TRIPS:
            break
    raise _TooLong


def collect(iterable: Value, cls: type = list) -> ListObject:
    """`list(iterable)`."""
    items = containers.new_list((), cls)
    iterate(iterable, lambda item: containers.append(items, item))
    return items


def static_items(iterable: Value) -> tuple[Value, ...]:
    """The items of something whose length must be known when compiling, as for `f(*items)`."""
    value = stand_ins.usable(iterable)
    if isinstance(value, tuple):
        return tuple(value)
    if sequences.is_sequence(value) and isinstance(count := sequences.length(value), int):
        return tuple(sequences.item_at(value, position) for position in range(count))
    items = containers.content(collect(value))
    if not isinstance(items, tuple):
        raise NeedsStatic("the number of items")
    return items


def unpack(iterable: Value, count: int) -> tuple[Value, ...]:
    """Exactly `count` items, or Python's ValueError."""
    value = stand_ins.usable(iterable)
    taken = None if isinstance(value, Union) else take_sequence(value)
    value = value if taken is None else taken
    if isinstance(value, Union):
        return unions.split(value, lambda option: unpack(option, count))
    taken = take_sequence(value)
    sequence = collect(value) if taken is None else _as_sequence(taken)
    size = sequences.length(sequence)
    check(
        size >= count, ValueError, "not enough values to unpack (expected {}, got {})", count, size
    )
    check(size <= count, ValueError, "too many values to unpack (expected {})", count)
    return tuple(sequences.item_at(sequence, position) for position in range(count))
