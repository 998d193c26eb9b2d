"""Raising: a jump to the handler that catches the exception, or else a failed check."""

from typing import Any, NoReturn

from tensorscript.frontend.core import foreign, heap, paths, tree
from tensorscript.frontend.core.describing import Describer, instance_fields, settled
from tensorscript.frontend.core.leaves import stored_leaves
from tensorscript.frontend.core.session import Handler, session
from tensorscript.frontend.core.values import CONTENT, DictObject, Instance, python_type
from tensorscript.frontend.staging.numbers import Bool, Number, logical_not, operand
from tensorscript.frontend.staging.signals import PathEnded, Raises
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError, LimitError
from tensorscript.ir.failures import describe_raise


def new_exception(cls: type, args: tuple[Any, ...], **attributes: Any) -> Instance:
    return Instance(cls, cls, {"args": args, **attributes})


def _handler_for(cls: type) -> Handler | None:
    if issubclass(cls, LimitError):
        return None
    return next((h for h in reversed(session().handlers) if issubclass(cls, h.catches)), None)


def _end_path() -> NoReturn:
    stage().node.dead = True
    raise PathEnded


def _message(failure: Raises, placeholder: str) -> str:
    """The template with its static details filled in."""

    def shown(detail: Any) -> str:
        if isinstance(detail, Number):
            return placeholder
        return (
            str(detail).replace("{", "{{").replace("}", "}}")
            if placeholder == "{}"
            else str(detail)
        )

    if not failure.details:
        return shown(failure.template)
    return failure.template.format(*map(shown, failure.details))


def _is_named_in_checks(cls: type) -> bool:
    return cls.__module__ == "builtins" or issubclass(cls, LimitError)


def _emit_check(condition: Any, failure: Raises) -> None:
    details = [detail.value for detail in failure.details if isinstance(detail, Number)]
    message = _message(failure, "{}")
    name = next(base.__name__ for base in failure.error.__mro__ if _is_named_in_checks(base))
    stage().builder.add(ops.CheckOp, operand(condition), *details, error=name, message=message)


def fail(failure: Raises) -> NoReturn:
    """Raise what an operation of Python or of a library raises."""
    if _handler_for(failure.error) is None and session().first_certain_failure is None:
        reason = f"{failure.error.__name__}: {_message(failure, '?')}"
        session().first_certain_failure = reason, session().chain()
    if _needs_object(failure.error):
        throw(new_exception(failure.error, (_message(failure, "?"),)))
    _emit_check(False, failure)
    _end_path()


def _needs_object(cls: type) -> bool:
    return _handler_for(cls) is not None or not _is_named_in_checks(cls)


def check(condition: Bool, failure: Raises) -> None:
    outcome = paths.decided(condition)
    if outcome is False:
        fail(failure)
    if outcome is True:
        return
    if _needs_object(failure.error):
        paths.leave_if(logical_not(condition), lambda: fail(failure))
    else:
        _emit_check(condition, failure)
        stage().node.known.update(tree.known_outcome(condition, True))


def throw(exception: Instance) -> NoReturn:
    if foreign.is_foreign(exception):
        foreign.throw(foreign.real_of(exception))
    handler = _handler_for(python_type(exception))
    if handler is not None:
        paths.park(handler.label, exception)
    _raise_to_caller(exception)


def _raise_to_caller(exception: Instance) -> NoReturn:
    attributes = instance_fields(exception)
    del attributes["args"]
    contents = heap.read(exception, "args"), DictObject(dict, None, {CONTENT: attributes})
    # Static arguments stay constants, so that a plain message costs nothing at run time.
    plain = settled(Describer().describe(contents))
    spec, leaves = stored_leaves(contents) if plain.leaves else (plain, [])
    error, message = describe_raise(exception.cls, spec)
    stage().builder.add(ops.CheckOp, operand(False), *leaves, error=error, message=message)
    _end_path()


def refuse_at_run_time(error: CompileError) -> NoReturn:
    """Raise a refusal if this path is ever taken. The program cannot catch it."""
    text = str(error)
    _raise_to_caller(new_exception(CompileError, (text,), reason=text, hint="", chain=()))
