"""Raising: a jump to the handler that catches the exception, or else a failed check."""

from pathlib import PurePath
from typing import NoReturn

from tensorscript.frontend.core.calls import foreign_exceptions
from tensorscript.frontend.core.control import messages, paths, tree, unions
from tensorscript.frontend.core.joins.leaves import stored_leaves
from tensorscript.frontend.core.joins.value_specs import Describer, instance_fields, settled
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Handler, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    DictObject,
    Instance,
    Value,
    python_type,
)
from tensorscript.frontend.staging.exceptions import PathEnded, Raises
from tensorscript.frontend.staging.numbers import Bool, BoolLike, logical_not, operand
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.errors import LimitError, UnsupportedLimitError
from tensorscript.ir.locations import place_at
from tensorscript.ir.signature.exceptions import describe_raise

_GRADS_LOST = "The update has failed, and this call has not kept its `grad`s. Check the settings"


def new_exception(cls: type, args: Value, **attributes: Value) -> Instance:
    return Instance(cls, cls, {"args": args, **attributes})


def _handler_for(cls: type) -> Handler | None:
    if issubclass(cls, LimitError):
        return None
    return next((h for h in reversed(session().handlers) if issubclass(cls, h.catches)), None)


def _end_path() -> NoReturn:
    stage().node.dead = True
    raise PathEnded


def _is_named_in_checks(cls: type) -> bool:
    return cls.__module__ in ("builtins", LimitError.__module__)


def _emit_check(condition: BoolLike, failure: Raises) -> None:
    details = [number.value for number in messages.numbers_of(failure)]
    message = "{}".join(map(messages.escaped, messages.pieces_of(failure)))
    error, notes = failure.error, session().outside.gradients
    if notes.unstored and notes.before_failing() and not issubclass(error, LimitError):
        error, message = UnsupportedLimitError, f"{error.__name__}: {message}. {_GRADS_LOST}"
    if issubclass(error, LimitError) and (place := place_at(stage().builder.location)):
        message += messages.escaped(f" ({PurePath(place.file).name}, line {place.line})")
    if issubclass(error, LimitError) and session().handlers:
        # This may be in a fork, from whose thread no details come back.
        message, details = messages.escaped(message.format(*["..."] * len(details))), []
    name = error.__name__
    stage().builder.add(ops.CheckOp, operand(condition), *details, error=name, message=message)


def fail(failure: Raises) -> NoReturn:
    """Raise what an operation of Python or of a library raises."""
    if _handler_for(failure.error) is None and session().diagnostics.first_certain_failure is None:
        reason = f"{failure.error.__name__}: {'?'.join(messages.pieces_of(failure))}"
        session().diagnostics.first_certain_failure = reason, session().chain()
    if _needs_object(failure):
        throw(new_exception(failure.error, messages.arguments_for(failure)))
    _emit_check(False, failure)
    _end_path()


def _leaves_a_generator(cls: type) -> bool:
    """Whether it is a `StopIteration` that Python would turn into a `RuntimeError` (PEP 479)."""
    frames = session().frames if issubclass(cls, StopIteration) else ()
    return any(
        it.on_yield is not None and not it.definition.stands_for_an_iterator for it in frames
    )


def _needs_object(failure: Raises) -> bool:
    if _leaves_a_generator(failure.error):
        return True
    is_plain = _is_named_in_checks(failure.error) and failure.arguments is None
    return not is_plain or _handler_for(failure.error) is not None


def check(condition: Bool, failure: Raises) -> None:
    outcome = paths.decided(condition)
    if outcome is False:
        fail(failure)
    if outcome is True:
        return
    if _needs_object(failure):
        paths.leave_if(logical_not(condition), lambda: fail(failure))
    else:
        _emit_check(condition, failure)
        stage().node.known.update(tree.known_outcome(condition, True))


def throw(exception: Instance) -> NoReturn:
    if foreign_exceptions.is_foreign(exception):
        foreign_exceptions.throw(foreign_exceptions.real_of(exception))
    handler = _handler_for(python_type(exception))
    if handler is not None:
        paths.park(handler.label, exception)
    if _leaves_a_generator(python_type(exception)):
        fail(Raises(RuntimeError, "generator raised StopIteration"))
    outside = session().outside
    if outside.gradients.before_raising is not None and outside.in_entry_function:
        outside.gradients.before_raising()
    attributes = instance_fields(exception)
    arguments = heap.resolve(attributes.pop("args"))
    if messages.has_message(arguments):
        unions.split(arguments, lambda option: _raise_to_caller(exception.cls, option, attributes))
        raise PathEnded
    _raise_to_caller(exception.cls, arguments, attributes)


def _raise_to_caller(cls: type, arguments: Value, attributes: dict[str, Value]) -> NoReturn:
    if isinstance(arguments, messages.Message) and _is_named_in_checks(cls) and not attributes:
        _raise_message(cls, arguments)
    arguments = messages.written_out(arguments)
    text = arguments[0] if isinstance(arguments, tuple) and len(arguments) == 1 else None
    if issubclass(cls, LimitError) and _is_named_in_checks(cls) and isinstance(text, str):
        fail(Raises(cls, text))
    if session().diagnostics.first_raise is None:
        reason = f"{cls.__name__}: {text}" if isinstance(text, str) else cls.__name__
        session().diagnostics.first_raise = reason, session().chain()
    contents = arguments, DictObject(dict, None, {CONTENT: attributes})
    # Static arguments stay constants, so that a plain message costs nothing at run time.
    plain = settled(Describer().describe(contents))
    spec, leaves = stored_leaves(contents) if plain.leaves else (plain, [])
    messages.require_written_out(spec)
    error, message = describe_raise(cls, spec)
    stage().builder.add(ops.CheckOp, operand(False), *leaves, error=error, message=message)
    _end_path()


def _raise_message(cls: type, message: messages.Message) -> NoReturn:
    """A check has its caller write the numbers, which takes no code."""

    def emit(template: messages.Template) -> NoReturn:
        _emit_check(False, messages.as_failure(cls, template, message))
        _end_path()

    unions.split_as(messages.Template, message.template, emit)
    raise PathEnded
