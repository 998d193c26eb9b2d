"""Ranges and iterators. One that can be indexed stays a sequence, so its loop has a trip count."""

import contextlib
import operator
import types
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core.control import iteration, paths, unions
from tensorscript.frontend.core.objects import attributes, containers, nans, operators, sequences
from tensorscript.frontend.core.objects.sequences import (
    Enumerated,
    Reversed,
    SequenceIterator,
    Zipped,
)
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import (
    UNBOUND,
    Instance,
    Range,
    Union,
    expect,
    is_static,
)
from tensorscript.frontend.staging.exceptions import Raises, Restart
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.syntax import generators

_END = object()


@implements(range)
@raw
def make_range(first: Any, stop: Any = UNBOUND, step: Any = 1, /) -> Any:
    ends = (0, first) if stop is UNBOUND else (first, stop)
    numbers: tuple[Any, ...] = tuple(map(operators.as_index, (*ends, step)))
    check(numbers[2] != 0, ValueError, "range() arg 3 must not be zero")
    return range(*numbers) if is_static(numbers) else Range(*numbers)


method(range, "__len__")(raw(lambda numbers: sequences.length(numbers)))
implements(iter)(raw(lambda value: iteration.iterator_of(value)))
method((SequenceIterator, types.GeneratorType), "__iter__")(raw(lambda iterator: iterator))


@implements(next)
@method((SequenceIterator, types.GeneratorType), "__next__")
@raw
def next_item(iterator: Any, default: Any = UNBOUND, /) -> Any:
    def at_the_end(exhausted: Label) -> Any:
        paths.resume(exhausted)
        if default is UNBOUND:
            raise Raises(StopIteration, "")
        return default

    def step(found: Label) -> Any:
        exhausted = Label()
        paths.arrive(
            found, lambda: unions.split(iterator, lambda it: iteration.advance(it, exhausted))
        )
        return at_the_end(exhausted)

    return paths.joined(step)


@method(types.GeneratorType, "send")
@raw
def send(generator: Any, value: Any) -> Any:
    if "step" not in generator.initial:
        session().speculation.stepped.add(generator.origin)
        raise Restart(None)
    return invoke(_send, containers.get_field(generator, "step"), value)


@from_source
def _send(step: Any, value: Any) -> Any:
    found = step(value, None)
    if not isinstance(found, iteration.Yielded):
        raise StopIteration
    return found.item


class GeneratorContext:
    """What `contextlib.contextmanager` makes of a generator."""

    def __init__(self, step: Any) -> None:
        self._step = step

    def __enter__(self) -> Any:
        found = self._step(None, None)
        if not isinstance(found, iteration.Yielded):
            raise RuntimeError("generator didn't yield")
        return found.item

    def __exit__(self, kind: Any, error: Any, trace: Any) -> Any:
        if isinstance(self._step(None, error), iteration.Yielded):
            raise RuntimeError("generator didn't stop")
        return error is not None


@implements(contextlib._GeneratorContextManager)
@raw
def generator_context(function: Any, args: Any, kwargs: Any) -> Any:
    generator = expect(Instance, invoke(function, *args, **containers.content(kwargs)))
    call = expect(tuple, containers.get_field(generator, "call"))
    return invoke(GeneratorContext, generators.stepper(*call))


def _source(iterable: Any) -> tuple[Any, Any]:
    """The sequence that the iterable runs through, or None, and an iterator for that case."""
    if isinstance(iterable, Union):
        return None, iterable
    iterator = iteration.iterator_of(iterable)
    sequence = iteration.take_sequence(iterator)
    if isinstance(sequence, Union):
        return None, sequences.new_iterator(sequence)
    return sequence, iterator


@from_source
def _counting(iterable: Any, count: Any) -> Iterator[Any]:
    for item in iterable:
        yield count, item
        count += 1


@implements(enumerate)
@raw
def enumerated(iterable: Any, start: Any = 0) -> Any:
    sequence, iterator = _source(iterable)
    if sequence is None:
        return invoke(_counting, iterator, operators.as_index(start))
    return sequences.new_iterator(Enumerated(sequence, operators.as_index(start)))


@from_source
def _zip_iterators(first: Any, others: Any, strict: Any) -> Iterator[Any]:
    for item in first:
        row: Any = (item,)
        for other in others:
            found = next(other, _END)
            if found is _END:
                if strict:
                    raise ValueError("zip() arguments have different lengths")
                return
            row += (found,)
        yield row
    for other in others:
        if strict and next(other, _END) is not _END:
            raise ValueError("zip() arguments have different lengths")


@implements(zip)
@raw
def zipped(*iterables: Any, strict: Any = False) -> Any:
    for iterable in iterables:
        if isinstance(found := heap.resolve(iterable), Union):
            return unions.split(
                found, lambda _: zipped(*map(heap.resolve, iterables), strict=strict)
            )
    sources = [_source(iterable) for iterable in iterables]
    parts = tuple(sequence for sequence, _ in sources)
    if all(part is not None for part in parts):
        sizes = [sequences.length(part) for part in parts]
        if strict is False or all((size == sizes[0]) is True for size in sizes):
            return sequences.new_iterator(Zipped(parts))
    iterators = tuple(
        found if part is None else sequences.new_iterator(part) for part, found in sources
    )
    return invoke(_zip_iterators, iterators[0], iterators[1:], strict)


@implements(reversed)
@raw
def reversed_items(value: Any) -> Any:
    def reverse(option: Any) -> Any:
        if sequences.is_sequence(option):
            return sequences.new_iterator(Reversed(option, sequences.length(option)))
        if attributes.special_method(option, "__reversed__") is not None:
            return operators.call_special(option, "reversed")
        return invoke(_backwards, option, operators.call_special(option, "len"))

    return unions.split(value, reverse)


@from_source
def _backwards(sequence: Any, count: int) -> Iterator[Any]:
    for position in range(count - 1, -1, -1):
        yield sequence[position]


@implements(operator.contains)
@from_source
def contains(container: Any, wanted: Any) -> bool:
    for item in container:  # noqa: SIM110 - `any` is built on such loops
        if same_or_equal(item, wanted):
            return True
    return False


@raw
def same_or_equal(first: Any, second: Any) -> Any:
    """Whether two items are one object or equal, which is how containers compare them."""
    if nans.is_one_object(first, second):
        return True
    nans.require_not_both_nan(first, second)
    return operators.truth(operators.binary("eq", first, second))
