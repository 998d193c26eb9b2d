"""Strings as sequences of code points: their operators, and the pieces that methods build on.

A string never changes, so a part of one is a view.
"""

import operator
import sys
from typing import Any

from tensorscript.frontend.core.control import iteration, unions
from tensorscript.frontend.core.joins.leaves import codes_of
from tensorscript.frontend.core.objects import containers, operators, sequences
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Text, type_name
from tensorscript.frontend.lib.python.comparisons import ORDERINGS
from tensorscript.frontend.lib.python.lists import is_count, with_int_slice
from tensorscript.frontend.lib.python.primitives import definite, fixed_items, folding
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.arithmetic import wrap_index
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import assume, logical_not, max_int, min_int
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import MISSING, check, stage
from tensorscript.frontend.staging.tensors import Tensor, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.signature import specs

CODE = "int32"


def is_text(value: Any) -> bool:
    return isinstance(value, str | Text)


@raw
def require_text(value: Any) -> Any:
    def checked(option: Any) -> Any:
        if not is_text(option):
            raise Raises(TypeError, "must be str, not {}", type_name(option))
        return option

    return value if unions.ask(value, is_text) is True else unions.split(value, checked)


def remember(text: Any, made_of: list[Any]) -> Any:
    """Note the constants and ints that a string was written from."""
    if isinstance(text, Text):
        stage().node.known["ingredients", text] = made_of
    return text


def ingredients(value: Any) -> list[Any]:
    """The parts that `remember` noted for a string, or else only the value.

    This is how a format finds the number in `f".{n}f"`.
    """
    found = stage().recall(("ingredients", value)) if isinstance(value, Text) else MISSING
    return [value] if found is MISSING else found


def code_at(text: Any, position: Any) -> Any:
    """The code point at a position that is in range."""
    if isinstance(text, str) and isinstance(position, int):
        return ord(text[position])
    code = prims.item(emit(ops.SelectOp, codes_of(text), position, axis=0))
    return assume(code, 0, sys.maxunicode)


def piece(text: Any, start: Any, stop: Any) -> Any:
    """`text[start:stop]`, for bounds that are in order and in range."""
    if isinstance(text, str) and isinstance(start, int) and isinstance(stop, int):
        return text[start:stop]
    return Text(prims.narrow(codes_of(text), 0, position(start), position(stop) - position(start)))


def position(number: Any) -> Any:
    """A position in a string, with bounds that spare it overflow checks."""
    return assume(number, -1, SIZE_MAX + 1)


@raw
def from_codes(codes: Any) -> Any:
    known = fixed_items(codes)
    if known is not None and all(isinstance(code, int) for code in known):
        return "".join(map(chr, known))
    return Text(prims.from_list(containers.run_time_items(codes), CODE, "array"))


method(str, "__len__")(raw(lambda text: sequences.length(text)))
method(str, "__iter__")(raw(lambda text: iteration.iterator_of(text)))


@implements(ord)
@folding(ord)
@definite
def code_of(letter: Any, /) -> Any:
    count = sequences.length(require_text(letter))
    check(count == 1, TypeError, "ord() expected a character, but got a length of {}", count)
    return code_at(letter, 0)


@implements(chr)
@folding(chr)
@raw
def letter_of(code: Any, /) -> Text:
    code = operators.as_index(code)
    check((code >= 0) & (code <= sys.maxunicode), ValueError, "chr() arg not in range(0x110000)")
    return Text(prims.full([1], code, CODE, "array"))


@method(str, "__getitem__")
@definite
def get_item(text: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return with_int_slice(key, lambda span: Text(prims.slice_axis(codes_of(text), 0, span)))
    index = operators.as_index(key)
    return sequences.item_at(
        text, wrap_index(index, sequences.length(text), "string index out of range")
    )


@definite
def concatenated(*parts: Any) -> Any:
    kept = [require_text(part) for part in parts if not (isinstance(part, str) and not part)]
    if all(isinstance(part, str) for part in kept):
        return "".join(kept)
    joined = Text(prims.concat(list(map(codes_of, kept)), 0)) if len(kept) > 1 else kept[0]
    return remember(joined, [found for part in kept for found in ingredients(part)])


@method(str, "__add__")
@raw
def add(first: Any, second: Any) -> Any:
    return concatenated(first, second) if is_text(second) else NotImplemented


@raw
def _joined(parts: Any) -> Any:
    """A list of strings, which is not empty, as one."""
    if (known := fixed_items(parts)) is not None:
        return concatenated(*map(_without_tag, known))
    items = containers.run_time_items(parts)
    assert items.item == specs.TEXT
    return Text(emit(ops.ConcatListOp, items.columns[0], axis=0, stack=False))


def _without_tag(text: Any) -> Any:
    """A choice between a few constant strings as one value, so that no use branches on it."""

    def codes(option: object) -> Tensor:
        assert isinstance(option, str | Text)
        return codes_of(option)

    return text if is_text(text) else Text(unions.split(text, codes))


@method(str, "join")
@from_source
def join(separator: str, iterable: Any, /) -> Any:
    parts = [""]
    for item in iterable:
        if separator and len(parts) > 1:
            parts.append(separator)
        parts.append(require_text(item))
    return _joined(parts)


@method(str, "__mul__", "__rmul__")
@raw
def repeat(text: Any, times: Any) -> Any:
    if not is_count(times):
        return NotImplemented
    codes, count = codes_of(text), max_int(operators.as_index(times), 0)
    return Text(prims.flatten(prims.copy(prims.expand(codes, [count, *codes.shape]))))


def _is_equal(first: Any, second: Any) -> Any:
    a, b = sequences.length(first), sequences.length(second)
    if (a == b) is False or (a == 0) is True or (b == 0) is True:
        return a == b
    if (a == 1) is True and (b == 1) is True:
        return code_at(first, 0) == code_at(second, 0)
    shared = min_int(a, b)
    left, right = (prims.narrow(codes_of(text), 0, 0, shared) for text in (first, second))
    return (a == b) & prims.item(prims.reduce(left == right, "min", [0]))


@method(str, "__eq__")
@raw
def equal(first: Any, second: Any) -> Any:
    if not is_text(second):
        return NotImplemented
    return stage().once(("equal texts", first, second), lambda: _is_equal(first, second))


@method(str, "__ne__")
@raw
def unequal(first: Any, second: Any) -> Any:
    return logical_not(equal(first, second)) if is_text(second) else NotImplemented


@from_source
def _difference(first: str, second: str) -> Any:
    """A number whose sign tells their order."""
    for at in range(min(len(first), len(second))):
        if code_at(first, at) != code_at(second, at):
            return code_at(first, at) - code_at(second, at)
    return len(first) - len(second)


def _register_ordering(name: str) -> None:
    @method(str, f"__{name}__")
    @raw
    def ordered(first: Any, second: Any) -> Any:
        if not is_text(second):
            return NotImplemented
        return getattr(operator, name)(invoke(_difference, first, second), 0)


for _name in ORDERINGS:
    _register_ordering(_name)
