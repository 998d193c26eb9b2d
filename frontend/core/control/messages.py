"""The text of an exception that compiled code catches, with the numbers that come at run time.

Most handlers never read it, so it travels as a template and its numbers, and is written out
only where the program asks for it.
"""

import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Bundle, Union, Value, expect, is_static
from tensorscript.frontend.staging.exceptions import Raises, Restart
from tensorscript.frontend.staging.numbers import Int, Number
from tensorscript.ir.signature import specs

# Every message has as many, so that they all join as one type.
_NUMBERS = 4
_GAP = "<a staged detail>"


@dataclass(frozen=True, eq=False)
class Template:
    """The fixed text of a message: before, between and after its numbers."""

    pieces: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Message(Bundle):
    """A message that is not yet formatted, which stands in the place of an exception's `args`."""

    template: Template | Union
    numbers: tuple[Value, ...]


# A join tells constants apart by their identity.
_template = functools.cache(Template)


def _pieces(failure: Raises, is_gap: Callable[[Value], bool]) -> tuple[str, ...]:
    if not failure.details:
        return (failure.template,)
    shown = [_GAP if is_gap(it) else it if is_static(it) else "..." for it in failure.details]
    return tuple(re.split(f"'{_GAP}'|{_GAP}", failure.template.format(*shown)))


def pieces_of(failure: Raises) -> tuple[str, ...]:
    """The failure's text around its staged numbers. Other staged details are left out."""
    return _pieces(failure, lambda detail: isinstance(detail, Number))


def numbers_of(failure: Raises) -> list[Number]:
    return [detail for detail in failure.details if isinstance(detail, Number)]


def arguments_for(failure: Raises) -> Value:
    """The `args` of the exception, or a `Message` in their place."""
    here = session()
    if failure.arguments is not None:
        return here.outside.lift(failure.arguments)
    staged = [detail for detail in failure.details if not is_static(detail)]
    if staged and here.speculation.writes_messages:
        pieces = _pieces(failure, lambda detail: not is_static(detail))
        return (_joined(pieces, [invoke(repr, detail) for detail in staged]),)
    pieces, numbers = pieces_of(failure), numbers_of(failure)
    if len(numbers) < len(staged):
        here.diagnostics.shortens_messages = True
        _require_whole_where_read()
    if not numbers:
        return pieces if pieces[0] else ()
    if len(numbers) <= _NUMBERS and all(isinstance(number, Int) for number in numbers):
        return Message(_template(pieces), (*numbers, *[0] * _NUMBERS)[:_NUMBERS])
    return (_joined(pieces, [invoke(str, number) for number in numbers]),)


def _require_whole_where_read() -> None:
    if session().diagnostics.reads_messages and session().diagnostics.shortens_messages:
        session().speculation.writes_messages = True
        raise Restart(None)


def _joined(pieces: tuple[str, ...], texts: list[Value]) -> Value:
    parts = [part for pair in zip(texts, pieces[1:], strict=False) for part in pair]
    return functools.reduce(functools.partial(invoke, operator.add), [pieces[0], *parts])


def _options(value: Value) -> list[Value]:
    return list(heap.live_options(value).values()) if isinstance(value, Union) else [value]


def has_message(arguments: Value) -> bool:
    return any(isinstance(option, Message) for option in _options(arguments))


def read(arguments: Value) -> Value:
    """The `args` as the program sees them."""
    session().diagnostics.reads_messages = True
    _require_whole_where_read()
    return written_out(arguments)


def written_out(arguments: Value) -> Value:
    return unions.split(arguments, _written_out) if has_message(arguments) else arguments


def _written_out(message: Value) -> Value:
    if not isinstance(message, Message):
        return message
    most = max(len(expect(Template, it).pieces) for it in _options(message.template))
    texts = [invoke(str, number) for number in message.numbers[: most - 1]]
    return (unions.split_as(Template, message.template, lambda it: _joined(it.pieces, texts)),)


def as_failure(error: type[BaseException], template: Template, message: Message) -> Raises:
    text = "{}".join(map(escaped, template.pieces))
    return Raises(error, text, *message.numbers[: len(template.pieces) - 1])


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def require_written_out(crossing: specs.Spec) -> None:
    """Restart with every message formatted at once, if a `Message` would cross to Python."""
    for part in specs.walk(crossing):
        if isinstance(part, specs.Tuple) and part.cls.live is Message:
            session().speculation.writes_messages = True
            raise Restart(None)
