"""What a range or slice can do besides being looped over or indexed with."""

from typing import Any

from tensorscript.frontend.core.objects import operators, sequences
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Range, python_type
from tensorscript.frontend.lib.python.lists import with_int_slice
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging.arithmetic import slice_span, wrap_index
from tensorscript.frontend.staging.numbers import is_float, is_number, select
from tensorscript.frontend.staging.registry import from_source, method, raw
from tensorscript.frontend.staging.stage import check


def _indices(span: slice, count: Any) -> tuple[Any, Any, Any]:
    start, _, step = slice_span(span, count)
    end = select(step > 0, count, -1)
    if span.stop is None:
        return start, end, step
    return start, slice_span(slice(span.stop, None, step), count)[0], step


@method(slice, "indices")
@raw
def indices(span: slice, length: Any, /) -> Any:
    count = operators.as_index(length)
    check(count >= 0, ValueError, "length should not be negative")
    return with_int_slice(span, lambda plain: _indices(plain, count))


@method(range, "__getitem__")
@definite
def get_item(numbers: Any, key: Any) -> Any:
    count = sequences.length(numbers)
    if not isinstance(key, slice):
        position = wrap_index(operators.as_index(key), count, "range object index out of range")
        return sequences.item_at(numbers, position)
    start, stop, step = indices(key, count)
    first, gap = numbers.start, numbers.step
    return Range(first + start * gap, first + stop * gap, step * gap)


@method(range, "__contains__")
@definite
def contains(numbers: Any, value: Any) -> Any:
    if not is_number(value) or is_float(value):
        return invoke(_search, numbers, value)
    start, stop, step = numbers.start, numbers.stop, numbers.step
    upwards, downwards = (start <= value) & (value < stop), (stop < value) & (value <= start)
    return select(step > 0, upwards, downwards) & (value % step == start % step)


@from_source
def _search(numbers: range, value: Any) -> bool:
    return any(number == value for number in numbers)


@method(range, "count")
@from_source
def count_of(numbers: range, value: Any, /) -> int:
    return int(value in numbers)


@method(range, "index")
@from_source
def index(numbers: range, value: Any, /) -> int:
    if value not in numbers:
        raise ValueError("the value is not in the range")
    return (int(value) - numbers.start) // numbers.step


@method(range, "__eq__")
@raw
def equal(first: Any, second: Any) -> Any:
    if python_type(second) is not range:
        return NotImplemented
    count = sequences.length(first)
    same_start = (count < 1) | (first.start == second.start)
    same_step = (count < 2) | (first.step == second.step)
    return (count == sequences.length(second)) & same_start & same_step


method(range, "__bool__")(raw(lambda numbers: sequences.length(numbers) > 0))
