"""Exceptions as values, so that they can leave a fork or a recursive function."""

from collections.abc import Callable

from tensorscript.frontend.core.control import exceptions, paths, unions
from tensorscript.frontend.core.state.session import Handler, Label, session
from tensorscript.frontend.core.state.values import Instance, Value
from tensorscript.ir.objects.futures import Raised


class ForkHandler(Handler):
    """The handler that makes an exception an outcome. It stands for no `try` of the program's."""


def is_inside_try() -> bool:
    return any(not isinstance(handler, ForkHandler) for handler in session().handlers)


def outcome(
    evaluate: Callable[[], Value], classes: tuple[type, ...], kind: type[Handler] = Handler
) -> Value:
    """The value of `evaluate`, or a `Raised` where it raises one of these classes."""
    done, raised = Label(), Label()
    session().handlers.append(kind(raised, classes))
    try:
        paths.arrive(done, evaluate)
    finally:
        session().handlers.pop()
    paths.arrive(done, lambda: Raised(paths.resume(raised)))
    return paths.resume(done)


def result(found: Value) -> Value:
    """The value that an outcome holds. Where that is an exception, it is raised."""

    def raise_it() -> None:
        unions.split_as(
            Raised, found, lambda it: unions.split_as(Instance, it.error, exceptions.throw)
        )

    paths.leave_if(unions.ask(found, lambda option: isinstance(option, Raised)), raise_it)
    return unions.split(found, lambda value: value)
